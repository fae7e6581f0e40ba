"""TVM's classes that each cover several of ours, for use with `isinstance`."""

from collections.abc import Iterable
from typing import Any

from relay_lite import runtime
from relay_lite.ir import Attrs, DictAttrs, IRModule
from relay_lite.ir.adt import Clause, Pattern, TypeData
from relay_lite.ir.dims import AnyDim, SymbolicDim
from relay_lite.ir.expr import Expr
from relay_lite.ir.integers import IntImm
from relay_lite.ir.types import Type


class Covering(type):
    covers: tuple[type, ...]

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.covers)


class AnyADT(metaclass=Covering):
    """The VM gave a constructor's value in the same form as a tuple."""

    covers = runtime.ADT, runtime.ConstructorValue

    def __new__(cls, tag: int, fields: Iterable[Any]) -> Any:
        return runtime.ADT(tag, fields)


class PrimExpr(metaclass=Covering):
    covers = IntImm, AnyDim, SymbolicDim


class Object(metaclass=Covering):
    covers = (
        *(Expr, Type, IRModule, Attrs, DictAttrs, Pattern, Clause, TypeData, runtime.RefValue),
        *AnyADT.covers,
        *PrimExpr.covers,
    )
