"""The deep Q-network of Mnih and others (2015), from stacked frames to a value for each action."""

from collections.abc import Sequence

from relay_lite.compat.tvm.workloads import layers
from relay_lite.compat.tvm.workloads.init import Workload, create_workload
from relay_lite.ir.expr import Function
from relay_lite.ops import nn

__all__ = ["get_net", "get_workload"]


def get_net(
    batch_size: int,
    num_actions: int = 18,
    image_shape: Sequence[int] = (4, 84, 84),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Function:
    """`image_shape` is in the order of `layout`."""
    x = layers.images(batch_size, image_shape, dtype)
    for number, (channels, size, stride) in enumerate([(32, 8, 4), (64, 4, 2), (64, 3, 1)], 1):
        x = layers.convolve(x, f"conv{number}", channels, size, stride, padded=False, layout=layout)
        x = nn.relu(layers.biased(x, f"conv{number}", layout))
    x = nn.relu(layers.dense_add_bias(nn.batch_flatten(x), units=512, name="dense1"))
    return layers.network(layers.dense_add_bias(x, units=num_actions, name="dense2"))


def get_workload(
    batch_size: int,
    num_actions: int = 18,
    image_shape: Sequence[int] = (4, 84, 84),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Workload:
    return create_workload(get_net(batch_size, num_actions, image_shape, dtype, layout))
