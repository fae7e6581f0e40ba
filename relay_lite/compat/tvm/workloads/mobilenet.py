"""The MobileNet of Howard and others (2017), from images to class probabilities."""

from collections.abc import Sequence

from relay_lite.compat.tvm.workloads import layers
from relay_lite.compat.tvm.workloads.init import Workload, Xavier, create_workload
from relay_lite.ir.expr import Expr, Function
from relay_lite.ops import nn
from relay_lite.runtime.dtypes import Array

__all__ = ["get_net", "get_workload"]

# The channels and the stride of each separable convolution.
_BLOCKS = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5]
_BLOCKS += [(1024, 2), (1024, 1)]


def get_net(
    batch_size: int = 1,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Function:
    """`image_shape` is in the order of `layout`."""

    def unit(x: Expr, name: str, channels: int, size: int, stride: int, groups: int = 1) -> Expr:
        x = layers.convolve(x, name, channels, size, stride, groups=groups, layout=layout)
        return nn.relu(layers.normalized(x, f"{name}_bn", layout))

    data, width = layers.images(batch_size, image_shape, dtype), 32
    x = unit(data, "conv_block_1_conv", width, 3, 2)
    for number, (channels, stride) in enumerate(_BLOCKS, 1):
        name = f"separable_conv_block_{number}"
        x = unit(x, f"{name}_depthwise_conv1", width, 3, stride, groups=width)
        x, width = unit(x, f"{name}_conv2", channels, 1, 1), channels
    return layers.network(nn.softmax(layers.class_scores(x, "fc", num_classes, layout)))


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Workload:
    def initialize(name: str, values: Array) -> None:
        # Xavier reads a weight as OIHW. With the wrong fans, activations would all but underflow.
        is_transposed = layout == "NHWC" and values.ndim == 4
        Xavier()(name, values.transpose(3, 2, 0, 1) if is_transposed else values)

    return create_workload(get_net(batch_size, num_classes, image_shape, dtype, layout), initialize)
