"""Pools: the maximum or the average of each window."""

import functools
from typing import ClassVar

import numpy as np

from relay_lite.errors import TypeCheckError
from relay_lite.ir.expr import Expr
from relay_lite.ir.types import TensorType
from relay_lite.ops import numerics
from relay_lite.ops.declaration import Fusion, Ints, Operator, defop, family
from relay_lite.ops.movement import Transpose
from relay_lite.ops.reduction import Max, Mean, Reduction
from relay_lite.ops.rules import require_dtype, require_rank
from relay_lite.ops.windows import (
    WindowAxis,
    in_layout,
    layout_order,
    spatial_letters,
    taps,
    window_axes,
)
from relay_lite.runtime.dtypes import NUMBERS, Array


@family
class Pool(Operator):
    """With `ceil_mode`, a last window may hang over the end of the padding."""

    pool_size: Ints
    strides: Ints = (1,)
    dilation: Ints = (1,)
    padding: Ints = (0,)
    layout: str = ""
    out_layout: str = ""
    ceil_mode: bool = False
    spatial_rank: ClassVar[int]

    @property
    def spatial(self) -> str:
        return spatial_letters(self.spatial_rank)

    @property
    def result_layout(self) -> str:
        return self.out_layout or self.layout

    def window(self) -> list[WindowAxis]:
        sizes = self.pool_size * self.spatial_rank if len(self.pool_size) == 1 else self.pool_size
        if len(sizes) != self.spatial_rank:
            raise TypeCheckError(f"pool_size {list(sizes)} needs {self.spatial_rank} entries")
        return window_axes(sizes, self.strides, self.dilation, self.padding)

    def infer(self, x: TensorType) -> TensorType:
        require_dtype(x, NUMBERS)
        require_rank(x, self.spatial_rank + 2, "the data")
        batch, channels, *extents = in_layout(x.shape, self.layout, "NC" + self.spatial)
        moves = zip(self.window(), extents, strict=True)
        shape = (batch, channels, *(axis.positions(n, self.ceil_mode) for axis, n in moves))
        return TensorType(in_layout(shape, "NC" + self.spatial, self.result_layout), x.dtype)

    def reference(self, x: Array) -> Array:
        standard = "NC" + self.spatial
        result_type = self.infer(TensorType(x.shape, x.dtype))
        shape = in_layout(result_type.concrete_shape, self.result_layout, standard)[2:]
        result = self.pool(x.transpose(layout_order(self.layout, standard)), shape)
        return result.transpose(layout_order(standard, self.result_layout))

    def pool(self, x: Array, shape: Ints) -> Array:
        """Pools channels-first data to this spatial shape."""
        raise NotImplementedError

    def _views(self, x: Array, shape: Ints, padding: float, overhang: float) -> list[Array]:
        axes, leading = self.window(), [(0, 0)] * (x.ndim - self.spatial_rank)
        x = np.pad(x, leading + [(a.before, a.after) for a in axes], constant_values=padding)
        x = np.pad(x, leading + [(0, a.stride) for a in axes], constant_values=overhang)
        return [seen for _, seen in taps(x, axes, shape)]

    def _count(self, x: Array, shape: Ints, with_padding: bool) -> Array:
        """How many elements each window holds."""
        ones = np.ones(x.shape[2:], np.int64)
        return np.asarray(sum(self._views(ones, shape, with_padding, 0)))


class MaxPool(Pool):
    """Padding never wins. A window of nothing but padding gives the lowest finite value."""

    def pool(self, x: Array, shape: Ints) -> Array:
        is_float = x.dtype.kind == "f"
        lowest = np.finfo(x.dtype).min if is_float else np.iinfo(x.dtype).min
        nothing = -np.inf if is_float else lowest
        peaks = functools.reduce(np.maximum, self._views(x, shape, nothing, nothing))
        return np.where(self._count(x, shape, False) > 0, peaks, lowest)


@family
class AvgPool(Pool):
    """Divides by the real elements in the window, and by its padding with `count_include_pad`."""

    count_include_pad: bool = False

    def pool(self, x: Array, shape: Ints) -> Array:
        total = functools.reduce(np.add, self._views(numerics.widen(x), shape, 0, 0))
        count = np.maximum(self._count(x, shape, self.count_include_pad), 1)
        return np.asarray(numerics.average(total, count, x.dtype))


@defop("nn.max_pool1d", Fusion.ANCHOR)
class MaxPool1d(MaxPool):
    layout: str = "NCW"
    spatial_rank = 1


@defop("nn.max_pool2d", Fusion.ANCHOR)
class MaxPool2d(MaxPool):
    layout: str = "NCHW"
    spatial_rank = 2


@defop("nn.max_pool3d", Fusion.ANCHOR)
class MaxPool3d(MaxPool):
    layout: str = "NCDHW"
    spatial_rank = 3


@defop("nn.avg_pool1d", Fusion.ANCHOR)
class AvgPool1d(AvgPool):
    layout: str = "NCW"
    spatial_rank = 1


@defop("nn.avg_pool2d", Fusion.ANCHOR)
class AvgPool2d(AvgPool):
    layout: str = "NCHW"
    spatial_rank = 2


@defop("nn.avg_pool3d", Fusion.ANCHOR)
class AvgPool3d(AvgPool):
    layout: str = "NCDHW"
    spatial_rank = 3


@family
class _GlobalPool(Operator):
    """Reduces height and width to 1."""

    layout: str = "NCHW"
    out_layout: str = ""
    reduction: ClassVar[type[Reduction]]

    def _steps(self) -> tuple[Reduction, Transpose]:
        reduce = self.reduction(layout_order(self.layout, "NCHW")[2:], keepdims=True)
        return reduce, Transpose(layout_order(self.layout, self.out_layout or self.layout))

    def infer(self, x: TensorType) -> TensorType:
        require_rank(x, 4, "the data")
        reduce, transpose = self._steps()
        return transpose.infer(reduce.infer(x))

    def reference(self, x: Array) -> Array:
        reduce, transpose = self._steps()
        return transpose.reference(reduce.reference(x))

    def expand(self, x: Expr) -> Expr:
        reduce, transpose = self._steps()
        return transpose(reduce(x)) if self.out_layout else reduce(x)


@defop("nn.global_max_pool2d", Fusion.ANCHOR)
class GlobalMaxPool2d(_GlobalPool):
    reduction = Max


@defop("nn.global_avg_pool2d", Fusion.ANCHOR)
class GlobalAvgPool2d(_GlobalPool):
    reduction = Mean
