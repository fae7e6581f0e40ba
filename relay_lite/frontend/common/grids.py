"""Building coordinates and weights, for the operators that sample or interpolate."""

import numpy as np

from relay_lite import ops as op
from relay_lite.frontend.common import extents
from relay_lite.frontend.common.extents import Extent, as_scalar
from relay_lite.frontend.onnx.node import Node
from relay_lite.ir.expr import Constant, Expr, tensor_type
from relay_lite.runtime.dtypes import FLOATS
from relay_lite.runtime.memory import require_memory


def working_dtype(dtype: str) -> str:
    """The floats that can hold values of this dtype while they are summed."""
    return "float32" if dtype in ("float16", "float32", "int8", "uint8", "bool") else "float64"


def widened(x: Expr) -> Expr:
    """A typed tensor in its working dtype."""
    dtype = tensor_type(x).dtype
    return x if dtype == working_dtype(dtype) else x.astype(working_dtype(dtype))


def narrowed(node: Node, x: Expr) -> Expr:
    """Floats in the dtype of the first input, rounded to the nearest."""
    x, dtype = node.typed(x), node.dtype()
    if tensor_type(x).dtype == dtype:
        return x
    return (x if dtype in FLOATS else node.call("Round", x)[0]).astype(dtype)


def squares(x: Expr) -> Expr:
    """Those of a typed tensor, in floats where they can neither overflow nor vanish."""
    wide = x.astype("float32" if tensor_type(x).dtype == "float16" else "float64")
    return wide * wide


def number(value: float, dtype: str) -> Constant:
    return Constant(np.array(value, dtype))


def measured(extent: Extent, dtype: str) -> Expr:
    return as_scalar(extent).astype(dtype)


def counted(count: Extent, dtype: str = "int64") -> Expr:
    """0, 1, ... below `count`. Where it can be it is a constant, so that tables made of it fold."""
    if isinstance(count, int):
        require_memory(16 * count, "a table of positions")
        return Constant(np.arange(count).astype(dtype))
    return extents.positions(count).astype(dtype)


def along(vector: Expr, trailing: int) -> Expr:
    """With this many more axes of 1 at the end."""
    return op.expand_dims(vector, -1, trailing) if trailing else vector


def cubic_weight(distance: Expr, a: float, dtype: str) -> Expr:
    """Keys's cubic kernel, at a distance that is not negative."""
    one, two = number(1, dtype), number(2, dtype)
    near = (distance * number(a + 2, dtype) - number(a + 3, dtype)) * distance * distance + one
    far = (distance - one) * (distance - two) * (distance - two) * number(a, dtype)
    return op.where(distance < one, near, op.where(distance < two, far, number(0, dtype)))
