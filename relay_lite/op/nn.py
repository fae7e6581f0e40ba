"""Builders for neural-network operators. This module is `relay.nn`.

Strides, dilations and window sizes are one number, or one for each spatial axis. Padding may also
be all the amounts before and then all those after, such as (top, left, bottom, right).
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from relay_lite.errors import no_attribute
from relay_lite.ir.builders import TupleWrapper, const
from relay_lite.ir.expr import Call, Expr, TupleGetItem
from relay_lite.op._checked import builder
from relay_lite.ops import contraction, convolution, elementwise, movement, normalization, pooling
from relay_lite.ops import transposed_convolution as transposed

__all__ = [
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_flatten",
    "batch_matmul",
    "batch_norm",
    "bias_add",
    "conv1d",
    "conv1d_transpose",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "dense",
    "dropout",
    "global_avg_pool2d",
    "global_max_pool2d",
    "layer_norm",
    "leaky_relu",
    "log_softmax",
    "matmul",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "pad",
    "relu",
    "softmax",
]


def _long_form(value: Any, length: int) -> Any:
    """`value` repeated to `length` entries, as Relay stores it. The type rule rejects a misfit."""
    entries = tuple(value) if hasattr(value, "__len__") else (value,)
    return entries * (length // len(entries)) if entries and length % len(entries) == 0 else entries


def _convolver(declaration: type[convolution.Convolution]) -> Callable[..., Call]:
    rank, defaults = declaration.spatial_rank, declaration()

    def build(
        data: Expr,
        weight: Expr,
        strides: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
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
            strides=_long_form(strides, rank),
            padding=_long_form(padding, 2 * rank),
            dilation=_long_form(dilation, rank),
            groups=groups,
            channels=channels,
            kernel_size=None if kernel_size is None else _long_form(kernel_size, rank),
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
        strides: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        channels: int | None = None,
        kernel_size: Any = None,
        data_layout: str = defaults.data_layout,
        kernel_layout: str = defaults.kernel_layout,
        out_layout: str = "",
        output_padding: Any = 0,
        out_dtype: str = "",
    ) -> Call:
        """Each element adds a multiple of the weight to the result, `strides` from the next one's.
        `padding` crops that, and `output_padding` lengthens it at the end."""
        return declaration(
            strides=_long_form(strides, rank),
            padding=_long_form(padding, 2 * rank),
            dilation=_long_form(dilation, rank),
            groups=groups,
            channels=channels,
            kernel_size=None if kernel_size is None else _long_form(kernel_size, rank),
            data_layout=data_layout,
            kernel_layout=kernel_layout,
            out_layout=out_layout,
            output_padding=_long_form(output_padding, rank),
            out_dtype=out_dtype,
        )(data, weight)

    return builder(build, declaration.op.name)


def _pooler(declaration: type[pooling.Pool]) -> Callable[..., Call]:
    rank, defaults = declaration.spatial_rank, declaration((1,))

    def build(
        data: Expr,
        pool_size: Any = 1,
        strides: Any = 1,
        dilation: Any = 1,
        padding: Any = 0,
        layout: str = defaults.layout,
        out_layout: str = "",
        ceil_mode: bool = False,
        count_include_pad: bool = False,
    ) -> Call:
        """A pool. The stride is 1 by default, whatever the size. Only averages count padding."""
        averages = issubclass(declaration, pooling.AvgPool)
        return declaration(
            pool_size=_long_form(pool_size, rank),
            strides=_long_form(strides, rank),
            dilation=_long_form(dilation, rank),
            padding=_long_form(padding, 2 * rank),
            layout=layout,
            out_layout=out_layout,
            ceil_mode=ceil_mode,
            **({"count_include_pad": count_include_pad} if averages else {}),
        )(data)

    return builder(build, declaration.op.name)


conv1d = _convolver(convolution.Conv1d)
conv2d = _convolver(convolution.Conv2d)
conv3d = _convolver(convolution.Conv3d)
conv1d_transpose = _transposed_convolver(transposed.Conv1dTranspose)
conv2d_transpose = _transposed_convolver(transposed.Conv2dTranspose)
conv3d_transpose = _transposed_convolver(transposed.Conv3dTranspose)
max_pool1d = _pooler(pooling.MaxPool1d)
max_pool2d = _pooler(pooling.MaxPool2d)
max_pool3d = _pooler(pooling.MaxPool3d)
avg_pool1d = _pooler(pooling.AvgPool1d)
avg_pool2d = _pooler(pooling.AvgPool2d)
avg_pool3d = _pooler(pooling.AvgPool3d)


@builder
def global_max_pool2d(data: Expr, layout: str = "NCHW", out_layout: str = "") -> Call:
    return pooling.GlobalMaxPool2d(layout, out_layout)(data)


@builder
def global_avg_pool2d(data: Expr, layout: str = "NCHW", out_layout: str = "") -> Call:
    return pooling.GlobalAvgPool2d(layout, out_layout)(data)


@builder
def dense(data: Expr, weight: Expr, units: int | None = None, out_dtype: str = "") -> Call:
    """`data @ weight.T`. Given `units`, the weight needs no type."""
    return contraction.Dense(units, out_dtype)(data, weight)


@builder
def matmul(
    tensor_a: Expr,
    tensor_b: Expr,
    units: int | None = None,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Call:
    """`tensor_a @ tensor_b`, where the second is a matrix."""
    if transpose_b and not transpose_a:
        return dense(tensor_a, tensor_b, units, out_dtype)
    return contraction.Matmul(units, out_dtype, transpose_a, transpose_b)(tensor_a, tensor_b)


@builder
def batch_matmul(
    tensor_a: Expr,
    tensor_b: Expr,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Call:
    """A matrix product for each position on the first axis. By default `b` is transposed."""
    return contraction.BatchMatmul(out_dtype, transpose_a, transpose_b)(tensor_a, tensor_b)


@builder
def bias_add(data: Expr, bias: Expr, axis: int = 1) -> Call:
    return elementwise.BiasAdd(axis)(data, bias)


@builder
def relu(data: Expr) -> Call:
    return elementwise.Relu()(data)


@builder
def leaky_relu(data: Expr, alpha: float = 0.01) -> Call:
    return elementwise.LeakyRelu(alpha)(data)


@builder
def softmax(data: Expr, axis: int = -1) -> Call:
    return normalization.Softmax(axis)(data)


@builder
def log_softmax(data: Expr, axis: int = -1) -> Call:
    return normalization.LogSoftmax(axis)(data)


@builder
def batch_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    moving_mean: Expr,
    moving_var: Expr,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> TupleWrapper:
    """The normalised data, then the mean and the variance unchanged."""
    declared = normalization.BatchNorm(axis, epsilon, center, scale)
    return TupleWrapper(declared(data, gamma, beta, moving_mean, moving_var), 3)


@builder
def layer_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    axis: int = -1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Call:
    return normalization.LayerNorm(axis, epsilon, center, scale)(data, gamma, beta)


@builder
def dropout(data: Expr, rate: float = 0.5) -> TupleGetItem:
    """The identity, as at inference time."""
    return TupleGetItem(normalization.Dropout(rate)(data), 0)


@builder
def batch_flatten(data: Expr) -> Call:
    """Merges all axes but the first."""
    return movement.BatchFlatten()(data)


@builder
def pad(data: Expr, pad_width: Any, pad_value: Any = 0, pad_mode: str = "constant") -> Call:
    """Adds (before, after) elements to each axis, in mode `constant`, `edge` or `reflect`."""
    if not isinstance(pad_value, Expr):
        pad_value = const(pad_value)
    return movement.Pad(pad_width, pad_mode)(data, pad_value)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise no_attribute(__name__, name, __all__)
