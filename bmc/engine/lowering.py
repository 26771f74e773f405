"""Which nodes of a fused graph can run on reached pixels alone, and by which operation."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from bmc.engine.capture import arguments, data_inputs, operation, shape
from bmc.engine.chains import chain_from
from bmc.engine.forms import compiled_form, taps_of, window_of
from bmc.engine.fusion import extract, largest_activation, weights_of
from bmc.engine.grid import Grid
from bmc.engine.layers import Convolution
from bmc.engine.operations import (
    GatheredConvolution,
    Operation,
    PerPixel,
    Pooling,
    Resampling,
)
from bmc.engine.regions import PADDING, Region

MANY_VARIANTS = 64  # about the variants in a block
# What PyTorch spends on a value that it reads or writes, and on one that it gathers first, in the
# time of one multiplication. Read off profiles of ResNets on a CPU.
STREAMED, GATHERED = 12, 25


@dataclass(frozen=True, eq=False)
class Stage:
    """One activation: how it is computed, from what, and how much of it a mask reaches."""

    nodes: tuple[fx.Node, ...]
    """One, or a chain of them."""
    operation: Operation | None
    """None for the network's input."""
    sources: tuple[Stage, ...]
    region: Region

    @property
    def node(self) -> fx.Node:
        return self.nodes[-1]

    @property
    def channels(self) -> int:
        return shape(self.node)[1]


def lower(graph: fx.Graph, grid: Grid, tf32: bool) -> list[Stage]:
    """The stages from the input up to the first operation that is not known."""
    (image,) = graph.find_nodes(op="placeholder")
    stages = {image: Stage((image,), None, (), Region(*grid.coverage()))}
    lowered = {image}
    for node in graph.nodes:
        is_tensor = isinstance(node.meta.get("val"), Tensor)
        if node in lowered or node.op == "get_attr" or not is_tensor:
            continue
        inputs = list(node.args) if node.op == "call_module" else data_inputs(node)
        is_map = len(shape(node)) == 4 and node.meta["val"].dtype == torch.float32
        if not (is_map and inputs and all(source in stages for source in inputs)):
            break
        chain = chain_from(node)
        if (known := _per_pixel(chain) if chain else _operation(node, tf32)) is None:
            break
        nodes, sources = tuple(chain or [node]), tuple(stages[source] for source in inputs)
        region = known.region([source.region for source in sources])
        if isinstance(known, GatheredConvolution):
            work = gathered_work(nodes, known, sources)
            known = compiled_form(node, region, MANY_VARIANTS, work) or known
        stages[nodes[-1]] = Stage(nodes, known, sources, region)
        lowered.update(nodes)
    return list(stages.values())


def gathered_work(
    nodes: Sequence[fx.Node], operation: Operation, sources: Sequence[Stage]
) -> float:
    """For one pixel of a stage that runs in PyTorch, in the time of one multiplication."""
    window = math.prod(axis.shape[1] for axis in operation.taps or ())
    values = window * sum(source.channels for source in sources) + shape(nodes[-1])[1]
    return sum(map(weights_of, nodes)) + GATHERED * values


def _per_pixel(chain: list[fx.Node]) -> Operation:
    values = largest_activation(chain) // math.prod(shape(chain[-1])[2:])
    run = extract(data_inputs(chain[0]), chain[-1:], MANY_VARIANTS)
    return PerPixel(lambda *maps: run(*maps)[0], values, sum(map(weights_of, chain)))


def uses_triton(weight: Tensor) -> bool:
    return (
        weight.is_cuda
        and torch.cuda.get_device_capability(weight.device) >= (8, 0)
        and triton_works()
    )


@cache
def triton_works() -> bool:
    """PyTorch installs Triton, but it starts only where there is a C compiler and Python.h."""
    try:
        import triton

        triton.runtime.driver.active.get_current_target()
    except Exception as error:
        logging.getLogger(__name__).warning("Running without Triton: %.200r", error)
        return False
    return True


def _operation(node: fx.Node, tf32: bool) -> Operation | None:
    name = operation(node)
    if isinstance(layer := node.meta.get("layer"), Convolution):
        return _convolution(node, layer, tf32)
    if name in ("max_pool2d", "avg_pool2d"):
        return _pooling(node)
    if name in ("pad", "constant_pad_nd", "slice") and _is_spatial(node):
        return _resampling(node)
    return None


def _call(node: fx.Node, image: Tensor) -> Tensor:
    return extract(data_inputs(node), [node])(image)[0]


def _convolution(node: fx.Node, layer: Convolution, tf32: bool) -> Operation:
    if layer.groups == 1 and uses_triton(layer.weight):
        from bmc.engine.triton_convolution import TritonConvolution

        return TritonConvolution(layer, taps_of(node), tf32)
    return GatheredConvolution(layer, taps_of(node), has_residual=len(node.args) > 1)


def _pooling(node: fx.Node) -> Operation:
    given = arguments(node)
    kernel = given["kernel_size"]
    geometry = kernel, given["stride"] or kernel, given["padding"], given.get("dilation", [1])
    taps = window_of(node, *geometry)
    if operation(node) == "max_pool2d":
        return Pooling(taps)
    # Pooling an image of ones reveals the divisors, whatever the options at the borders.
    ones = torch.ones(1, 1, *shape(node.all_input_nodes[0])[2:])
    real_y, real_x = ((axis != PADDING).sum(1) for axis in taps)
    return Pooling(taps, torch.outer(real_y, real_x) / _call(node, ones)[0, 0])


def _is_spatial(node: fx.Node) -> bool:
    given = arguments(node)
    if "pad" in given:
        return not any(given["pad"][4:])
    return given["dim"] % 4 >= 2


def _resampling(node: fx.Node) -> Operation:
    # Run on an image of its own pixels' numbers, the operation shows where each output comes from.
    height, width = shape(node.all_input_nodes[0])[2:]
    numbers = torch.arange(1.0, height * width + 1, dtype=torch.float64).view(1, 1, height, width)
    given = arguments(node)
    if "pad" in given:
        moved = F.pad(numbers, given["pad"][:4], given.get("mode", "constant"))
    else:
        moved = _call(node, numbers)
    origin = moved[0, 0].long() - 1
    y = torch.where(origin >= 0, origin // width, PADDING).amax(1)
    x = torch.where(origin >= 0, origin % width, PADDING).amax(0)
    return Resampling((y[:, None], x[:, None]), given.get("value") or 0.0)
