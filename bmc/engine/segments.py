"""Run a graph's late part, whose maps are small, on more inputs at once than its early part.

On a CPU, large maps must stay in the cache, and small ones must share the cost of each call and
of reading its weights. No one batch size does both.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, fx

from bmc import runtime
from bmc.engine.capture import shape
from bmc.engine.fusion import extract, is_batch_size, largest_activation, needed, weights_of

MOST_HANDED_ON = 6 << 20  # values that one segment takes from the last


class Batched(NamedTuple):
    run: Callable[..., list[Tensor]]
    batch: int
    """The inputs to give it at once."""


def batched(
    inputs: Sequence[fx.Node],
    results: Sequence[fx.Node],
    device: torch.device,
    most: float = math.inf,
) -> Batched:
    """The part of a graph between `inputs` and `results`, on at `most` so many inputs at once."""
    nodes = needed(results, inputs.__contains__)
    if device.type != "cpu":
        batch = int(min(runtime.gpu_batch(device, largest_activation(nodes)), most))
        return Batched(extract(inputs, results), batch)
    batch = int(min(_cached_batch(nodes), most))
    room = min(most, MOST_HANDED_ON // largest_activation(inputs))
    for index in _necks(nodes, inputs, results):
        neck = nodes[index]
        fitting = min(room, MOST_HANDED_ON // largest_activation([neck]))
        if min(_cached_batch(nodes[index:]), fitting) >= 2 * batch:
            early = Batched(extract(inputs, [neck], batch), batch)
            return _joined(early, batched([neck], results, device, fitting))
    return Batched(extract(inputs, results, batch), batch)


def _cached_batch(nodes: Sequence[fx.Node]) -> int:
    """As many as stay in the cache, or more, if that saves reading huge weights again."""
    largest = largest_activation(nodes)
    return max(runtime.cached_batch(largest), max(map(weights_of, nodes)) // (16 * largest))


def _joined(early: Batched, late: Batched) -> Batched:
    def run(*inputs: Tensor) -> list[Tensor]:
        chunks = zip(*(one.split(early.batch) for one in inputs), strict=True)
        return late.run(torch.cat([early.run(*chunk)[0] for chunk in chunks]))

    return Batched(run, late.batch)


def _necks(
    nodes: Sequence[fx.Node], inputs: Sequence[fx.Node], results: Sequence[fx.Node]
) -> Iterator[int]:
    """The places of the nodes that are all that later ones need of the inputs."""
    place = {node: index for index, node in enumerate(nodes)}
    needed_until = max(place.get(node, 0) for node in inputs)
    for index, node in enumerate(nodes[:-1]):
        if node.op == "get_attr" or is_batch_size(node):
            continue
        if needed_until <= index and shape(node) and node not in inputs:
            yield index
        readers = (place.get(user, 0) for user in node.users)
        needed_until = len(nodes) if node in results else max(needed_until, *readers)
