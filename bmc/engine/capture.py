"""A network as a flat graph of ATen operations, free of mutation, with constants worked out."""

import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn

from bmc.engine.belongings import left_as_found

aten = torch.ops.aten


class CaptureError(Exception):
    """The network has no graph that holds for every batch."""


def capture(network: nn.Module, examples: Sequence[Tensor]) -> fx.Graph:
    """Trace `network` on inputs shaped like `examples`, whose first dimension may then vary.

    A constant becomes a `get_attr` node with its tensor in `meta["constant"]`. That tensor may
    still be the caller's own, so whoever keeps it copies it.
    """
    batch = {0: torch.export.Dim.DYNAMIC}
    try:
        with _quietly(), _readable_tf32_flag(), left_as_found(network):
            program = torch.export.export(
                network, tuple(examples), dynamic_shapes=[batch] * len(examples), strict=False
            )
            if any(_writes_through_a_view(node) for node in program.graph.nodes):
                program = program.run_decompositions({})  # slow, so only where it is needed
            return _simplified(program.module(check_guards=False))
    except Exception as error:  # a user's forward can raise anything under tracing
        if isinstance(error.__context__, fx.experimental.symbolic_shapes.ConstraintViolationError):
            raise CaptureError("it fixes the batch size; for len(x), write x.shape[0]") from error
        first_line = str(error).strip().partition("\n")[0][:200]
        raise CaptureError(f"{type(error).__name__}: {first_line}") from error


def constant(argument: Any) -> Any:
    """The tensor behind a constant node; any other argument as it is."""
    return argument.meta.get("constant", argument) if isinstance(argument, fx.Node) else argument


def arguments(node: fx.Node) -> dict[str, Any]:
    """An ATen call's arguments by name, with defaults filled in and constants as tensors."""
    schema = node.target._schema.arguments  # type: ignore[union-attr]
    named = {argument.name: argument.default_value for argument in schema}
    named.update(zip(named, node.args, strict=False), **node.kwargs)
    return {name: constant(value) for name, value in named.items()}


def operation(node: fx.Node) -> str:
    """`conv2d` for `aten.conv2d.default`; empty for anything that is no ATen call."""
    is_aten = getattr(node.target, "namespace", None) == "aten"
    return node.target.overloadpacket.__name__ if is_aten else ""  # type: ignore[union-attr]


def shape(node: fx.Node) -> tuple[int, ...]:
    """A tensor's shape for one input; empty unless the batch is its first dimension, alone."""
    value = node.meta.get("val")
    if not isinstance(value, Tensor) or value.ndim == 0:
        return ()
    batch, *rest = value.shape
    if not isinstance(batch, torch.SymInt) or not batch.node.expr.is_Symbol:
        return ()
    return (1, *rest) if all(isinstance(side, int) for side in rest) else ()


def data_inputs(node: fx.Node) -> list[fx.Node]:
    return [source for source in node.all_input_nodes if source.op != "get_attr"]


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """A failed export prints pages of half a graph; the reason is reported in one line instead."""
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)


@contextlib.contextmanager
def _readable_tf32_flag() -> Iterator[None]:
    """Export reads `cudnn.allow_tf32`, which raises once `fp32_precision` contradicts it.

    No convolution runs during export, so the two are made to agree for that long.
    """
    cudnn: Any = torch.backends.cudnn

    def is_readable() -> bool:
        with contextlib.suppress(RuntimeError):
            return cudnn.allow_tf32 in (True, False)
        return False

    if is_readable():
        yield
        return
    chosen = [(layers, layers.fp32_precision) for layers in (cudnn.conv, cudnn.rnn)]
    try:
        cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "tf32"
        if not is_readable():
            cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"
        yield
    finally:
        for layers, precision in chosen:
            # Inherit the general setting again, unless the caller had chosen another value.
            layers.fp32_precision = "none"
            if layers.fp32_precision != precision:
                layers.fp32_precision = precision


def _aliases_its_input(node: fx.Node, *, writing: bool) -> bool:
    returns = node.target._schema.returns if operation(node) else []  # type: ignore[union-attr]
    alias = returns[0].alias_info if returns else None
    return alias is not None and alias.is_write == writing


def _writes_through_a_view(node: fx.Node) -> bool:
    if not _aliases_its_input(node, writing=True):
        return False
    written = node.all_input_nodes[0]
    return not operation(written) or any(
        _aliases_its_input(other, writing=False) for other in (written, *written.users)
    )


def _pure_target(node: fx.Node) -> Callable[..., Any]:
    if operation(node) in ("view", "_unsafe_view"):
        return aten.reshape.default  # a view fails once activations are channels-last
    if _aliases_its_input(node, writing=True):
        return getattr(getattr(aten, operation(node)[:-1]), node.target._overloadname)  # type: ignore[union-attr]
    return node.target  # type: ignore[return-value]


def _does_nothing(node: fx.Node) -> bool:
    name = operation(node)
    if "dropout" in name and name != "native_dropout":
        return not arguments(node)["train"]
    if name == "pad":
        return not any(arguments(node)["pad"])
    if name in ("adaptive_avg_pool2d", "slice"):
        return shape(node) == shape(node.all_input_nodes[0]) != ()
    return name in ("contiguous", "clone", "detach", "alias", "lift_fresh_copy")


def _simplified(module: fx.GraphModule) -> fx.Graph:
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}

    def add_constant(name: str, value: Any) -> fx.Node:
        copy = graph.create_node("get_attr", name, name=name)
        copy.meta["constant"] = value.detach() if isinstance(value, Tensor) else value
        return copy

    for node in module.graph.nodes:
        if node.op == "get_attr":
            owner, _, name = node.target.rpartition(".")
            copies[node] = add_constant(node.name, getattr(module.get_submodule(owner), name))
        elif node.op == "output":
            graph.output([copies[result] for result in node.args[0]])
        elif operation(node).startswith(("_assert", "sym_constrain")):
            continue
        elif _does_nothing(node):
            copies[node] = copies[node.all_input_nodes[0]]
        else:
            copy = copies[node] = graph.node_copy(node, copies.__getitem__)
            if node.op == "call_function":
                copy.target = _pure_target(node)
                # As a reshape, since squeeze would also drop the axis of a batch of one.
                if operation(node) == "squeeze" and shape(node):
                    copy.target = aten.reshape.default
                    copy.args = copy.args[0], [-1, *shape(node)[1:]]
                is_random = torch.Tag.nondeterministic_seeded in getattr(copy.target, "tags", ())
                if not data_inputs(copy) and not is_random:
                    args, kwargs = fx.node.map_arg((copy.args, copy.kwargs), constant)
                    copies[node] = add_constant(f"{node.name}_value", copy.target(*args, **kwargs))
    for node in reversed(graph.nodes):
        if not node.users and node.op not in ("placeholder", "output"):
            graph.erase_node(node)
    return graph
