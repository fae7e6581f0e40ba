"""Choosing the dtype in which a formula of several steps is computed, and rounding its result."""

import numpy as np

from relay_lite import ops
from relay_lite.ir.expr import Constant, Expr, tensor_type


def number(value: float, dtype: str) -> Constant:
    return Constant(np.array(value, dtype))


def is_zero(x: Expr | None) -> bool:
    """Whether it is a constant with nothing but zeros."""
    return isinstance(x, Constant) and not np.asarray(x.data).any()


def in_dtype(x: Expr, dtype: str) -> Expr:
    """Casts a typed tensor, unless it has that dtype already."""
    return x if tensor_type(x).dtype == dtype else x.astype(dtype)


def working_dtype(dtype: str) -> str:
    """The floats that can hold values of this dtype while they are summed."""
    return "float32" if dtype in ("float16", "float32", "int8", "uint8", "bool") else "float64"


def widened(x: Expr) -> Expr:
    """Casts a typed tensor to its working dtype."""
    return in_dtype(x, working_dtype(tensor_type(x).dtype))


def squares(x: Expr) -> Expr:
    """Squares a typed tensor, in floats where the results can neither overflow nor vanish."""
    wide = x.astype("float32" if tensor_type(x).dtype == "float16" else "float64")
    return wide * wide


def round_half_even(x: Expr) -> Expr:
    """Rounds a half to the even neighbour, where `round` takes it away from zero."""
    nearest = ops.round(x)
    return ops.where(ops.equal(ops.abs(nearest - x), 0.5), ops.round(x * 0.5) * 2, nearest)
