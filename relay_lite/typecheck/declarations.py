"""What operators and a module's data types say of types, whichever function asks."""

from collections.abc import Sequence

from relay_lite.ir.adt import Constructor
from relay_lite.ir.expr import Call
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import FuncType, TensorType, TupleType, Type
from relay_lite.ops.declaration import infer_call
from relay_lite.runtime.container import ADT
from relay_lite.runtime.ndarray import NDArray
from relay_lite.typecheck.generics import constructor_type
from relay_lite.typecheck.kinds import check_value_type


def check_operands(call: Call, args: Sequence[NDArray | ADT]) -> Type:
    """Applies the type rule to the actual shapes, and gives the result's type."""

    def type_of(value: NDArray | ADT) -> Type:
        if isinstance(value, ADT):
            return TupleType([type_of(field) for field in value])
        return TensorType(value.shape, value.dtype)

    return infer_call(call, [type_of(arg) for arg in args])


class Declarations:
    """Answers each question once. A program uses the same few data types throughout."""

    def __init__(self, mod: IRModule) -> None:
        self._mod = mod
        self._constructors: dict[Constructor, FuncType] = {}
        self._well_formed: dict[int, Type] = {}

    def constructor_type(self, constructor: Constructor) -> FuncType:
        if constructor not in self._constructors:
            self._constructors[constructor] = constructor_type(self._mod, constructor)
        return self._constructors[constructor]

    def check_value_type(self, t: Type) -> None:
        if id(t) not in self._well_formed:
            check_value_type(t, self._mod)
            self._well_formed[id(t)] = t  # Held, so that its id is not used again.
