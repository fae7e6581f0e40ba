"""Nested tuples, seen as their leaves. A path is the field numbers that lead to one."""

from collections.abc import Callable, Iterator
from typing import TypeAlias, TypeGuard

from relay_lite._walk import Task, each, run_task
from relay_lite.ir.expr import Expr, Tuple, TupleGetItem, type_if_known, typed
from relay_lite.ir.types import TensorType, TupleType, Type, subtypes
from relay_lite.runtime.dtypes import FLOATS

Path: TypeAlias = tuple[int, ...]


def is_float(t: Type) -> TypeGuard[TensorType]:
    return isinstance(t, TensorType) and t.dtype in FLOATS


def leaf_types(t: Type) -> list[Type]:
    """The types that nested tuples hold, each once however often the tuples share it."""
    parts = subtypes(t, enters=lambda part: isinstance(part, TupleType))
    return [part for part in parts if not isinstance(part, TupleType)]


def has_floats(node: Expr) -> bool:
    return any(map(is_float, leaf_types(node.checked_type)))


def float_paths(t: Type) -> Iterator[Path]:
    pending: list[tuple[Path, Type]] = [((), t)]
    while pending:
        path, part = pending.pop()
        if isinstance(part, TupleType):
            pending += reversed([((*path, n), field) for n, field in enumerate(part.fields)])
        elif is_float(part):
            yield path


def leaf(whole: Expr, path: Path) -> Expr:
    """The part of a typed tuple that a path leads to, with its type."""
    for index in path:
        if isinstance(whole, Tuple):
            whole = whole.fields[index]
        else:
            whole = typed(TupleGetItem(whole, index), whole.checked_type.children()[index])
    return whole


def assembled(t: Type, make: Callable[[Path, Type], Expr]) -> Expr:
    """Tuples nested as in `t`, around what `make` gives for each leaf. They are typed if it is."""

    def build(path: Path, part: Type) -> Task[Expr]:
        if not isinstance(part, TupleType):
            return make(path, part)
        fields = yield each(build((*path, n), field) for n, field in enumerate(part.fields))
        types = [known for field in fields if (known := type_if_known(field))]
        return typed(Tuple(fields), TupleType(types) if len(types) == len(fields) else None)

    return run_task(build((), t))
