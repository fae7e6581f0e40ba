"""Rules for convolutions and pools. They work with channels last, so spatial axes count from 1."""

import math
from collections.abc import Sequence

from relay_lite.ir.dims import Size, product
from relay_lite.ir.expr import Expr
from relay_lite.ops.contraction import BatchMatmul
from relay_lite.ops.convolution import Convolution, Convolving
from relay_lite.ops.creation import Iota
from relay_lite.ops.declaration import Sizes
from relay_lite.ops.elementwise import Cast, Equal, LogicalAnd
from relay_lite.ops.movement import (
    BroadcastTo,
    Pad,
    StridedSlice,
    Take,
    Transpose,
    along_axis,
    reshape_to,
)
from relay_lite.ops.pooling import AvgPool, MaxPool
from relay_lite.ops.reduction import Sum
from relay_lite.ops.transposed_convolution import (
    Conv1dTranspose,
    Conv2dTranspose,
    Conv3dTranspose,
    TransposedConvolution,
)
from relay_lite.ops.windows import WindowAxis, layout_order
from relay_lite.transform.autodiff.rules.registry import Shares, differentiate
from relay_lite.transform.autodiff.rules.shapes import (
    added_at,
    cast_like,
    divided,
    number,
    resized,
    shape_of,
    shared_out,
    size,
    type_of,
)

_TRANSPOSED = Conv1dTranspose, Conv2dTranspose, Conv3dTranspose


def _laid_out(x: Expr, source: str, target: str) -> Expr:
    return x if source == target else Transpose(layout_order(source, target))(x)


def _taps(axis: WindowAxis, count: Size) -> Expr:
    """For each window and each place in it, the position in the padded data."""
    return Iota((count, 1))() * axis.stride + Iota((axis.size,))() * axis.dilation


def _margins(axis: WindowAxis) -> tuple[int, int]:
    """The padding, and room for a last window that hangs over it."""
    return axis.before, axis.after + axis.stride - 1


def _windows(x: Expr, axes: Sequence[WindowAxis], counts: Sizes, fill: float) -> Expr:
    """Each spatial axis becomes two: the window, and the place in it."""
    x = Pad(((0, 0), *map(_margins, axes), (0, 0)))(x, number(fill, x))
    for at in reversed(range(len(axes))):
        x = Take(axis=at + 1)(x, _taps(axes[at], counts[at]))
    return x


def _overlaid(windows: Expr, at: int, axis: WindowAxis, extent: Size) -> Expr:
    """Undoes `_windows` for the axes `at` and `at + 1`, adding where windows overlap."""
    shape, (before, after) = shape_of(windows), _margins(axis)
    flat = reshape_to(windows, (*shape[:at], shape[at] * axis.size, *shape[at + 2 :]))
    sums = added_at(flat, _taps(axis, shape[at]), at, before + extent + after)
    crops = [(-before, -after) if n == at else (0, 0) for n in range(len(shape) - 1)]
    return Pad(tuple(crops))(sums, number(0, sums))


@differentiate.register
def _max_pool(op: MaxPool, y: Expr, g: Expr, x: Expr) -> Shares:
    last, axes = f"N{op.spatial}C", op.window()
    x = _laid_out(x, op.layout, last)
    y, g = (_laid_out(each, op.result_layout, last) for each in (y, g))
    batch, *counts, channels = shape_of(g)
    spread = (batch, *(n for count in counts for n in (count, 1)), channels)
    is_peak = Equal()(_windows(x, axes, tuple(counts), math.nan), reshape_to(y, spread))
    g = shared_out(reshape_to(g, spread), is_peak, tuple(range(2, len(spread), 2)))
    for at, axis in enumerate(axes, 1):
        g = _overlaid(g, at, axis, shape_of(x)[at])
    return [_laid_out(g, last, op.layout)]


@differentiate.register
def _avg_pool(op: AvgPool, y: Expr, g: Expr, x: Expr) -> Shares:
    """An average over a box is one along each axis in turn."""
    last = f"N{op.spatial}C"
    extents, g = shape_of(_laid_out(x, op.layout, last)), _laid_out(g, op.result_layout, last)
    for at, axis in enumerate(op.window(), 1):
        shape = shape_of(g)
        taps, start, end = _taps(axis, shape[at]), axis.before, axis.before + extents[at]
        start, end = (0, end + axis.after) if op.count_include_pad else (start, end)
        counts = Sum((1,))(Cast("int64")(LogicalAnd()(taps >= start, taps < size(end))))
        shares = divided(g, along_axis(counts, at, len(shape)))
        shares = reshape_to(shares, resized(shape, at, shape[at], 1))
        windows = BroadcastTo(resized(shape, at, shape[at], axis.size))(shares)
        g = _overlaid(windows, at, axis, extents[at])
    return [_laid_out(g, last, op.layout)]


def _geometry(op: Convolving) -> dict[str, object]:
    """The attributes that a convolution has in common with the one that undoes it."""
    same = {name: op[name] for name in ("strides", "padding", "dilation", "groups")}
    return same | {"data_layout": op.result_layout, "out_layout": op.data_layout}


def _cropped(x: Expr, shape: Sizes) -> Expr:
    return x if shape_of(x) == shape else reshape_to(StridedSlice((), shape)(x), shape)


def _correlated(wide: Expr, narrow: Expr, axes: Sequence[WindowAxis], groups: int) -> Expr:
    """The adjoint of the weight of a convolution from `wide` to `narrow`, in layout OIHW.

    It is a matrix product, since a convolution by `narrow` would need that to have a static shape.
    """
    (batch, *counts, filters), rank = shape_of(narrow), len(axes)
    depth, sizes = shape_of(wide)[-1] // groups, [axis.size for axis in axes]
    rows = product([batch, *counts])
    windows = _windows(wide, axes, tuple(counts), 0)
    windows = reshape_to(windows, (*shape_of(windows)[:-1], groups, depth))
    positions, places = range(1, 2 * rank, 2), range(2, 2 * rank + 1, 2)
    windows = Transpose((2 * rank + 1, 0, *positions, *places, 2 * rank + 2))(windows)
    sums = BatchMatmul()(
        Transpose((1, 2, 0))(reshape_to(narrow, (rows, groups, filters // groups))),
        reshape_to(windows, (groups, rows, product(sizes) * depth)),
    )
    return Transpose((0, rank + 1, *range(1, rank + 1)))(reshape_to(sums, (filters, *sizes, depth)))


@differentiate.register
def _convolution(op: Convolution, y: Expr, g: Expr, x: Expr, weight: Expr) -> Shares:
    last, standard = f"N{op.spatial}C", f"OI{op.spatial}"
    wide = _laid_out(cast_like(x, g), op.data_layout, last)
    narrow = _laid_out(g, op.result_layout, last)
    weight = _laid_out(cast_like(weight, g), op.kernel_layout, standard)
    given = first, second, *sizes = type_of(weight).concrete_shape
    axes, filters = op.window(tuple(sizes)), shape_of(narrow)[-1]
    # A depthwise weight may have its multiplier on the second axis.
    weight = reshape_to(weight, (filters, first * second // filters, *sizes))

    extras = []  # What the stride left unread at the end. Where that is not known, the most.
    for axis, extent in zip(axes, shape_of(wide)[1:], strict=False):
        slack = extent + axis.before + axis.after - (axis.size - 1) * axis.dilation - 1
        extras.append(slack % axis.stride if isinstance(slack, int) else axis.stride - 1)
    undo = _TRANSPOSED[len(axes) - 1].from_names(_geometry(op) | {"output_padding": extras})
    of_weight = reshape_to(_correlated(wide, narrow, axes, op.groups), given)
    return _cropped(undo(g, weight), shape_of(x)), _laid_out(of_weight, standard, op.kernel_layout)


@differentiate.register
def _transposed(op: TransposedConvolution, y: Expr, g: Expr, x: Expr, weight: Expr) -> Shares:
    last, standard = f"N{op.spatial}C", f"IO{op.spatial}"
    weight = _laid_out(cast_like(weight, g), op.kernel_layout, standard)
    given = type_of(weight).concrete_shape
    wide = _laid_out(g, op.result_layout, last)
    narrow = _laid_out(cast_like(x, g), op.data_layout, last)
    of_weight = reshape_to(_correlated(wide, narrow, op.window(given[2:]), op.groups), given)
    of_data = op.ordinary.from_names(_geometry(op))(g, weight)
    return _cropped(of_data, shape_of(x)), _laid_out(of_weight, standard, op.kernel_layout)
