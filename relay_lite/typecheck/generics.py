"""The types of generic functions and of constructors. A run needs these, and no operator."""

from collections.abc import Sequence

from relay_lite.errors import TypeCheckError, UnknownNameError
from relay_lite.ir import types
from relay_lite.ir.adt import Constructor
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import FuncType, Type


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


def with_type_args(function: Type, type_args: Sequence[Type]) -> FuncType:
    """A generic function's type for these type arguments."""
    assert isinstance(function, FuncType)
    *params, result = instantiated(function, type_args)
    return FuncType(params, result)


def instantiated(function: FuncType, type_args: Sequence[Type]) -> Sequence[Type]:
    """The types of the parameters, and then of the result."""
    if not (function.type_params or type_args):
        return function.children()
    return [types.instantiate(t, function.type_params, type_args) for t in function.children()]
