"""Index arithmetic that simplifies as it is built.

An index is a linear combination of variables, and of quotients and remainders of other indices.
Every variable has known bounds, so flattening an index and splitting it again, which is what a
fused reshape or transpose does, usually cancels. That is how a load finds that its lanes are
consecutive. Coefficients, divisors and bounds may all depend on named dimensions.
"""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from attrs import field, frozen

from relay_lite.errors import ArgumentError
from relay_lite.graph_exec.loops.values import Value, size_value, unsigned_division
from relay_lite.ir import dims
from relay_lite.ir.dims import Size, SymbolicDim, exact_quotient, never_negative

_AGES = itertools.count()
_UNBOUNDED = 2**50  # No offset into a tensor is this large.


@frozen(eq=False)
class Variable:
    """An integer whose active lanes lie from `low` to `high`, both included."""

    value: Value
    low: Size
    high: Size
    age: int = field(factory=lambda: next(_AGES))


@frozen(cache_hash=True)
class _Division:
    """The quotient or the remainder of an index that is not negative in any active lane."""

    dividend: "Index"
    divisor: Size
    is_remainder: bool

    @property
    def low(self) -> Size:
        if self.is_remainder or not isinstance(divisor := self.divisor, int):
            return 0
        return low // divisor if isinstance(low := self.dividend.low, int) and low > 0 else 0

    @functools.cached_property
    def high(self) -> Size:
        if self.is_remainder:
            return self.divisor - 1
        whole = exact_quotient(self.dividend.high + 1, self.divisor)
        return self.dividend.high // self.divisor if whole is None else whole - 1

    @functools.cached_property
    def spelled_out(self) -> "Index":
        """A remainder `x % d`, as `x - d * (x // d)`."""
        return _sum(self.dividend, self.dividend // self.divisor * -self.divisor)

    @functools.cached_property
    def age(self) -> int:
        return max((atom.age for atom in self.dividend.terms), default=-1)

    @functools.cached_property
    def value(self) -> Value:
        return unsigned_division(self.dividend.value, size_value(self.divisor), self.is_remainder)


_Atom: TypeAlias = Variable | _Division


class Index:
    """A position on an axis: `constant`, plus each term's atom times its coefficient."""

    def __init__(self, terms: Mapping[_Atom, Size], constant: Size) -> None:
        self.terms = {atom: scale for atom, scale in terms.items() if scale}
        self.constant = constant
        # Most indices are only steps on the way to another, and are never asked for these.
        self._low: Size | None = None
        self._high: Size | None = None
        self._hash: int | None = None

    @property
    def low(self) -> Size:
        if self._low is None:
            self._low = self._end(-1)
        return self._low

    @property
    def high(self) -> Size:
        if self._high is None:
            self._high = self._end(1)
        return self._high

    def _end(self, sign: int) -> Size:
        total = self.constant
        for atom, scale in self.terms.items():
            least, most = dims.bounds(scale)
            if least < 0 < most:
                total += sign * _UNBOUNDED
            else:
                total += (atom.high if (least >= 0) == (sign > 0) else atom.low) * scale
        return total

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Index):
            return False
        return self.constant == other.constant and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((frozenset(self.terms.items()), self.constant))
        return self._hash

    @functools.cached_property
    def value(self) -> Value:
        # Outer loops' terms first, so that their sum can leave the inner loops.
        total: Value | None = None
        for atom, scale in sorted(self.terms.items(), key=lambda term: term[0].age):
            term = atom.value if scale == 1 else atom.value * size_value(scale)
            total = term if total is None else total + term
        if total is None:
            return size_value(self.constant)
        return total + size_value(self.constant) if self.constant else total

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

    def is_below(self, limit: Size) -> bool:
        """Whether the bounds show that it is below `limit`."""
        return never_negative(limit - self.high - 1)

    def is_linear_in(self, other: "Index") -> bool:
        """Whether no variable of `other` lies under a division."""
        divisions = (atom for atom in self.terms if isinstance(atom, _Division))
        return not any(atom.dividend.variables & other.variables for atom in divisions)

    def __add__(self, other: "IndexLike") -> "Index":
        return _rejoined(_sum(self, as_index(other)))

    __radd__ = __add__

    def __mul__(self, factor: Size) -> "Index":
        if not isinstance(factor, int | SymbolicDim):
            raise _not_an_index(factor)
        if factor == 1:
            return self
        return Index({a: scale * factor for a, scale in self.terms.items()}, self.constant * factor)

    __rmul__ = __mul__

    def __sub__(self, other: "IndexLike") -> "Index":
        return self + as_index(other) * -1

    def __rsub__(self, other: Size) -> "Index":
        return self * -1 + other

    def __floordiv__(self, divisor: Size) -> "Index":
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: Size) -> "Index":
        return divmod(self, divisor)[1]

    def __divmod__(self, divisor: Size) -> tuple["Index", "Index"]:
        return _divided(self, divisor)

    def _divmod(self, divisor: Size) -> tuple["Index", "Index"]:
        if (parts := self._split(divisor)) is None:
            return self._divide(divisor)
        whole, rest = parts
        if rest.high == 0 or rest.is_below(divisor):
            return whole, rest
        # If rest = factor * upper + lower, with lower < factor, only upper needs dividing.
        factors = {dims.common_factor(divisor, scale) for scale in rest.terms.values()} - {1}
        for factor in sorted(factors, key=lambda factor: (-dims.typical(factor), str(factor))):
            parts, remaining = rest._split(factor), exact_quotient(divisor, factor)
            if parts and remaining and factor != divisor and parts[1].is_below(factor):
                quotient, remainder = divmod(parts[0], remaining)
                return _sum(whole, quotient), _sum(remainder * factor, parts[1])
        quotient, remainder = rest._divide(divisor)
        return _sum(whole, quotient), remainder

    def _split(self, divisor: Size) -> tuple["Index", "Index"] | None:
        """(whole, rest), where self = divisor * whole + rest and the bounds show that rest is not
        negative. With plain numbers there always is one, and rest.low < divisor."""
        whole = {a: q for a, s in self.terms.items() if (q := exact_quotient(s, divisor))}
        rest = Index({a: s for a, s in self.terms.items() if a not in whole}, self.constant)
        if isinstance(rest.low, int) and isinstance(divisor, int):
            carry: Size = rest.low // divisor
        else:
            carry = exact_quotient(rest.low, divisor) or 0
            if not never_negative(rest.low - carry * divisor):
                return None
        return Index(whole, carry), Index(rest.terms, rest.constant - carry * divisor)

    def _divide(self, divisor: Size) -> tuple["Index", "Index"]:
        quotient, remainder = (Index({_Division(self, divisor, r): 1}, 0) for r in (False, True))
        match list(self.terms.items()):
            case [(_Division(inner, first, False), 1)]:
                quotient = (inner + self.constant * first) // (first * divisor)
            case [(_Division(inner, first, True), 1)] if self.constant == 0:
                if remaining := exact_quotient(first, divisor):
                    upper, remainder = divmod(inner, divisor)
                    quotient = upper % remaining
        return quotient, remainder


IndexLike: TypeAlias = Index | Size
# Each operand of a kernel splits the same position in the same way.
_divided = functools.lru_cache(256)(Index._divmod)


def as_index(index: IndexLike) -> Index:
    if isinstance(index, Index):
        return index
    if not isinstance(index, int | SymbolicDim):
        raise _not_an_index(index)
    return Index({}, index)


def _not_an_index(given: object) -> ArgumentError:
    return ArgumentError(
        f"an index is a sum of loop indices times dimensions, and has no {type(given).__name__};"
        " unpack a loop's tuple, as in `as (i,)`, and use `i.value` to compute with an index"
    )


def variable(value: Value, low: Size, high: Size) -> Index:
    """`value` as an index, on the caller's word that it lies within these bounds."""
    if never_negative(low - high):
        return as_index(low)
    return Index({Variable(value, low, high): 1}, 0)


def _sum(a: Index, b: Index) -> Index:
    if not (a.terms or a.constant):
        return b
    terms = dict(a.terms)
    for atom, scale in b.terms.items():
        terms[atom] = terms.get(atom, 0) + scale
    return Index(terms, a.constant + b.constant)


def _rejoined(index: Index) -> Index:
    """Uses x % d = x - d * (x // d) wherever that leaves fewer divisions."""
    for atom, scale in index.terms.items():
        if isinstance(atom, _Division) and atom.is_remainder and len(index.terms) > 1:
            without = Index({**index.terms, atom: 0}, index.constant)
            candidate = _sum(without, atom.spelled_out * scale)
            if candidate.divisions < index.divisions - atom.dividend.divisions:
                return _rejoined(candidate)
    return index


def flatten(index: Iterable[IndexLike], shape: Sequence[Size]) -> Index:
    """The row-major position of `index`."""
    position = as_index(0)
    for part, extent in zip(index, shape, strict=True):
        position = position * extent + part
    return position


def unflatten(position: IndexLike, shape: Sequence[Size]) -> tuple[Index, ...]:
    """The index at a row-major position, which must lie within the shape."""
    rest = as_index(position)
    index = [as_index(0)] * len(shape)
    axes = [axis for axis, extent in enumerate(shape) if extent not in (0, 1)]
    for axis in reversed(axes[1:]):
        rest, index[axis] = divmod(rest, shape[axis])
    if axes:
        index[axes[0]] = rest
    return tuple(index)
