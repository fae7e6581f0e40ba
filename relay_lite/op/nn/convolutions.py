"""Builders of convolutions."""

from collections.abc import Callable
from typing import Any

from relay_lite.ir.expr import Call, Expr
from relay_lite.op._checked import builder
from relay_lite.op.nn._forms import per_axis, per_side
from relay_lite.ops import convolution
from relay_lite.ops import transposed_convolution as transposed

__all__ = ["conv1d", "conv1d_transpose", "conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose"]


def _convolver(declaration: type[convolution.Convolution]) -> Callable[..., Call]:
    rank, defaults = declaration.spatial_rank, declaration()
    ones, zeros = ((1,) * rank, (0,) * rank) if rank > 1 else (1, 0)

    def build(
        data: Expr,
        weight: Expr,
        strides: Any = ones,
        padding: Any = zeros,
        dilation: Any = ones,
        groups: int = 1,
        channels: int | None = None,
        kernel_size: Any = None,
        data_layout: str = defaults.data_layout,
        kernel_layout: str = defaults.kernel_layout,
        out_layout: str = "",
        out_dtype: str = "",
    ) -> Call:
        """A cross-correlation. Given `channels` and `kernel_size`, the weight needs no type."""
        return declaration(
            strides=per_axis(strides, rank),
            padding=per_side(padding, rank),
            dilation=per_axis(dilation, rank),
            groups=groups,
            channels=channels,
            kernel_size=None if kernel_size is None else per_axis(kernel_size, rank),
            data_layout=data_layout,
            kernel_layout=kernel_layout,
            out_layout=out_layout,
            out_dtype=out_dtype,
        )(data, weight)

    return builder(build, declaration.op.name)


def _transposed_convolver(
    declaration: type[transposed.TransposedConvolution],
) -> Callable[..., Call]:
    rank, defaults = declaration.spatial_rank, declaration()

    def build(
        data: Expr,
        weight: Expr,
        strides: Any = defaults.strides,
        padding: Any = defaults.padding,
        dilation: Any = defaults.dilation,
        groups: int = 1,
        channels: int | None = None,
        kernel_size: Any = None,
        data_layout: str = defaults.data_layout,
        kernel_layout: str = defaults.kernel_layout,
        out_layout: str = "",
        output_padding: Any = defaults.output_padding,
        out_dtype: str = "",
    ) -> Call:
        """Each element adds a multiple of the weight to the result, `strides` from the next one's.
        `padding` crops that, and `output_padding` lengthens it at the end."""
        return declaration(
            strides=per_axis(strides, rank),
            padding=per_side(padding, rank) if rank > 1 else padding,
            dilation=per_axis(dilation, rank),
            groups=groups,
            channels=channels,
            kernel_size=None if kernel_size is None else per_axis(kernel_size, rank),
            data_layout=data_layout,
            kernel_layout=kernel_layout,
            out_layout=out_layout,
            output_padding=per_axis(output_padding, rank),
            out_dtype=out_dtype,
        )(data, weight)

    return builder(build, declaration.op.name)


conv1d = _convolver(convolution.Conv1d)
conv2d = _convolver(convolution.Conv2d)
conv3d = _convolver(convolution.Conv3d)
conv1d_transpose = _transposed_convolver(transposed.Conv1dTranspose)
conv2d_transpose = _transposed_convolver(transposed.Conv2dTranspose)
conv3d_transpose = _transposed_convolver(transposed.Conv3dTranspose)
