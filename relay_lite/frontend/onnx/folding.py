"""The folds of shape arithmetic that rest on what a valid ONNX model promises.

They hold where no size is negative, nothing is divided by 0, and a size fits the type that it is
cast to. A program in general promises none of that, so they are not part of `fold_sizes`.
"""

import math
from collections.abc import Container
from fractions import Fraction

import numpy as np

from relay_lite.errors import TypeCheckError
from relay_lite.ir import dims
from relay_lite.ir.dims import Dim, Size
from relay_lite.ir.expr import Call, Constant, Expr, Tuple, tensor_type
from relay_lite.ir.types import MAX_RANK, TensorType
from relay_lite.ops.creation import Dimensions, tensor_of
from relay_lite.ops.elementwise import Cast, Ceil, Divide, Equal, Floor, Multiply
from relay_lite.runtime.dtypes import FLOATS, Array
from relay_lite.transform.fold_sizes import fold_sizes, is_tame, known_sizes, truncated_quotient
from relay_lite.transform.rewrite import Rewriter, Rule

_CARRIERS = ("int32", "float32", "float64")
_LARGEST_WHOLE_FLOAT = 2**24
_LARGEST_SCALE = 2**10  # Scaling by a longer fraction, such as 0.1, rounds even a small size.


def _carried(e: Expr) -> Expr | None:
    """The `dimensions` of which this is a cast."""
    match e:
        case Call(Cast(dtype), [Call(Dimensions()) as sizes]) if dtype in _CARRIERS:
            return sizes
    return None


def _small_floats(e: Expr) -> Array | None:
    if isinstance(e, Constant) and e.data.dtype in FLOATS and math.prod(e.data.shape) <= MAX_RANK:
        values = np.asarray(e.data, np.float64)
        return values if np.all(abs(values) <= _LARGEST_WHOLE_FLOAT) else None
    return None


def whole_numbers(e: Expr) -> Array | None:
    """`known_sizes`, also of a tensor that holds them as int32 or as floats."""
    if (values := _small_floats(e)) is not None and not np.any(values % 1):
        return values.astype(np.int64).astype(object)
    return known_sizes(_carried(e) or e)


def fold_in_carrier(e: Expr) -> Expr | None:
    """op(cast(dimensions), constants) -> cast(dimensions)."""
    if not isinstance(e, Call):
        return None
    is_joined = len(e.args) == 1 and isinstance(e.args[0], Tuple)
    operands = e.args[0].children() if is_joined else e.args
    if not any(map(_carried, operands)):
        return None
    known = [x for x in map(whole_numbers, operands) if x is not None]
    if len(known) < len(operands) or not isinstance(e.checked_type, TensorType):
        return None
    dtype = e.checked_type.dtype
    wide = [tensor_of(list(x.flat), x.shape) for x in known]
    if isinstance(e.attrs, Cast | Floor | Ceil):
        return wide[0].astype(dtype) if dtype in (*_CARRIERS, "int64") else None
    if isinstance(e.attrs, Divide) and dtype in FLOATS:
        return None
    try:
        call = Rewriter([]).completed(e.attrs(*([Tuple(wide)] if is_joined else wide)), e.span)
    except TypeCheckError:
        return None  # It is an operator on floats only.
    folded = fold_sizes(call)
    return None if folded is None else folded.astype(dtype)


def _fractions(e: Expr) -> tuple[Array, Array] | None:
    """Numerators and denominators."""
    if (whole := whole_numbers(e)) is not None:
        return whole, np.array(1, object)
    if (values := _small_floats(e)) is not None:
        ratios = np.array([Fraction(x).as_integer_ratio() for x in values.flat], object)
        if np.all(abs(ratios) <= _LARGEST_SCALE):
            return ratios[:, 0].reshape(values.shape), ratios[:, 1].reshape(values.shape)
    return None


def given_sizes(measured: Container[Dim]) -> list[Rule]:
    """The rules that use that the dimensions in `measured`, being tensors', are not negative."""

    def is_size(value: Size) -> bool:
        return value in measured or dims.never_negative(value)

    def ratio(e: Call, rounding: object, dtype: str) -> Expr | None:
        """A product or quotient of sizes, rounded down, up or else towards zero."""
        if not any(_carried(x) or isinstance(getattr(x, "attrs", 0), Dimensions) for x in e.args):
            return None
        left, right = map(_fractions, e.args)
        if left is None or right is None or tensor_type(e).size > MAX_RANK:
            return None
        right = right[::-1] if isinstance(e.attrs, Divide) else right
        values = []
        for a, b, c, d in zip(*(x.flat for x in np.broadcast_arrays(*left, *right)), strict=True):
            above, below = a * c, b * d
            if below == 0 or not is_size(below):
                return None
            if isinstance(rounding, Ceil):
                values.append(dims.ceil_quotient(above, below))
            elif isinstance(rounding, Floor) or (is_size(a) and is_size(c)):
                values.append(above // below)
            else:
                values.append(truncated_quotient(above, below))
        if not all(map(is_tame, values)):
            return None
        return tensor_of(values, tensor_type(e).concrete_shape).astype(dtype)

    def fold_ratio(e: Expr) -> Expr | None:
        """sizes / sizes, and floor(sizes * 0.5) and its like -> dimensions."""
        match e:
            case Call(Divide()) if tensor_type(e).dtype in ("int32", "int64"):
                return ratio(e, None, tensor_type(e).dtype)
            case Call(
                Floor() | Ceil() | Cast("int32" | "int64"), [Call(Multiply() | Divide()) as x]
            ) if tensor_type(x).dtype in ("float32", "float64"):
                return ratio(x, e.attrs, tensor_type(e).dtype)
        return None

    def fold_test_for_code(e: Expr) -> Expr | None:
        """size == -1 -> False, which is how PyTorch exports `expand`."""
        match e:
            case Call(Equal(), [Call(Dimensions()) as sizes, Constant() as codes]):
                left, right = known_sizes(sizes), known_sizes(codes)
                if left is None or right is None:
                    return None
                left, right = np.broadcast_arrays(left, right)
                pairs = list(zip(left.flat, right.flat, strict=True))
                if all(isinstance(a, int) or (b < 0 and is_size(a)) for a, b in pairs):
                    return Constant(np.array([a == b for a, b in pairs]).reshape(left.shape))
        return None

    return [fold_ratio, fold_test_for_code]
