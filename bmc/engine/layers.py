"""Convolutions and linear layers with bias, residual and activation fused, on oneDNN if any."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from bmc.runtime import autocast


class Clamp(NamedTuple):
    """The activations that fuse everywhere: none, ReLU and ReLU6."""

    low: float = -math.inf
    high: float = math.inf

    def apply_(self, values: Tensor) -> Tensor:
        return values if self == Clamp() else values.clamp_(self.low, self.high)

    @property
    def post_op(self) -> tuple[str, list[float], str]:
        if self == Clamp():
            return "none", [], ""
        return ("relu", [], "") if self == RELU else ("hardtanh", list(self), "")


class Curve(NamedTuple):
    """An activation that is fused only on a CPU."""

    apply_: Callable[[Tensor], Tensor]
    post_op: tuple[str, list[float], str]


Activation = Clamp | Curve
RELU = Clamp(0.0)
CURVES = {
    "silu": Curve(torch.ops.aten.silu_, ("swish", [], "")),
    "hardswish": Curve(torch.ops.aten.hardswish_, ("hardswish", [], "")),
    "sigmoid": Curve(torch.ops.aten.sigmoid_, ("sigmoid", [], "")),
    "gelu": Curve(torch.ops.aten.gelu_, ("gelu", [], "none")),
}
HUGE_WEIGHT_BYTES = 48 << 20  # VGG's are 400 and 64 MB
onednn: Any = torch.ops.mkldnn


def on_onednn(weight: Tensor) -> bool:
    """Half precision stays off it: its ReLU turns the NaN of an overflow into 0."""
    if not (weight.is_cpu and torch.backends.mkldnn.is_available()):
        return False
    if weight.dtype == torch.bfloat16:
        return bool(torch.backends.mkldnn.enabled and onednn._is_mkldnn_bf16_supported())
    return bool(torch.backends.mkldnn.enabled and weight.dtype == torch.float32)


def pair(values: Sequence[int]) -> tuple[int, int]:
    return values[0], values[-1]


def as_map(rows: Tensor, height: int = 1) -> Tensor:
    """Rows [height·width, C] seen as one channels-last map [1, C, height, width]."""
    return rows.view(1, height, -1, rows.shape[-1]).permute(0, 3, 1, 2)


def as_rows(maps: Tensor) -> Tensor:
    """[N, C, H, W] → [N·H·W, C], without a copy when it is channels-last."""
    return maps.permute(0, 2, 3, 1).reshape(-1, maps.shape[1])


@dataclass(eq=False)
class Convolution:
    """activation(convolution + bias + residual). It owns its tensors.

    On oneDNN, the first call replaces `weight` with a packed copy, to save its memory.
    """

    weight: Tensor
    bias: Tensor
    stride: Sequence[int] = (1, 1)
    padding: Sequence[int] = (0, 0)
    dilation: Sequence[int] = (1, 1)
    groups: int = 1
    activation: Activation = field(default_factory=Clamp)
    _by_shape: dict[tuple[int, ...], Tensor] = field(default_factory=dict)
    _by_layout: dict[bytes, Tensor] = field(default_factory=dict)

    @property
    def is_by_pixel(self) -> bool:
        return (*self.weight.shape[2:], *self.stride, *self.padding) == (1, 1, 1, 1, 0, 0)

    @property
    def clamp(self) -> Clamp:
        """The activation of a layer that is not on oneDNN."""
        assert isinstance(self.activation, Clamp)
        return self.activation

    def __call__(
        self, maps: Tensor, residual: Tensor | None = None, in_place: bool = False
    ) -> Tensor:
        """With `in_place`, the result takes the place of the residual."""
        layout: dict[str, Any] = {"dtype": self.weight.dtype, "memory_format": torch.channels_last}
        maps = maps.to(**layout)
        if not (self.weight.is_mkldnn or on_onednn(self.weight)):
            result = F.conv2d(
                maps, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
            )
            if residual is not None:
                result = residual.add_(result) if in_place else result.add_(residual)
            return self.activation.apply_(result)

        geometry = (self.padding, self.stride, self.dilation, self.groups)
        case = (*maps.shape, torch.get_num_threads())
        if case not in self._by_shape:
            # The layout that oneDNN wants varies with the input's shape, and it converts any
            # other on every call, at up to 30 times the cost of the product.
            unpacked = self.weight.to_dense()
            packed = onednn._reorder_convolution_weight(unpacked, *geometry, maps.shape)
            kind = onednn._get_mkldnn_serialized_md(packed).numpy().tobytes()
            self.weight = self._by_shape[case] = self._by_layout.setdefault(kind, packed)
        common = (self._by_shape[case], self.bias, *geometry)
        if residual is None:
            return onednn._convolution_pointwise(maps, *common, *self.activation.post_op)
        # OneDNN can fuse only a ReLU after a residual sum.
        fused = "relu" if self.activation == RELU else None
        total = residual if in_place else residual.to(**layout, copy=True)
        onednn._convolution_pointwise_.binary(total, maps, *common, "add", 1.0, fused, [], "")
        return total if fused else self.activation.apply_(total)


class Linear:
    """activation(x·Wᵀ + bias), with a snapshot of the weight."""

    def __init__(
        self, weight: Tensor, bias: Tensor, activation: Activation, dtype: torch.dtype
    ) -> None:
        weight = weight.to(dtype).contiguous()
        self.bias, self.activation = bias.to(dtype, copy=True), activation
        self.on_onednn = on_onednn(weight)
        self.is_huge = self.on_onednn and weight.nbytes >= HUGE_WEIGHT_BYTES
        # A lazy clone is copied only if either is written to.
        self.weight = torch._lazy_clone(weight) if self.is_huge else weight.clone()

    def __call__(self, values: Tensor) -> Tensor:
        values = values.to(self.bias.dtype)
        if self.on_onednn and not self.is_huge:
            if not (weight := self.weight).is_mkldnn:
                weight = self.weight = onednn._reorder_linear_weight(weight, 256)
            return onednn._linear_pointwise(values, weight, self.bias, *self.activation.post_op)
        if self.is_huge:  # as W·xᵀ, so that it is the smaller factor that gets packed
            rows = values.reshape(-1, values.shape[-1]).contiguous()
            product = onednn._linear_pointwise(self.weight, rows, None, *Clamp().post_op)
            result = product.T.contiguous().add_(self.bias).view(*values.shape[:-1], -1)
            return self.activation.apply_(result)
        # Turns autocast off, which would change the dtype chosen above.
        with autocast(values.device, torch.float32):
            return self.activation.apply_(F.linear(values, self.weight, self.bias))
