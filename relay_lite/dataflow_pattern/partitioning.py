"""Moving each match into a function of its own."""

from collections.abc import Callable, Mapping
from typing import Any

from relay_lite.dataflow_pattern.graph import ExprGraph
from relay_lite.dataflow_pattern.groups import PARTITIONED, MatchGroup, find_groups, replace_groups
from relay_lite.dataflow_pattern.patterns import DFPattern
from relay_lite.ir.analysis import ATOMS, binders
from relay_lite.ir.expr import Call, Expr, Function, If, Let, Op, TupleGetItem, Var


def partition(
    pattern: DFPattern,
    expr: Expr,
    attrs: Mapping[str, Any] | None = None,
    check: Callable[[Expr], object] = lambda x: True,
) -> Expr:
    """Replaces each match whose root passes `check` by a call of a function that computes it.

    The function has `attrs`, and a `PartitionedFromPattern` that lists what is in it.
    """
    graph = ExprGraph(expr)

    def replace(group: MatchGroup, new: Mapping[Expr, Expr]) -> Expr:
        root = group.covered[-1]
        if isinstance(root, Function | Op) or not check(root):
            return new[root]
        inputs = _passed_in(group, graph)
        params = [Var(f"FunctionVar_{group.number}_{i}") for i in range(len(inputs))]
        inside: dict[Expr, Expr] = dict(zip(inputs, params, strict=True))
        for node in group.covered:
            children = tuple(inside.get(child, new[child]) for child in node.children())
            inside[node] = node if children == node.children() else node.with_children(children)
        attributes = {PARTITIONED: "".join(map(_label, group.covered)), **(attrs or {})}
        function = Function(params, inside[root], attrs=attributes, span=root.span)
        return Call(function, [new[node] for node in inputs], span=root.span)

    return replace_groups(graph, find_groups(pattern, graph), replace)


def _passed_in(group: MatchGroup, graph: ExprGraph) -> list[Expr]:
    """The inputs, except those that may not leave a branch or a `let` of the match."""
    if not any(isinstance(node, If | Let) for node in group.covered):
        return list(group.inputs)
    bound = {var for node in group.covered for var in binders(node)}
    home, root = graph.scopes.home, group.covered[-1]
    return [
        node
        for node in group.inputs
        if (node not in bound if isinstance(node, ATOMS) else home[node].holds(home[root]))
    ]


def _label(node: Expr) -> str:
    match node:
        case Call(op=Op() as op):
            return f"{op.name}_"
        case TupleGetItem():
            return f"TupleGetItem{node.index}_"
        case Function():
            return "Function"
    return "" if isinstance(node, ATOMS) else f"{type(node).__name__}_"
