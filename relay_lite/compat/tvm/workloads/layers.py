"""Layers that make their own parameters, named after the layer. Inference gives them types."""

from collections.abc import Sequence
from typing import Any

from relay_lite.errors import ArgumentError
from relay_lite.ir.analysis import free_vars
from relay_lite.ir.builders import var
from relay_lite.ir.expr import Expr, Function
from relay_lite.ops import nn

__all__ = [
    "batch_norm_infer",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv_kernel_layout",
    "dense_add_bias",
]


def _parameter(given: Expr | None, layer: str | None, role: str) -> Expr:
    if given is None and layer is None:
        raise ArgumentError(f"a layer needs its {role}, or a name to make one with")
    return var(f"{layer}_{role}") if given is None else given


def conv2d(
    data: Expr, weight: Expr | None = None, *, name: str | None = None, **kwargs: Any
) -> Expr:
    return nn.conv2d(data, _parameter(weight, name, "weight"), **kwargs)


def conv3d(
    data: Expr, weight: Expr | None = None, *, name: str | None = None, **kwargs: Any
) -> Expr:
    return nn.conv3d(data, _parameter(weight, name, "weight"), **kwargs)


def conv2d_transpose(
    data: Expr, weight: Expr | None = None, *, name: str | None = None, **kwargs: Any
) -> Expr:
    return nn.conv2d_transpose(data, _parameter(weight, name, "weight"), **kwargs)


def dense_add_bias(
    data: Expr,
    weight: Expr | None = None,
    bias: Expr | None = None,
    units: int | None = None,
    *,
    name: str | None = None,
    **kwargs: Any,
) -> Expr:
    product = nn.dense(data, _parameter(weight, name, "weight"), units, **kwargs)
    return nn.bias_add(product, _parameter(bias, name, "bias"), axis=-1)


def batch_norm_infer(
    data: Expr,
    gamma: Expr | None = None,
    beta: Expr | None = None,
    moving_mean: Expr | None = None,
    moving_var: Expr | None = None,
    *,
    name: str | None = None,
    **kwargs: Any,
) -> Expr:
    """The normalised data alone."""
    given = {"gamma": gamma, "beta": beta, "moving_mean": moving_mean, "moving_var": moving_var}
    gamma, beta, mean, variance = (_parameter(e, name, role) for role, e in given.items())
    return nn.batch_norm(data, gamma, beta, mean, variance, **kwargs)[0]


def conv_kernel_layout(data_layout: str, is_depthwise: bool = False) -> str:
    """The layout of the weights that goes with that of the data."""
    if channel_axis(data_layout) == 1:
        return "OIHW"
    return "HWOI" if is_depthwise else "HWIO"


# The rest is what the workloads have in common.


def images(batch_size: int, image_shape: Sequence[int], dtype: str) -> Expr:
    return var("data", shape=(batch_size, *image_shape), dtype=dtype)


def channel_axis(layout: str) -> int:
    if layout not in ("NCHW", "NHWC"):
        raise ArgumentError(f"layout is 'NCHW' or 'NHWC', not {layout!r}")
    return layout.index("C")


def convolve(
    x: Expr,
    name: str,
    channels: int,
    size: int | tuple[int, int],
    stride: int = 1,
    *,
    padded: bool = True,
    groups: int = 1,
    layout: str = "NCHW",
) -> Expr:
    """If `padded`, a stride of 1 keeps the image's size."""
    window = (size, size) if isinstance(size, int) else size
    return conv2d(
        x,
        name=name,
        channels=channels,
        kernel_size=window,
        strides=stride,
        padding=[extent // 2 * padded for extent in window],
        groups=groups,
        data_layout=layout,
        kernel_layout=conv_kernel_layout(layout, groups > 1),
    )


def biased(x: Expr, name: str, layout: str = "NCHW") -> Expr:
    return nn.bias_add(x, var(f"{name}_bias"), channel_axis(layout))


def normalized(x: Expr, name: str, layout: str = "NCHW") -> Expr:
    return batch_norm_infer(x, name=name, axis=channel_axis(layout))


def class_scores(x: Expr, name: str, classes: int, layout: str = "NCHW") -> Expr:
    """A dense layer on each channel's average."""
    averages = nn.batch_flatten(nn.global_avg_pool2d(x, layout))
    return dense_add_bias(averages, units=classes, name=name)


def network(result: Expr) -> Function:
    return Function(free_vars(result), result)
