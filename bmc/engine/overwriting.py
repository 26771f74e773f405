"""Let a sum or product overwrite an operand that nothing reads later, which halves its time."""

from collections.abc import Collection

from torch import fx

from bmc.engine.capture import aliases_its_input, aten, operation

_IN_PLACE: dict = {aten.add.Tensor: aten.add_.Tensor, aten.mul.Tensor: aten.mul_.Tensor}


def mark_spare_operands(graph: fx.Graph) -> None:
    """Only for float32, since autocast changes the operands' types."""
    for node in graph.nodes:
        if node.target in _IN_PLACE and not node.kwargs:
            node.meta["spare"] = [one for one in node.all_input_nodes if _is_spare(one, node)]


def _is_spare(operand: fx.Node, reader: fx.Node) -> bool:
    is_its_own = operand.op == "call_module" or operation(operand) in ("add", "mul", "matmul")
    return (
        is_its_own
        and _kind(operand) == _kind(reader)
        and all(user <= reader for user in operand.users)
        and not any(aliases_its_input(user, writing=False) for user in operand.users)
    )


def _kind(node: fx.Node) -> str:
    """As text, since comparing symbolic sizes would add guards on them."""
    return f"{node.meta['val'].dtype} {node.meta['val'].shape}"


def overwrite_spare_operand(node: fx.Node, copy: fx.Node, kept: Collection[fx.Node]) -> None:
    """Make the `copy` of a node work in place, unless that would spoil one of the `kept` nodes."""
    spare = [operand for operand in node.meta.get("spare", ()) if operand not in kept]
    if spare:
        copy.target = _IN_PLACE[node.target]
        copy.args = copy.args if node.args[0] is spare[0] else copy.args[::-1]
