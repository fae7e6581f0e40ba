"""Rules for pools. They work with channels last, so spatial axes count from 1."""

import attrs

from relay_lite.ir.dims import Size, ceil_quotient, exact_quotient
from relay_lite.ir.expr import Expr
from relay_lite.ops.creation import Iota
from relay_lite.ops.elementwise import Cast, Equal, LogicalAnd
from relay_lite.ops.movement import Take, along_axis, reshape_to
from relay_lite.ops.pooling import (
    AdaptiveAvgPool,
    AdaptiveMaxPool,
    AdaptivePool,
    AvgPool,
    MaxPool,
    Pool,
)
from relay_lite.ops.reduction import Sum
from relay_lite.transform.autodiff.rules.registry import Shares, differentiate
from relay_lite.transform.autodiff.rules.shapes import (
    divided,
    laid_out,
    only,
    overlaid,
    resized,
    shape_of,
    shared_out,
    size,
    trailed,
    window_taps,
)


@attrs.frozen
class _Windows:
    """Along one axis. Each of these has a row for each window, and a column for each place."""

    taps: Expr
    """Positions in the data, which may be outside it."""
    is_real: Expr
    is_counted: Expr


def _windows(op: Pool | AdaptivePool, at: int, extent: Size, count: Size) -> _Windows:
    if isinstance(op, AdaptivePool):
        longest = exact_quotient(extent, count) or ceil_quotient(extent, count) + 1
        index = Iota((count, 1))()
        taps = index * size(extent) // size(count) + Iota((longest,))()
        is_real = taps * size(count) < (index + 1) * size(extent)
        return _Windows(taps, is_real, is_real)
    axis = op.window()[at - 1]
    taps = window_taps(axis, count) - axis.before
    is_real = LogicalAnd()(taps >= 0, taps < size(extent))
    counts_padding = isinstance(op, AvgPool) and op.count_include_pad
    return _Windows(taps, is_real, taps < size(extent + axis.after) if counts_padding else is_real)


@differentiate.register
def _max_pool(op: MaxPool | AdaptiveMaxPool, y: Expr, g: Expr, x: Expr) -> Shares:
    last = f"N{op.spatial}C"
    seen = laid_out(x, op.layout, last)
    y, g = (laid_out(each, op.result_layout, last) for each in (y, g))
    extents, (batch, *counts, channels) = shape_of(seen), shape_of(g)
    axes = {at: _windows(op, at, extents[at], count) for at, count in enumerate(counts, 1)}

    # Each spatial axis becomes two: the window, and the place in it.
    spread = (batch, *(n for count in counts for n in (count, 1)), channels)
    for at, windows in reversed(axes.items()):
        seen = Take(axis=at)(seen, windows.taps)
    is_peak = Equal()(seen, reshape_to(y, spread))
    for at, windows in axes.items():
        is_peak = LogicalAnd()(is_peak, trailed(windows.is_real, 2 * (len(axes) - at) + 1))
    g = shared_out(reshape_to(g, spread), is_peak, tuple(2 * at for at in axes))
    for at, windows in axes.items():
        g = overlaid(g, windows.taps, at, extents[at])
    return [laid_out(g, last, op.layout)]


@differentiate.register
def _avg_pool(op: AvgPool | AdaptiveAvgPool, y: Expr, g: Expr, x: Expr) -> Shares:
    """An average over a box is one along each axis in turn."""
    last = f"N{op.spatial}C"
    extents, g = shape_of(laid_out(x, op.layout, last)), laid_out(g, op.result_layout, last)
    for at in range(1, len(last) - 1):
        shape = shape_of(g)
        windows = _windows(op, at, extents[at], shape[at])
        counts = along_axis(Sum((1,))(Cast("int64")(windows.is_counted)), at, len(shape))
        shares = reshape_to(divided(g, counts), resized(shape, at, shape[at], 1))
        shares = only(trailed(windows.is_real, len(shape) - 1 - at), shares)
        g = overlaid(shares, windows.taps, at, extents[at])
    return [laid_out(g, last, op.layout)]
