"""Operators that say where to compute. What they give is their operand, whatever its type."""

from typing import Any

from relay_lite._reserved import reserves
from relay_lite.ir.expr import Expr, Tuple, TupleGetItem
from relay_lite.ir.types import TupleType, Type
from relay_lite.ops.declaration import Fusion, Operator, defop
from relay_lite.runtime.devices import Device


class Annotation(Operator):
    is_annotation = True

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


@reserves("src_dev_type", "dst_dev_type")
@defop("device_copy", Fusion.OPAQUE)
class DeviceCopy(Annotation):
    src_virtual_device: Device
    dst_virtual_device: Device


@defop("annotation.stop_fusion", Fusion.OPAQUE)
class StopFusion(Annotation):
    """No kernel reaches across it."""
