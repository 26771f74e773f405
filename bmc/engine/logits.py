"""Whatever a network takes and returns, as float32 images in and one [N,K] tensor out."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn

from bmc.errors import BmcError


class Scoring(nn.Module):
    """`network` in its own precision, after an optional `first` step in float32."""

    def __init__(self, network: nn.Module, first: nn.Module | None = None) -> None:
        super().__init__()
        self.first, self.network = first, network
        self.training = network.training

    def forward(self, images: Tensor) -> Tensor:
        if self.first is not None:
            images = self.first(images)
        if images.dtype != (dtype := dtype_of(self.network)):
            images = images.to(dtype)
        scores = class_scores(self.network(images), images.shape[0])
        return scores if scores.dtype == torch.float32 else scores.float()


def scoring(network: nn.Module) -> Scoring:
    return network if isinstance(network, Scoring) else Scoring(network)


def dtype_of(network: nn.Module) -> torch.dtype:
    """That of its first weight matrix: half networks often keep their norms in float32."""
    weights = (one for one in network.parameters() if one.is_floating_point())
    first = next(weights, None)
    if first is None:
        return torch.float32
    return first.dtype if first.ndim > 1 else next((w for w in weights if w.ndim > 1), first).dtype


def class_scores(outputs: object, count: int) -> Tensor:
    """The one tensor in a network's answer that can hold the scores of `count` images, as [N,K]."""
    found = dict(_tensors(outputs, "output"))
    floats = {name: one for name, one in found.items() if one.is_floating_point()}
    fitting = {name: one for name, one in floats.items() if _has_a_row_each(one, count)}
    if not fitting and count == 1:  # squeeze() took the batch axis
        fitting = {name: one for name, one in floats.items() if one.ndim == 1} or {
            name: one for name, one in floats.items() if one.ndim == 0
        }
    if len({id(one) for one in fitting.values()}) > 1:
        raise BmcError(
            f"The network returns several tensors that could be its class scores: "
            f"{_listed(fitting)}. Return only the right one, or a dict that calls it 'logits'."
        )
    if not fitting:
        raise BmcError(
            "The network must return floating-point scores as [images, classes], but for "
            f"{count} images it gave {_listed(found) or f'a {type(outputs).__name__}'}."
        )
    scores = next(iter(fitting.values()))
    if scores.ndim == 2:
        return scores
    if count == 1:
        return scores.reshape(1, -1)
    return scores.reshape(-1, 1) if scores.ndim == 1 else scores.flatten(1)


def _has_a_row_each(tensor: Tensor, count: int) -> bool:
    if tensor.ndim == 0 or tensor.shape[0] != count:
        return False
    return sum(1 for side in tensor.shape[1:] if side != 1) <= 1


def _tensors(value: object, name: str) -> Iterator[tuple[str, Tensor]]:
    """Each under the expression that selects it. An entry called `logits` hides its siblings."""
    if isinstance(value, Tensor):
        yield name, value
        return
    if isinstance(value, Mapping):
        parts = {f"[{key!r}]": part for key, part in value.items()}
    elif getattr(value, "logits", None) is not None:
        parts = {".logits": value.logits}  # type: ignore[attr-defined]
    elif fields := getattr(value, "_fields", None) or getattr(value, "__dataclass_fields__", None):
        parts = {f".{field}": getattr(value, field) for field in fields}
    elif isinstance(value, tuple | list):
        parts = {f"[{index}]": part for index, part in enumerate(value)}
    else:
        attributes = getattr(value, "__dict__", {}).items()
        parts = {f".{key}": part for key, part in attributes if isinstance(part, Tensor)}
    if parts.get("['logits']") is not None:
        parts = {"['logits']": parts["['logits']"]}
    for suffix, part in parts.items():
        yield from _tensors(part, name + suffix)


def _listed(tensors: Mapping[str, Tensor]) -> str:
    return ", ".join(
        f"{name} ({str(one.dtype).removeprefix('torch.')} {list(one.shape)})"
        for name, one in tensors.items()
    )
