"""Conditionals whose two branches may give values of different types."""

from collections.abc import Sequence

from relay_lite.frontend.common.builder import GraphBuilder
from relay_lite.frontend.common.containers import converted, joined
from relay_lite.ir.expr import Expr, If, Tuple
from relay_lite.ir.types import TupleType


def either(
    builder: GraphBuilder, condition: Expr, then: Sequence[Expr], otherwise: Sequence[Expr]
) -> list[Expr]:
    """Chooses between the results of two `scoped` branches, in types that cover both."""
    types = [joined(a.checked_type, b.checked_type) for a, b in zip(then, otherwise, strict=True)]
    yes, no = (
        builder.typed(Tuple([converted(builder, x, t) for x, t in zip(each, types, strict=True)]))
        for each in (then, otherwise)
    )
    return builder.fields(builder.declared(If(condition, yes, no, builder.span), TupleType(types)))
