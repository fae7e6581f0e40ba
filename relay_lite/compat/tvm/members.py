"""Members that Relay's objects had. Importing `tvm` adds them to ours."""

import operator
from typing import Any

from relay_lite import api, ops, runtime
from relay_lite.ir import Attrs, IRModule
from relay_lite.ir.expr import Call, Expr, Op, type_if_known
from relay_lite.ir.integers import IntImm
from relay_lite.ir.types import Type
from relay_lite.ops.annotation import DeviceCopy
from relay_lite.prelude import Prelude


def _field(path: str) -> property:
    return property(operator.attrgetter(path))


def _astext(t: Type, show_meta_data: bool = True, annotate: object = None) -> str:
    from relay_lite import text  # It loads the parser.

    return text.astext(t)


_GIVEN_TYPE_ARGS = vars(Call)["type_args"]


def _type_args(call: Call) -> Any:
    """Those of a typed operator call are its operands' types, which scripts read shapes from."""
    if isinstance(call.op, Op) and type_if_known(call) is not None:
        return tuple(arg.checked_type for arg in call.args)
    return _GIVEN_TYPE_ARGS.__get__(call)


_IN_THE_PRELUDE = {"l": "List", "optional": "Option", "tree": "Tree", "z": "zero", "s": "succ"}
_IN_THE_PRELUDE |= {name.lower(): name for name in ("Cons", "Nil", "Some", "Rose")}
_IN_THE_PRELUDE |= {"double": "nat_double", "add": "nat_add"}

MEMBERS: dict[type, dict[str, Any]] = {
    Attrs: {"same_as": lambda self, other: self is other},
    api.Executor: {"_make_executor": api.Executor.evaluate},
    Call: {"type_args": property(_type_args, _GIVEN_TYPE_ARGS.__set__)},
    # The VM gave these as `ADT`s, which are sequences.
    runtime.ConstructorValue: {
        "__bool__": lambda self: True,
        "__getitem__": lambda self, index: self.fields[index],
        "__len__": lambda self: len(self.fields),
    },
    DeviceCopy: {
        "src_dev_type": _field("src_virtual_device.device_type"),
        "dst_dev_type": _field("dst_virtual_device.device_type"),
    },
    Expr: {"_checked_type_": property(type_if_known)},
    IntImm: {"same_as": lambda self, other: self is other},
    IRModule: {"same_as": lambda self, other: self is other},
    runtime.NDArray: {
        "context": _field("device"),
        "ctx": _field("device"),
        "to_dlpack": lambda self: self.__dlpack__(),
    },
    Op: {"list_op_names": staticmethod(lambda: list(ops.REGISTRY))},
    Prelude: {old: _field(ours) for old, ours in _IN_THE_PRELUDE.items()},
    Type: {"astext": _astext, "same_as": lambda self, other: self is other},
}


def add_members() -> None:
    for cls, members in MEMBERS.items():
        for name, member in members.items():
            setattr(cls, name, member)
