"""The residual networks of He, Zhang, Ren and Sun (2015), from images to class probabilities."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from relay_lite.compat.tvm.workloads import layers
from relay_lite.compat.tvm.workloads.init import Workload, create_workload
from relay_lite.errors import ArgumentError
from relay_lite.ir.expr import Expr, Function
from relay_lite.ops import nn
from relay_lite.runtime.dtypes import Array

__all__ = ["get_net", "get_workload"]

_IMAGENET_BLOCKS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
    269: (3, 30, 48, 8),
}
_SMALL_IMAGE = 28


def get_net(
    batch_size: int,
    num_classes: int,
    num_layers: int = 50,
    image_shape: Sequence[int] = (3, 224, 224),
    layout: str = "NCHW",
    dtype: str = "float32",
    **kwargs: Any,
) -> Function:
    """`image_shape` is in the order of `layout`. Other keywords are ignored, as in Relay.

    The networks for CIFAR have 6n + 2 layers, or 9n + 2 from 164 on. A depth that an ImageNet
    network has too means that one, unless the images are small.
    """
    x = layers.images(batch_size, image_shape, dtype)
    cifar_blocks, left_over = divmod(num_layers - 2, 9 if num_layers >= 164 else 6)
    suits_cifar = cifar_blocks > 0 and not left_over
    if num_layers in _IMAGENET_BLOCKS and not (suits_cifar and image_shape[1] <= _SMALL_IMAGE):
        blocks, width, bottleneck = list(_IMAGENET_BLOCKS[num_layers]), 64, num_layers >= 50
        x = nn.relu(_convolve(x, "conv0", layout, width, 7, stride=2))
        x = nn.max_pool2d(x, pool_size=3, strides=2, padding=1, layout=layout)
    elif suits_cifar:
        blocks, width, bottleneck = [cifar_blocks] * 3, 16, num_layers >= 164
        x = nn.relu(_convolve(x, "conv0", layout, width, 3))
    else:
        raise ArgumentError(
            f"num_layers is one of {list(_IMAGENET_BLOCKS)}, or 6n + 2 below 164, "
            f"or 9n + 2 from there on, not {num_layers}"
        )
    for stage, count in enumerate(blocks):
        for block in range(count):
            stride = 2 if stage and not block else 1
            name = f"stage{stage + 1}_unit{block + 1}"
            x = _block(x, name, layout, width << stage, stride, bottleneck, is_first=not block)
    return layers.network(nn.softmax(layers.class_scores(x, "fc1", num_classes, layout)))


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    num_layers: int = 18,
    image_shape: Sequence[int] = (3, 224, 224),
    layout: str = "NCHW",
    dtype: str = "float32",
    **kwargs: Any,
) -> Workload:
    """Its batch norms and biases are random too, so that a compiler cannot drop them unnoticed."""
    rng, output_axis = np.random.default_rng(0), layers.conv_kernel_layout(layout).index("O")

    def initialize(name: str, values: Array) -> None:
        """Scaled so that activations neither vanish nor explode on the way through."""
        if name.endswith("_weight"):
            fan_in = values.size // values.shape[output_axis if values.ndim == 4 else 0]
            values[...] = rng.standard_normal(values.shape, np.float32) / math.sqrt(fan_in)
        elif name.endswith(("_gamma", "_var")):
            values[...] = rng.uniform(0.75, 1.25, values.shape)
        else:
            values[...] = rng.normal(0, 0.1, values.shape)

    net = get_net(batch_size, num_classes, num_layers, image_shape, layout, dtype)
    return create_workload(net, initialize)


def _convolve(x: Expr, name: str, layout: str, channels: int, size: int, stride: int = 1) -> Expr:
    x = layers.convolve(x, name, channels, size, stride, layout=layout)
    return layers.normalized(x, f"{name}_bn", layout)


def _block(
    x: Expr, name: str, layout: str, width: int, stride: int, bottleneck: bool, is_first: bool
) -> Expr:
    if bottleneck:
        steps = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
    else:
        steps = [(width, 3, stride), (width, 3, 1)]
    y = x
    for number, step in enumerate(steps):
        y = _convolve(nn.relu(y) if number else y, f"{name}_conv{number + 1}", layout, *step)
    if is_first and (bottleneck or stride > 1):
        x = _convolve(x, f"{name}_sc", layout, steps[-1][0], 1, stride)
    return nn.relu(x + y)
