"""What partial evaluation knows of a value, and the code that it leaves to compute the rest."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs

from relay_lite._walk import Task
from relay_lite.ir import adt
from relay_lite.ir.expr import Expr, Let, Var
from relay_lite.ir.types import Type


@attrs.frozen(eq=False)
class PartialValue:
    """A value of which nothing is known, unless its atom is a constant or a global."""

    atom: Expr
    """What stands for it in the code that is left."""
    type: Type


@attrs.frozen(eq=False)
class PartialData(PartialValue):
    """A tuple, or what a constructor has made."""

    fields: Sequence[PartialValue]
    constructor: adt.Constructor | None = None


class PartialRef(PartialValue):
    """A reference that is known to be no other."""


def matched(pattern: adt.Pattern, subject: PartialValue) -> dict[Expr, PartialValue] | bool:
    """What the pattern binds, if it is known to fit. Otherwise, whether it may fit."""
    bindings: dict[Expr, PartialValue] = {}
    pending, is_open = [(pattern, subject)], False
    while pending:
        part, value = pending.pop()
        if isinstance(part, adt.PatternVar):
            bindings[part.var] = value
        elif isinstance(part, adt.PatternWildcard):
            continue
        elif not isinstance(value, PartialData):
            is_open = True
        elif isinstance(part, adt.PatternConstructor) and (
            value.constructor is None or part.constructor.tag != value.constructor.tag
        ):
            return False
        else:
            pending += zip(part.patterns, value.fields, strict=True)
    return is_open or bindings


Deferred: TypeAlias = Callable[[], Task[Expr]]


@attrs.frozen
class ResidualBinding:
    var: Var
    value: Expr | Deferred
    """A function is written out only if it proves to be needed as a value."""
    reads: Sequence[Expr]
    is_effect: bool


@attrs.define(eq=False)
class ResidualBlock:
    """A function's body or a branch, in the code that is left."""

    contents: dict[PartialValue, PartialValue]
    """What the references hold, as far as that is known here."""
    bindings: list[ResidualBinding] = attrs.Factory(list)
    has_written: bool = False

    def forget_contents(self) -> None:
        self.contents, self.has_written = {}, True

    @property
    def has_effects(self) -> bool:
        return any(binding.is_effect for binding in self.bindings)

    def closed(self, result: Expr, needed: set[Expr]) -> Task[Expr]:
        """`result` under the bindings that it needs. `needed` gains what those read."""
        needed.add(result)
        for binding in reversed(self.bindings):
            if binding.is_effect or binding.var in needed:
                needed.update(binding.reads)
                value = binding.value
                value = value if isinstance(value, Expr) else (yield value())
                result = Let(binding.var, value, result, value.span)
        return result
