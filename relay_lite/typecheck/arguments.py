"""Checking what Python passes to a program, before any of the program runs."""

from collections.abc import Mapping, Sequence
from typing import Any

from relay_lite._walk import Task, each, run_task
from relay_lite.errors import ArgumentError
from relay_lite.ir.builders import const
from relay_lite.ir.dims import Dim, SymbolicDim, differ, substitute
from relay_lite.ir.expr import Constant
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import (
    FuncType,
    IncompleteType,
    ObjectType,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeVar,
    map_type,
)
from relay_lite.runtime.container import ADT, Closure, ConstructorValue, RefValue
from relay_lite.runtime.dtypes import Array, convert_exactly, dtype_name
from relay_lite.runtime.ndarray import NDArray, as_numpy
from relay_lite.typecheck.checker import constructor_type
from relay_lite.typecheck.unify import Unifier


def in_order(names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
    """One value for each parameter, from positional and keyword arguments."""
    if len(args) == len(names) and not kwargs:
        return args
    if len(args) > len(names):
        raise ArgumentError(f"expected {len(names)} argument(s) {listed(names)}, got {len(args)}")
    rest = names[len(args) :]
    if len(kwargs) != len(rest) or kwargs.keys() != set(rest):
        for name in kwargs:
            if name not in names:
                raise ArgumentError(f"no parameter is named {name!r}; there are {listed(names)}")
            if name not in rest:
                raise ArgumentError(f"argument {name!r} was given twice")
            if rest.count(name) > 1:
                raise ArgumentError(f"several parameters are named {name!r}; pass them by position")
        raise ArgumentError(f"missing argument(s) {listed([n for n in rest if n not in kwargs])}")
    return [*args, *(kwargs[name] for name in rest)]


def listed(names: Sequence[str], most: int = 8) -> str:
    more = f", and {len(names) - most} more" if len(names) > most else ""
    return f"({', '.join(map(repr, names[:most]))}{more})"


def as_tensor(value: Any, wanted: TensorType, name: str) -> Array:
    """`value` with the wanted dtype, checked against the static dimensions. It may share memory."""
    source = value.data if isinstance(value, Constant) else value
    try:
        array = as_numpy(source)
        if array.shape != wanted.shape and array.dtype.kind in "biuf":
            if array.ndim != wanted.rank or any(map(differ, array.shape, wanted.shape)):
                raise ArgumentError(f"has shape {array.shape}")
        return convert_exactly(array, wanted.dtype, source)
    except ArgumentError as problem:
        raise ArgumentError(f"argument {name!r} must be {wanted}, but {problem}") from None


def as_fields(value: Any, wanted: TupleType, name: str) -> tuple[Any, ...]:
    if not isinstance(value, ADT | tuple | list):
        raise ArgumentError(f"argument {name!r} must be {wanted}, but is a {type(value).__name__}")
    if len(value) != len(wanted.fields):
        raise ArgumentError(f"argument {name!r} must be {wanted}, but has {len(value)} field(s)")
    return tuple(value)


class ValueReader:
    """Turns one call's arguments into values of the language. They share nothing mutable with
    what the caller holds."""

    def __init__(self, mod: IRModule) -> None:
        self._mod = mod
        self._unifier = Unifier()
        self._cells: dict[RefValue, tuple[RefValue, Type]] = {}
        self._sizes: dict[str, Dim] = {}
        self._dynamic: list[tuple[str, TensorType, tuple[int, ...]]] = []

    def read(self, signature: Type, names: Sequence[str], values: Sequence[Any]) -> list[Any]:
        params = _opened(signature).children()[:-1]
        result = run_task(each(map(self._read, values, params, names)))
        for name, wanted, shape in self._dynamic:
            if any(map(differ, shape, (substitute(dim, self._sizes) for dim in wanted.shape))):
                sizes = ", ".join(f"{symbol} = {size}" for symbol, size in self._sizes.items())
                problem = f"must be {wanted} with {sizes}, but has shape {shape}"
                raise ArgumentError(f"argument {name!r} {problem}")
        return result

    def _require(self, actual: Type, wanted: Type, name: str) -> None:
        if not self._unifier.unify(actual, wanted):
            actual, wanted = self._unifier.resolve(actual), self._unifier.resolve(wanted)
            raise ArgumentError(f"argument {name!r} must be {wanted}, but is {actual}")

    def _read(self, value: Any, wanted: Type, name: str) -> Task[Any]:
        wanted = self._unifier.find(wanted)
        if isinstance(wanted, IncompleteType):
            self._require(_outline(value), wanted, name)
            wanted = self._unifier.find(wanted)
        match wanted, value:
            case ObjectType(), _:
                return value
            case _, Closure():
                self._require(_opened(value.checked_type), wanted, name)
                return value
            case _, ConstructorValue(tag, fields):
                constructor = self._mod.get_constructor(tag)
                made = _opened(constructor_type(self._mod, constructor))
                self._require(made.ret_type, wanted, name)
                fields = as_fields(fields, TupleType(made.arg_types), name)
                fields = yield each(map(self._read, fields, made.arg_types, [name] * len(fields)))
                return ConstructorValue(tag, fields, constructor)
            case RefType(content), RefValue():
                if value not in self._cells:
                    self._cells[value] = (cell := RefValue(None)), wanted
                    cell.value = yield self._read(value.value, content, name)
                self._require(self._cells[value][1], wanted, name)
                return self._cells[value][0]
            case TupleType(types), _:
                fields = as_fields(value, wanted, name)
                return ADT(0, (yield each(map(self._read, fields, types, [name] * len(types)))))
            case TensorType(), _:
                return self._read_tensor(value, wanted, name)
        raise ArgumentError(f"argument {name!r} must be {wanted}, but is a {type(value).__name__}")

    def _read_tensor(self, value: Any, wanted: TensorType, name: str) -> NDArray:
        array = as_tensor(value, wanted, name)
        if not wanted.is_static:
            self._dynamic.append((name, wanted, array.shape))
            for dim, size in zip(wanted.shape, array.shape, strict=True):
                if isinstance(dim, SymbolicDim) and dim.name:
                    self._sizes.setdefault(dim.name, size)
        return NDArray(array.copy())


def _opened(function: Type) -> FuncType:
    """A function's type, with a fresh hole for each type variable."""
    assert isinstance(function, FuncType)
    opened = map_type(function, lambda t: IncompleteType() if isinstance(t, TypeVar) else t)
    return FuncType(opened.children()[:-1], opened.children()[-1])


def _outline(value: Any) -> Type:
    """What can be told of a value's type without looking inside it."""
    match value:
        case ADT() | tuple():
            return TupleType([IncompleteType() for _ in value])
        case RefValue():
            return RefType(IncompleteType())
        case Closure() | ConstructorValue():
            return IncompleteType()
        case bool() | int() | float() | list():
            return const(value).checked_type
    array = as_numpy(value.data if isinstance(value, Constant) else value)
    return TensorType(array.shape, dtype_name(array.dtype))
