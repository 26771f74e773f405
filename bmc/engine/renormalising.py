"""Passes in which BatchNorm partly trusts each image's own statistics.

After Khurana et al. (2021) and Schneider et al. (2020). A corruption shifts the first layers'
statistics, while the last layers' belong to the object, so the image's share fades with depth.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from bmc.engine.networks import evaluating

_NAMES = ("input", "running_mean", "running_var", "weight", "bias", "training", "momentum", "eps")
FEWEST_PIXELS = 16
"""A smaller map has no statistics to speak of."""
LAYERS = 20
"""A count and not a share of the depth, since every further layer also disturbs clean images."""


class Renormalised(nn.Module):
    """`network`, with a `share` of the image's statistics in its first BatchNorm, which fades to
    none over `LAYERS` of them. Images stay independent of each other, and `network` is not changed.

    Args:
        network: In evaluation mode.
        share: From 0 to 1.
    """

    def __init__(self, network: nn.Module, share: float) -> None:
        super().__init__()
        self.network, self.share = network, share

    def forward(self, images: Tensor) -> Tensor:
        with _Mixing(self.share):
            return self.network(images)


def meets_batch_norm(network: nn.Module, images: Tensor) -> bool:
    """Whether a pass over these images runs a BatchNorm that could be renormalised."""
    with evaluating(network), _Mixing(0) as mixing:
        network(images)
    return mixing.met > 0


class _Mixing(TorchFunctionMode):
    """Catches the function and not the module, so it also meets timm's and users' own layers."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share, self.met = share, 0

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if func is nn.functional.batch_norm:
            given = dict(zip(_NAMES, args, strict=False)) | (kwargs or {})
            maps = given["input"]
            is_map = maps.ndim == 4 and maps.shape[2] * maps.shape[3] >= FEWEST_PIXELS
            if is_map and not given["training"] and given["running_mean"] is not None:
                share = self.share * (1 - self.met / LAYERS)
                self.met += 1
                if share > 0:
                    return _mixed_batch_norm(given, share)
        return func(*args, **(kwargs or {}))


def _mixed_batch_norm(given: dict[str, Any], share: float) -> Tensor:
    maps, pixels = given["input"], given["input"].shape[2] * given["input"].shape[3]
    own_mean = maps.mean((2, 3), dtype=torch.float32)  # [N, C]
    squares = torch.linalg.vector_norm(maps.float(), dim=(2, 3)).square() / pixels
    own_variance = (squares - own_mean.square()).clamp(min=0)
    mean = given["running_mean"].float().lerp(own_mean, share)
    scale = (given["running_var"].float().lerp(own_variance, share) + given["eps"]).rsqrt()
    if given["weight"] is not None:
        scale = scale * given["weight"]
    shift = -mean * scale if given["bias"] is None else given["bias"] - mean * scale
    return torch.addcmul(shift[..., None, None], maps, scale[..., None, None]).to(maps.dtype)
