"""Rules for resizing, which is linear along each axis in turn.

They know none of its modes. Resizing the positions tells which pixel a result is nearest to, and
resizing combs of ones, whose teeth are too far apart for it to read two, tells the weights.
"""

from relay_lite.ir.expr import Expr
from relay_lite.ops.creation import Iota
from relay_lite.ops.elementwise import Cast, Equal
from relay_lite.ops.movement import reshape_to
from relay_lite.ops.resampling.dynamic import DynamicResize2d, DynamicUpsampling
from relay_lite.ops.resampling.resize import NEAREST, Resize, SizedResize2d
from relay_lite.transform.autodiff.rules.registry import Shares, differentiate
from relay_lite.transform.autodiff.rules.shapes import (
    overlaid,
    resized,
    shape_of,
    trailed,
    type_of,
)

_REACH = {NEAREST: 0, "linear": 1, "cubic": 2}
"""How far from the nearest pixel a result may read."""


@differentiate.register
def _resize(op: Resize, y: Expr, g: Expr, x: Expr, *roi: Expr) -> Shares:
    g = Cast("float64" if "float64" in (type_of(x).dtype, type_of(g).dtype) else "float32")(g)
    for axis in op.axes:
        g = _along(op, axis, g, x, *roi)
    # The result moves with the region, unless it jumps from pixel to pixel.
    return [g, *[NotImplemented if op.crops and op.method != NEAREST else None] * len(roi)]


def _along(op: Resize, axis: int, g: Expr, x: Expr, *roi: Expr) -> Expr:
    shape, old, reach = shape_of(g), shape_of(x)[axis], _REACH[op.method]
    ones, at, period = (1,) * op.spatial_rank, op.axes.index(axis), 2 * reach + 1
    probe = op.changed(
        size=resized(ones, at, shape[axis]),
        layout=f"N{op.spatial}C",
        extrapolation_value=0,
        out_dtype="",
    )

    def read(by: Resize, columns: Expr) -> Expr:
        width = shape_of(columns)[1]
        image = reshape_to(columns, (1, *resized(ones, at, old), width))
        return reshape_to(by(image, *roi), (shape[axis], width))

    pixels, teeth = Iota((old, 1))(), Iota((period,))()
    weights = read(probe, Cast(type_of(g).dtype)(Equal()(pixels % period, teeth)))
    nearest = probe.changed(method=NEAREST, rounding_method="round") if reach else probe
    first = read(nearest, pixels) - reach
    terms = reshape_to(g, resized(shape, axis, shape[axis], 1))
    terms = terms * trailed(weights, len(shape) - 1 - axis)
    return overlaid(terms, first + (teeth - first) % period, axis, old)


@differentiate.register
def _dynamic_resize(
    op: DynamicResize2d, y: Expr, g: Expr, x: Expr, size: Expr, roi: Expr
) -> Shares:
    of_data, of_region = _resize(SizedResize2d(**dict(op)), y, g, x, roi)
    return [of_data, None, of_region]


@differentiate.register
def _dynamic_upsampling(op: DynamicUpsampling, y: Expr, g: Expr, x: Expr, *scales: Expr) -> Shares:
    return [*_resize(op.static().unsized(), y, g, x), None, None]
