"""Operators that say where to compute, and give their operand. This module is `relay.annotation`.

A device may be given by its name.
"""

from typing import Any

from relay_lite._reserved import reserves
from relay_lite.ir.builders import TupleWrapper
from relay_lite.ir.expr import Call, Expr, Tuple, TupleGetItem
from relay_lite.ir.types import TupleType, Type
from relay_lite.ops.adjoints import identity_gradient
from relay_lite.ops.builders import builder, custom_builder, whole
from relay_lite.ops.declaration import Fusion, Gradients, Operator, defop
from relay_lite.runtime.devices import Device

__all__ = ["device_copy", "on_device", "stop_fusion"]


class Annotation(Operator):
    is_annotation = True
    gradient = identity_gradient

    def infer(self, x: Type) -> Type:
        return x

    def reference(self, x: Any) -> Any:
        return x

    def expand(self, x: Expr) -> Expr | None:
        """On a tuple it applies to each field, so that those which nothing uses cost nothing."""
        if not isinstance(x.checked_type, TupleType):
            return None
        return Tuple([self(TupleGetItem(x, index)) for index in range(len(x.checked_type.fields))])


@defop("on_device", Fusion.OPAQUE)
class OnDevice(Annotation):
    """Asks that the operand be computed on a device. With `constrain_result`, so are its users."""

    virtual_device: Device
    constrain_result: bool = False
    constrain_body: bool = True


@custom_builder
def on_device(
    body: Expr | TupleWrapper,
    device: Any,
    constrain_result: bool = False,
    constrain_body: bool = True,
) -> Call:
    """Asks that `body` be computed on `device`. Building the program puts in the copies."""
    return OnDevice(device, constrain_result, constrain_body)(whole(body))


@reserves("src_dev_type", "dst_dev_type")
@defop("device_copy", Fusion.OPAQUE)
class DeviceCopy(Annotation):
    src_virtual_device: Device
    dst_virtual_device: Device

    def gradient(self, y: Expr, dy: Expr, x: Expr, *others: Expr) -> Gradients:
        return [DeviceCopy(self.dst_virtual_device, self.src_virtual_device)(dy)]


@custom_builder
def device_copy(data: Expr | TupleWrapper, src_device: Any, dst_device: Any) -> Call:
    """`data`, which is on one device, on another."""
    return DeviceCopy(src_device, dst_device)(whole(data))


@defop("annotation.stop_fusion", Fusion.OPAQUE)
class StopFusion(Annotation):
    """Keeps the data and its users in different kernels."""


stop_fusion = builder(StopFusion)
