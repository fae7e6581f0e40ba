"""Rules for convolutions. They work with channels last, so spatial axes count from 1."""

from collections.abc import Sequence

from relay_lite.ir.dims import Size, product
from relay_lite.ir.expr import Expr
from relay_lite.ops.contraction import BatchMatmul
from relay_lite.ops.convolution import Convolution, Convolving
from relay_lite.ops.declaration import Sizes
from relay_lite.ops.movement import (
    StridedSlice,
    Take,
    Transpose,
    reshape_to,
)
from relay_lite.ops.padding import padded
from relay_lite.ops.transposed_convolution import (
    Conv1dTranspose,
    Conv2dTranspose,
    Conv3dTranspose,
    TransposedConvolution,
)
from relay_lite.ops.windows import WindowAxis
from relay_lite.transform.autodiff.rules.registry import Shares, differentiate
from relay_lite.transform.autodiff.rules.shapes import (
    cast_like,
    laid_out,
    shape_of,
    type_of,
    window_taps,
)

_TRANSPOSED = Conv1dTranspose, Conv2dTranspose, Conv3dTranspose


def _windows(x: Expr, axes: Sequence[WindowAxis], counts: Sequence[Size]) -> Expr:
    """Each spatial axis becomes two: the window, and the place in it."""
    x = padded(x, [(0, 0), *((axis.before, axis.after) for axis in axes), (0, 0)])
    for at in reversed(range(len(axes))):
        x = Take(axis=at + 1)(x, window_taps(axes[at], counts[at]))
    return x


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
    windows = _windows(wide, axes, counts)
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
    wide = laid_out(cast_like(x, g), op.data_layout, last)
    narrow = laid_out(g, op.result_layout, last)
    weight = laid_out(cast_like(weight, g), op.kernel_layout, standard)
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
    return _cropped(undo(g, weight), shape_of(x)), laid_out(of_weight, standard, op.kernel_layout)


@differentiate.register
def _transposed(op: TransposedConvolution, y: Expr, g: Expr, x: Expr, weight: Expr) -> Shares:
    last, standard = f"N{op.spatial}C", f"IO{op.spatial}"
    weight = laid_out(cast_like(weight, g), op.kernel_layout, standard)
    given = type_of(weight).concrete_shape
    wide = laid_out(g, op.result_layout, last)
    narrow = laid_out(cast_like(x, g), op.data_layout, last)
    of_weight = reshape_to(_correlated(wide, narrow, op.window(given[2:]), op.groups), given)
    of_data = op.ordinary.from_names(_geometry(op))(g, weight)
    return _cropped(of_data, shape_of(x)), laid_out(of_weight, standard, op.kernel_layout)
