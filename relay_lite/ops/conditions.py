"""What a type rule asks of dimensions.

Each question is true only if the operands are wrong in every run. Where that depends on the run, it
leaves a condition for compiled code to check, so that the one rule serves at both times.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import TypeAlias

from relay_lite.ir.dims import AnyDim, Dim, Size, smaller

Condition: TypeAlias = tuple[Size, ...]
"""It holds if any of these is 0."""

_LEFT: contextvars.ContextVar[list[Condition]] = contextvars.ContextVar("conditions")


@contextlib.contextmanager
def collected() -> Iterator[list[Condition]]:
    """The conditions that the rules applied within the block leave."""
    token = _LEFT.set([])
    try:
        yield _LEFT.get()
    finally:
        _LEFT.reset(token)


def none_is_zero(*alternatives: Dim) -> bool:
    if 0 in alternatives or any(isinstance(each, AnyDim) for each in alternatives):
        return False
    if undecided := tuple(each for each in alternatives if not isinstance(each, int | AnyDim)):
        _LEFT.get([]).append(undecided)
    return not undecided


def unequal(dim: Dim, *allowed: Dim) -> bool:
    return dim not in allowed and none_is_zero(*(dim - other for other in allowed))


def shortfall(dim: Dim, least: int) -> Dim:
    """0 if `dim` is at least `least`."""
    return dim if isinstance(dim, AnyDim) else smaller(dim - least, 0)


def below(dim: Dim, least: int) -> bool:
    return none_is_zero(shortfall(dim, least))
