"""The sparse path equals whole passes at every position, on real and on random architectures."""

import pytest
import timm
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn

import bmc
from bmc.engine.winograd import WinogradConvolution
from bmc.models.resnet20 import ResNet20, ResNet20V1
from tests.support.networks import DEVICES, error_of, randomised, small_network

pytestmark = pytest.mark.usefixtures("without_tf32")


def sparse(network, size, mask, hop, **options):
    forward = bmc.MaskedForward(network, size, mask, hop, path="sparse", **options)
    assert forward.path == "sparse", forward.reason
    return forward


def convolutions_run_sparsely(forward):
    return sum(stage.node.op == "call_module" for stage in forward._passes.stages)


def from_timm(name, **options):
    return lambda: timm.create_model(name, num_classes=10, **options)


def narrow_vgg16():
    from torchvision.models import vgg

    widths = [width if width == "M" else min(width, 64) for width in vgg.cfgs["D"]]
    head = [nn.Flatten(), nn.Linear(256, 32), nn.ReLU(), nn.Dropout(), nn.Linear(32, 10)]
    return nn.Sequential(vgg.make_layers(widths), *head)


def small_densenet():
    from torchvision.models import DenseNet

    return DenseNet(8, (2, 2), 16, num_classes=10)


def small_resnet(**options):
    block = timm.models.resnet.Bottleneck
    return lambda: timm.models.ResNet(block, (1, 1, 1, 1), 10, zero_init_last=False, **options)


# name: how to build it, input size, mask, hop, and how many convolutions must run sparsely
ARCHITECTURES = {
    "resnet20": (ResNet20, (32, 32), 3, 2, 19),
    "resnet20_v1": (ResNet20V1, (32, 32), 3, 5, 21),
    "resnet50": (from_timm("resnet50", zero_init_last=False), (96, 64), 9, 20, 53),
    "vgg16": (narrow_vgg16, (64, 64), 6, 12, 13),
    "grouped": (small_resnet(cardinality=8, base_width=4), (64, 64), 6, 20, 17),
    "dilated": (small_resnet(output_stride=8), (48, 48), 6, 21, 17),
    "depthwise": (from_timm("mobilenetv2_035"), (64, 64), 6, 15, 52),
    "squeeze_and_excite": (from_timm("tf_mobilenetv3_small_075"), (64, 64), 6, 15, 2),
    "concatenating": (small_densenet, (48, 40), 5, 7, 10),
    "layer_norm": (from_timm("test_convnext", ls_init_value=0.5), (64, 64), 6, 15, 13),
    "vit": (from_timm("test_vit", img_size=64, depth=2), (64, 64), 6, 9, 1),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architecture(name, device):
    build, size, mask, hop, convolutions = ARCHITECTURES[name]
    torch.manual_seed(0)
    network = randomised(build(), size).to(device)
    forward = sparse(network, size, mask, hop)
    assert convolutions_run_sparsely(forward) == convolutions
    assert error_of(forward, network) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet50.tv_in1k", "vgg16.tv_in1k"])
def test_trained_network_on_the_papers_grid(name):
    network = timm.create_model(name, pretrained=True).eval()
    forward = bmc.MaskedForward(network, size=(224, 224), mask=20, hop=10)
    assert forward.path == "sparse"
    assert error_of(forward, network) < 1e-4


class Branches(nn.Module):
    """Operations that common networks lack, on branches that reach different pixels."""

    def __init__(self):
        super().__init__()
        self.wide = nn.Conv2d(8, 4, (1, 5), padding="same")
        self.tall = nn.Conv2d(8, 4, (3, 1), padding=(1, 0), padding_mode="reflect")
        self.round = nn.Conv2d(8, 8, 3, padding=1)
        self.slope, self.scale = nn.PReLU(8), nn.Parameter(torch.rand(8, 1, 1))

    def forward(self, x):
        y = torch.cat([F.silu(self.wide(x)), F.gelu(self.tall(x))], 1)
        y = self.slope(y * self.scale) - torch.sigmoid(x)
        y = F.relu6(self.round(F.pad(y, (2, 0, 0, 1), value=0.5)[:, :, 1:, :-2]) + x)
        return (
            F.pad(y[:, 2:], (0, 0, 0, 0, 1, 1)) + F.pad(x, (1, 0, 1, 0), "circular")[..., :-1, :-1]
        )


class WritesThroughAView(nn.Module):
    def forward(self, x):
        x = x + 1
        x[:, :4] *= 3
        return x


class AddsAPositionalConstant(nn.Module):
    def forward(self, x):
        return x + torch.linspace(0, 3, 12, device=x.device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("middle", [Branches, WritesThroughAView, AddsAPositionalConstant])
def test_unusual_operations(middle, device):
    network = small_network(middle=middle()).to(device)
    assert error_of(sparse(network, (12, 12), 2, 1), network, count=3) < 1e-4


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))

    def forward(self, x):
        return F.relu(self.second(F.relu(self.first(x))) + x)


# Single activations, where no pooling averages out bfloat16's rounding in the 4×4 transforms.
@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-4), ("bf16", 6e-2)])
@pytest.mark.parametrize("size", [(7, 13), (16, 10)])
def test_winograd_tiles_at_borders_and_across_chunks(size, precision, limit, monkeypatch):
    monkeypatch.setattr("bmc.engine.forms.FORMS", [WinogradConvolution])
    monkeypatch.setattr("bmc.engine.forms.on_onednn", lambda _: True)  # also without bfloat16
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 128, 1), Residual(128), nn.Conv2d(128, 128, 3), nn.Flatten()]
    network = randomised(nn.Sequential(*layers), size)
    forward = sparse(network, size, 3, 2, precision=precision, emulate=True)
    assert any(isinstance(s.operation, WinogradConvolution) for s in forward._passes.stages)
    assert error_of(forward, network, count=2) < limit


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@st.composite
def window_layers(draw):
    kernel, stride = draw(pairs(1, 4)), draw(pairs(1, 3))
    kind = draw(st.sampled_from(["convolution", "convolution", "max", "mean"]))
    if kind == "convolution":
        padding, dilation, groups = draw(pairs(0, 3)), draw(pairs(1, 2)), draw(st.integers(0, 2))
        return nn.Conv2d(4, 4, kernel, stride, padding, dilation, 2**groups)
    padding = tuple(draw(st.integers(0, side // 2)) for side in kernel)
    if kind == "max":
        return nn.MaxPool2d(
            kernel, stride, padding, draw(pairs(1, 2)), ceil_mode=draw(st.booleans())
        )
    return nn.AvgPool2d(kernel, stride, padding, draw(st.booleans()), draw(st.booleans()))


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(window_layers(), min_size=1, max_size=3), pairs(6, 17), pairs(1, 6))
def test_any_geometry(layers, size, mask_and_hop):
    torch.manual_seed(0)
    # Every value of the last map is an output, so no pooling can average a fault away.
    network = nn.Sequential(nn.Conv2d(3, 4, 1), *layers, nn.Flatten())
    try:
        assume(randomised(network, size)(torch.zeros(1, 3, *size)).isfinite().all())
    except RuntimeError:  # the map has shrunk to nothing
        assume(False)
    assert error_of(sparse(network, size, *mask_and_hop, batch_size=20), network, count=2) < 1e-4
