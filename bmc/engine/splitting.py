"""Cut a network of two inputs where the second first matters, so that all before can be shared."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from bmc import runtime
from bmc.engine import networks
from bmc.engine.capture import CaptureError, capture, shape
from bmc.engine.fusion import fuse, needed, result_of
from bmc.engine.logits import dtype_of
from bmc.engine.segments import batched


class Split(NamedTuple):
    """`rest(*shared(first), second)` is `[network(first, second)]`; all have the batch first."""

    shared: Callable[[Tensor], list[Tensor]]
    rest: Callable[..., list[Tensor]]
    shared_batch: int
    rest_batch: int


def split_before_second_input(
    network: nn.Module, first: Tensor, second: Tensor, precision: str
) -> Split:
    """Fused, and checked against the network on these example inputs."""
    device, dtype = first.device, runtime.DTYPES[precision]
    single = networks.in_float32(network)
    graph = capture(single, [first, second])
    fuse(graph, dtype, [first, second])
    first_node, second_node = graph.find_nodes(op="placeholder")
    varying = {second_node}
    for node in graph.nodes:
        if varying.intersection(node.all_input_nodes):
            varying.add(node)

    later = needed([result_of(graph)], lambda node: node not in varying and shape(node) != ())
    frontier = [node for node in later if node not in varying and shape(node)]
    if not frontier:
        raise CaptureError("its result does not depend on the image")
    shared = batched([first_node], frontier, device)
    rest = batched([*frontier, second_node], [result_of(graph)], device)
    split = Split(shared.run, rest.run, shared.batch, rest.batch)

    # The reference runs in float32, since half precision's rounding would hide a fault. A float64
    # network stays as it is, since it may need that precision.
    reference = network if dtype_of(network) == torch.float64 else single
    expected = reference(first.clone(), second)
    with runtime.autocast(device, dtype):
        difference = networks.relative_error(split.rest(*split.shared(first), second)[0], expected)
    if not difference <= networks.ALLOWED_ERROR[runtime.arithmetic(precision, device)]:
        raise CaptureError(f"its graph is off by {difference:.1e} of the top logit")
    return split
