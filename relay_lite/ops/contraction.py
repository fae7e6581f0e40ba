"""Matrix products. Operands are cast to `out_dtype`, if there is one, before they multiply."""

import numpy as np

from relay_lite.errors import TypeCheckError
from relay_lite.ir.dims import Shape
from relay_lite.ir.types import TensorType
from relay_lite.ops import numerics
from relay_lite.ops.conditions import unequal
from relay_lite.ops.declaration import DType, Fusion, Operator, defop
from relay_lite.ops.rules import broadcast_shapes, require_dtype, require_rank, require_same_dtype
from relay_lite.runtime.dtypes import NUMBERS, Array


def product_dtype(a: TensorType, b: TensorType, out_dtype: str) -> str:
    """The dtype of a sum of products. The operands' may differ only if `out_dtype` is given."""
    if not out_dtype:
        require_same_dtype(a, b)
    require_dtype(TensorType(a.shape, out_dtype or a.dtype), NUMBERS)
    return out_dtype or a.dtype


def _swapped(shape: Shape, swap: bool) -> Shape:
    return (*shape[:-2], shape[-1], shape[-2]) if swap else shape


def _product_shape(a: TensorType, b: TensorType, transpose_a: bool, transpose_b: bool) -> Shape:
    if a.rank < 1 + transpose_a:
        raise TypeCheckError(f"{a} has too few axes")
    left, right = _swapped(a.shape, transpose_a), _swapped(b.shape, transpose_b)
    if unequal(left[-1], right[-2]):
        raise TypeCheckError(f"cannot multiply {a} by {b}: {left[-1]} is not {right[-2]}")
    return (*broadcast_shapes(left[:-2], right[:-2]), *left[-2:-1], right[-1])


def _product(a: Array, b: Array, transpose_a: bool, transpose_b: bool, out_dtype: str) -> Array:
    dtype = out_dtype or a.dtype
    left, right = (numerics.widen(numerics.convert(x, dtype)) for x in (a, b))
    result = (left.mT if transpose_a else left) @ (right.mT if transpose_b else right)
    return np.asarray(result).astype(dtype)


class MatrixProduct(Operator):
    """`(..., K)` times a matrix, giving `(..., units)`."""

    units: int | None
    out_dtype: str
    transpose_a: bool
    transpose_b: bool

    def infer(self, x: TensorType, weight: TensorType) -> TensorType:
        require_rank(weight, 2, "the second operand")
        shape = _product_shape(x, weight, self.transpose_a, self.transpose_b)
        if self.units is not None and unequal(shape[-1], self.units):
            raise TypeCheckError(f"units is {self.units}, but the weight is {weight}")
        return TensorType(shape, product_dtype(x, weight, self.out_dtype))

    def weight_types(self, data: TensorType) -> list[TensorType]:
        if self.units is None or data.rank < 1 + self.transpose_a:
            return []
        shape = (_swapped(data.shape, self.transpose_a)[-1], self.units)
        return [TensorType(_swapped(shape, self.transpose_b), data.dtype)]

    def reference(self, x: Array, weight: Array) -> Array:
        return _product(x, weight, self.transpose_a, self.transpose_b, self.out_dtype)


@defop("nn.matmul", Fusion.ANCHOR)
class Matmul(MatrixProduct):
    units: int | None = None
    out_dtype: DType = ""
    transpose_a: bool = False
    transpose_b: bool = False


@defop("nn.dense", Fusion.ANCHOR)
class Dense(MatrixProduct):
    """`x @ weight.T`."""

    units: int | None = None
    out_dtype: DType = ""
    transpose_a = False
    transpose_b = True


@defop("nn.batch_matmul", Fusion.ANCHOR)
class BatchMatmul(Operator):
    """A product for each position on the first of three axes. Either batch may be 1."""

    out_dtype: DType = ""
    transpose_a: bool = False
    transpose_b: bool = False

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        for operand in (a, b):
            require_rank(operand, 3, "each operand")
        shape = _product_shape(a, b, self.transpose_a, self.transpose_b)
        return TensorType(shape, product_dtype(a, b, self.out_dtype))

    def reference(self, a: Array, b: Array) -> Array:
        return _product(a, b, self.transpose_a, self.transpose_b, self.out_dtype)
