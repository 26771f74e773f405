"""What only a GPU can show. Exactness there is covered by the tests that take a `device`."""

import warnings

import pytest
import torch
from torch import nn

import bmc
from bmc.engine import lowering
from bmc.models.resnet20 import ResNet20
from tests.support.networks import (
    error_of,
    inputs_for,
    pixels,
    randomised,
    small_classifier,
    small_network,
)

pytestmark = pytest.mark.gpu


def resnet20():
    torch.manual_seed(0)
    return randomised(ResNet20(), (32, 32)).cuda()


def test_tf32_is_the_default_and_stays_close():
    forward = bmc.MaskedForward(resnet20(), (32, 32), 3, 1)
    assert (forward.path, forward.arithmetic) == ("sparse", "tf32")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert error_of(forward, resnet20(), count=3) < 3e-3


def test_without_triton(monkeypatch, without_tf32):
    monkeypatch.setattr(lowering, "uses_triton", lambda weight: False)
    forward = bmc.MaskedForward(resnet20(), (32, 32), 3, 2, path="sparse")
    assert forward.path == "sparse"
    assert max(error_of(forward, resnet20(), count=2) for _ in range(3)) < 1e-4


def test_a_warm_call_never_waits_for_the_device():
    forward = bmc.MaskedForward(resnet20(), (32, 32), 3, 1, path="sparse")
    inputs = inputs_for(forward, 20)
    forward(*inputs), forward(*inputs)
    torch.cuda.set_sync_debug_mode("error")
    try:
        forward(*inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert any(program.graph for program in forward._passes.programs.values())


@pytest.mark.parametrize("method", [bmc.Vanilla, bmc.MCDropout, bmc.BlockMasking])
def test_a_method_waits_once_and_agrees_with_the_cpu(method, without_tf32):
    classifier, ids = small_classifier(), list("abcde")
    on_gpu = method(classifier, device="cuda")
    on_gpu(pixels(5), ids), on_gpu(pixels(5), ids)
    with warnings.catch_warnings(record=True, action="always") as waits:
        torch.cuda.set_sync_debug_mode("warn")
        found = on_gpu(pixels(5), ids)
        torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(wait.message) for wait in waits) <= 1
    expected = method(classifier)(pixels(5), ids)
    assert found.log_probs == pytest.approx(expected.log_probs, abs=1e-4)
    assert found.sigma == pytest.approx(expected.sigma, abs=1e-4)
    assert next(classifier.network.parameters()).is_cpu


def test_a_real_shortage_of_memory_halves_the_batch(without_tf32):
    forward = bmc.MaskedForward(resnet20(), (32, 32), 3, 2, path="sparse")
    forward._passes.batch = 2**24  # a terabyte of buffers
    assert error_of(forward, resnet20()) < 1e-4
    assert forward._passes.batch < 2**24


def test_an_overflow_passes_through_the_kernels_relu():
    network = nn.Sequential(small_network()).cuda()
    forward = bmc.MaskedForward(network, (12, 12), 3, 2, "fp16", path="sparse")
    images, patches = inputs_for(forward)
    assert not forward(images * 5e4, patches).isfinite().any()
