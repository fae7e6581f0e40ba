"""Operators that make a tensor from a shape."""

import math
from typing import ClassVar

import numpy as np

from relay_lite.errors import ArgumentError
from relay_lite.ir.dims import AnyDim
from relay_lite.ir.expr import Constant, Expr, tensor_type
from relay_lite.ir.types import TensorType
from relay_lite.ops import numerics
from relay_lite.ops.declaration import DType, Fusion, Ints, Operator, defop, family
from relay_lite.ops.elementwise import Cast
from relay_lite.ops.movement import BroadcastTo
from relay_lite.ops.rules import require_dtype, require_rank
from relay_lite.runtime.dtypes import NUMBERS, Array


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


@family
class Measurement(Operator):
    """An operator that looks only at its operand's shape."""

    dtype: DType = "int32"

    def measure(self, shape: Ints) -> Array:
        raise NotImplementedError

    def infer(self, x: TensorType) -> TensorType:
        result = TensorType(self.measure((0,) * x.rank).shape, self.dtype)
        require_dtype(result, NUMBERS)
        return result

    def reference(self, x: Array) -> Array:
        return self.measure(x.shape).astype(self.dtype)

    def expand(self, x: Expr) -> Expr | None:
        like = tensor_type(x)
        if not like.is_static:
            return None
        return Constant(self.measure(like.concrete_shape).astype(self.dtype))


@defop("shape_of", Fusion.OPAQUE)
class ShapeOf(Measurement):
    def measure(self, shape: Ints) -> Array:
        return np.array(shape, np.int64)


@defop("ndarray_size", Fusion.OPAQUE)
class NdarraySize(Measurement):
    def measure(self, shape: Ints) -> Array:
        return np.array(math.prod(shape), np.int64)


@defop("arange", Fusion.INJECTIVE)
class Arange(Operator):
    """`start + i * step`, up to but not including `stop`. Constants make its length static."""

    dtype: DType = "float32"
    ignored_attributes = ("start", "stop", "step")

    @property
    def can_fail(self) -> bool:
        return True

    def infer(self, start: TensorType, stop: TensorType, step: TensorType) -> TensorType:
        for operand in (start, stop, step):
            require_rank(operand, 0, "each operand")
            require_dtype(operand, NUMBERS)
            require_dtype(operand, (self.dtype,))
        return TensorType([AnyDim()], self.dtype)

    def refine(self, result: TensorType, *args: Expr) -> TensorType:
        values = [np.asarray(arg.data) for arg in args if isinstance(arg, Constant)]
        return TensorType([_count(*values)], self.dtype) if len(values) == len(args) else result

    def reference(self, start: Array, stop: Array, step: Array) -> Array:
        (count,) = TensorType([_count(start, stop, step)]).concrete_shape
        return np.asarray(start + np.arange(count).astype(self.dtype) * step)


def _count(start: Array, stop: Array, step: Array) -> int:
    first, limit, stride = start.item(), stop.item(), step.item()
    if not stride or not math.isfinite((limit - first) / stride):
        raise ArgumentError(f"cannot count from {first} to {limit} in steps of {stride}")
    is_float = isinstance(stride, float)
    return int(
        max(math.ceil((limit - first) / stride) if is_float else -((first - limit) // stride), 0)
    )


@defop("argwhere", Fusion.OPAQUE)
class Argwhere(Operator):
    """The index of each element that is not zero, one to a row."""

    def infer(self, condition: TensorType) -> TensorType:
        return TensorType([AnyDim(), condition.rank], "int32")

    def reference(self, condition: Array) -> Array:
        return np.argwhere(condition).astype(np.int32)
