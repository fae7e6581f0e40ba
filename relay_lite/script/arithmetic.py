"""Python's operators on tensors, and on numbers that are known only at run time."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relay_lite import op
from relay_lite.errors import ArgumentError, TypeCheckError
from relay_lite.ir.builders import TupleWrapper
from relay_lite.ir.dims import AnyDim, Size
from relay_lite.ir.expr import Constant, Expr
from relay_lite.ir.integers import IntImm
from relay_lite.ops.creation import tensor_of
from relay_lite.runtime.dtypes import FLOATS, convert_exactly
from relay_lite.runtime.ndarray import as_numpy
from relay_lite.script.forms import NUMBER_DTYPES, NUMBER_TYPES, kind, shown
from relay_lite.script.values import Staged, StagedTensor, Tensor, stage

_WIDE, _NARROW = tuple(NUMBER_DTYPES.values()), ("bool", "int32", "float32")

COMPARISONS = {
    "eq": op.equal,
    "ne": op.not_equal,
    "lt": op.less,
    "le": op.less_equal,
    "gt": op.greater,
    "ge": op.greater_equal,
}
_ON_SIZES = {
    "add": op.add,
    "sub": op.subtract,
    "mul": op.multiply,
    "floordiv": op.floor_divide,
    "mod": op.floor_mod,
}
_ON_BOOLS = {"and": op.logical_and, "or": op.logical_or, "xor": op.logical_xor}
ARITHMETIC = {
    **_ON_SIZES,
    "truediv": op.divide,
    "pow": op.power,
    "and": op.bitwise_and,
    "or": op.bitwise_or,
    "xor": op.bitwise_xor,
    "lshift": op.left_shift,
    "rshift": op.right_shift,
}


def apply(build: Callable[..., Expr | TupleWrapper], *args: Any, **kwargs: Any) -> Any:
    """A builder's result on the current stage. Tensors among its arguments become operands."""
    here = stage()

    def given(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(given, value))
        return here.operand(value) if isinstance(value, Tensor) else value

    built = build(*map(given, args), **{key: given(value) for key, value in kwargs.items()})
    return here.result(built.astuple() if isinstance(built, TupleWrapper) else built)


# Numbers.


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) or (isinstance(value, Tensor) and value.is_number)


def is_data(value: Any) -> bool:
    """Whether it is an array of any library, which is no `Tensor` yet."""
    is_array = hasattr(value, "__array__") and not isinstance(value, Tensor | Staged | type)
    return (is_array and not is_number(value)) or isinstance(value, Constant)


def has_own_dtype(value: Any) -> bool:
    return isinstance(value, Tensor) and not (value.is_number or value.is_array)


def as_array(value: Any) -> Any:
    """The same tensor, for what numpy would have computed if its operands had been at hand."""
    array = StagedTensor(stage().operand(value))
    array.is_array = True
    return array


def kind_of(number: Any) -> int:
    if isinstance(number, Tensor):
        return kind(number.type.dtype)
    return (not isinstance(number, bool)) + isinstance(number, float)


def _as_number(fresh: Tensor) -> Tensor:
    fresh.is_number = True
    return fresh


def to_number(value: Any, wanted: int | None = None) -> Any:
    """`bool`, `int` or `float` of a tensor with one element, by the kind that is wanted."""
    wanted = kind_of(value) if wanted is None else wanted
    if not isinstance(value, Staged):
        return NUMBER_TYPES[wanted](value)
    assert isinstance(value, Tensor)
    if value.is_number and kind_of(value) == wanted:
        return value
    if any(size != 1 for size in value.type.shape):
        problem = f"{value.type} is not one number"
        raise TypeCheckError(problem + "; reduce it with R.all or R.any" * (wanted == 0))
    scalar = apply(op.reshape, value, ()) if value.type.shape else value
    if scalar.type.dtype == _WIDE[wanted]:
        return _as_number(stage().result(scalar.expr))
    return _as_number(apply(op.cast, scalar, _WIDE[wanted]))


def sized(size: Size) -> Any:
    if isinstance(size, int):
        return size
    number = _as_number(stage().result(tensor_of([size], ())))
    number.size_formula = size
    return number


def formula_of(value: Any) -> Size | None:
    if isinstance(value, Tensor):
        return value.size_formula
    return int(value) if isinstance(value, int | np.integer) else None


def shape_of(tensor: Tensor) -> tuple[Any, ...]:
    def measured(axis: int) -> Tensor:
        sizes = apply(op.shape_of, tensor, "int64")
        return _as_number(apply(op.take, sizes, as_dtype(axis, "int64")))

    shape = enumerate(tensor.type.shape)
    return tuple(measured(axis) if isinstance(dim, AnyDim) else sized(dim) for axis, dim in shape)


# Dtypes.


def array_of(value: Any) -> Any:
    if isinstance(value, Staged) or not (is_data(value) or isinstance(value, int | float | list)):
        got = shown(value.form) if isinstance(value, Staged) else f"a {type(value).__name__}"
        raise TypeCheckError(f"expected a tensor or a number, got {got}")
    return as_numpy(value.data if isinstance(value, Constant) else value)


def as_dtype(value: Any, dtype: str) -> Tensor:
    """A number or an array as a tensor of this dtype. A tensor stays as it is."""
    if isinstance(value, Tensor):
        if has_own_dtype(value):
            return value
        if kind_of(value) > kind(dtype):
            raise TypeCheckError(f"this {shown(value.form)} cannot take the dtype {dtype}")
        is_same = value.type.dtype == dtype
        result: Tensor = apply(lambda x: x if is_same else op.cast(x, dtype), value)
        return result
    source = float(value) if isinstance(value, float) else value
    try:
        return stage().tensor(convert_exactly(array_of(value), dtype, source))
    except ArgumentError as problem:
        raise TypeCheckError(f"an operand beside a tensor of {dtype} {problem}") from None


def _numpy_dtype(value: Any) -> Any:
    """For a number, one of its kind, which numpy does not let decide the dtype."""
    if is_number(value):
        return NUMBER_TYPES[kind_of(value)]()
    return np.dtype(value.type.dtype) if isinstance(value, Tensor) else array_of(value).dtype


def alike(*values: Any) -> list[Tensor]:
    """With the dtype of the first tensor, or else of the first array. Numbers alone get 32 bits."""
    tensors = (x.type.dtype for x in values if has_own_dtype(x))
    arrays = (_numpy_dtype(x).name for x in values if is_data(x) or getattr(x, "is_array", False))
    dtype = next(tensors, None) or next(arrays, None)
    if dtype is None:
        kinds = (kind_of(x) if is_number(x) else kind(array_of(x).dtype.name) for x in values)
        dtype = _NARROW[max(kinds)]
    return [as_dtype(value, dtype) for value in values]


def operands(values: Sequence[Any]) -> list[Tensor]:
    """Each keeps its dtype, but float64 is numpy's default, so it gives way to a tensor's."""
    tensors = (x.type.dtype for x in values if has_own_dtype(x))
    floats = next((dtype for dtype in tensors if dtype in FLOATS), None)

    def is_loose(value: Any) -> bool:
        if isinstance(value, Tensor):
            return not has_own_dtype(value) and value.type.dtype == "float64"
        return bool(array_of(value).dtype == "float64")

    return [as_dtype(x, floats) if floats and is_loose(x) else alike(x)[0] for x in values]


# Operators.


def binary(name: str, a: Any, b: Any) -> Any:
    """By its name in `operator`. One of the two is a `Tensor`."""
    if has_own_dtype(a) or has_own_dtype(b):
        x, y = alike(a, b)
        return _on_tensors(name, x, y, b)
    if not (isinstance(a, Staged) or isinstance(b, Staged)):
        plain_a, plain_b = (to_number(x) if is_number(x) else array_of(x) for x in (a, b))
        return getattr(operator, f"__{name}__")(plain_a, plain_b)
    if not (is_number(a) and is_number(b)):
        promoted = np.result_type(
            _numpy_dtype(a), _numpy_dtype(b), 0.0 if name == "truediv" else False
        )
        return as_array(
            _on_tensors(name, as_dtype(a, promoted.name), as_dtype(b, promoted.name), b)
        )
    left, right = formula_of(a), formula_of(b)
    if left is not None and right is not None:
        if name in _ON_SIZES:
            return sized(getattr(operator, name)(left, right))
        if name in COMPARISONS and isinstance(gap := left - right, int):
            return getattr(operator, name)(gap, 0)
    is_inexact = name == "truediv" or (name == "pow" and type(b) in (int, IntImm) and b < 0)
    least = 2 if is_inexact else 0 if name in COMPARISONS or name in _ON_BOOLS else 1
    dtype = _WIDE[max(least, kind_of(a), kind_of(b))]
    return _as_number(_on_tensors(name, as_dtype(a, dtype), as_dtype(b, dtype), b))


def _on_tensors(name: str, a: Tensor, b: Tensor, given_b: Any) -> Any:
    if name == "pow" and type(given_b) in (int, IntImm):
        if given_b == 2 or (given_b >= 0 and a.type.dtype not in FLOATS):
            return _whole_power(a, given_b)
    if name == "pow" and kind_of(a) == kind_of(b) == 1:
        return _integer_power(a, b)
    builders = _ON_BOOLS if a.type.dtype == "bool" and name in _ON_BOOLS else ARITHMETIC
    return apply(COMPARISONS.get(name) or builders[name], a, b)


def _whole_power(base: Tensor, exponent: int) -> Any:
    factors = []
    while exponent:
        factors += [base] * (exponent & 1)
        base = apply(op.multiply, base, base) if (exponent := exponent >> 1) else base
    multiply = functools.partial(apply, op.multiply)
    return functools.reduce(multiply, factors) if factors else apply(op.ones_like, base)


def _integer_power(base: Any, exponent: Any) -> Any:
    apply(op.assert_op, (exponent >= 0).all(), "a negative power of an integer needs a float base")
    # Past 63 only 0, 1 and -1 have powers that do not overflow, and those repeat.
    exponent = apply(op.where, exponent > 63, 62 + exponent % 2, exponent)
    result = apply(op.ones_like, base)
    for bit in range(6):
        result = apply(op.where, exponent & (1 << bit), result * base, result)
        base = base * base
    return result


def unary(name: str, x: Tensor) -> Any:
    if x.is_number and not isinstance(x, Staged):
        return getattr(operator, name)(to_number(x))
    if x.is_number and name != "abs":
        return binary("mul", x, -1) if name == "neg" else binary("sub", -1, x)
    invert = op.logical_not if x.type.dtype == "bool" else op.bitwise_not
    result = apply({"neg": op.negative, "abs": op.abs, "invert": invert}[name], x)
    return _as_number(result) if x.is_number else as_array(result) if x.is_array else result


def on_number(build: Callable[..., Expr], x: Tensor) -> Tensor:
    """One of `math`'s functions."""
    return _as_number(apply(build, to_number(x, 2)))


def choice(condition: Any, yes: Any, no: Any) -> Any:
    """`yes if condition else no`, for scalars that are both at hand."""
    if not isinstance(condition, Staged):
        return yes if condition else no
    if not (is_number(yes) and is_number(no)):
        return apply(op.where, condition, *alike(yes, no))
    dtype = _WIDE[max(kind_of(yes), kind_of(no))]
    return _as_number(apply(op.where, condition, as_dtype(yes, dtype), as_dtype(no, dtype)))


def sizes_for(values: Sequence[Any]) -> Any:
    """For an attribute: the formulas if all have one, or else an int64 vector."""
    known = [formula_of(to_number(x) if _is_at_hand(x) else x) for x in values]
    if not any(
        size is None and isinstance(x, Tensor) for size, x in zip(known, values, strict=True)
    ):
        return tuple(x if size is None else size for size, x in zip(known, values, strict=True))
    rows = [apply(op.reshape, as_dtype(as_index(x), "int64"), (1,)) for x in values]
    return apply(op.concatenate, rows, 0)


def _is_at_hand(value: Any) -> bool:
    return isinstance(value, Tensor) and not isinstance(value, Staged)


def as_index(value: Any) -> Any:
    """`operator.index`, which may have to wait for the program to run."""
    if isinstance(value, Tensor) and (value.type.shape or kind_of(value) != 1):
        raise TypeCheckError(f"expected an integer, got {shown(value.form)}")
    return to_number(value) if isinstance(value, Tensor) else operator.index(value)
