"""A network's head: the last weighted layer that it runs. What enters it are the features."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from torch import Tensor, nn

from bmc.engine.logits import scoring

WEIGHTED = (nn.Conv2d, nn.Linear)


class HeadCall(NamedTuple):
    layer: nn.Module
    features: Tensor
    """[N, width] the layer's input, averaged over its pixels or tokens if it has any."""
    outputs: Tensor
    """[N, width] the layer's output, likewise."""


@contextmanager
def last_call(layers: Iterable[nn.Module]) -> Iterator[list[HeadCall]]:
    """Yields a list that holds the latest call of any of these layers."""
    calls: list[HeadCall] = []

    def keep(layer: nn.Module, inputs: tuple[Any, ...], outputs: Any) -> None:
        if inputs and isinstance(outputs, Tensor):
            calls[:] = [HeadCall(layer, _pooled(layer, inputs[0]), _pooled(layer, outputs))]

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(keep))
        yield calls


class WithHead(nn.Module):
    """Images → the network's scores, its head's input, and its head's output."""

    def __init__(self, network: nn.Module, head: str) -> None:
        super().__init__()
        self.network, self.head = network, head

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        with last_call([self.network.get_submodule(self.head)]) as calls:
            scores = scoring(self.network)(images)
        return scores, calls[0].features, calls[0].outputs


def _pooled(layer: nn.Module, values: Tensor) -> Tensor:
    """Always a copy, since the network may go on to change `values` in place."""
    if values.ndim == 1:  # squeeze() took a batch of one
        values = values[None]
    if isinstance(layer, nn.Conv2d):
        values = values.movedim(1, -1)
    return values.float().reshape(values.shape[0], -1, values.shape[-1]).mean(1)
