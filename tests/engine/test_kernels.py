"""The Numba kernels against PyTorch's convolution in float64."""

import math
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import bmc
from bmc.engine import forms, lanes
from bmc.engine.compiled import OnWholeMaps
from bmc.engine.direct import DenseConvolution, DepthwiseConvolution
from bmc.engine.kernels import sizes
from bmc.engine.layers import CURVES, RELU, Clamp, Convolution
from bmc.engine.regions import window_taps
from bmc.engine.winograd import WinogradConvolution
from bmc.engine.zero_skipping import ZeroSkippingConvolution
from tests.support.networks import error_of, randomised

ACTIVATIONS = [
    (Clamp(), lambda values: values),
    (RELU, F.relu),
    (Clamp(0.0, 6.0), F.relu6),
    *((curve, getattr(F, name)) for name, curve in CURVES.items()),
]
# Inputs and outputs that each can take, among them some that end in a partial block.
CHANNELS = {
    WinogradConvolution: [(16, 32), (80, 96), (256, 224)],
    ZeroSkippingConvolution: [(16, 128), (80, 256), (192, 128)],
    DenseConvolution: [(16, 32), (24, 40), (71, 75)],
    DepthwiseConvolution: [(32, 32), (72, 72)],
}


def case(kind, channels, kernel=(3, 3), stride=(1, 1), padding=(1, 1), activation=RELU):
    """A layer, and its compiled form for 9 × 14 maps."""
    inputs, outputs = channels
    groups = inputs if kind is DepthwiseConvolution else 1
    weight = torch.randn(outputs, inputs // groups, *kernel)
    weight *= 3 / math.sqrt(weight[0].numel())
    layer = Convolution(weight, torch.randn(outputs), stride, padding, (1, 1), groups, activation)
    return layer, compiled(kind, layer)


def compiled(kind, layer):
    axes = zip((9, 14), layer.weight.shape[2:], layer.stride, layer.padding, strict=True)
    taps = tuple(window_taps(n, (n + 2 * p - k) // s + 1, k, s, p, 1) for n, k, s, p in axes)
    operation = kind(layer, None if layer.is_by_pixel else taps, 0.5)
    assert operation.is_possible
    return OnWholeMaps(operation, (9, 14))


def sums(layer, maps):
    tensors = maps.double(), layer.weight.double(), layer.bias.double()
    return F.conv2d(*tensors, layer.stride, layer.padding, 1, layer.groups)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@pytest.mark.parametrize("kind", CHANNELS)
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_geometry_residual_and_activation(kind, data):
    torch.manual_seed(0)
    window = [(3, 3), (1, 1)]
    if kind is not WinogradConvolution:
        window = data.draw(pairs(1, 4)), data.draw(pairs(1, 2))
    activation, function = data.draw(st.sampled_from(ACTIVATIONS))
    channels, padding = data.draw(st.sampled_from(CHANNELS[kind])), data.draw(pairs(0, 2))
    layer, form = case(kind, channels, *window, padding, activation)
    for count in data.draw(st.lists(st.integers(1, 9), min_size=1, max_size=2)):
        maps = torch.randn(count, channels[0], 9, 14) * (
            torch.rand(count, channels[0], 9, 14) < 0.5
        )
        expected = sums(layer, maps)
        residual = torch.randn(expected.shape) if data.draw(st.booleans()) else None
        expected = function(expected if residual is None else expected + residual)
        torch.testing.assert_close(form(maps, residual).double(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", CURVES)
def test_a_curve_is_right_to_float32s_precision(name):
    layer = Convolution(torch.eye(32)[..., None, None], torch.zeros(32), activation=CURVES[name])
    small = torch.logspace(-20, 30, 1600)
    values = torch.cat([torch.linspace(-12, 12, 32_000), small, -small]).view(1, 32, 1, -1)
    found = compiled(DenseConvolution, layer)(values).double()
    torch.testing.assert_close(found, getattr(F, name)(values.double()), atol=2e-7, rtol=4e-7)


@pytest.mark.parametrize("activation", [RELU, *CURVES.values()])
@pytest.mark.parametrize("kind", CHANNELS)
def test_a_nan_shows_in_its_own_image_alone(kind, activation):
    _, form = case(kind, CHANNELS[kind][1], activation=activation)
    maps = torch.randn(3, form.operation.inputs, 9, 14)
    maps[1, -1, 0, 0] = math.nan
    assert form(maps).isnan().flatten(1).any(1).tolist() == [False, True, False]


@pytest.mark.parametrize("kind", CHANNELS)
def test_a_kernel_keeps_within_its_rows(kind):
    layer, form = case(kind, CHANNELS[kind][1])
    operation, maps = form.operation, torch.randn(1, form.operation.inputs, 9, 14)
    source, target = (torch.full((146, n), math.nan) for n in (maps.shape[1], operation.outputs))
    source[10:-10] = maps[0].flatten(1).T
    operation.run(source[10:-10], form._tables(1, (9, 14)), target[10:-10])
    expected = sums(layer, maps).relu()[0].flatten(1).T
    torch.testing.assert_close(target[10:-10].double(), expected, atol=1e-4, rtol=0)
    assert target[:10].isnan().all() and target[-10:].isnan().all()


@pytest.mark.parametrize("kind", CHANNELS)
def test_threads_and_batch_change_no_bit(kind, monkeypatch):
    _, form = case(kind, CHANNELS[kind][1])
    maps = torch.randn(11, form.operation.inputs, 9, 14).relu()
    monkeypatch.setattr(lanes.torch, "get_num_threads", lambda: 1)
    alone = torch.cat([form(one[None]) for one in maps])
    monkeypatch.setattr(lanes.torch, "get_num_threads", lambda: 5)
    assert torch.equal(form(maps), alone)


def test_winograd_in_bfloat16():
    torch.manual_seed(0)
    layer, _ = case(WinogradConvolution, (128, 128))
    layer.weight, layer.bias = layer.weight.bfloat16(), layer.bias.bfloat16()
    maps, residual = torch.randn(2, 9, 128, 9, 14).bfloat16()
    expected = (sums(layer, maps) + residual).relu()
    found = compiled(WinogradConvolution, layer)(maps, residual)
    assert found.dtype == torch.bfloat16
    assert (found - expected).norm() / expected.norm() < 0.03


def test_maps_of_another_shape_are_refused():
    _, form = case(DenseConvolution, (16, 32))
    for shape in [(1, 16, 5, 14), (1, 8, 9, 14)]:
        with pytest.raises(ValueError, match="other maps"):
            form(torch.zeros(shape))


@pytest.mark.parametrize("kind", CHANNELS)
def test_on_reached_pixels(kind, monkeypatch):
    monkeypatch.setattr(forms, "FORMS", [kind])
    monkeypatch.setattr(kind, "work", lambda *_: 0)
    torch.manual_seed(0)
    groups = 128 if kind is DepthwiseConvolution else 1
    middle = nn.Conv2d(128, 128, 3, padding=1, groups=groups)
    layers = [nn.Conv2d(3, 128, 2), nn.ReLU(), middle, nn.SiLU(), nn.Flatten()]
    network = randomised(nn.Sequential(*layers), (11, 14))
    forward = bmc.MaskedForward(network, (11, 14), 3, 2, path="sparse")
    assert isinstance(forward._passes.stages[2].operation, kind)
    assert error_of(forward, network, count=2) < 1e-4


@pytest.mark.parametrize(("shift", "skips"), [(-1.0, True), (3.0, False)])
def test_zeros_are_skipped_only_where_there_are_many(shift, skips):
    torch.manual_seed(0)
    first, second = nn.Conv2d(3, 256, 1), nn.Conv2d(256, 256, 1)
    nn.init.constant_(first.bias, shift)
    network = nn.Sequential(first, nn.ReLU(), second, nn.Flatten())
    forward = bmc.MaskedForward(network, 8, 3, 2, path="sparse")
    assert isinstance(forward._passes.stages[2].operation, ZeroSkippingConvolution) == skips


def test_the_other_register_width_without_a_folder_for_the_cache():
    """LLVM splits or joins vectors to suit the processor, so any of them can run both widths."""
    program = f"""
import numba.core.caching, torch
torch.cpu.get_capabilities = lambda: {{"avx512_f": {sizes.REGISTER != 16}}}
def refuse(self): raise PermissionError
numba.core.caching._CacheLocator.ensure_cache_path = refuse
from tests.engine import test_kernels as tests
assert tests.sizes.REGISTER != {sizes.REGISTER}
for kind in tests.CHANNELS:
    tests.test_a_kernel_keeps_within_its_rows(kind)
from bmc.engine.kernels import dense
assert dense.convolve.stats.cache_path is None
"""
    subprocess.run([sys.executable, "-c", program], check=True)
