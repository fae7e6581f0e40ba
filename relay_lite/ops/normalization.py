"""Softmax, the norms and dropout, all as at inference time."""

import numpy as np

from relay_lite.ir.expr import Constant, Expr, Tuple, tensor_type
from relay_lite.ir.types import TensorType, TupleType
from relay_lite.ops.creation import OnesLike
from relay_lite.ops.declaration import Fusion, Operator, defop, family
from relay_lite.ops.elementwise import Cast, Sqrt
from relay_lite.ops.movement import along_axis
from relay_lite.ops.numerics import widen
from relay_lite.ops.rules import normalize_axis, require_dtype, require_vectors_along
from relay_lite.runtime.dtypes import FLOATS, Array


@family
class _Softmax(Operator):
    axis: int = -1

    def infer(self, x: TensorType) -> TensorType:
        require_dtype(x, FLOATS)
        normalize_axis(self.axis, x.rank)
        return x

    def _shifted(self, x: Array) -> Array:
        return np.asarray(widen(x) - x.max(self.axis, keepdims=True, initial=-np.inf))


@defop("nn.softmax", Fusion.ANCHOR)
class Softmax(_Softmax):
    def reference(self, x: Array) -> Array:
        powers = np.exp(self._shifted(x))
        return np.asarray(powers / powers.sum(self.axis, keepdims=True), x.dtype)


@defop("nn.log_softmax", Fusion.ANCHOR)
class LogSoftmax(_Softmax):
    def reference(self, x: Array) -> Array:
        shifted = self._shifted(x)
        # The greatest term is 1, and would round away a small sum of the others.
        others = np.delete(np.sort(np.exp(shifted), self.axis), np.s_[-1:], self.axis)
        total = np.log1p(others.sum(self.axis, keepdims=True))
        has_nan = np.isnan(shifted).any(self.axis, keepdims=True)
        return np.asarray(np.where(has_nan, np.nan, shifted - total), x.dtype)


@family
class _Norm(Operator):
    """`(x - mean) / sqrt(variance + epsilon)`, times gamma if `scale`, plus beta if `center`."""

    axis: int
    epsilon: float = 1e-5
    center: bool = True
    scale: bool = True

    def weight_types(self, data: TensorType) -> list[TensorType]:
        return [TensorType(data.shape[self.axis :][:1], data.dtype)] * (self.op.num_inputs - 1)

    def _finish(self, centered: Array, variance: Array, gamma: Array, beta: Array) -> Array:
        """Normalises data whose `axis` has been moved last, and moves it back."""
        result = centered / np.sqrt(variance + self.epsilon)
        result = result * gamma if self.scale else result
        result = result + beta if self.center else result
        return np.moveaxis(result, -1, self.axis).astype(gamma.dtype)


@defop("nn.layer_norm", Fusion.ANCHOR)
class LayerNorm(_Norm):
    """The mean and the biased variance are taken along `axis`."""

    axis: int = -1

    def infer(self, x: TensorType, gamma: TensorType, beta: TensorType) -> TensorType:
        require_dtype(x, FLOATS)
        require_vectors_along(self.axis, x, gamma, beta)
        return x

    def reference(self, x: Array, gamma: Array, beta: Array) -> Array:
        rows = np.moveaxis(widen(x), self.axis, -1)
        centered = rows - rows.sum(-1, keepdims=True) / len(gamma)
        variance = (centered**2).sum(-1, keepdims=True) / len(gamma)
        return self._finish(centered, variance, gamma, beta)


@defop("nn.batch_norm", Fusion.ANCHOR)
class BatchNorm(_Norm):
    """The mean and the variance are given, and come back unchanged after the result."""

    axis: int = 1

    def infer(
        self, x: TensorType, gamma: TensorType, beta: TensorType, mean: TensorType, var: TensorType
    ) -> TupleType:
        require_dtype(x, FLOATS)
        require_vectors_along(self.axis, x, gamma, beta, mean, var)
        return TupleType([x, mean, var])

    def reference(
        self, x: Array, gamma: Array, beta: Array, mean: Array, var: Array
    ) -> tuple[Array, ...]:
        centered = np.moveaxis(widen(x), self.axis, -1) - mean
        return self._finish(centered, widen(var), gamma, beta), mean, var

    def expand(self, x: Expr, gamma: Expr, beta: Expr, mean: Expr, var: Expr) -> Expr:
        data = tensor_type(x)
        # An epsilon of 1e-5 has only a few bits left in float16.
        dtype = "float32" if data.dtype == "float16" else data.dtype

        def wide(e: Expr) -> Expr:
            return e if dtype == data.dtype else Cast(dtype)(e)

        def spread(vector: Expr) -> Expr:
            return along_axis(vector, self.axis, data.rank)

        deviation = Sqrt()(wide(var) + Constant(np.array(self.epsilon, dtype)))
        factor = (wide(gamma) if self.scale else Constant(np.array(1, dtype))) / deviation
        result = (wide(x) - spread(wide(mean))) * spread(factor)
        result = result + spread(wide(beta)) if self.center else result
        return Tuple([result if dtype == data.dtype else Cast(data.dtype)(result), mean, var])


@defop("nn.dropout", Fusion.OPAQUE)
class Dropout(Operator):
    """Drops nothing: gives the operand, and a mask of ones."""

    rate: float = 0.5

    def infer(self, x: TensorType) -> TupleType:
        return TupleType([x, x])

    def reference(self, x: Array) -> tuple[Array, ...]:
        return x, np.ones_like(x)

    def expand(self, x: Expr) -> Expr:
        return Tuple([x, OnesLike()(x)])
