"""Running a caller's network without changing it, and comparing what two versions of it give."""

import copy
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

# Largest difference over largest logit that a fast path may show against the plain network.
# Beyond float32 these are nearly three times MobileNetV3's, which rounds worst of those tried.
ALLOWED_ERROR = {"fp32": 1e-4, "tf32": 3e-2, "fp16": 3e-2, "bf16": 2e-1}


def device_of(network: nn.Module) -> torch.device:
    tensors = itertools.chain(network.parameters(), network.buffers())
    return next((tensor.device for tensor in tensors), torch.device("cpu"))


def set_evaluating(network: nn.Module) -> None:
    try:
        network.eval()
    except NotImplementedError:  # a part from torch.export keeps the mode it was exported in
        for module in network.modules():
            module.training = False


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Evaluation mode without gradients; every module's own flag is put back afterwards."""
    modes = [(module, module.training) for module in network.modules()]
    device = device_of(network)
    try:
        set_evaluating(network)
        with torch.no_grad(), torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        for module, mode in modes:
            module.training = mode


class _DetachingCopies(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def copied(network: nn.Module) -> nn.Module:
    """A deep copy, also of a network that kept an activation with its gradient's history."""
    with _DetachingCopies():
        return copy.deepcopy(network)


def in_float32(network: nn.Module) -> nn.Module:
    """`network`, or a copy of it in the one precision that the fast paths are built from."""
    dtypes = {one.dtype for one in network.parameters() if one.is_floating_point()}
    return network if dtypes <= {torch.float32} else copied(network).float()


def ruled_out(scores: Tensor) -> Tensor:
    """For [..., classes]. Some networks rule a class out with -inf or -1e9."""
    return scores <= scores.amax(-1, keepdim=True) - 1e4


def relative_error(found: Tensor, expected: Tensor) -> float:
    """The largest difference over the largest score, for [..., classes]."""
    # A class that is ruled out need only stay so. In the scale, it would make every error small.
    ignored = ruled_out(expected) & ruled_out(found)
    difference = (found - expected).masked_fill(ignored | (found == expected), 0)
    largest = expected.masked_fill(ignored | expected.isinf(), 0).abs().max()
    return float(difference.abs().max() / largest.clamp(min=1e-30))
