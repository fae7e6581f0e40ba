"""Resizing. Each axis is a function of the one resized before it, so they fuse into one pass."""

import functools
import operator
from collections.abc import Callable

import attrs

from relay_lite.graph_exec.kernels.arithmetic import cast, round_half_away
from relay_lite.graph_exec.kernels.registry import compose
from relay_lite.graph_exec.kernels.sweep import in_memory
from relay_lite.graph_exec.kernels.tensors import Indices, Tensor, extents_of
from relay_lite.graph_exec.loops.builder import KernelBuilder
from relay_lite.graph_exec.loops.index import Index, variable
from relay_lite.graph_exec.loops.sizes import size_value
from relay_lite.graph_exec.loops.values import INDEX, Opcode, Value, compute, literal, select
from relay_lite.ir.dims import Size
from relay_lite.ir.types import TensorType
from relay_lite.ops.resampling.resize import NEAREST, NUDGE, Resize

_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "round": round_half_away,
    "floor": lambda place: compute(Opcode.FLOOR, place + NUDGE),
    "ceil": lambda place: compute(Opcode.CEIL, place - NUDGE),
    "round_prefer_floor": lambda place: compute(Opcode.CEIL, place - 0.5),
    "round_prefer_ceil": lambda place: compute(Opcode.FLOOR, place + 0.5),
}


@attrs.frozen(eq=False)
class _Axis:
    op: Resize
    position: int
    old: Size
    new: Size
    dtype: str
    region: Callable[[], tuple[Value, Value]]

    def _real(self, size: Size) -> Value:
        return size_value(size).converted(self.dtype)

    def place(self, index: Index) -> Value:
        """Where in the input a result lies."""
        at, old, new = index.value.converted(self.dtype), self._real(self.old), self._real(self.new)
        centered = (at + 0.5) * (old / new)
        match self.op.coordinate_transformation_mode:
            case "asymmetric":
                return at * (old / new)
            case "tf_half_pixel_for_nn":
                return centered
            case "half_pixel":
                return centered - 0.5
            case "pytorch_half_pixel":
                return select(new > 1, centered - 0.5, 0)
            case "align_corners":
                return at * select(new > 1, (old - 1) / (new - 1), 0)
        start, end = self.region()
        spread = start * (old - 1) + at * (end - start) * (old - 1) / (new - 1)
        return select(new > 1, spread, 0.5 * (start + end) * (old - 1))

    def is_outside(self, index: Indices) -> Value:
        place = self.place(index[self.position])
        return (place < 0) | (place > self._real(self.old) - 1)

    def _pixel(self, whole: Value) -> Index:
        at, last = whole.converted(INDEX), size_value(self.old - 1)
        return variable(select(at < 0, 0, select(at > last, last, at)), 0, self.old - 1)

    def _taps(self, index: Index) -> list[tuple[Index, Value]]:
        place = self.place(index)
        left = compute(Opcode.FLOOR, place)
        t, a = place - left, self.op.cubic_alpha
        s = 1 - t
        if self.op.method == "linear":
            return [(self._pixel(left), s), (self._pixel(left + 1), t)]
        near_left, near_right = (((a + 2) * d - (a + 3)) * d * d + 1 for d in (t, s))
        weights = {-1: a * t * s * s, 0: near_left, 1: near_right, 2: a * s * t * t}
        if self.op.cubic_exclude:
            for step, weight in weights.items():
                is_outside = (left + step < 0) | (left + step >= self._real(self.old))
                weights[step] = select(is_outside, 0, weight)
            total = functools.reduce(operator.add, weights.values())
            weights = {step: weight / total for step, weight in weights.items()}
        return [(self._pixel(left + step), weight) for step, weight in weights.items()]

    def resized(self, x: Tensor) -> Tensor:
        axis, rounded = self.position, _ROUNDINGS[self.op.rounding]
        shape = (*x.shape[:axis], self.new, *x.shape[axis + 1 :])

        def read(index: Indices, pixel: Index) -> Value:
            return x[(*index[:axis], pixel, *index[axis + 1 :])]

        def nearest(index: Indices) -> Value:
            return read(index, self._pixel(rounded(self.place(index[axis]))))

        def mixed(index: Indices) -> Value:
            taps = self._taps(index[axis])
            terms = (cast(read(index, pixel), self.dtype) * weight for pixel, weight in taps)
            return functools.reduce(operator.add, terms)

        if self.op.method == NEAREST:
            return Tensor(x.k, shape, x.dtype, nearest)
        return Tensor(x.k, shape, self.dtype, mixed)


@compose.register
def _resize(
    op: Resize, k: KernelBuilder, result: TensorType, x: Tensor, roi: Tensor | None = None
) -> Tensor:
    dtype, shape = op.working_dtype(x.dtype), extents_of(result)

    def region(number: int) -> tuple[Value, Value]:
        start, end = (
            cast(roi[n,] if roi else literal((op.roi or ())[n], "float64"), dtype)
            for n in (number, number + op.spatial_rank)
        )
        return start, end

    axes = [
        _Axis(op, axis, x.shape[axis], shape[axis], dtype, functools.partial(region, number))
        for number, axis in enumerate(op.axes)
    ]
    for axis in reversed(axes):
        # A result reads several pixels. With four to an axis, a pass for each axis reads fewer.
        is_kept = op.method == "cubic" or (op.method == "linear" and axis is axes[-1])
        x = axis.resized(in_memory(k, x) if is_kept else x)

    def element(index: Indices) -> Value:
        value = cast(x[index], result.dtype)
        if not op.crops:
            return value
        is_outside = functools.reduce(operator.or_, (axis.is_outside(index) for axis in axes))
        fill = cast(literal(op.extrapolation_value, "float64"), result.dtype)
        return select(is_outside, fill, value)

    return Tensor(k, shape, result.dtype, element)
