"""Sequences and optionals, and the one type that values need where paths meet, as after `either`.

A sequence whose length is known at import is a tuple, and an optional that is known to be there is
its contents, so both leave a static graph static. The rest are the prelude's `List` and `Option`.
"""

import functools
from collections.abc import Sequence

import attrs

from relay_lite.errors import TypeCheckError, UnsupportedError
from relay_lite.frontend.common.builder import GraphBuilder, prelude
from relay_lite.ir.adt import Clause, Constructor, Match, PatternConstructor, PatternVar
from relay_lite.ir.dims import AnyDim
from relay_lite.ir.expr import Expr, If, Tuple, Var
from relay_lite.ir.span import SourceName, Span
from relay_lite.ir.types import GlobalTypeVar, TensorType, TupleType, Type, TypeCall

LIST, OPTION = GlobalTypeVar("List"), GlobalTypeVar("Option")
ABSENT = TupleType([TupleType([])])
"""The type of an optional that is known to be empty. No sequence has it."""


def absent() -> Expr:
    return Tuple([Tuple([])])


def contents_of(t: Type, container: GlobalTypeVar) -> Type | None:
    """The `T` of `container[T]`."""
    return t.args[0] if isinstance(t, TypeCall) and t.func == container else None


def opened(value: Expr, constructor: Constructor, fields: Sequence[Var], result: Expr) -> Match:
    """Binds the fields of `value` for `result`. A run fails if another constructor made it."""
    pattern = PatternConstructor(constructor, map(PatternVar, fields))
    return Match(value, [Clause(pattern, result)], complete=False)


def assumed_set(builder: GraphBuilder, value: Expr) -> Expr:
    """A typed value as a tensor. If it is an `Option`, a run in which it is empty fails."""
    if not isinstance(t := contents_of(value.checked_type, OPTION), TensorType):
        return value
    if (key := (assumed_set, value)) not in builder.remembered:
        held = builder.var("held", t)
        span = Span(
            SourceName(f"{builder.span or 'an output'} needs a value that an If left unset")
        )
        match = attrs.evolve(opened(value, prelude().Some, [held], held), span=span)
        builder.remembered[key] = builder.declared(match, t)
    result: Expr = builder.remembered[key]
    return result


def _item_types(sequence: Type) -> Sequence[Type]:
    if isinstance(sequence, TensorType):
        raise TypeCheckError("a value is a tensor on one path and a sequence on another")
    return sequence.fields if isinstance(sequence, TupleType) else sequence.children()[-1:]


def list_type(*sequences: Type) -> Type:
    """The `List` that can hold the items of any of them."""
    items = [item for sequence in sequences for item in _item_types(sequence)]
    return LIST(functools.reduce(joined, items) if items else TensorType(()))


def joined(a: Type, b: Type) -> Type:
    """The most exact type that values of either can be `converted` to."""
    if a == b:
        return a
    if any(t == ABSENT or contents_of(t, OPTION) for t in (a, b)):
        present = (contents_of(t, OPTION) or t for t in (a, b) if t != ABSENT)
        return OPTION(functools.reduce(joined, present))
    match a, b:
        case TensorType(), TensorType():
            if a.dtype != b.dtype:
                raise TypeCheckError(f"a value has the dtypes of both {a} and {b}")
            if a.rank != b.rank:
                raise UnsupportedError(f"a value has the ranks of both {a} and {b}")
            pairs = zip(a.shape, b.shape, strict=True)
            return TensorType([x if x == y else AnyDim() for x, y in pairs], a.dtype)
        case TupleType(), TupleType() if len(a.fields) == len(b.fields):
            return TupleType(list(map(joined, a.fields, b.fields)))
    return list_type(a, b)


def converted(builder: GraphBuilder, value: Expr, t: Type) -> Expr:
    """Converts a typed value to a type that its own was `joined` into."""
    own = value.checked_type
    if own == t:
        return value
    result: Expr
    if (inner := contents_of(t, OPTION)) is not None:
        if own == ABSENT:
            result = prelude().none()
        elif (own_inner := contents_of(own, OPTION)) is None:
            result = prelude().Some(converted(builder, value, inner))
        else:
            held = builder.var("held", own_inner)
            some = prelude().Some(converted(builder, held, inner))
            clauses = opened(value, prelude().Some, [held], some).clauses
            otherwise = Clause(PatternConstructor(prelude().none), prelude().none())
            result = Match(value, [*clauses, otherwise])
    elif not isinstance(own, TupleType):
        result = value
    elif (item := contents_of(t, LIST)) is not None:
        result = prelude().list_expr(converted(builder, x, item) for x in builder.fields(value))
    else:
        pairs = zip(builder.fields(value), t.children(), strict=True)
        return builder.typed(Tuple([converted(builder, field, wanted) for field, wanted in pairs]))
    return builder.ascribed(result, t)


def as_list(builder: GraphBuilder, sequence: Expr) -> Expr:
    return converted(builder, sequence, list_type(sequence.checked_type))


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
