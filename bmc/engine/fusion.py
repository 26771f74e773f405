"""Rewrite a captured graph around fused layers, and make callables of its parts."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn

from bmc.engine.capture import arguments, aten, constant, data_inputs, operation, shape
from bmc.engine.forms import on_whole_maps
from bmc.engine.layers import CURVES, RELU, Activation, Clamp, Convolution, Linear, on_onednn, pair
from bmc.engine.overwriting import mark_spare_operands, overwrite_spare_operand
from bmc.engine.tokens import select_early


def fuse(graph: fx.Graph, dtype: torch.dtype, examples: Sequence[Tensor]) -> None:
    """Fold BatchNorm, residual sums and activations into the layers before them, in place.

    A fused layer is a `call_module` node with the layer in `meta["layer"]`. Afterwards the graph
    shares no tensor with the network that it came from. From `examples` of its inputs, a CPU
    also learns which layers read mostly zeros.
    """
    if examples[0].is_cpu and dtype == torch.float32:
        _note_nonzero_shares(graph, examples)
    for node in list(graph.nodes):
        if operation(node) in ("conv2d", "linear") and len(data_inputs(node)) == 1:
            given = arguments(node)
            if isinstance(given["weight"], Tensor) and not isinstance(given["bias"], fx.Node):
                _fuse_layer(node, dtype)
    select_early(graph)
    if dtype == torch.float32:
        mark_spare_operands(graph)
    for node in graph.find_nodes(op="get_attr"):
        if not node.users:
            graph.erase_node(node)
        elif isinstance(constant(node), Tensor):
            node.meta["constant"] = constant(node).clone()


def _note_nonzero_shares(graph: fx.Graph, examples: Sequence[Tensor]) -> None:
    """Puts the share of each convolution's inputs that are not 0 into its `meta["nonzero"]`."""
    layers = [node for node in graph.nodes if operation(node) == "conv2d"]
    if layers and any(operation(node) in ("relu", "relu6", "hardtanh") for node in graph.nodes):
        read = extract(graph.find_nodes(op="placeholder"), [node.args[0] for node in layers])
        for node, values in zip(layers, read(*(one[:1] for one in examples)), strict=True):
            node.meta["nonzero"] = int(values.count_nonzero()) / values.numel()


def _follower(node: fx.Node, *names: str) -> fx.Node | None:
    """The only reader of `node`, if it is one of these operations."""
    user = next(iter(node.users))
    return user if len(node.users) == 1 and operation(user) in names else None


def _residual(total: fx.Node, term: fx.Node) -> fx.Node | None:
    others = [source for source in data_inputs(total) if source is not term]
    if len(others) == 1 and arguments(total)["alpha"] == 1 and shape(others[0]) == shape(term):
        return others[0]
    return None


def _activation(node: fx.Node, *, with_curves: bool) -> Activation:
    """The one that alone reads `node`, if it can be fused; otherwise a clamp that does nothing."""
    if clamp := _follower(node, "hardtanh"):
        return Clamp(arguments(clamp)["min_val"], arguments(clamp)["max_val"])
    named: dict[str, Activation] = {"relu": RELU, "relu6": Clamp(0.0, 6.0)}
    named.update(CURVES if with_curves else {})
    follower = _follower(node, *named)
    if follower is None or arguments(follower).get("approximate", "none") != "none":
        return Clamp()
    return named[operation(follower)]


def _padding(given: dict[str, Any]) -> Sequence[int] | None:
    if not isinstance(given["padding"], str):
        return pair(given["padding"])
    if given["padding"] == "valid":
        return (0, 0)
    sides = zip(pair(given["dilation"]), given["weight"].shape[2:], strict=True)
    totals = [dilation * (kernel - 1) for dilation, kernel in sides]
    return None if any(total % 2 for total in totals) else [total // 2 for total in totals]


def _fuse_layer(node: fx.Node, dtype: torch.dtype) -> None:
    given = arguments(node)
    is_convolution = operation(node) == "conv2d"
    padding = _padding(given) if is_convolution else ()
    if padding is None or (is_convolution and len(shape(node)) != 4):
        return
    weight, bias = given["weight"], given["bias"]
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    source = given["input"]
    # A kernel as large as its input is a linear layer, which is far quicker in that form.
    is_linear = not is_convolution or (
        shape(source)[1:] == weight.shape[1:] and not any(padding) and shape(node)[2:] == (1, 1)
    )
    chain, inputs = [node], [source]

    norm = _follower(node, "batch_norm") if is_convolution else None
    if norm and data_inputs(norm) == [node] and not (stats := arguments(norm))["training"]:
        scale = torch.rsqrt(stats["running_var"] + stats["eps"])
        scale = scale if stats["weight"] is None else scale * stats["weight"]
        weight = weight * scale[:, None, None, None]
        bias = (bias - stats["running_mean"]) * scale
        bias = bias if stats["bias"] is None else bias + stats["bias"]
        chain.append(norm)
    total = None if is_linear else _follower(chain[-1], "add")
    if total and (residual := _residual(total, chain[-1])):
        chain.append(total)
        inputs.append(residual)
    activation = _activation(chain[-1], with_curves=on_onednn(weight.new_empty(0, dtype=dtype)))
    if activation != Clamp():
        chain += chain[-1].users

    layer: Callable[..., Tensor]
    if is_linear:
        # Rounding the logits themselves would cost more accuracy than all the layers before.
        is_last = any(user.op == "output" for user in chain[-1].users)
        linear = Linear(weight.flatten(1), bias, activation, torch.float32 if is_last else dtype)
        layer = (
            (lambda maps: linear(maps.flatten(1))[..., None, None]) if is_convolution else linear
        )
    else:
        weight = weight.to(dtype, memory_format=torch.channels_last, copy=True)
        geometry = (pair(given["stride"]), padding, pair(given["dilation"]), given["groups"])
        layer = Convolution(weight, bias.to(dtype, copy=True), *geometry, activation)

    with node.graph.inserting_before(chain[-1]):
        fused = node.graph.create_node("call_module", f"fused_{node.name}", tuple(inputs))
    fused.meta.update(val=chain[-1].meta["val"], layer=layer, weights=weight.numel())
    fused.meta["nonzero"] = node.meta.get("nonzero", 1.0)
    chain[-1].replace_all_uses_with(fused)
    for old in reversed(chain):
        node.graph.erase_node(old)


def is_batch_size(node: fx.Node) -> bool:
    is_first_size = operation(node) == "sym_size" and arguments(node)["dim"] == 0
    return is_first_size and shape(node.all_input_nodes[0]) != ()


def needed(results: Sequence[fx.Node], known: Callable[[fx.Node], bool]) -> list[fx.Node]:
    """The nodes behind `results`, in graph order, as far back as the first `known` ones."""
    found, waiting = set(), list(results)
    while waiting:
        node = waiting.pop()
        if node not in found:
            found.add(node)
            if not known(node) and not is_batch_size(node):
                waiting += node.all_input_nodes
    return [node for node in results[0].graph.nodes if node in found]


def extract(
    inputs: Sequence[fx.Node], results: Sequence[fx.Node], batch: int = 0
) -> Callable[..., list[Tensor]]:
    """The part of a graph between `inputs`, which all have the batch first, and `results`.

    Given its usual `batch`, it takes the form of each layer that is quickest at that size. It
    writes to no input.
    """
    graph, root = fx.Graph(), nn.Module()
    copies = {node: graph.placeholder(node.name) for node in inputs}
    for node in needed(results, copies.__contains__):
        if node in copies:
            continue
        # Read from this part's input, since the tensor it came from may lie outside.
        if is_batch_size(node):
            copies[node] = graph.call_function(aten.sym_size.int, (copies[inputs[0]], 0))
            continue
        copies[node] = graph.node_copy(node, copies.__getitem__)
        overwrite_spare_operand(node, copies[node], kept=(*inputs, *results))
        if node.op in ("get_attr", "call_module"):
            quicker = on_whole_maps(node, batch) if batch else None
            setattr(root, str(node.target), quicker or node.meta.get("layer", constant(node)))
    graph.output([copies[node] for node in results])
    return fx.GraphModule(root, graph).forward


def result_of(graph: fx.Graph) -> fx.Node:
    (result,) = results_of(graph)
    return result


def results_of(graph: fx.Graph) -> list[fx.Node]:
    return list(graph.output_node().args[0])  # type: ignore[arg-type]


def largest_activation(nodes: Sequence[fx.Node]) -> int:
    return max(math.prod(shape(node)) for node in nodes)


def weights_of(node: fx.Node) -> int:
    """How many a fused layer has; 0 for any other node."""
    return node.meta.get("weights", 0)
