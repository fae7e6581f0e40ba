"""The table of gradient rules. An operator registers one, or `expand`s into others."""

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

from relay_lite.ir.expr import Expr
from relay_lite.ops.declaration import Operator

Shares: TypeAlias = Sequence[Expr | None]


@functools.singledispatch
def differentiate(op: Operator, result: Expr, adjoint: Expr, *operands: Any) -> Shares:
    """The adjoint of each operand of the call `result`, or None where it is zero.

    The arguments are typed, and no operand has a `?` dimension. An adjoint may have the shape and
    the dtype that its operand was broadcast and cast to. One that is not needed is dropped, and
    one that is `NotImplemented` is refused if it is needed.
    """
    raise NotImplementedError


def has_rule(declaration: type[Operator]) -> bool:
    return differentiate.dispatch(declaration) is not differentiate.dispatch(Operator)
