"""Replacing composite operators by the simpler ones that their declarations give."""

from relay_lite.ir.expr import Call, Expr
from relay_lite.ops.declaration import Operator
from relay_lite.ops.normalization import BatchNorm, Dropout
from relay_lite.transform.effects import pure_pass
from relay_lite.transform.manager import Pass
from relay_lite.transform.rewrite import rewrite
from relay_lite.transform.simplify import project_tuple


def _expansion(name: str, *declarations: type[Operator]) -> Pass:
    def expand(e: Expr) -> Expr | None:
        if isinstance(e, Call) and isinstance(e.attrs, declarations):
            return e.attrs.expand(*e.args)
        return None

    return pure_pass(name, 0, lambda function, _: rewrite(function, expand, project_tuple))


def SimplifyInference() -> Pass:
    """Turns batch norm into arithmetic, and drops dropout."""
    return _expansion("SimplifyInference", BatchNorm, Dropout)


def ExpandComposites() -> Pass:
    """Leaves only the operators that have a lowering."""
    return _expansion("ExpandComposites", Operator)
