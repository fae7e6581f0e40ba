"""Resizing. A small table for each axis says which pixels its results read, and with what weights.

Each axis is a function of the one resized before it, so with channels last they fuse into one pass.
"""

import functools
import operator
from collections.abc import Callable

import attrs

from relay_lite.graph_exec.kernels.registry import compose
from relay_lite.graph_exec.kernels.tools.arithmetic import floor_divide
from relay_lite.graph_exec.kernels.tools.builder import KernelBuilder
from relay_lite.graph_exec.kernels.tools.memory import in_memory
from relay_lite.graph_exec.kernels.tools.tensors import Indices, Stored, Tensor, extents_of
from relay_lite.graph_exec.loops import values
from relay_lite.graph_exec.loops.index import Index, variable
from relay_lite.graph_exec.loops.program import MemorySpace
from relay_lite.graph_exec.loops.values import INDEX, Opcode, Value, literal, select
from relay_lite.ir.dims import Size
from relay_lite.ir.types import TensorType
from relay_lite.ops.image.resize import NEAREST, NUDGE, Resize

_TAPS = {NEAREST: 1, "linear": 2, "cubic": 4}


@attrs.frozen(eq=False)
class _SampledAxis:
    """One axis of a resize, from `old` pixels to `new`."""

    op: Resize
    position: int
    old: Size
    new: Size
    dtype: str
    region: Callable[[], tuple[Value, Value]]

    def _ratio(self, index: Index) -> tuple[Value, Value]:
        """Where in the input a result lies, as a numerator and a positive denominator."""
        at, old, new = index.value, values.size_value(self.old), values.size_value(self.new)
        centered = (at * 2 + 1) * old
        match self.op.coordinate_transformation_mode:
            case "asymmetric":
                return at * old, new
            case "tf_half_pixel_for_nn":
                return centered, new * 2
            case "half_pixel":
                return centered - new, new * 2
            case "pytorch_half_pixel":
                return select(new > 1, centered - new, 0), new * 2
        return at * (old - 1), select(new > 1, new - 1, 1)

    def _in_region(self, index: Index) -> Value:
        at, old, new = (values.as_value(x, self.dtype) for x in (index.value, self.old, self.new))
        start, end = self.region()
        spread = start * (old - 1) + at * (end - start) * (old - 1) / (new - 1)
        return select(new > 1, spread, 0.5 * (start + end) * (old - 1))

    def is_outside(self, index: Indices) -> Value:
        place = self._in_region(index[self.position])
        return (place < 0) | (place > values.as_value(self.old, self.dtype) - 1)

    def _place(self, index: Index) -> tuple[Value, Value, Value]:
        """A result lies at `left + rest / unit`. All three are floats in a region."""
        unit: Value
        if self.op.crops:
            above, unit = self._in_region(index), literal(1, self.dtype)
        else:
            above, unit = self._ratio(index)
        left = floor_divide(above, unit)
        return left, above - left * unit, unit

    def _nearest(self, index: Index) -> Value:
        if self.op.crops and self.op.rounding == "floor":
            return values.compute(Opcode.FLOOR, self._in_region(index) + NUDGE)
        if self.op.crops and self.op.rounding == "ceil":
            return values.compute(Opcode.CEIL, self._in_region(index) - NUDGE)
        left, rest, unit = self._place(index)
        match self.op.rounding:
            case "floor":
                return left
            case "ceil":
                return select(rest > 0, left + 1, left)
            case "round_prefer_floor":
                return select(rest * 2 > unit, left + 1, left)
        return select(rest * 2 >= unit, left + 1, left)

    def _taps(self, index: Index) -> list[tuple[Value, Value]]:
        """Pixels, which may lie outside, with their weights."""
        if self.op.method == NEAREST:
            return [(self._nearest(index), literal(1, self.dtype))]
        left, rest, unit = self._place(index)
        t, a = rest.converted(self.dtype) / unit.converted(self.dtype), self.op.cubic_alpha
        s = 1 - t
        if self.op.method == "linear":
            return [(left, s), (left + 1, t)]
        near_left, near_right = (((a + 2) * d - (a + 3)) * d * d + 1 for d in (t, s))
        pixels = [left + step for step in (-1, 0, 1, 2)]
        weights = [a * t * s * s, near_left, near_right, a * s * t * t]
        if self.op.cubic_exclude:
            misses = ((pixel < 0) | (pixel >= self.old) for pixel in pixels)
            weights = [select(miss, 0, w) for miss, w in zip(misses, weights, strict=True)]
            weights = [weight / functools.reduce(operator.add, weights) for weight in weights]
        return list(zip(pixels, weights, strict=True))

    def _tables(self, k: KernelBuilder, count: int) -> tuple[Stored, Stored]:
        shape, last = (count, self.new), values.size_value(self.old - 1)
        pixels = Stored.new(k, INDEX, shape, MemorySpace.SCRATCH)
        weights = Stored.new(k, self.dtype, shape, MemorySpace.SCRATCH)
        with k.tasks(self.new) as (at,):
            for tap, (pixel, weight) in enumerate(self._taps(at)):
                whole = pixel.converted(INDEX)
                pixels[tap, at] = select(whole < 0, 0, select(whole > last, last, whole))
                weights[tap, at] = weight
        return pixels, weights

    def resized(self, x: Tensor) -> Tensor:
        axis, count = self.position, _TAPS[self.op.method]
        shape = (*x.shape[:axis], self.new, *x.shape[axis + 1 :])
        pixels, weights = self._tables(x.k, count)

        def read(index: Indices, tap: int = 0) -> Value:
            pixel = variable(pixels[tap, index[axis]], 0, self.old - 1)
            return x[(*index[:axis], pixel, *index[axis + 1 :])]

        def mixed(index: Indices) -> Value:
            terms = (
                read(index, n).converted(self.dtype) * weights[n, index[axis]] for n in range(count)
            )
            return functools.reduce(operator.add, terms)

        return Tensor(x.k, shape, *((x.dtype, read) if count == 1 else (self.dtype, mixed)))


@compose.register
def _resize(
    op: Resize, k: KernelBuilder, result: TensorType, x: Tensor, roi: Tensor | None = None
) -> Tensor:
    dtype, shape = op.working_dtype(x.dtype), extents_of(result)

    def region(number: int) -> tuple[Value, Value]:
        start, end = (
            (roi[n,] if roi else literal((op.roi or ())[n], "float64")).converted(dtype)
            for n in (number, number + op.spatial_rank)
        )
        return start, end

    axes = [
        _SampledAxis(op, axis, x.shape[axis], shape[axis], dtype, functools.partial(region, number))
        for number, axis in enumerate(op.axes)
    ]
    is_dear = True  # Whether reading `x` several times costs more than storing it.
    for axis in reversed(axes):
        x = axis.resized(in_memory(x) if is_dear and op.method != NEAREST else x)
        gathers = axis.position == result.rank - 1 and k.machine.lanes() > 1
        is_dear = gathers or op.method == "cubic"

    def element(index: Indices) -> Value:
        value = x[index].converted(result.dtype)
        if not op.crops:
            return value
        is_outside = functools.reduce(operator.or_, (axis.is_outside(index) for axis in axes))
        fill = literal(op.extrapolation_value, "float64").converted(result.dtype)
        return select(is_outside, fill, value)

    return Tensor(k, shape, result.dtype, element)
