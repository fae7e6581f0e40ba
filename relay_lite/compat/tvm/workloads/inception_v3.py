"""The Inception network of Szegedy and others (2015), from images to class probabilities."""

import itertools
from collections.abc import Sequence

from relay_lite.compat.tvm.workloads import layers
from relay_lite.compat.tvm.workloads.init import Workload, create_workload
from relay_lite.ir.expr import Expr, Function
from relay_lite.ops import concatenate, nn

__all__ = ["get_net", "get_workload"]


def get_net(batch_size: int, num_classes: int, image_shape: Sequence[int], dtype: str) -> Function:
    """Images must be at least 75 x 75."""
    names = (f"conv{number}" for number in itertools.count())

    def unit(
        x: Expr, channels: int, size: int | tuple[int, int], stride: int = 1, padded: bool = True
    ) -> Expr:
        x = layers.convolve(x, name := next(names), channels, size, stride, padded=padded)
        return nn.relu(layers.normalized(x, f"{name}_bn"))

    def tower(x: Expr, *steps: tuple[int, int | tuple[int, int]]) -> Expr:
        for channels, size in steps:
            x = unit(x, channels, size)
        return x

    def halved(x: Expr, channels: int) -> Expr:
        return unit(x, channels, 3, stride=2, padded=False)

    def pooled(x: Expr) -> Expr:
        return nn.max_pool2d(x, pool_size=3, strides=2)

    def mixed(x: Expr, direct: int, averaged: int, *towers: Expr) -> Expr:
        average = nn.avg_pool2d(x, pool_size=3, padding=1, count_include_pad=True)
        return concatenate([unit(x, direct, 1), *towers, unit(average, averaged, 1)], 1)

    x = halved(layers.images(batch_size, image_shape, dtype), 32)
    x = pooled(unit(unit(x, 32, 3, padded=False), 64, 3))
    x = pooled(unit(unit(x, 80, 1), 192, 3, padded=False))

    for averaged in 32, 64, 64:
        x = mixed(x, 64, averaged, tower(x, (48, 1), (64, 5)), tower(x, (64, 1), (96, 3), (96, 3)))
    x = concatenate([halved(x, 384), halved(tower(x, (64, 1), (96, 3)), 96), pooled(x)], 1)

    row, column = (1, 7), (7, 1)
    for n in 128, 160, 160, 192:
        short = tower(x, (n, 1), (n, row), (192, column))
        long = tower(x, (n, 1), (n, column), (n, row), (n, column), (192, row))
        x = mixed(x, 192, 192, short, long)
    long = tower(x, (192, 1), (192, row), (192, column))
    x = concatenate([halved(unit(x, 192, 1), 320), halved(long, 192), pooled(x)], 1)

    for _ in range(2):
        trunks = unit(x, 384, 1), tower(x, (448, 1), (384, 3))
        x = mixed(x, 320, 192, *(unit(t, 384, size) for t in trunks for size in ((1, 3), (3, 1))))
    return layers.network(nn.softmax(layers.class_scores(x, "fc1", num_classes)))


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 299, 299),
    dtype: str = "float32",
) -> Workload:
    return create_workload(get_net(batch_size, num_classes, image_shape, dtype))
