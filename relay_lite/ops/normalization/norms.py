"""The norms."""

import functools
import operator
from collections.abc import Callable

import numpy as np

from relay_lite.errors import TypeCheckError
from relay_lite.ir.expr import Constant, Expr, Tuple, tensor_type
from relay_lite.ir.types import TensorType, TupleType
from relay_lite.ops.conditions import unequal
from relay_lite.ops.creation import ZerosLike
from relay_lite.ops.declaration import Fusion, Ints, Operator, defop, family
from relay_lite.ops.elementwise import Cast, Maximum, Sqrt
from relay_lite.ops.movement import Pad, Reshape, along_axis
from relay_lite.ops.numerics import widen
from relay_lite.ops.reduction import Mean, Sum
from relay_lite.ops.rules import normalize_axis, require_dtype, require_vectors_along
from relay_lite.ops.windows import KEEP, MERGE, REST, SPLIT
from relay_lite.runtime.dtypes import FLOATS, Array


def in_working_precision(build: Callable[..., Expr], *operands: Expr) -> Expr:
    """`build(dtype, *operands)`, with float16 widened until the end. An epsilon of 1e-5 has only a
    few bits left in that, and a square soon overflows."""
    if (dtype := tensor_type(operands[0]).dtype) != "float16":
        return build(dtype, *operands)
    return Cast(dtype)(build("float32", *map(Cast("float32"), operands)))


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


class SampleNorm(_Norm):
    """The mean and the biased variance are those of the data."""

    def infer(self, x: TensorType, gamma: TensorType, beta: TensorType) -> TensorType:
        require_dtype(x, FLOATS)
        require_vectors_along(self.axis, x, gamma, beta)
        return x

    def mean(self, x: Array) -> Array:
        """That of the elements which are normalised together, shaped to broadcast against `x`."""
        raise NotImplementedError

    def reference(self, x: Array, gamma: Array, beta: Array) -> Array:
        if not x.size:
            return x
        centered = widen(x) - self.mean(widen(x))
        variance = np.moveaxis(self.mean(centered**2), self.axis, -1)
        return self._finish(np.moveaxis(centered, self.axis, -1), variance, gamma, beta)

    def _spelled_out(self, mean: Callable[[Expr], Expr], x: Expr, gamma: Expr, beta: Expr) -> Expr:
        rank = tensor_type(x).rank

        def normalized(dtype: str, x: Expr, gamma: Expr, beta: Expr) -> Expr:
            centered = x - mean(x)
            epsilon = Constant(np.array(self.epsilon, dtype))
            result: Expr = centered / Sqrt()(mean(centered * centered) + epsilon)
            result = result * along_axis(gamma, self.axis, rank) if self.scale else result
            return result + along_axis(beta, self.axis, rank) if self.center else result

        return in_working_precision(normalized, x, gamma, beta)


def _mean_over(axes: Ints, x: Expr) -> Expr:
    return Mean(axes, keepdims=True)(x) if axes else x


@defop("nn.layer_norm", Fusion.ANCHOR)
class LayerNorm(SampleNorm):
    """Along `axis`."""

    axis: int = -1

    def mean(self, x: Array) -> Array:
        return np.asarray(x.mean(self.axis, keepdims=True))


@defop("nn.instance_norm", Fusion.ANCHOR)
class InstanceNorm(SampleNorm):
    """Over all axes but the first and `axis`."""

    axis: int = 1

    def _axes(self, rank: int) -> Ints:
        return tuple(axis for axis in range(1, rank) if axis != self.axis % rank)

    def mean(self, x: Array) -> Array:
        return np.asarray(x.mean(self._axes(x.ndim), keepdims=True))

    def expand(self, x: Expr, gamma: Expr, beta: Expr) -> Expr:
        mean = functools.partial(_mean_over, self._axes(tensor_type(x).rank))
        return self._spelled_out(mean, x, gamma, beta)


@defop("nn.group_norm", Fusion.ANCHOR)
class GroupNorm(SampleNorm):
    """Over each of `num_groups` runs of `axis`, together with all later axes."""

    axis: int = 1
    num_groups: int = 0

    def infer(self, x: TensorType, gamma: TensorType, beta: TensorType) -> TensorType:
        channels = super().infer(x, gamma, beta).shape[self.axis]
        if self.num_groups < 1 or unequal(channels % self.num_groups, 0):
            raise TypeCheckError(f"cannot split {channels} channels into {self.num_groups} groups")
        return x

    def mean(self, x: Array) -> Array:
        groups = x.reshape(*x.shape[: self.axis], self.num_groups, -1)
        return np.broadcast_to(groups.mean(-1, keepdims=True), groups.shape).reshape(x.shape)

    def expand(self, x: Expr, gamma: Expr, beta: Expr) -> Expr:
        rank = tensor_type(x).rank
        axis = self.axis % rank
        split = Reshape((*[KEEP] * axis, SPLIT, self.num_groups, -1, REST))
        merge = Reshape((*[KEEP] * axis, MERGE, REST))

        def mean(x: Expr) -> Expr:
            """Only the channels' means are reshaped, so the data may stay in any layout."""
            means = split(_mean_over(tuple(range(axis + 1, rank)), x))
            return merge(ZerosLike()(means) + _mean_over((axis + 1,), means))

        return self._spelled_out(mean, x, gamma, beta)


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
        spread = functools.partial(along_axis, axis=self.axis, rank=tensor_type(x).rank)

        def normalized(dtype: str, x: Expr, gamma: Expr, beta: Expr, mean: Expr, var: Expr) -> Expr:
            deviation = Sqrt()(var + Constant(np.array(self.epsilon, dtype)))
            factor = (gamma if self.scale else Constant(np.array(1, dtype))) / deviation
            result = (x - spread(mean)) * spread(factor)
            return result + spread(beta) if self.center else result

        return Tuple([in_working_precision(normalized, x, gamma, beta, mean, var), mean, var])


@defop("nn.l2_normalize", Fusion.ANCHOR)
class L2Normalize(Operator):
    """`x / sqrt(max(sum(x * x), eps))`, with the sum over the axes listed, or over all."""

    eps: float
    axis: Ints | None = None

    def infer(self, x: TensorType) -> TensorType:
        require_dtype(x, FLOATS)
        Sum(self.axis).infer(x)
        return x

    def reference(self, x: Array) -> Array:
        total = (widen(x) ** 2).sum(self.axis or None, keepdims=True)
        return np.asarray(x / np.sqrt(np.maximum(total, self.eps)), x.dtype)

    def expand(self, x: Expr) -> Expr:
        def normalized(dtype: str, x: Expr) -> Expr:
            total = Sum(self.axis, keepdims=True)(x * x)
            return x / Sqrt()(Maximum()(total, Constant(np.array(self.eps, dtype))))

        return in_working_precision(normalized, x)


@defop("nn.lrn", Fusion.OPAQUE)
class LocalResponseNorm(Operator):
    """`x / (bias + alpha * sum(x * x) / size) ** beta`, with the sum over a window along `axis`.
    If its size is even, it has one more element after the centre than before."""

    size: int = 5
    axis: int = 1
    bias: float = 2.0
    alpha: float = 1e-4
    beta: float = 0.75

    def infer(self, x: TensorType) -> TensorType:
        require_dtype(x, FLOATS)
        normalize_axis(self.axis, x.rank)
        if self.size < 1:
            raise TypeCheckError(f"size is {self.size}, but must be positive")
        return x

    def window_sums(self, x: Array) -> Array:
        rows, sums = np.moveaxis(x, self.axis, 0), np.empty_like(x)
        for at in range(len(rows)):
            window = rows[max(at - (self.size - 1) // 2, 0) : at + self.size // 2 + 1]
            np.moveaxis(sums, self.axis, 0)[at] = window.sum(0)
        return sums

    def reference(self, x: Array) -> Array:
        base = self.bias + self.alpha * self.window_sums(widen(x) ** 2) / self.size
        return np.asarray(x / np.float_power(base, self.beta), x.dtype)

    def expand(self, x: Expr) -> Expr:
        data = tensor_type(x)
        extent, axis = data.shape[self.axis], self.axis % data.rank
        size = min(self.size, 2 * extent + 1) if isinstance(extent, int) else self.size

        def shifted(x: Expr, by: int) -> Expr:
            widths = tuple((-by, by) if n == axis else (0, 0) for n in range(data.rank))
            return Pad(widths)(x, Constant(np.int32(0)))

        def normalized(dtype: str, x: Expr) -> Expr:
            squares, shifts = x * x, range(-((size - 1) // 2), size // 2 + 1)
            total = functools.reduce(operator.add, (shifted(squares, by) for by in shifts))
            factor, bias, beta = (
                Constant(np.array(n, dtype)) for n in (self.alpha / self.size, self.bias, self.beta)
            )
            base: Expr = total * factor + bias
            if self.beta == 0.75:  # The usual one, for which two roots are quicker than a power.
                root = Sqrt()(base)
                return x / (root * Sqrt()(root))
            return x / base**beta

        return in_working_precision(normalized, x)
