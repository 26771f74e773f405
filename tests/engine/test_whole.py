"""Whole passes give the network's outputs on every path, and fuse only when that pays."""

import pytest
import torch
from torch import nn

import bmc
from bmc.engine import layers, whole
from bmc.engine.whole import WholeForward
from tests.support.networks import DEVICES, DataDependent, pixels, small_classifier, small_network

pytestmark = pytest.mark.usefixtures("without_tf32")


def forward_of(network, path):
    return WholeForward(network, (12, 12), "fp32", None, path)


def images(count, device="cpu"):
    return pixels(count).to(device) / 128 - 1


def assert_equals_the_network(forward, inputs):
    with torch.no_grad():
        torch.testing.assert_close(forward(inputs)[0], forward.network(inputs), atol=1e-4, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("path", ["auto", "dense", "plain"])
@pytest.mark.parametrize("kind", [bmc.Vanilla, bmc.TTA, bmc.Witnesses])
def test_a_method_gives_the_same_on_every_path(kind, path, device, caplog):
    expected = kind(small_classifier(), path="plain")(pixels(9))
    found = kind(small_classifier(), path=path, device=device)(pixels(9))
    assert found.log_probs == pytest.approx(expected.log_probs, abs=1e-4)
    assert found.confidence == pytest.approx(expected.confidence, abs=1e-4)
    assert "unfused" not in caplog.text


def test_it_fuses_once_the_job_has_proved_long(monkeypatch):
    monkeypatch.setattr(whole, "PIXELS_THAT_REPAY_FUSING", 10 * 12 * 12)
    forward = forward_of(small_network(), "auto")
    for count, is_fused in ((6, False), (6, True), (1, True)):
        assert_equals_the_network(forward, images(count))
        assert (forward._fused is not None) == is_fused


def test_a_network_that_cannot_be_captured_runs_as_it_is(caplog):
    assert_equals_the_network(forward_of(small_network(middle=DataDependent()), "dense"), images(3))
    assert "unfused" in caplog.text


def test_a_wrong_fusion_is_turned_down(monkeypatch, caplog):
    monkeypatch.setattr(layers.Linear, "__call__", lambda self, x: self.bias.expand(len(x), -1))
    assert_equals_the_network(forward_of(small_network(), "dense"), images(3))
    assert "is off by" in caplog.text


class Viewing(nn.Module):
    def forward(self, x):
        return x.view(len(x), -1)


def test_a_network_that_needs_contiguous_maps():
    network = nn.Sequential(nn.Conv2d(3, 2, 3), Viewing(), nn.Linear(200, 4)).eval()
    assert_equals_the_network(forward_of(network, "auto"), images(3))


def test_a_fixed_batch_size_is_named_with_its_cure(caplog):
    network = nn.Sequential(Viewing(), nn.Linear(432, 4))
    assert_equals_the_network(forward_of(network, "dense"), images(3))
    assert "write x.shape[0]" in caplog.text


def exported():
    batch = [{0: torch.export.Dim.DYNAMIC}]
    return torch.export.export(small_network(), (images(2),), dynamic_shapes=batch).module()


def test_an_exported_network_is_scored():
    options = {"input_size": 12, "mean": [0.4] * 3, "std": [0.25] * 3}
    classifier = bmc.load_classifier("tests.engine.test_whole:exported", **options)
    found, expected = (bmc.Vanilla(one)(pixels(3)) for one in (classifier, small_classifier()))
    assert found.log_probs == pytest.approx(expected.log_probs, abs=1e-4)
    assert bmc.Witnesses(classifier)(pixels(3)).label.tolist() == expected.label.tolist()


def test_a_huge_weight_is_shared_but_still_a_snapshot(monkeypatch):
    monkeypatch.setattr(layers, "HUGE_WEIGHT_BYTES", 0)
    network = small_network()
    forward = forward_of(network, "dense")
    assert_equals_the_network(forward, images(3))
    before = forward(images(3))[0]
    network[-1].weight.data.zero_()
    assert torch.equal(forward(images(3))[0], before)


def test_the_first_image_does_not_choose_the_kernels():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 256, 1, bias=False), nn.ReLU(), nn.Conv2d(256, 256, 1), nn.Flatten()]
    nn.init.constant_(layers[0].weight, 0.1)
    results = []
    for first in (-1.0, 1.0):  # all zeros after the ReLU, and none
        forward = forward_of(nn.Sequential(*layers), "dense")
        forward(torch.full((2, 3, 12, 12), first))
        results.append(forward(images(3))[0])
    assert torch.equal(*results)
