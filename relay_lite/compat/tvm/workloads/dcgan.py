"""The generator of Radford, Metz and Chintala (2015), from random codes to 64 x 64 images."""

from collections.abc import Sequence
from typing import Any

from relay_lite.compat.tvm.workloads import layers
from relay_lite.compat.tvm.workloads.init import Workload, create_workload
from relay_lite.errors import ArgumentError
from relay_lite.ir.builders import var
from relay_lite.ir.expr import Expr, Function
from relay_lite.ops import nn, reshape, tanh

__all__ = ["get_net", "get_workload"]


def get_net(
    batch_size: int,
    random_len: int = 100,
    oshape: Sequence[int] = (3, 64, 64),
    ngf: int = 128,
    code: Expr | None = None,
    layout: str = "NCHW",
    dtype: str = "float32",
) -> Function:
    """`oshape` has the channels first in either layout. `code` takes the place of `data`."""
    if tuple(oshape[1:]) != (64, 64):
        raise ArgumentError(f"oshape must be (channels, 64, 64), not {tuple(oshape)}")

    def doubled(x: Expr, name: str, channels: int) -> Expr:
        window: dict[str, Any] = {"kernel_size": 4, "strides": 2, "padding": 1}
        window |= {"data_layout": layout, "kernel_layout": "IOHW" if layout == "NCHW" else "HWOI"}
        return layers.conv2d_transpose(x, name=name, channels=channels, **window)

    x = var("data", shape=(batch_size, random_len), dtype=dtype) if code is None else code
    x = nn.relu(nn.dense(x, var("dense_weight"), units=4 * 4 * 8 * ngf))
    shape = [-1, 4, 4]
    shape.insert(layers.channel_axis(layout), 8 * ngf)
    x = reshape(x, shape)
    for name, channels in ("g2", 4 * ngf), ("g3", 2 * ngf), ("g4", ngf):
        x = nn.relu(layers.normalized(doubled(x, f"{name}_deconv", channels), f"{name}_bn", layout))
    return layers.network(tanh(doubled(x, "g5_deconv", oshape[0])))


def get_workload(
    batch_size: int,
    oshape: Sequence[int] = (3, 64, 64),
    ngf: int = 128,
    random_len: int = 100,
    layout: str = "NCHW",
    dtype: str = "float32",
) -> Workload:
    return create_workload(get_net(batch_size, random_len, oshape, ngf, None, layout, dtype))
