"""Replacing composite operators by the simpler ones that their declarations give."""

from collections.abc import Callable

from relay_lite.ir.expr import Call, Expr, Op
from relay_lite.ops.declaration import Operator
from relay_lite.transform.effects import pure_pass
from relay_lite.transform.manager import Pass
from relay_lite.transform.rewrite import Rule, rewrite
from relay_lite.transform.simplify import project_tuple


def expanding(picks: Callable[[Operator], bool]) -> Rule:
    """The rule that expands the operators that it picks."""

    def expand(e: Expr) -> Expr | None:
        if isinstance(e, Call) and isinstance(e.op, Op) and picks(e.attrs):
            expansion: Expr | None = e.attrs.expand(*e.args)
            return expansion
        return None

    return expand


def expansion_pass(name: str, level: int, *rules: Rule) -> Pass:
    return pure_pass(name, level, lambda function, _: rewrite(function, *rules, project_tuple))


def ExpandComposites() -> Pass:
    """Leaves only the operators that have a lowering."""
    return expansion_pass("ExpandComposites", 0, expanding(lambda op: True))
