"""Finding the form of a value, and checking a value against an annotation, eagerly or staged."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from relay_lite.errors import ArgumentError, TypeCheckError
from relay_lite.ir import dims
from relay_lite.ir.expr import Constant
from relay_lite.ir.types import (
    FuncType,
    ObjectType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    dim_names,
    forgetting,
    map_type,
    substitute_dims,
)
from relay_lite.runtime.container import ADT, ConstructorValue
from relay_lite.script.annotations import forms_of
from relay_lite.script.arithmetic import array_of, as_dtype, is_data, is_number, kind_of, to_number
from relay_lite.script.data import library, wrapped
from relay_lite.script.forms import (
    ANYTHING,
    NONE,
    NUMBER_DTYPES,
    UNIT,
    Array,
    Blend,
    Fixed,
    Listed,
    Number,
    kind,
    shown,
)
from relay_lite.script.values import Staged, TensorValue, mapped, stage
from relay_lite.typecheck.arguments import as_tensor
from relay_lite.typecheck.marshalling import Boundary, Marshaller

Sizes = dict[str, dims.Dim]


def form_of(value: Any) -> Type:
    if isinstance(value, TensorValue | Staged):
        return value.form
    if isinstance(value, tuple | list):
        return (Listed if isinstance(value, list) else TupleType)(list(map(form_of, value)))
    return Fixed(value)


def loosened(form: Type) -> Type:
    """With any number, or any tensor of that type, where it has one in particular."""

    def change(part: Type) -> Type:
        if isinstance(part, Fixed) and is_number(part.value):
            return Number(list(NUMBER_DTYPES.values())[kind_of(part.value)])
        if isinstance(part, Fixed) and is_data(part.value):
            return TensorType((array := array_of(part.value)).shape, array.dtype)
        return part

    return map_type(form, change)


def general(form: Type) -> Type:
    """A form that leaves nothing out of the program."""

    def change(part: Type) -> Type:
        if isinstance(part, Fixed) and part != NONE:
            return ObjectType()
        return part.type if isinstance(part, Array | Blend) else part

    return map_type(loosened(form), change)


def with_sizes(form: Type, sizes: Sizes) -> Type:
    """An annotation in the program's own names. One that nothing has bound is any size."""
    return substitute_dims(forgetting(dim_names(form) - sizes.keys(), form), sizes)


def conformed(value: Any, form: Type, what: str, sizes: Sizes | None = None) -> Any:
    """The value as that form. What is known while scripting stays known, its shape included.

    With `sizes`, the form is an annotation: its names are looked up there, or bound there.
    """

    def refusal() -> TypeCheckError:
        wanted = form if sizes is None else substitute_dims(form, sizes)
        return TypeCheckError(
            f"{what} must be {shown(wanted)}, but is {shown(loosened(form_of(value)))}"
        )

    match form:
        case TupleType(fields=fields):
            parts: Sequence[Any] = () if value is None and not fields else value
            if not isinstance(parts, tuple | list | ADT) or len(parts) != len(fields):
                raise refusal()
            new = [
                conformed(x, t, f"a field of {what}", sizes)
                for x, t in zip(parts, fields, strict=True)
            ]
            is_same = isinstance(parts, tuple) and all(
                a is b for a, b in zip(parts, new, strict=True)
            )
            return parts if is_same else tuple(new)
        case Fixed():
            if form_of(value) not in (form, UNIT):
                raise refusal()
            return form.value
        case Number(dtype=dtype):
            number = wrapped(value)
            is_scalar = is_number(number) or (
                isinstance(number, TensorValue) and not number.type.shape
            )
            if not is_scalar or kind_of(number) > kind(dtype):
                raise refusal()
            return to_number(number, kind(dtype))
        case Array(type=wanted) | Blend(type=wanted):
            return conformed(value, wanted, what, sizes)
        case TensorType():
            if isinstance(value, TensorValue):
                tensor = (
                    as_dtype(value, form.dtype) if kind_of(value) <= kind(form.dtype) else value
                )
            elif isinstance(value, Staged | tuple) or value is None:
                raise refusal()
            else:
                source = value.data if isinstance(value, Constant) else value
                tensor = stage().tensor(as_tensor(source, form, what))
            if (tensor.type.dtype, tensor.type.rank) != (form.dtype, form.rank):
                raise refusal()
            for dim, size in zip(form.shape, tensor.type.shape, strict=True):
                if sizes is not None and (name := getattr(dim, "name", None)):
                    sizes.setdefault(name, size)
            sized: Any = form if sizes is None else with_sizes(form, sizes)
            if any(map(dims.differ, tensor.type.shape, sized.shape)):
                raise refusal()
            return stage().checked(tensor, sized)
        case TypeCall() if not stage().is_scripting:
            return wrapped(_data_value(value, form, what))
        case TypeCall() | FuncType() | ObjectType():
            return stage().fitted(value, form if sizes is None else with_sizes(form, sizes), what)
    return wrapped(value)


def bind(
    name: str, signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> inspect.BoundArguments:
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as problem:
        raise ArgumentError(f"{name}({', '.join(signature.parameters)}): {problem}") from None
    bound.apply_defaults()
    return bound


def conform_all(
    name: str, bound: inspect.BoundArguments, forms: Mapping[str, Type], sizes: Sizes
) -> None:
    """Each argument that has a form. That of `*args` is for each of its items."""
    for key, value in bound.arguments.items():
        param, form = bound.signature.parameters[key], forms.get(key)
        is_left_out = value is None and param.default is None
        if form and param.kind is not param.VAR_KEYWORD and not is_left_out:
            whole = TupleType([form] * len(value)) if param.kind is param.VAR_POSITIONAL else form
            bound.arguments[key] = conformed(value, whole, f"argument {key!r} of {name}", sizes)


def _copied(value: Any) -> Any:
    """An argument is a value, even if a pyfunc goes on to change the caller's array."""
    return array_of(value).copy() if is_data(value) and not np.isscalar(value) else value


def bound_arguments(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], sizes: Sizes
) -> inspect.BoundArguments:
    """As a `forward` gets them: held to its annotations, and with tensors for all arrays."""
    if not stage().is_scripting:
        args, kwargs = (
            mapped(_copied, list(args)),
            {k: mapped(_copied, x) for k, x in kwargs.items()},
        )
    bound = bind(function.__name__, inspect.signature(function), args, kwargs)
    forms = dict.fromkeys(bound.arguments, ANYTHING) | forms_of(function)
    conform_all(function.__name__, bound, forms, sizes)
    return bound


def _data_value(value: Any, form: Type, what: str) -> Any:
    if not isinstance(value, ConstructorValue):
        raise ArgumentError(f"{what} must be {form}, but is a {type(value).__name__}")
    if stage().owner is not None:
        return value  # The outermost call has checked it, and a recursion would do so each time.
    return Marshaller(Boundary(library(), lambda closure: True)).take(
        value, forgetting(dim_names(form), form), what
    )
