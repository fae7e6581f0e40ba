"""Operators that make a tensor from a shape."""

from typing import ClassVar

import numpy as np

from relay_lite.ir.expr import Constant, Expr, tensor_type
from relay_lite.ir.types import TensorType
from relay_lite.ops import numerics
from relay_lite.ops.declaration import DType, Fusion, Ints, Operator, defop, family
from relay_lite.ops.elementwise import Cast
from relay_lite.ops.movement import BroadcastTo
from relay_lite.ops.rules import require_dtype, require_rank
from relay_lite.runtime.dtypes import INTEGERS, Array


@defop("full", Fusion.ELEMENTWISE)
class Full(Operator):
    shape: Ints
    dtype: DType = ""

    def infer(self, value: TensorType) -> TensorType:
        require_rank(value, 0, "the fill value")
        return TensorType(self.shape, self.dtype or value.dtype)

    def reference(self, value: Array) -> Array:
        return np.full(self.shape, numerics.convert(value, self.dtype or value.dtype))

    def expand(self, value: Expr) -> Expr:
        return BroadcastTo(self.shape)(Cast(self.dtype)(value) if self.dtype else value)


@family
class _Filled(Operator):
    shape: Ints
    dtype: DType
    value: ClassVar[int]

    def infer(self) -> TensorType:
        return TensorType(self.shape, self.dtype)

    def reference(self) -> Array:
        return np.full(self.shape, self.value, self.dtype)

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
        return self.filled(like.concrete_shape, like.dtype)() if like.is_static else None


@defop("zeros_like", Fusion.ELEMENTWISE)
class ZerosLike(_FilledLike):
    filled = Zeros


@defop("ones_like", Fusion.ELEMENTWISE)
class OnesLike(_FilledLike):
    filled = Ones


@defop("shape_of", Fusion.OPAQUE)
class ShapeOf(Operator):
    dtype: DType = "int32"

    def infer(self, x: TensorType) -> TensorType:
        result = TensorType((x.rank,), self.dtype)
        require_dtype(result, INTEGERS)
        return result

    def reference(self, x: Array) -> Array:
        return np.array(x.shape, np.int64).astype(self.dtype)

    def expand(self, x: Expr) -> Expr | None:
        like = tensor_type(x)
        if not like.is_static:
            return None
        return Constant(np.array(like.shape, np.int64).astype(self.dtype))
