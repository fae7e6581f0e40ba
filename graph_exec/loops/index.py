"""Index arithmetic that simplifies as it is built.

An index is a linear combination of variables, and of quotients and remainders of other indices.
Every variable has known bounds, so flattening an index and splitting it again, which is what a
fused reshape or transpose does, usually cancels. That is how a load finds that its lanes are
consecutive.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from attrs import field, frozen

from relay_lite.graph_exec.loops.values import INDEX, Value, literal

_AGES = itertools.count()


@frozen(eq=False)
class Variable:
    """An integer whose active lanes lie from `low` to `high`, both included."""

    value: Value
    low: int
    high: int
    age: int = field(factory=lambda: next(_AGES))


@frozen(cache_hash=True)
class _Division:
    """The quotient or the remainder of an index that is never negative."""

    dividend: "Index"
    divisor: int
    is_remainder: bool

    @property
    def low(self) -> int:
        return 0 if self.is_remainder else self.dividend.low // self.divisor

    @property
    def high(self) -> int:
        return self.divisor - 1 if self.is_remainder else self.dividend.high // self.divisor

    @functools.cached_property
    def age(self) -> int:
        return max(atom.age for atom in self.dividend.terms)

    @functools.cached_property
    def value(self) -> Value:
        unsigned = self.dividend.value.bits_as("uint64")
        result = unsigned % self.divisor if self.is_remainder else unsigned / self.divisor
        return result.bits_as(INDEX)


_Atom: TypeAlias = Variable | _Division


class Index:
    """`constant` plus each term's atom times its coefficient."""

    def __init__(self, terms: Mapping[_Atom, int], constant: int) -> None:
        self.terms = {atom: scale for atom, scale in terms.items() if scale}
        self.constant = self.low = self.high = constant
        for atom, scale in self.terms.items():
            ends = atom.low * scale, atom.high * scale
            self.low += min(ends)
            self.high += max(ends)
        self._key = frozenset(self.terms.items()), constant

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @functools.cached_property
    def value(self) -> Value:
        # Outer loops' terms first, so that their sum can leave the inner loops.
        total: Value | None = None
        for atom, scale in sorted(self.terms.items(), key=lambda term: term[0].age):
            term = atom.value if scale == 1 else atom.value * scale
            total = term if total is None else total + term
        if total is None:
            return literal(self.constant, INDEX)
        return total + self.constant if self.constant else total

    @functools.cached_property
    def lanes(self) -> int:
        atoms = (a.value if isinstance(a, Variable) else a.dividend for a in self.terms)
        return max((atom.lanes for atom in atoms), default=1)

    @functools.cached_property
    def variables(self) -> frozenset[Variable]:
        found = ({a} if isinstance(a, Variable) else a.dividend.variables for a in self.terms)
        return frozenset().union(*found)

    @functools.cached_property
    def divisions(self) -> int:
        return sum(1 + a.dividend.divisions for a in self.terms if isinstance(a, _Division))

    def is_linear_in(self, other: "Index") -> bool:
        """Whether no variable of `other` lies under a division."""
        divisions = (atom for atom in self.terms if isinstance(atom, _Division))
        return not any(atom.dividend.variables & other.variables for atom in divisions)

    def __add__(self, other: "IndexLike") -> "Index":
        return _rejoined(_sum(self, as_index(other)))

    __radd__ = __add__

    def __mul__(self, factor: int) -> "Index":
        return Index({a: scale * factor for a, scale in self.terms.items()}, self.constant * factor)

    def __sub__(self, other: "IndexLike") -> "Index":
        return self + as_index(other) * -1

    def __rsub__(self, other: int) -> "Index":
        return self * -1 + other

    def __floordiv__(self, divisor: int) -> "Index":
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: int) -> "Index":
        return divmod(self, divisor)[1]

    def __divmod__(self, divisor: int) -> tuple["Index", "Index"]:
        whole, rest = self._split(divisor)
        if rest.high < divisor:
            return whole, rest
        # If rest = factor * upper + lower, with lower < factor, only upper needs dividing.
        factors = {math.gcd(divisor, scale) for scale in rest.terms.values()} - {1}
        for factor in sorted(factors, reverse=True):
            upper, lower = rest._split(factor)
            if lower.high < factor:
                quotient, remainder = divmod(upper, divisor // factor)
                return _sum(whole, quotient), _sum(remainder * factor, lower)
        quotient, remainder = rest._divide(divisor)
        return _sum(whole, quotient), remainder

    def _split(self, divisor: int) -> tuple["Index", "Index"]:
        """(whole, rest), where self = divisor * whole + rest and 0 <= rest.low < divisor."""
        whole = {a: scale // divisor for a, scale in self.terms.items() if scale % divisor == 0}
        rest = Index({a: s for a, s in self.terms.items() if a not in whole}, self.constant)
        carry = rest.low // divisor
        return Index(whole, carry), Index(rest.terms, rest.constant - carry * divisor)

    def _divide(self, divisor: int) -> tuple["Index", "Index"]:
        quotient, remainder = (Index({_Division(self, divisor, r): 1}, 0) for r in (False, True))
        match list(self.terms.items()):
            case [(_Division(inner, first, False), 1)]:
                quotient = (inner + self.constant * first) // (first * divisor)
            case [(_Division(inner, first, True), 1)] if first % divisor == 0 == self.constant:
                upper, remainder = divmod(inner, divisor)
                quotient = upper % (first // divisor)
        return quotient, remainder


IndexLike: TypeAlias = Index | int


def as_index(index: IndexLike) -> Index:
    return index if isinstance(index, Index) else Index({}, index)


def variable(value: Value, low: int, high: int) -> Index:
    """`value` as an index, on the caller's word that it lies within these bounds."""
    return as_index(low) if low >= high else Index({Variable(value, low, high): 1}, 0)


def _sum(a: Index, b: Index) -> Index:
    terms = dict(a.terms)
    for atom, scale in b.terms.items():
        terms[atom] = terms.get(atom, 0) + scale
    return Index(terms, a.constant + b.constant)


def _rejoined(index: Index) -> Index:
    """Uses x % d = x - d * (x // d) wherever that leaves fewer divisions."""
    for atom, scale in index.terms.items():
        if isinstance(atom, _Division) and atom.is_remainder and len(index.terms) > 1:
            spelled_out = _sum(atom.dividend, atom.dividend // atom.divisor * -atom.divisor)
            without = Index({**index.terms, atom: 0}, index.constant)
            candidate = _sum(without, spelled_out * scale)
            if candidate.divisions < index.divisions - atom.dividend.divisions:
                return _rejoined(candidate)
    return index


def flatten(index: Iterable[IndexLike], shape: Sequence[int]) -> Index:
    """The row-major position of `index`."""
    position = as_index(0)
    for part, extent in zip(index, shape, strict=True):
        position = position * extent + part
    return position


def unflatten(position: IndexLike, shape: Sequence[int]) -> tuple[Index, ...]:
    """The index at a row-major position, which must lie within the shape."""
    rest = as_index(position)
    index = [as_index(0)] * len(shape)
    axes = [axis for axis, extent in enumerate(shape) if extent > 1]
    for axis in reversed(axes[1:]):
        rest, index[axis] = divmod(rest, shape[axis])
    if axes:
        index[axes[0]] = rest
    return tuple(index)
