"""Resizing to a size, or by scales, that only a run can tell."""

from collections.abc import Sequence

import numpy as np

from relay_lite.errors import TypeCheckError
from relay_lite.ir.dims import MAX_ELEMENTS, AnyDim, Size
from relay_lite.ir.expr import Constant, Expr, tensor_type
from relay_lite.ir.types import TensorType
from relay_lite.ops.creation import ShapeOf
from relay_lite.ops.declaration import DType, Fusion, Operator, defop, require_memory_for
from relay_lite.ops.dynamic import ValueDependent
from relay_lite.ops.elementwise import Cast, Ceil, Clip, LogicalAnd, Where
from relay_lite.ops.movement import Take, reshape_to
from relay_lite.ops.resampling.resize import (
    LARGEST_SCALE,
    NEAREST,
    SCALE_STEPS,
    Resize2d,
    SizedResize2d,
    Upsampling2d,
    require_region,
)
from relay_lite.ops.rules import require_dtype
from relay_lite.runtime.dtypes import INTEGERS, NUMBERS, Array


def _if_it_fits(static: Operator, x: Expr) -> Expr | None:
    """A call that is wrong stays as it is, since that is an error only if it runs."""
    try:
        static.infer(tensor_type(x))
    except TypeCheckError:
        return None
    return static(x)


@defop("dyn.image.resize2d", Fusion.OPAQUE)
class DynamicResize2d(ValueDependent):
    layout: str = "NCHW"
    method: str = "linear"
    coordinate_transformation_mode: str = "half_pixel"
    rounding_method: str = "round"
    cubic_alpha: float = -0.5
    cubic_exclude: int = 0
    extrapolation_value: float = 0.0
    out_dtype: DType = ""
    ignored_attributes = ("size", "roi")
    refusal = TypeCheckError, "the size is negative"

    def infer(self, x: TensorType, size: TensorType, roi: TensorType) -> TensorType:
        require_dtype(size, INTEGERS)
        if size.shape != (2,):
            raise TypeCheckError(f"size must be a vector of 2, but is {size}")
        require_region(roi)
        return Resize2d(**dict(self)).resized(x, [AnyDim()] * 2)

    def static(self, size: Array, roi: Array) -> Resize2d:
        return Resize2d(tuple(size.tolist()), tuple(roi.tolist()), **dict(self))

    def reference(self, x: Array, size: Array, roi: Array) -> Array:
        static = self.static(size, roi)
        require_memory_for(static.infer(TensorType(x.shape, x.dtype)))
        return static.reference(x)

    def deciders(self, x: Expr, size: Expr, roi: Expr) -> list[Expr]:
        is_huge = tensor_type(size).dtype == "uint64"
        return [Cast("int64")(Clip(0, 2 * MAX_ELEMENTS)(size) if is_huge else size)]

    def decided(self, values: Sequence[Sequence[Size]], x: Expr, size: Expr, roi: Expr) -> Expr:
        static = Resize2d(tuple(values[0]), **dict(self))
        if isinstance(roi, Constant):
            return static.changed(roi=np.asarray(roi.data).tolist())(x)
        return SizedResize2d(**dict(static))(x, roi) if static.crops else static(x)

    def expand(self, x: Expr, size: Expr, roi: Expr) -> Expr | None:
        if isinstance(size, Constant) and isinstance(roi, Constant):
            return _if_it_fits(self.static(np.asarray(size.data), np.asarray(roi.data)), x)
        return None


@defop("dyn.nn.upsampling", Fusion.OPAQUE)
class DynamicUpsampling(ValueDependent):
    layout: str = "NCHW"
    method: str = NEAREST
    align_corners: bool = False
    ignored_attributes = ("scale_h", "scale_w")
    refusal = TypeCheckError, "the scales are not all positive and moderate"

    def infer(self, x: TensorType, scale_h: TensorType, scale_w: TensorType) -> TensorType:
        for scale in (scale_h, scale_w):
            require_dtype(scale, NUMBERS)
            if scale.shape not in ((), (1,)):
                raise TypeCheckError(f"a scale must be one number, but is {scale}")
        return self.static().unsized().resized(x, [AnyDim()] * 2)

    def static(self, *scales: Array) -> Upsampling2d:
        scale_h, scale_w = [scale.item() for scale in scales] or (1, 1)
        return Upsampling2d(scale_h, scale_w, **dict(self))

    def reference(self, x: Array, scale_h: Array, scale_w: Array) -> Array:
        static = self.static(scale_h, scale_w)
        require_memory_for(static.infer(TensorType(x.shape, x.dtype)))
        return static.reference(x)

    def deciders(self, x: Expr, *scales: Expr) -> list[Expr]:
        def scaled(axis: int, scale: Expr) -> Expr:
            wide = reshape_to(Cast("float64")(scale), [1])
            steps = Cast("int64")(Ceil()(wide * SCALE_STEPS))
            extent = Take()(ShapeOf("int64")(x), Constant(np.int64(axis)))
            size = (extent * steps + SCALE_STEPS // 2) // SCALE_STEPS
            return Where()(
                LogicalAnd()(wide > 0, wide < LARGEST_SCALE), size, Constant(np.int64(-1))
            )

        return list(map(scaled, self.static().unsized().axes, scales))

    def decided(self, values: Sequence[Sequence[Size]], x: Expr, *scales: Expr) -> Expr:
        return self.static().unsized().changed(size=[size for [size] in values])(x)

    def expand(self, x: Expr, *scales: Expr) -> Expr | None:
        known = [np.asarray(scale.data) for scale in scales if isinstance(scale, Constant)]
        return _if_it_fits(self.static(*known), x) if len(known) == len(scales) else None
