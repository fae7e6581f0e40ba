"""Scalars and vectors. Arithmetic on them builds a graph of pure nodes, which have no place of
their own: an emitter computes each where it is first needed."""

import enum
import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from attrs import frozen

from relay_lite.ir.dims import Factor, Size, never_negative

Number: TypeAlias = bool | int | float
INDEX = "int64"


class Opcode(enum.Enum):
    """Signedness and rounding follow the dtype. Integers wrap."""

    ADD = enum.auto()
    SUB = enum.auto()
    MUL = enum.auto()
    DIV = enum.auto()
    """Integers truncate. This and REM are undefined for a divisor of 0, and for MIN / -1.
    A GPU has no REM of floats."""
    REM = enum.auto()
    NEG = enum.auto()
    MULADD = enum.auto()
    """a * b + c, with one rounding or two."""
    AND = enum.auto()
    OR = enum.auto()
    XOR = enum.auto()
    SHL = enum.auto()
    """This and SHR are undefined for a count outside the dtype's bits."""
    SHR = enum.auto()
    LT = enum.auto()
    LE = enum.auto()
    EQ = enum.auto()
    NE = enum.auto()
    """The only comparison that is true of a NaN."""
    SELECT = enum.auto()
    ABS = enum.auto()
    """This and the next five take floats only."""
    COPYSIGN = enum.auto()
    SQRT = enum.auto()
    FLOOR = enum.auto()
    CEIL = enum.auto()
    TRUNC = enum.auto()
    CONVERT = enum.auto()
    """To any dtype but bool. Float to integer saturates. float16 pairs only with float32."""
    BITCAST = enum.auto()
    SPLAT = enum.auto()
    LANES = enum.auto()
    """The consecutive lanes that start at `detail`."""
    ANY = enum.auto()
    LIBRARY = enum.auto()
    """The C math function named by `detail`, on each lane. A GPU has none."""


def _operator(opcode: Opcode, swapped: bool = False) -> Callable[["Value", "Operand"], "Value"]:
    def method(self: "Value", other: "Operand") -> "Value":
        return compute(opcode, other, self) if swapped else compute(opcode, self, other)

    return method


@frozen(eq=False)
class Value:
    """One lane, or several of one dtype. `==` is identity; `eq` and `ne` compare lanes."""

    dtype: str
    lanes: int

    __add__, __radd__ = _operator(Opcode.ADD), _operator(Opcode.ADD, swapped=True)
    __sub__, __rsub__ = _operator(Opcode.SUB), _operator(Opcode.SUB, swapped=True)
    __mul__, __rmul__ = _operator(Opcode.MUL), _operator(Opcode.MUL, swapped=True)
    __truediv__, __rtruediv__ = _operator(Opcode.DIV), _operator(Opcode.DIV, swapped=True)
    __mod__ = _operator(Opcode.REM)
    __and__, __or__, __xor__ = _operator(Opcode.AND), _operator(Opcode.OR), _operator(Opcode.XOR)
    __lshift__, __rshift__ = _operator(Opcode.SHL), _operator(Opcode.SHR)
    __lt__, __gt__ = _operator(Opcode.LT), _operator(Opcode.LT, swapped=True)
    __le__, __ge__ = _operator(Opcode.LE), _operator(Opcode.LE, swapped=True)
    eq, ne = _operator(Opcode.EQ), _operator(Opcode.NE)

    def __neg__(self) -> "Value":
        return compute(Opcode.NEG, self) if self.is_float else 0 - self

    def __invert__(self) -> "Value":
        return self ^ -1

    def __abs__(self) -> "Value":
        return compute(Opcode.ABS, self) if self.is_float else select(self < 0, -self, self)

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is not known while the kernel is being built")

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def is_signed(self) -> bool:
        return self.dtype.startswith("int")

    def converted(self, dtype: str) -> "Value":
        return self if dtype == self.dtype else Compute(dtype, self.lanes, Opcode.CONVERT, (self,))

    def bits_as(self, dtype: str) -> "Value":
        if isinstance(self, Literal) and {self.dtype, dtype} <= {"int64", "uint64"}:
            return Literal(dtype, self.lanes, self.number)
        return Compute(dtype, self.lanes, Opcode.BITCAST, (self,))

    def splat(self, lanes: int) -> "Value":
        if lanes == self.lanes:
            return self
        assert self.lanes == 1, "vectors of different widths cannot be combined"
        if isinstance(self, Literal):
            return Literal(self.dtype, lanes, self.number)
        return Compute(self.dtype, lanes, Opcode.SPLAT, (self,))

    def part(self, start: int, lanes: int) -> "Value":
        return Compute(self.dtype, lanes, Opcode.LANES, (self,), start)

    def any(self) -> "Value":
        return self if self.lanes == 1 else Compute("bool", 1, Opcode.ANY, (self,))


Operand: TypeAlias = Value | Number


@frozen(eq=False)
class Literal(Value):
    """The same number in each lane. An integer is taken modulo the dtype's range."""

    number: Number


@frozen(eq=False)
class LaneNumbers(Value):
    """0, 1, 2, ..."""


@frozen(eq=False)
class Counter(Value):
    """A loop's variable."""


@frozen(eq=False)
class Symbol(Value):
    """The size of a named dimension in this run."""

    name: str


@frozen(eq=False)
class Compute(Value):
    opcode: Opcode
    operands: tuple[Value, ...]
    detail: Any = None


_COMPARISONS = (Opcode.LT, Opcode.LE, Opcode.EQ, Opcode.NE)


def literal(number: Number, dtype: str) -> Literal:
    return Literal(dtype, 1, number)


def _alike(operands: tuple[Operand, ...], lanes: int = 1) -> tuple[Value, ...]:
    """Gives Python numbers the others' dtype, and repeats scalars across the others' lanes."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    dtype, lanes = values[0].dtype, max(lanes, *(value.lanes for value in values))
    assert all(value.dtype == dtype for value in values), [value.dtype for value in values]
    return tuple(
        x.splat(lanes) if isinstance(x, Value) else Literal(dtype, lanes, x) for x in operands
    )


def compute(opcode: Opcode, *operands: Operand, detail: Any = None) -> Value:
    values = _alike(operands)
    dtype = "bool" if opcode in _COMPARISONS else values[0].dtype
    return Compute(dtype, values[0].lanes, opcode, values, detail)


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    a, b = _alike((if_true, if_false), condition.lanes)
    return Compute(a.dtype, a.lanes, Opcode.SELECT, (condition, a, b))


def multiply_add(a: Operand, b: Operand, c: Operand) -> Value:
    x, y, z = _alike((a, b, c))
    return compute(Opcode.MULADD, x, y, z) if x.is_float else x * y + z


@functools.lru_cache(4096)
def size_value(size: Size) -> Value:
    if isinstance(size, int):
        return literal(size, INDEX)
    terms = []
    for monomial, scale in size.terms:
        factors = [*map(_factor, monomial), *[size_value(scale)] * (scale != 1 or not monomial)]
        terms.append(functools.reduce(operator.mul, factors))
    total: Value = functools.reduce(operator.add, terms)
    return total


@functools.lru_cache(4096)
def _factor(factor: Factor) -> Value:
    if isinstance(factor, str):
        return Symbol(INDEX, 1, factor)
    a, b, *more = map(size_value, factor.args)
    match factor.function:
        case "min":
            return select(a < b, a, b)
        case "max":
            return select(a < b, b, a)
        case "select":
            return select(a > 0, b, more[0])
        case "broadcast":
            return functools.reduce(lambda x, y: select(x.eq(1), y, x), more, select(a.eq(1), b, a))
    if all(map(never_negative, factor.args)):
        quotient = unsigned_division(a, b, is_remainder=False)
        return quotient if isinstance(b, Literal) else select(b.eq(0), 0, quotient)
    # Rounding a negative quotient down is rounding its magnitude up.
    is_negative = (a < 0) ^ (b < 0)
    magnitude = unsigned_division(abs(a) + select(is_negative, abs(b) - 1, 0), abs(b), False)
    return select(b.eq(0), 0, select(is_negative, -magnitude, magnitude))


def unsigned_division(dividend: Value, divisor: Value, is_remainder: bool) -> Value:
    """A divisor of 0 gives nonsense, but no trap."""
    a, b = dividend.bits_as("uint64"), divisor.bits_as("uint64")
    if not isinstance(divisor, Literal):
        b = select(b.eq(0), 1, b)
    return (a % b if is_remainder else a / b).bits_as(INDEX)
