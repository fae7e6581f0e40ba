"""The annotations that users write, such as `R.Tensor`, and reading those of a function."""

import collections.abc
import functools
import inspect
import sys
import typing
import weakref
from types import ModuleType
from typing import Any

import attrs

from relay_lite.errors import ArgumentError
from relay_lite.ir import types
from relay_lite.ir.dims import AnyDim, as_shape
from relay_lite.ir.types import TensorType, TupleType, Type
from relay_lite.script.arithmetic import formula_of
from relay_lite.script.forms import ANYTHING, NONE, NUMBER_DTYPES, Number, is_complete, plain
from relay_lite.script.values import Stage, Staged, entered, stage


def Tensor(shape: Any = (), dtype: Any = "float32") -> TensorType:
    """A dimension is a size, a name, or `None` for any size."""

    def dimension(given: Any) -> Any:
        if isinstance(given, str):
            return stage().sizes.get(given, given)
        size = formula_of(given) if isinstance(given, Staged) else given
        return AnyDim() if size is None else size

    is_listed = isinstance(shape, tuple | list)
    return TensorType(as_shape(map(dimension, shape) if is_listed else shape), dtype)


@attrs.frozen
class Generic:
    """A type with parts, which go in round or in square brackets."""

    _name: str
    _make: typing.Callable[..., Type]

    def __call__(self, *parts: Any) -> Type:
        try:
            inspect.signature(self._make).bind(*parts)
        except TypeError as problem:
            raise ArgumentError(f"R.{self._name}: {problem}") from None
        return self._make(*parts)

    def __getitem__(self, parts: Any) -> Type:
        return self(*parts) if isinstance(parts, tuple) else self(parts)


def _tuple(*fields: Any) -> Type:
    is_listed = len(fields) == 1 and isinstance(fields[0], list | tuple)
    return TupleType(list(map(form_for, fields[0] if is_listed else fields)))


def _callable(params: Any, ret: Any) -> Type:
    listed = params if isinstance(params, list | tuple) else [params]
    return types.FuncType(list(map(complete_form, listed)), complete_form(ret))


def _data_type(name: str) -> Generic:
    return Generic(name, lambda item: types.GlobalTypeVar(name)(plain(complete_form(item))))


Tuple, Callable = Generic("Tuple", _tuple), Generic("Callable", _callable)
List, Option, Tree = map(_data_type, ("List", "Option", "Tree"))
Object = types.ObjectType()

_OPEN = Any, Tensor, Tuple, Callable, List, Option, Tree, typing.Tuple  # noqa: UP006


def form_for(annotation: Any) -> Type:
    if isinstance(annotation, Type):
        return types.as_type(annotation)
    if annotation is None or annotation is type(None):
        return NONE
    if any(annotation is each for each in _OPEN):
        return ANYTHING
    if annotation is str or annotation is object:
        return Object
    if isinstance(annotation, type) and annotation in NUMBER_DTYPES:
        return Number(NUMBER_DTYPES[annotation])
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is tuple and ... not in parts:
        return _tuple(parts)
    if origin is collections.abc.Callable and parts and parts[0] is not ...:
        return _callable(*parts)
    if isinstance(annotation, type) or origin is not None:
        return ANYTHING  # Such as a module's class. What is passed decides.
    raise ArgumentError(f"{annotation!r} is not a type; write R.Tensor(shape, dtype) or the like")


def complete_form(annotation: Any) -> Type:
    if not is_complete(form := form_for(annotation)):
        name = getattr(annotation, "__name__", annotation)
        raise ArgumentError(f"{name} does not say all of a type, as R.Tensor(shape, dtype) does")
    return form


_SURROUNDINGS: "weakref.WeakKeyDictionary[Any, dict[str, Any]]" = weakref.WeakKeyDictionary()
_FORMS: "weakref.WeakKeyDictionary[Any, dict[str, Type]]" = weakref.WeakKeyDictionary()


def underlying(function: Any) -> Any:
    """The plain function within any decorators, bound methods and `partial`s."""
    inner = inspect.unwrap(function)
    if isinstance(inner, functools.partial):
        return underlying(inner.func)
    return underlying(inner.__func__) if hasattr(inner, "__func__") else inner


def note_surroundings(function: Any) -> None:
    """Annotations that are strings may name locals that will be gone by the time they are read."""
    function = underlying(function)
    if inspect.isfunction(function) and function not in _SURROUNDINGS:
        found: dict[str, Any] = {}
        frame: Any = sys._getframe(1)
        while frame:
            if frame.f_globals is function.__globals__ and frame.f_locals is not frame.f_globals:
                kept = Type, int, str, tuple, ModuleType, Generic
                found = {k: v for k, v in frame.f_locals.items() if isinstance(v, kept)} | found
            frame = frame.f_back
        _SURROUNDINGS[function] = found


def surroundings(function: Any) -> dict[str, Any]:
    return _SURROUNDINGS.get(function, {})


def forms_of(function: Any) -> dict[str, Type]:
    """What is annotated of a function, by its parameters' names and `"return"`."""
    function = underlying(function)
    if not inspect.isfunction(function):
        return {}
    if function not in _FORMS:
        try:
            with entered(Stage()):
                written = inspect.get_annotations(
                    function, locals=surroundings(function), eval_str=True
                )
                _FORMS[function] = {name: form_for(each) for name, each in written.items()}
        except (NameError, ArgumentError) as problem:
            raise ArgumentError(f"in the annotations of {function.__name__}: {problem}") from None
    return _FORMS[function]
