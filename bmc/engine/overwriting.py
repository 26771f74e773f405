"""Let a sum or product overwrite an operand that nothing reads later, which halves its time."""

from collections.abc import Collection

from torch import fx

from bmc.engine.capture import aten, operation

_IN_PLACE: dict = {aten.add.Tensor: aten.add_.Tensor, aten.mul.Tensor: aten.mul_.Tensor}


def mark_spare_operands(graph: fx.Graph) -> None:
    """Only for float32, since autocast changes the operands' types."""
    for node in graph.nodes:
        if node.target in _IN_PLACE and not node.kwargs:
            node.meta["spare"] = [one for one in node.all_input_nodes if _is_spare(one, node)]


def _is_spare(operand: fx.Node, reader: fx.Node) -> bool:
    # Any other reader might have made a view of it, which not every operation declares.
    is_finished = all(user <= reader and _allocates(user) for user in operand.users)
    return is_finished and _allocates(operand) and _kind(operand) == _kind(reader)


def _allocates(node: fx.Node) -> bool:
    names = ("add", "mul", "matmul", "mean", "adaptive_avg_pool2d", "layer_norm")
    return node.op == "call_module" or operation(node) in names


def _kind(node: fx.Node) -> str:
    """As text, since comparing symbolic sizes would add guards on them."""
    return f"{node.meta['val'].dtype} {node.meta['val'].shape}"


def overwrite_spare_operand(node: fx.Node, copy: fx.Node, kept: Collection[fx.Node]) -> None:
    """Make the `copy` of a node work in place, unless that would spoil one of the `kept` nodes."""
    spare = [operand for operand in node.meta.get("spare", ()) if operand not in kept]
    if spare:
        copy.target = _IN_PLACE[node.target]
        copy.args = copy.args if node.args[0] is spare[0] else copy.args[::-1]
