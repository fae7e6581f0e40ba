"""What operators and a module's data types say of types, whichever function asks."""

from collections.abc import Sequence

from relay_lite.errors import TypeCheckError, UnknownNameError
from relay_lite.ir import types
from relay_lite.ir.adt import Constructor
from relay_lite.ir.expr import Call
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import FuncType, Type
from relay_lite.ops.declaration import infer_call
from relay_lite.typecheck.kinds import check_value_type


def constructor_type(mod: IRModule, constructor: Constructor) -> FuncType:
    if constructor.belong_to not in mod:
        problem = f"constructor {constructor} is of type {constructor.belong_to}"
        raise TypeCheckError(f"{problem}, which the module does not define")
    definition = mod[constructor.belong_to]
    try:
        inputs = mod.get_constructor(constructor.tag).inputs
    except UnknownNameError:
        name = constructor.name_hint
        raise TypeCheckError(
            f"{name} is used, but {definition.header} has no such constructor"
        ) from None
    # Nothing binds a dimension that a field names, so it can have any size.
    fields = [types.forgetting(types.dim_names(field), field) for field in inputs]
    return FuncType(fields, definition.header(*definition.type_vars), definition.type_vars)


class Declarations:
    """Answers each question once. A model asks the same ones in each of its layers."""

    def __init__(self, mod: IRModule) -> None:
        self._mod = mod
        self._results: dict[tuple[object, ...], Type] = {}
        self._constructors: dict[Constructor, FuncType] = {}
        self._well_formed: dict[int, Type] = {}

    def result_type(self, call: Call, args: Sequence[Type]) -> Type:
        """The type of an operator call, given operand types that have no holes."""
        operator = call.attrs
        key = call.op, operator, *args
        if (result := self._results.get(key)) is None:
            result = infer_call(call, args)
            # The first depends on more than the key. The others can give back a generic function's
            # type, and equal ones may name their parameters differently.
            if not (operator.reads_constants or operator.is_annotation or operator.is_effect):
                self._results[key] = result
        return result

    def constructor_type(self, constructor: Constructor) -> FuncType:
        if constructor not in self._constructors:
            self._constructors[constructor] = constructor_type(self._mod, constructor)
        return self._constructors[constructor]

    def check_value_type(self, t: Type) -> None:
        if id(t) not in self._well_formed:
            check_value_type(t, self._mod)
            self._well_formed[id(t)] = t  # Held, so that its id is not used again.
