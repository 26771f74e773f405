"""Runs of operations that look at one pixel at a time, so that a CPU takes each pixel through
all of them while it is in the cache."""

import torch
from torch import Tensor, fx

from bmc.engine.capture import arguments, constant, data_inputs, operation, shape
from bmc.engine.layers import Convolution, Linear, on_onednn

# These look at one pixel at a time, though PyTorch does not tag them all as pointwise.
ACTIVATIONS = {"gelu", "hardswish", "hardsigmoid", "hardtanh", "leaky_relu", "relu6"}
_CHANNELS_LAST, _CHANNELS_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


def chain_from(node: fx.Node) -> list[fx.Node]:
    """The longest run from `node` in which each node alone reads the last. Empty if there is none.

    It starts and ends with [N,C,H,W] maps, and between two permutations it may work on [N,H,W,C].
    """
    chain: list[fx.Node] = []
    length, is_permuted = 0, False
    while _is_float_map(node):
        if _permutes(node, _CHANNELS_FIRST if is_permuted else _CHANNELS_LAST):
            is_permuted = not is_permuted
        elif not (
            works_on_the_last_axis(node)
            if is_permuted
            else _keeps_pixels_apart(node) or (chain and _is_a_product_by_pixel(node))
        ):
            break
        chain.append(node)
        length = length if is_permuted else len(chain)
        reader = next(iter(node.users))
        if len(node.users) > 1 or data_inputs(reader) != [node]:
            break
        node = reader
    return chain[:length]


def _is_float_map(node: fx.Node) -> bool:
    return len(shape(node)) == 4 and node.meta["val"].dtype == torch.float32


def _permutes(node: fx.Node, order: list[int]) -> bool:
    return operation(node) == "permute" and list(arguments(node)["dims"]) == order


def _constants(node: fx.Node) -> list[Tensor]:
    return [constant(source) for source in node.all_input_nodes if source.op == "get_attr"]


def _is_pointwise(node: fx.Node) -> bool:
    name = operation(node)
    return bool(name) and (name in ACTIVATIONS or torch.Tag.pointwise in node.target.tags)  # type: ignore[union-attr]


def _is_a_product_by_pixel(node: fx.Node) -> bool:
    """Only on oneDNN, since a GPU has a kernel of its own for every convolution."""
    layer = node.meta.get("layer")
    is_plain = isinstance(layer, Convolution) and len(node.args) == 1
    return is_plain and layer.is_by_pixel and on_onednn(layer.weight)  # type: ignore[union-attr]


def works_on_the_last_axis(node: fx.Node) -> bool:
    if operation(node) == "layer_norm":
        return len(arguments(node)["normalized_shape"]) == 1
    if _is_pointwise(node):
        return all(set(tensor.shape[:-1]) <= {1} for tensor in _constants(node))
    return isinstance(node.meta.get("layer"), Linear)


def _keeps_pixels_apart(node: fx.Node) -> bool:
    name = operation(node)
    if not name or any(shape(source)[2:] != shape(node)[2:] for source in data_inputs(node)):
        return False
    given, constants = arguments(node), _constants(node)
    if name == "batch_norm":
        return not given["training"]
    if name in ("cat", "concat", "concatenate", "slice"):
        return given["dim"] % 4 == 1 and not constants
    if name in ("pad", "constant_pad_nd"):
        return not any(given["pad"][:4])
    if name == "prelu":
        return True
    return _is_pointwise(node) and all(set(tensor.shape[-2:]) <= {1} for tensor in constants)
