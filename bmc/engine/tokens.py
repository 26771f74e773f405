"""A transformer classifies by one token, so its last layers need not work on the others."""

from torch import Tensor, fx

from bmc.engine.capture import arguments, constant, data_inputs, operation, shape
from bmc.engine.chains import works_on_the_last_axis


def select_early(graph: fx.Graph) -> None:
    """Move each choice of one token of [N, tokens, C] before the work that keeps tokens apart."""
    for node in reversed(list(graph.nodes)):
        readers = list(node.users)
        tokens = {arguments(one)["index"] if _selects_a_token(one) else None for one in readers}
        if len(tokens) == 1 and None not in tokens and _keeps_tokens_apart(node):
            _move_before(node, readers)


def _selects_a_token(node: fx.Node) -> bool:
    if operation(node) != "select" or len(shape(node)) != 2:
        return False
    return arguments(node)["dim"] % 3 == 1 and isinstance(arguments(node)["index"], int)


def _keeps_tokens_apart(node: fx.Node) -> bool:
    constants = (constant(source) for source in node.all_input_nodes if source.op == "get_attr")
    return (
        len(shape(node)) == 3
        and works_on_the_last_axis(node)
        and all(shape(source)[:-1] == shape(node)[:-1] for source in data_inputs(node))
        and all(isinstance(one, Tensor) and one.ndim <= 1 for one in constants)
    )


def _move_before(node: fx.Node, selections: list[fx.Node]) -> None:
    graph, first = node.graph, selections[0]
    for source in data_inputs(node):
        with graph.inserting_before(node):
            token = graph.node_copy(first, lambda _, source=source: source)  # type: ignore[misc]
        token.meta["val"] = source.meta["val"][:, 0]
        node.replace_input_with(source, token)
    node.meta["val"] = first.meta["val"]
    for selection in selections:
        selection.replace_all_uses_with(node)
        graph.erase_node(selection)
