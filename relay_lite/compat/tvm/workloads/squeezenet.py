"""The SqueezeNet of Iandola and others (2016), from images to class probabilities."""

from collections.abc import Sequence

from relay_lite.compat.tvm.workloads import layers
from relay_lite.compat.tvm.workloads.init import Workload, create_workload
from relay_lite.errors import ArgumentError
from relay_lite.ir.expr import Expr, Function
from relay_lite.ops import concatenate, nn

__all__ = ["get_net", "get_workload"]

_SQUEEZED = (16, 16, 32, 32, 48, 48, 64, 64)
# The first convolution's channels and size, and the fire modules that follow a pool.
_VERSIONS = {"1.0": (96, 7, (1, 4, 8)), "1.1": (64, 3, (1, 3, 5))}


def get_net(
    batch_size: int, image_shape: Sequence[int], num_classes: int, version: str, dtype: str
) -> Function:
    if version not in _VERSIONS:
        raise ArgumentError(f"version is one of {list(_VERSIONS)}, not {version!r}")
    channels, size, pooled = _VERSIONS[version]
    data = layers.images(batch_size, image_shape, dtype)
    x = _convolve(data, "conv1", channels, size, stride=2)
    for number, width in enumerate(_SQUEEZED, 1):
        if number in pooled:
            x = nn.max_pool2d(x, pool_size=3, strides=2)
        x = _convolve(x, f"fire{number}_input", width, 1)
        x = concatenate([_convolve(x, f"fire{number}_{n}x{n}", 4 * width, n) for n in (1, 3)], 1)
    x = _convolve(nn.dropout(x), "conv_final", num_classes, 1)
    return layers.network(nn.softmax(nn.batch_flatten(nn.global_avg_pool2d(x))))


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    version: str = "1.0",
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
) -> Workload:
    return create_workload(get_net(batch_size, image_shape, num_classes, version, dtype))


def _convolve(x: Expr, name: str, channels: int, size: int, stride: int = 1) -> Expr:
    return nn.relu(layers.biased(layers.convolve(x, name, channels, size, stride), name))
