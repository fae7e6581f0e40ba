"""Operators that make a tensor from a shape."""

import math
from collections.abc import Sequence
from typing import ClassVar, cast

import numpy as np

from relay_lite.errors import TypeCheckError
from relay_lite.ir.dims import Size, product
from relay_lite.ir.expr import Constant, Expr, tensor_type
from relay_lite.ir.types import MAX_RANK, TensorType
from relay_lite.ops import numerics
from relay_lite.ops.declaration import DType, Fusion, Ints, Operator, Sizes, defop, family
from relay_lite.ops.elementwise import Cast
from relay_lite.ops.movement import BroadcastTo
from relay_lite.ops.rules import require_dtype, require_rank
from relay_lite.runtime.dtypes import NUMBERS, Array


@defop("full", Fusion.ELEMENTWISE)
class Full(Operator):
    shape: Sizes
    dtype: DType = ""

    def infer(self, value: TensorType) -> TensorType:
        require_rank(value, 0, "the fill value")
        return TensorType(self.shape, self.dtype or value.dtype)

    def reference(self, value: Array) -> Array:
        return np.full(cast(Ints, self.shape), numerics.convert(value, self.dtype or value.dtype))

    def expand(self, value: Expr) -> Expr:
        return BroadcastTo(self.shape)(Cast(self.dtype)(value) if self.dtype else value)


@family
class _Filled(Operator):
    shape: Sizes
    dtype: DType
    value: ClassVar[int]

    def infer(self) -> TensorType:
        return TensorType(self.shape, self.dtype)

    def reference(self) -> Array:
        return np.full(cast(Ints, self.shape), self.value, self.dtype)

    def expand(self) -> Expr:
        return BroadcastTo(self.shape)(Constant(np.array(self.value, self.dtype)))


@defop("zeros", Fusion.ELEMENTWISE)
class Zeros(_Filled):
    value = 0


@defop("ones", Fusion.ELEMENTWISE)
class Ones(_Filled):
    value = 1


class _FilledLike(Operator):
    filled: ClassVar[type[_Filled]]

    def infer(self, x: TensorType) -> TensorType:
        return x

    def reference(self, x: Array) -> Array:
        return np.full_like(x, self.filled.value)

    def expand(self, x: Expr) -> Expr | None:
        like = tensor_type(x)
        return self.filled(like.exact_shape, like.dtype)() if like.is_exact else None


@defop("zeros_like", Fusion.ELEMENTWISE)
class ZerosLike(_FilledLike):
    filled = Zeros


@defop("ones_like", Fusion.ELEMENTWISE)
class OnesLike(_FilledLike):
    filled = Ones


@defop("iota", Fusion.INJECTIVE)
class Iota(Operator):
    """Each element is its own row-major position."""

    shape: Sizes
    dtype: DType = "int64"

    def infer(self) -> TensorType:
        require_dtype(result := TensorType(self.shape, self.dtype), NUMBERS)
        return result

    def reference(self) -> Array:
        t = self.infer()
        return np.arange(t.size).astype(t.dtype).reshape(t.concrete_shape)


@defop("dimensions", Fusion.INJECTIVE)
class Dimensions(Operator):
    """An int64 constant, but that its values may depend on named dimensions."""

    values: Sizes
    shape: Ints

    def infer(self) -> TensorType:
        if math.prod(self.shape) != len(self.values) or len(self.values) > MAX_RANK:
            raise TypeCheckError(f"{list(self.values)} cannot have the shape {self.shape}")
        return TensorType(self.shape, "int64")

    def reference(self) -> Array:
        wrapped = [value % 2**64 for value in self.values]
        return np.array(wrapped, np.uint64).view(np.int64).reshape(self.shape)


def tensor_of(values: Sequence[Size], shape: Ints) -> Expr:
    declared = Dimensions(tuple(values), shape)
    return declared() if declared.symbols else Constant(declared.reference())


@family
class Measurement(Operator):
    """An operator that looks only at its operand's shape."""

    dtype: DType = "int32"

    def measure(self, shape: Sizes) -> tuple[Sizes, Ints]:
        """The result's values, and its shape."""
        raise NotImplementedError

    def infer(self, x: TensorType) -> TensorType:
        result = TensorType(self.measure((0,) * x.rank)[1], self.dtype)
        require_dtype(result, NUMBERS)
        return result

    def reference(self, x: Array) -> Array:
        values, shape = self.measure(x.shape)
        return np.array(values, np.int64).reshape(shape).astype(self.dtype)

    def expand(self, x: Expr) -> Expr | None:
        if not (like := tensor_type(x)).is_exact:
            return None
        exact = tensor_of(*self.measure(like.exact_shape))
        if isinstance(exact, Constant):
            with np.errstate(over="ignore"):
                return Constant(np.asarray(exact.data).astype(self.dtype))
        return exact if self.dtype == "int64" else Cast(self.dtype)(exact)


@defop("shape_of", Fusion.OPAQUE)
class ShapeOf(Measurement):
    def measure(self, shape: Sizes) -> tuple[Sizes, Ints]:
        return shape, (len(shape),)


@defop("ndarray_size", Fusion.INJECTIVE)
class NdarraySize(Measurement):
    def measure(self, shape: Sizes) -> tuple[Sizes, Ints]:
        return (product(shape),), ()


@defop("argwhere_sized", Fusion.OPAQUE)
class SizedArgwhere(Operator):
    """The first rows of `argwhere`, and rows of zeros if it has too few."""

    rows: Sizes

    def infer(self, condition: TensorType) -> TensorType:
        if len(self.rows) != 1:
            raise TypeCheckError(f"rows is one size, not {list(self.rows)}")
        return TensorType([*self.rows, condition.rank], "int32")

    def reference(self, condition: Array) -> Array:
        result = np.zeros(cast(Ints, (*self.rows, condition.ndim)), np.int32)
        found = np.argwhere(condition)[: len(result)]
        result[: len(found)] = found
        return result
