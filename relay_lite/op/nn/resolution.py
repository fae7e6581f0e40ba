"""Builders of the layers that change an image's resolution."""

from typing import Any

import numpy as np

from relay_lite.ir.builders import const
from relay_lite.ir.expr import Call, Constant, Expr
from relay_lite.op._checked import builder, is_computed
from relay_lite.ops.resampling import blocks, resize
from relay_lite.ops.resampling.dynamic import DynamicUpsampling

__all__ = ["depth_to_space", "space_to_depth", "upsampling", "upsampling3d"]


def _number(scale: Any) -> Any:
    is_one = isinstance(scale, Constant) and np.size(scale.data) == 1
    return np.asarray(scale.data).item() if is_one else scale


@builder
def upsampling(
    data: Expr,
    scale_h: Any = 1,
    scale_w: Any = 1,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
) -> Call:
    """A resize to the scaled extents, rounded. `method` may also be `bilinear` or `bicubic`."""
    if is_computed(scale_h) or is_computed(scale_w):
        scales = (s if isinstance(s, Expr) else const(s, "float64") for s in (scale_h, scale_w))
        return DynamicUpsampling(layout, method, align_corners)(data, *scales)
    height, width = _number(scale_h), _number(scale_w)
    return resize.Upsampling2d(height, width, layout, method, align_corners)(data)


@builder
def upsampling3d(
    data: Expr,
    scale_d: Any = 1,
    scale_h: Any = 1,
    scale_w: Any = 1,
    layout: str = "NCDHW",
    method: str = "nearest_neighbor",
    coordinate_transformation_mode: str = "half_pixel",
) -> Call:
    """A resize to the scaled extents, rounded. `method` may also be `trilinear`."""
    depth, height, width = map(_number, (scale_d, scale_h, scale_w))
    mode = coordinate_transformation_mode
    return resize.Upsampling3d(depth, height, width, layout, method, mode)(data)


@builder
def depth_to_space(data: Expr, block_size: int, layout: str = "NCHW", mode: str = "DCR") -> Call:
    """Spreads channels over square blocks of pixels. Mode `CRD` is PyTorch's pixel shuffle."""
    return blocks.DepthToSpace(block_size, layout, mode)(data)


@builder
def space_to_depth(data: Expr, block_size: int, layout: str = "NCHW") -> Call:
    """The inverse of `depth_to_space` in mode `DCR`."""
    return blocks.SpaceToDepth(block_size, layout, mode="")(data)
