"""Builders for the operators that place a program on devices. A device may be given by name."""

from typing import Any

from relay_lite.ir.builders import TupleWrapper
from relay_lite.ir.expr import Call, Expr
from relay_lite.op._checked import builder
from relay_lite.ops import annotation

__all__ = ["device_copy", "on_device", "stop_fusion"]


def _whole(data: Expr | TupleWrapper) -> Expr:
    return data.astuple() if isinstance(data, TupleWrapper) else data


@builder
def on_device(
    body: Expr | TupleWrapper,
    device: Any,
    constrain_result: bool = False,
    constrain_body: bool = True,
) -> Call:
    """Marks `body` to be computed on `device`. Building the program puts in the copies."""
    return annotation.OnDevice(device, constrain_result, constrain_body)(_whole(body))


@builder
def device_copy(data: Expr | TupleWrapper, src_device: Any, dst_device: Any) -> Call:
    """`data`, which is on one device, on another."""
    return annotation.DeviceCopy(src_device, dst_device)(_whole(data))


@builder
def stop_fusion(data: Expr) -> Call:
    """Keeps `data` and its users in different kernels."""
    return annotation.StopFusion()(data)
