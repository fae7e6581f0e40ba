"""Dimensions: integers, integer expressions over named symbols, or `Any`.

Type rules do plain arithmetic on them. An expression that folds is a Python int again, so static
shapes never meet the classes here.
"""

import operator
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import SupportsIndex, TypeAlias

import attrs

from relay_lite.errors import ArgumentError
from relay_lite.ir.names import quoted


@attrs.frozen(repr=False)
class AnyDim:
    """A dimension known only at run time. Arithmetic on it gives another."""

    def _absorb(self, other: "Dim") -> "AnyDim":
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _absorb
    __floordiv__ = __rfloordiv__ = _absorb

    def __repr__(self) -> str:
        return "?"


@attrs.frozen(repr=False)
class _Quotient:
    """A floor division that does not simplify. It is a factor, as a symbol is."""

    dividend: "Dim"
    divisor: "Dim"

    def __repr__(self) -> str:
        return f"(({self.dividend}) / ({self.divisor}))"


_Monomial: TypeAlias = tuple[str | _Quotient, ...]


@attrs.frozen(repr=False)
class SymbolicDim:
    """A polynomial over symbols, in a normal form: `batch * seq` equals `seq * batch`."""

    terms: tuple[tuple[_Monomial, int], ...]

    @property
    def name(self) -> str | None:
        """The symbol's name, if this is a lone symbol."""
        match self.terms:
            case [([str(name)], 1)]:
                return name
        return None

    def __add__(self, other: "Dim") -> "Dim":
        if isinstance(other, AnyDim):
            return other
        return _polynomial(self.terms + _terms(other))

    def __mul__(self, other: "Dim") -> "Dim":
        if isinstance(other, AnyDim):
            return other
        return _polynomial((m + n, a * b) for m, a in self.terms for n, b in _terms(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: "Dim") -> "Dim":
        return self + other * -1

    def __rsub__(self, other: "Dim") -> "Dim":
        return self * -1 + other

    def __floordiv__(self, other: "Dim") -> "Dim":
        if isinstance(other, AnyDim):
            return other
        if len(_terms(other)) == 1:
            [(factors, scale)] = _terms(other)
            divisor = Counter(factors)
            if all(c % scale == 0 and divisor <= Counter(m) for m, c in self.terms):
                return _polynomial(
                    (tuple((Counter(m) - divisor).elements()), c // scale) for m, c in self.terms
                )
        return 1 if self == other else _polynomial([((_Quotient(self, other),), 1)])

    def __rfloordiv__(self, other: "Dim") -> "Dim":
        return _polynomial([((_Quotient(other, self),), 1)])

    def __repr__(self) -> str:
        text = ""
        for monomial, scale in self.terms:
            factors = [quoted(f) if isinstance(f, str) else repr(f) for f in monomial]
            factors = factors if abs(scale) == 1 and factors else [str(abs(scale)), *factors]
            text += (" - " if scale < 0 else " + ") + " * ".join(factors)
        return text[3:] if text.startswith(" + ") else "-" + text[3:]


Dim: TypeAlias = int | SymbolicDim | AnyDim
Shape: TypeAlias = tuple[Dim, ...]
DimLike: TypeAlias = SupportsIndex | str | SymbolicDim | AnyDim


def _terms(dim: int | SymbolicDim) -> tuple[tuple[_Monomial, int], ...]:
    return (((), dim),) if isinstance(dim, int) else dim.terms


def _polynomial(terms: Iterable[tuple[_Monomial, int]]) -> Dim:
    sums: Counter[_Monomial] = Counter()
    for monomial, coefficient in terms:
        sums[tuple(sorted(monomial, key=str))] += coefficient
    if not any(monomial and coefficient for monomial, coefficient in sums.items()):
        return sums[()]
    kept = [term for term in sums.items() if term[1]]
    return SymbolicDim(tuple(sorted(kept, key=lambda term: (-len(term[0]), str(term[0])))))


def as_shape(dims: Iterable[DimLike]) -> Shape:
    """A shape from what a user writes. A string names a symbol."""
    if isinstance(dims, str) or not isinstance(dims, Iterable):
        raise ArgumentError(f"a shape is a sequence of dimensions, not {dims!r}")
    return tuple(map(_as_dim, dims))


def _as_dim(dim: DimLike) -> Dim:
    if isinstance(dim, SymbolicDim | AnyDim):
        return dim
    if isinstance(dim, str):
        return _polynomial([((dim,), 1)])
    try:
        if (size := operator.index(dim)) >= 0:
            return size
    except TypeError:
        pass
    raise ArgumentError(f"a dimension is a size of 0 or more, a name or Any(), not {dim!r}")


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def differ(a: Dim, b: Dim) -> bool:
    """Whether the two are unequal in every run. What cannot be decided is checked at run time."""
    gap = a - b
    return isinstance(gap, int) and gap != 0


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    """`dim`, with the symbols that `values` names replaced."""
    if not isinstance(dim, SymbolicDim):
        return dim

    def value_of(factor: str | _Quotient) -> Dim:
        if isinstance(factor, str):
            return values.get(factor, _as_dim(factor))
        divisor = substitute(factor.divisor, values)
        return 0 if divisor == 0 else substitute(factor.dividend, values) // divisor

    total: Dim = 0
    for monomial, coefficient in dim.terms:
        total = total + product(map(value_of, monomial)) * coefficient
    return total


def names(dim: Dim) -> set[str]:
    """The symbols that `dim` mentions."""
    factors = (
        (f for monomial, _ in dim.terms for f in monomial) if isinstance(dim, SymbolicDim) else ()
    )
    found = ({f} if isinstance(f, str) else names(f.dividend) | names(f.divisor) for f in factors)
    return set().union(*found)
