"""Relay's ways to give a program types or spans, which leave its meaning alone."""

from relay_lite.dataflow_pattern.graph import with_types
from relay_lite.ir.expr import Expr, as_expr, type_if_known, typed
from relay_lite.ir.types import Type
from relay_lite.ops.evident import evident_type
from relay_lite.text import parse
from relay_lite.transform.manager import Pass, PassInfo


def InferTypeLocal(expr: Expr) -> Type:
    """The type of one expression, trusting those that its operands have. It becomes its
    `checked_type`."""
    if (known := evident_type(expr := as_expr(expr))) is None:
        known = with_types(expr, None).checked_type
    return (expr if type_if_known(expr) else typed(expr, known)).checked_type


def AnnotateSpans() -> Pass:
    """Prints and parses the module, so that each node's span points into that text."""
    return Pass(PassInfo("AnnotateSpans", 0), lambda mod, _: parse(mod.astext(), "GeneratedSource"))
