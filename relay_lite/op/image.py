"""Builders of the operators on images. This module is `relay.image`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from relay_lite.errors import no_attribute
from relay_lite.ir.builders import const
from relay_lite.ir.expr import Call, Constant, Expr
from relay_lite.op._checked import builder, is_computed
from relay_lite.ops.resampling import resize
from relay_lite.ops.resampling.dynamic import DynamicResize2d

__all__ = ["resize1d", "resize2d", "resize3d"]


def _resizer(declaration: type[resize.Resize]) -> Callable[..., Call]:
    defaults = declaration()

    def build(
        data: Expr,
        size: Any,
        roi: Any = None,
        layout: str = defaults.layout,
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "",
        cubic_alpha: float = -0.5,
        cubic_exclude: int = 0,
        extrapolation_value: float = 0.0,
        out_dtype: Any = None,
    ) -> Call:
        """Gives the spatial axes the extents `size`, by `nearest_neighbor`, `linear` or `cubic`
        interpolation. In two dimensions, `size` and `roi` may be expressions."""
        roi = [0.0] * (2 * declaration.spatial_rank) if roi is None else roi
        size = [size] * declaration.spatial_rank if isinstance(size, int | np.integer) else size
        how = layout, method, coordinate_transformation_mode, rounding_method
        details = cubic_alpha, cubic_exclude, extrapolation_value, out_dtype
        if declaration is resize.Resize2d and (is_computed(size) or is_computed(roi)):
            size = size if isinstance(size, Expr) else const(size, "int64")
            roi = roi if isinstance(roi, Expr) else const(roi, "float64")
            return DynamicResize2d(*how, *details)(data, size, roi)
        roi = np.asarray(roi.data) if isinstance(roi, Constant) else roi
        return declaration(size, roi, *how, *details)(data)

    return builder(build, declaration.op.name)


resize1d = _resizer(resize.Resize1d)
resize2d = _resizer(resize.Resize2d)
resize3d = _resizer(resize.Resize3d)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise no_attribute(__name__, name, __all__)
