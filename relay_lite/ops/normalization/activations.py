"""Softmax, prelu and dropout."""

import numpy as np

from relay_lite.ir.expr import Expr, Tuple, tensor_type
from relay_lite.ir.types import TensorType, TupleType
from relay_lite.ops.creation import OnesLike
from relay_lite.ops.declaration import Fusion, Operator, defop, family
from relay_lite.ops.elementwise import Where
from relay_lite.ops.movement import along_axis
from relay_lite.ops.numerics import widen
from relay_lite.ops.rules import normalize_axis, require_dtype, require_vectors_along
from relay_lite.runtime.dtypes import FLOATS, NUMBERS, Array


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


@defop("nn.prelu", Fusion.BROADCAST)
class PRelu(Operator):
    """A leaky relu, with a vector of slopes that lies along `axis`."""

    axis: int = 1

    def infer(self, x: TensorType, alpha: TensorType) -> TensorType:
        require_dtype(x, NUMBERS)
        require_vectors_along(self.axis, x, alpha)
        return x

    def weight_types(self, data: TensorType) -> list[TensorType]:
        return [TensorType(data.shape[self.axis :][:1], data.dtype)]

    def reference(self, x: Array, alpha: Array) -> Array:
        rows = np.moveaxis(x, self.axis, -1)
        return np.moveaxis(np.where(rows > 0, rows, rows * alpha), -1, self.axis)

    def expand(self, x: Expr, alpha: Expr) -> Expr:
        return Where()(x > 0, x, x * along_axis(alpha, self.axis, tensor_type(x).rank))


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
