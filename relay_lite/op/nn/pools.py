"""Builders of pools."""

from collections.abc import Callable
from typing import Any

from relay_lite.ir.expr import Call, Expr
from relay_lite.op._checked import builder
from relay_lite.op.nn._forms import per_axis, per_side
from relay_lite.ops import pooling

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "global_avg_pool1d",
    "global_avg_pool2d",
    "global_avg_pool3d",
    "global_max_pool1d",
    "global_max_pool2d",
    "global_max_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
]


def _pool(
    declaration: type[pooling.Pool],
    size: Any,
    strides: Any,
    dilation: Any,
    padding: Any,
    *rest: Any,
) -> pooling.Pool:
    rank = declaration.spatial_rank
    size, strides, dilation = (per_axis(each, rank) for each in (size, strides, dilation))
    return declaration(size, strides, dilation, per_side(padding, rank), *rest)


def _max_pooler(declaration: type[pooling.MaxPool]) -> Callable[..., Call]:
    ones, zeros = ((n,) * declaration.spatial_rank for n in (1, 0))
    defaults = declaration(ones)

    def build(
        data: Expr,
        pool_size: Any = ones,
        strides: Any = ones,
        dilation: Any = ones,
        padding: Any = zeros,
        layout: str = defaults.layout,
        out_layout: str = "",
        ceil_mode: bool = False,
    ) -> Call:
        """The maximum of each window. The stride is 1 by default, whatever the size."""
        window = pool_size, strides, dilation, padding
        return _pool(declaration, *window, layout, out_layout, ceil_mode)(data)

    return builder(build, declaration.op.name)


def _avg_pooler(declaration: type[pooling.AvgPool]) -> Callable[..., Call]:
    ones, zeros = ((n,) * declaration.spatial_rank for n in (1, 0))
    defaults = declaration(ones)

    def build(
        data: Expr,
        pool_size: Any = ones,
        strides: Any = ones,
        dilation: Any = ones,
        padding: Any = zeros,
        layout: str = defaults.layout,
        out_layout: str = "",
        ceil_mode: bool = False,
        count_include_pad: bool = False,
    ) -> Call:
        """The average of each window. The stride is 1 by default, whatever the size."""
        window = pool_size, strides, dilation, padding
        return _pool(declaration, *window, layout, out_layout, ceil_mode, count_include_pad)(data)

    return builder(build, declaration.op.name)


def _adaptive_pooler(declaration: type[pooling.AdaptivePool]) -> Callable[..., Call]:
    defaults = declaration()

    def build(
        data: Expr, output_size: Any = None, layout: str = defaults.layout, out_layout: str = ""
    ) -> Call:
        """A pool whose windows are as large as it takes to give `output_size`."""
        return declaration(() if output_size is None else output_size, layout, out_layout)(data)

    return builder(build, declaration.op.name)


def _global_pooler(declaration: type[pooling.AdaptivePool]) -> Callable[..., Call]:
    defaults = declaration()

    def build(data: Expr, layout: str = defaults.layout, out_layout: str = "") -> Call:
        """An adaptive pool to extents of 1."""
        return declaration((1,) * declaration.spatial_rank, layout, out_layout)(data)

    return builder(build, declaration.op.name.replace("adaptive", "global"))


max_pool1d = _max_pooler(pooling.MaxPool1d)
max_pool2d = _max_pooler(pooling.MaxPool2d)
max_pool3d = _max_pooler(pooling.MaxPool3d)
avg_pool1d = _avg_pooler(pooling.AvgPool1d)
avg_pool2d = _avg_pooler(pooling.AvgPool2d)
avg_pool3d = _avg_pooler(pooling.AvgPool3d)
adaptive_max_pool1d = _adaptive_pooler(pooling.AdaptiveMaxPool1d)
adaptive_max_pool2d = _adaptive_pooler(pooling.AdaptiveMaxPool2d)
adaptive_max_pool3d = _adaptive_pooler(pooling.AdaptiveMaxPool3d)
adaptive_avg_pool1d = _adaptive_pooler(pooling.AdaptiveAvgPool1d)
adaptive_avg_pool2d = _adaptive_pooler(pooling.AdaptiveAvgPool2d)
adaptive_avg_pool3d = _adaptive_pooler(pooling.AdaptiveAvgPool3d)
global_max_pool1d = _global_pooler(pooling.AdaptiveMaxPool1d)
global_max_pool3d = _global_pooler(pooling.AdaptiveMaxPool3d)
global_avg_pool1d = _global_pooler(pooling.AdaptiveAvgPool1d)
global_avg_pool3d = _global_pooler(pooling.AdaptiveAvgPool3d)


@builder
def global_max_pool2d(data: Expr, layout: str = "NCHW", out_layout: str = "") -> Call:
    return pooling.GlobalMaxPool2d(layout, out_layout)(data)


@builder
def global_avg_pool2d(data: Expr, layout: str = "NCHW", out_layout: str = "") -> Call:
    return pooling.GlobalAvgPool2d(layout, out_layout)(data)
