"""The networks of Simonyan and Zisserman (2014), from images to class probabilities."""

from collections.abc import Sequence

from relay_lite.compat.tvm.workloads import layers
from relay_lite.compat.tvm.workloads.init import Workload, create_workload
from relay_lite.errors import ArgumentError
from relay_lite.ir.expr import Function
from relay_lite.ops import nn

__all__ = ["get_net", "get_workload"]

_WIDTHS = (64, 128, 256, 512, 512)
_CONVOLUTIONS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


def get_net(
    batch_size: int,
    image_shape: Sequence[int],
    num_classes: int,
    dtype: str,
    num_layers: int = 11,
    batch_norm: bool = False,
) -> Function:
    if num_layers not in _CONVOLUTIONS:
        raise ArgumentError(f"num_layers is one of {list(_CONVOLUTIONS)}, not {num_layers}")
    x = layers.images(batch_size, image_shape, dtype)
    for stage, (width, count) in enumerate(zip(_WIDTHS, _CONVOLUTIONS[num_layers], strict=True), 1):
        for number in range(1, count + 1):
            name = f"conv{stage}_{number}"
            x = layers.biased(layers.convolve(x, name, width, 3), name)
            x = nn.relu(layers.normalized(x, f"bn{stage}_{number}") if batch_norm else x)
        x = nn.max_pool2d(x, pool_size=2, strides=2)
    x = nn.batch_flatten(x)
    for name in "fc6", "fc7":
        x = nn.dropout(nn.relu(layers.dense_add_bias(x, units=4096, name=name)))
    return layers.network(nn.softmax(layers.dense_add_bias(x, units=num_classes, name="fc8")))


def get_workload(
    batch_size: int,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
    num_layers: int = 11,
    batch_norm: bool = False,
) -> Workload:
    net = get_net(batch_size, image_shape, num_classes, dtype, num_layers, batch_norm)
    return create_workload(net)
