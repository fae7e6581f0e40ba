"""A small network with several kinds of operator, whose result has the shape of its input."""

from collections.abc import Sequence

from relay_lite.compat.tvm.workloads import layers
from relay_lite.compat.tvm.workloads.init import Constant, Workload, create_workload
from relay_lite.ir.builders import var
from relay_lite.ir.expr import Expr, Function
from relay_lite.ops import nn, reshape

__all__ = ["get_net", "get_workload"]


def get_net(
    input_shape: Sequence[int] = (1, 3, 24, 12), dtype: str = "float32", wtype: str | None = None
) -> Function:
    """`wtype` is the dtype in which the weights are stored, by default that of the data."""
    _, channels, _, width = input_shape

    def weight(name: str, *shape: int) -> Expr:
        stored = var(name, shape=shape, dtype=wtype or dtype)
        return stored if wtype in (None, dtype) else stored.astype(dtype)

    def block(x: Expr, suffix: str) -> Expr:
        rows = nn.dense(reshape(x, (-1, width)), weight(f"dense{suffix}_weight", width, width))
        image = nn.conv2d(x, weight(f"conv{suffix}_weight", channels, channels, 3, 3), padding=1)
        return reshape(nn.relu(rows), input_shape) + nn.softmax(image)

    data = var("data", shape=input_shape, dtype=dtype)
    x = nn.bias_add(block(data, ""), weight("bias", channels))
    return layers.network(block(layers.normalized(x, "batch_norm"), "2"))


def get_workload(
    input_shape: Sequence[int] = (1, 3, 24, 12), dtype: str = "float32", wtype: str | None = None
) -> Workload:
    return create_workload(get_net(input_shape, dtype, wtype), Constant())
