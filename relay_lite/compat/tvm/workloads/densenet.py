"""The DenseNets of Huang and others (2016), from images to class scores."""

from collections.abc import Sequence

from relay_lite.compat.tvm.workloads import layers
from relay_lite.compat.tvm.workloads.init import Workload, create_workload
from relay_lite.errors import ArgumentError
from relay_lite.ir.expr import Expr, Function
from relay_lite.ops import concatenate, nn

__all__ = ["get_net", "get_workload"]

# The channels that each layer adds, and the layers in each block.
_SIZES = {
    121: (32, (6, 12, 24, 16)),
    161: (48, (6, 12, 36, 24)),
    169: (32, (6, 12, 32, 32)),
    201: (32, (6, 12, 48, 32)),
}


def get_net(
    densenet_size: int = 121,
    classes: int = 1000,
    batch_size: int = 4,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
) -> Function:
    if densenet_size not in _SIZES:
        raise ArgumentError(f"densenet_size is one of {list(_SIZES)}, not {densenet_size}")
    growth, blocks = _SIZES[densenet_size]
    data, width = layers.images(batch_size, image_shape, dtype), 2 * growth
    x = _activate(layers.convolve(data, "conv1", width, 7, 2), "conv1")
    x = nn.max_pool2d(x, pool_size=3, strides=2, padding=1)
    for block, count in enumerate(blocks):
        if block:
            width //= 2
            x = nn.avg_pool2d(_convolve(x, f"transition{block}", width, 1), pool_size=2, strides=2)
        for layer in range(count):
            name = f"block{block + 1}_layer{layer + 1}"
            narrowed = _convolve(x, f"{name}_conv1", 4 * growth, 1)
            x = concatenate([x, _convolve(narrowed, f"{name}_conv2", growth, 3)], 1)
            width += growth
    return layers.network(layers.class_scores(_activate(x, "final"), "dense", classes))


def get_workload(
    densenet_size: int = 121,
    classes: int = 1000,
    batch_size: int = 4,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
) -> Workload:
    return create_workload(get_net(densenet_size, classes, batch_size, image_shape, dtype))


def _activate(x: Expr, name: str) -> Expr:
    return nn.relu(layers.normalized(x, f"{name}_bn"))


def _convolve(x: Expr, name: str, channels: int, size: int) -> Expr:
    return layers.convolve(_activate(x, name), name, channels, size)
