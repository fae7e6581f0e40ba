"""A program under construction. Its blocks stay open until the types at their ends are known."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs

from relay_lite._walk import Task, each
from relay_lite.ir.adt import Match
from relay_lite.ir.expr import Expr, Function, Let, Tuple, Var
from relay_lite.ir.span import Span
from relay_lite.ir.types import Type


@attrs.frozen(eq=False)
class Compound:
    """A node with blocks in it. `build` takes an expression for each."""

    blocks: Sequence["OpenBlock"]
    build: Callable[..., Expr]


@attrs.frozen(eq=False)
class Branch(Compound):
    """An `if`."""

    condition: Expr


Piece: TypeAlias = Expr | Compound


@attrs.frozen
class PendingLet:
    var: Var
    value: Piece
    is_check: bool = False
    """Whether the variable's type says something that the value's does not."""


@attrs.define(eq=False)
class OpenBlock:
    bindings: list[PendingLet] = attrs.Factory(list)
    end: Piece | None = None
    """A block that no run gets to the end of has none."""


def function_of(
    params: Sequence[Var], body: OpenBlock, gives: Type | None, span: Span | None
) -> Compound:
    return Compound([body], lambda inner: Function(params, inner, gives, span=span))


def assembled(piece: Piece | OpenBlock) -> Task[Expr]:
    if isinstance(piece, Expr):
        return piece
    if isinstance(piece, Compound):
        return piece.build(*(yield each(map(assembled, piece.blocks))))
    body: Expr = Match(Tuple([]), [], complete=False)  # It has any type.
    if piece.end is not None:
        body = yield assembled(piece.end)
    for binding in reversed(piece.bindings):
        value = yield assembled(binding.value)
        # `let x = e; x` is `e`, which keeps a tail call one.
        is_last = body is binding.var and not (binding.is_check or isinstance(value, Function))
        body = value if is_last else Let(binding.var, value, body, binding.var.span)
    return body
