"""Replacing matches by what a user's callback makes of them."""

from collections.abc import Iterable, Mapping

from relay_lite.dataflow_pattern.graph import ExprGraph, with_types
from relay_lite.dataflow_pattern.groups import MatchGroup, find_groups, replace_groups
from relay_lite.dataflow_pattern.matcher import NodeMap
from relay_lite.dataflow_pattern.patterns import DFPattern
from relay_lite.errors import ArgumentError, RelayError, UnsupportedError
from relay_lite.ir.equality import structural_equal
from relay_lite.ir.expr import Expr, as_expr
from relay_lite.ir.module import IRModule

_MAX_ROUNDS = 100


class DFPatternCallback:
    """One rewrite. A subclass sets `self.pattern`, and defines `callback`.

    With `require_type`, types are inferred before each search. With `rewrite_once`, it is left out
    of the rounds after the first in which it changes something.
    """

    pattern: DFPattern
    require_type = rewrite_once = False  # For a subclass that does not call this `__init__`.

    def __init__(self, require_type: bool = False, rewrite_once: bool = False) -> None:
        self.require_type, self.rewrite_once = require_type, rewrite_once

    def callback(self, pre: Expr, post: Expr, node_map: NodeMap) -> Expr:
        """The replacement for a match. `pre` is its root as it was found, and `post` is that with
        earlier matches replaced. `node_map[pattern]` lists what a part matched, as in `post`."""
        raise UnsupportedError(f"{type(self).__name__} does not define callback")

    def rewrite(self, expr: Expr) -> Expr:
        return rewrite(self, expr)


def rewrite(
    callbacks: DFPatternCallback | Iterable[DFPatternCallback],
    expr: Expr,
    mod: IRModule | None = None,
) -> Expr:
    """Applies each callback in turn, round after round, until a round changes nothing.

    `mod` has the globals and data types that inferring the types of `expr` needs.
    """
    pending = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    for callback in pending:
        if not isinstance(callback, DFPatternCallback):
            raise ArgumentError(f"expected an instance of DFPatternCallback, got {callback!r}")
        if not hasattr(callback, "pattern"):
            raise ArgumentError(f"{type(callback).__name__} does not set self.pattern")
    if not isinstance(mod, IRModule | None):
        raise ArgumentError(f"mod must be an IRModule, not a {type(mod).__name__}")
    expr = as_expr(expr)
    for _ in range(_MAX_ROUNDS):
        start, active = expr, []
        for callback in pending:
            before = with_types(expr, mod) if callback.require_type else expr
            expr = _apply(callback, ExprGraph(before, mod))
            if not _same(before, expr):
                active.append(callback)
        if not active or _same(start, expr):
            return expr
        pending = [each for each in pending if not (each.rewrite_once and each in active)]
    names = ", ".join(type(callback).__name__ for callback in active)
    raise RelayError(
        f"rewriting has not settled after {_MAX_ROUNDS} rounds; the last was changed by {names}. "
        "A callback whose result matches again needs rewrite_once=True"
    )


def _same(before: Expr, after: Expr) -> bool:
    # Inference replaces a free variable that lacks an annotation.
    return before is after or structural_equal(before, after, map_free_vars=True)


def _apply(callback: DFPatternCallback, graph: ExprGraph) -> Expr:
    def replace(group: MatchGroup, new: Mapping[Expr, Expr]) -> Expr:
        pre = group.covered[-1]
        node_map = {part: [new[node] for node in found] for part, found in group.node_map.items()}
        result = callback.callback(pre, new[pre], node_map)
        try:
            return as_expr(result)
        except ArgumentError as problem:
            raise ArgumentError(f"from {type(callback).__name__}.callback: {problem}") from None

    return replace_groups(graph, find_groups(callback.pattern, graph), replace)
