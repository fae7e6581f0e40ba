"""Relay's classes of attributes, such as `Conv2DAttrs`, for use with `isinstance`."""

from relay_lite.compat.tvm.node_json.records import PREFIX, RECORDS
from relay_lite.ops.declaration import Operator


class _RecordClass(type):
    """Several of our declarations may share one of Relay's records."""

    def __instancecheck__(cls, instance: object) -> bool:
        key = instance.op.attrs_type_key if isinstance(instance, Operator) else ""
        return key == PREFIX + cls.__name__


__all__ = [key.removeprefix(PREFIX) for key in RECORDS]
globals().update({name: _RecordClass(name, (), {}) for name in __all__})
