"""The math functions of a kernel's values, for built-in lowerings and for users' alike.

Each gives the dtype that it takes. float16 is computed in float32, and rounded.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from relay_lite.errors import ArgumentError
from relay_lite.graph_exec.loops import libm, mathlib, values
from relay_lite.graph_exec.loops.builder import current_builder
from relay_lite.graph_exec.loops.values import Opcode, Operand, Value, alike, select

_Function = TypeVar("_Function", bound=Callable[..., Value])


def _of_floats(function: _Function) -> _Function:
    """Checks the operands of `function`, and gives it float32 or float64 values of one dtype."""

    @functools.wraps(function)
    def checked(*operands: Operand, **options: Any) -> Value:
        given = alike(operands)
        if not given[0].is_float:
            problem = f"`{function.__name__}` takes floats, not {given[0].dtype}"
            raise ArgumentError(f"{problem}; convert the value first, with `converted`")
        return function(*map(values.widened, given), **options).converted(given[0].dtype)

    return cast(_Function, checked)


def _from_library(name: str, written_out: Callable[..., Value], *operands: Value) -> Value:
    if current_builder().machine.has_c_library:
        return values.compute(Opcode.LIBRARY, *operands, detail=name)
    return written_out(*operands)


def maximum(a: Operand, b: Operand) -> Value:
    """The greater of two values, or NaN if either is NaN."""
    x, y = alike((a, b))
    greater = select(x > y, x, y)
    return select(x.ne(x), x, greater) if x.is_float else greater


def minimum(a: Operand, b: Operand) -> Value:
    """The lesser of two values, or NaN if either is NaN."""
    x, y = alike((a, b))
    lesser = select(x < y, x, y)
    return select(x.ne(x), x, lesser) if x.is_float else lesser


@_of_floats
def sqrt(x: Value) -> Value:
    """The square root of a value."""
    return values.compute(Opcode.SQRT, x)


@_of_floats
def exp(x: Value) -> Value:
    """e to the power of a value."""
    return mathlib.exp(x)


@_of_floats
def log(x: Value, *, base: int | None = None) -> Value:
    """The logarithm of a value. It is the natural one, unless `base` is 2 or 10."""
    if base not in (None, 2, 10):
        raise ArgumentError(f"the base of `log` is 2, 10 or None, not {base!r}")
    return mathlib.log(x, base)


@_of_floats
def log1p(x: Value) -> Value:
    """log(1 + x), which stays accurate for a value near 0."""
    rounded = x + 1
    lost = select((rounded > 0) & (rounded < 2.0**60), (x - (rounded - 1)) / rounded, 0)
    return mathlib.with_sign_of(x, log(rounded) + lost)


@_of_floats
def power(x: Value, y: Value) -> Value:
    """`x` to the power of `y`."""
    return mathlib.power(x, y) if x.dtype == "float32" else _from_library("pow", libm.power, x, y)


@_of_floats
def tanh(x: Value) -> Value:
    """The hyperbolic tangent of a value."""
    return mathlib.tanh(x) if x.dtype == "float32" else _from_library("tanh", libm.tanh, x)


@_of_floats
def erf(x: Value) -> Value:
    """The error function of a value."""
    return mathlib.erf(x) if x.dtype == "float32" else _from_library("erf", libm.erf, x)


@_of_floats
def sin(x: Value) -> Value:
    """The sine of a value."""
    return _sin(x, cosine=False)


@_of_floats
def cos(x: Value) -> Value:
    """The cosine of a value."""
    return _sin(x, cosine=True)


def _sin(x: Value, cosine: bool) -> Value:
    name, written_out = "cos" if cosine else "sin", functools.partial(libm.sin, cosine=cosine)
    return current_builder().choose(
        x.dtype,
        x.dtype == "float32" and ~(abs(x) > 2.0**20),
        lambda: mathlib.moderate_sin(x, cosine),
        lambda: _from_library(name, written_out, x),
    )


def remainder(a: Value, b: Value) -> Value:
    """What is left of `a` after a division by `b`, with the sign of `a`."""
    return libm.fmod(a, b) if a.is_float and not current_builder().machine.has_c_library else a % b
