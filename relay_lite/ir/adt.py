"""Algebraic data types: their definitions, their constructors, and matching on them."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from attrs import field, frozen

from relay_lite import _hooks
from relay_lite._walk import Task, each, run_task
from relay_lite.ir.expr import Expr, Var, as_expr, as_var, type_if_known, typed
from relay_lite.ir.span import Span, or_callers_span
from relay_lite.ir.types import FuncType, GlobalTypeVar, Type, TypeVar, as_type_vars, as_types


def _as_tuple(items: Iterable[Any] | None) -> tuple[Any, ...]:
    return tuple(items or ())


@frozen(eq=False, repr=False)
class Constructor(Expr):
    """One way to build a value of the data type `belong_to`. It is called like a function."""

    name_hint: str
    inputs: tuple[Type, ...] = field(converter=as_types)
    belong_to: GlobalTypeVar
    tag: int = field(init=False)

    def __attrs_post_init__(self) -> None:
        # From the names alone, so that a value made for one module is understood by another.
        name = f"{self.belong_to.name_hint}.{self.name_hint}"
        object.__setattr__(self, "tag", zlib.crc32(name.encode(errors="surrogatepass")) >> 1)


@frozen(eq=False, repr=False)
class TypeData:
    """The definition of a data type."""

    header: GlobalTypeVar
    type_vars: tuple[TypeVar, ...] = field(converter=as_type_vars)
    constructors: tuple[Constructor, ...] = field(converter=_as_tuple)
    span: Span | None = field(default=None, converter=or_callers_span)

    def __attrs_post_init__(self) -> None:
        for constructor in self.constructors:
            if type_if_known(constructor) is None:
                made = self.header(*self.type_vars)
                typed(constructor, FuncType(constructor.inputs, made, self.type_vars))

    def __repr__(self) -> str:
        return _hooks.pretty_print(self)


class Pattern:
    """The base of the left-hand sides of clauses."""

    patterns: tuple["Pattern", ...] = ()

    def parts(self) -> Iterator["Pattern"]:
        """This pattern and those within it, outer ones first, from left to right."""
        pending: list[Pattern] = [self]
        while pending:
            yield (pattern := pending.pop())
            pending += reversed(pattern.patterns)

    def variables(self) -> list[Var]:
        return [part.var for part in self.parts() if isinstance(part, PatternVar)]

    def __repr__(self) -> str:
        return _hooks.pretty_print(self)


@frozen(eq=False, repr=False)
class PatternWildcard(Pattern):
    """Fits every value."""


@frozen(eq=False, repr=False)
class PatternVar(Pattern):
    """Fits every value, and binds it."""

    var: Var = field(converter=as_var)


@frozen(eq=False, repr=False)
class PatternConstructor(Pattern):
    """Fits a value of that constructor, whose fields fit `patterns`."""

    constructor: Constructor
    patterns: tuple[Pattern, ...] = field(default=None, converter=_as_tuple)


@frozen(eq=False, repr=False)
class PatternTuple(Pattern):
    """Fits a tuple whose fields fit `patterns`."""

    patterns: tuple[Pattern, ...] = field(default=None, converter=_as_tuple)


@frozen(eq=False)
class Clause:
    """A pattern, and the expression that runs if it fits."""

    lhs: Pattern
    rhs: Expr = field(converter=as_expr)


@frozen(eq=False, repr=False)
class Match(Expr):
    """Runs the first clause whose pattern fits `data`. `complete` promises that one will."""

    data: Expr = field(converter=as_expr)
    clauses: tuple[Clause, ...] = field(converter=_as_tuple)
    complete: bool = True
    span: Span | None = field(default=None, converter=or_callers_span)

    def children(self) -> tuple[Expr, ...]:
        parts = [self.data]
        for clause in self.clauses:
            parts += [*clause.lhs.variables(), clause.rhs]
        return tuple(parts)

    def with_children(self, children: Sequence[Expr]) -> Expr:
        rest = iter(children[1:])
        clauses = [Clause(run_task(_rebind(c.lhs, rest)), next(rest)) for c in self.clauses]
        return Match(children[0], clauses, self.complete, self.span)


def _rebind(pattern: Pattern, variables: Iterator[Expr]) -> Task[Pattern]:
    inner = yield each(_rebind(part, variables) for part in pattern.patterns)
    match pattern:
        case PatternVar():
            return PatternVar(next(variables))
        case PatternConstructor(constructor):
            return PatternConstructor(constructor, inner)
        case PatternTuple():
            return PatternTuple(inner)
    return pattern
