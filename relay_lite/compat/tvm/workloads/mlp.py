"""A perceptron with two hidden layers, from images to class probabilities."""

from collections.abc import Sequence

from relay_lite.compat.tvm.workloads import layers
from relay_lite.compat.tvm.workloads.init import Workload, create_workload
from relay_lite.ir.expr import Function
from relay_lite.ops import nn

__all__ = ["get_net", "get_workload"]


def get_net(
    batch_size: int,
    num_classes: int = 10,
    image_shape: Sequence[int] = (1, 28, 28),
    dtype: str = "float32",
) -> Function:
    x = nn.batch_flatten(layers.images(batch_size, image_shape, dtype))
    x = nn.relu(layers.dense_add_bias(x, units=128, name="fc1"))
    x = nn.relu(layers.dense_add_bias(x, units=64, name="fc2"))
    return layers.network(nn.softmax(layers.dense_add_bias(x, units=num_classes, name="fc3")))


def get_workload(
    batch_size: int,
    num_classes: int = 10,
    image_shape: Sequence[int] = (1, 28, 28),
    dtype: str = "float32",
) -> Workload:
    return create_workload(get_net(batch_size, num_classes, image_shape, dtype))
