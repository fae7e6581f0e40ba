"""Values that hold other values."""

import reprlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, SupportsIndex

import attrs
import numpy as np

from relay_lite._reserved import reserves
from relay_lite._visible import visible
from relay_lite._walk import Task, each, post_order, run_task
from relay_lite.errors import ArgumentError
from relay_lite.runtime.ndarray import NDArray, array

__all__ = ["ADT", "ConstructorValue", "RefValue", "tuple_object"]


_SHOWN_VALUES = 32


def describe(value: Any) -> str:
    """A value as a program would write it. Past its first few parts, the rest is `...`."""
    budget = _SHOWN_VALUES

    def listed(values: Iterable[Any]) -> str:
        texts: list[str] = []
        for item in values:
            if budget <= 0:
                return ", ".join([*texts, "..."])
            texts.append(text(item))
        return ", ".join(texts)

    def text(part: Any) -> str:
        nonlocal budget
        budget -= 1
        match part:
            case NDArray():
                return str(part) if part is value else " ".join(str(part).split())
            case ADT(_, fields):
                return f"({listed(fields)}{',' * (len(fields) == 1)})"
            case ConstructorValue(tag, fields, constructor):
                name = visible(str(getattr(constructor, "name_hint", f"<tag {tag}>")))
                return f"{name}({listed(fields)})" if fields else name
            case RefValue():
                return f"ref({listed([part._value])})"
        return reprlib.repr(part) if not isinstance(part, Closure) else repr(part)

    return text(value)


class _Compound:
    """An immutable value with fields."""

    __slots__ = ()
    fields: tuple[Any, ...]

    def __repr__(self) -> str:
        return describe(self)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Pickles and copies nested values as a flat list, since pickle itself would recurse."""
        parts: list[Any] = list(post_order(self, lambda value: filter(_is_compound, value.fields)))
        position = {id(part): number for number, part in enumerate(parts)}
        rows = []
        for part in parts:
            links = {i: position[id(f)] for i, f in enumerate(part.fields) if _is_compound(f)}
            fields = [None if i in links else field for i, field in enumerate(part.fields)]
            rows.append((type(part), attrs.asdict(part, recurse=False) | {"fields": fields}, links))
        return _from_rows, (rows,)


def _is_compound(value: Any) -> bool:
    return isinstance(value, _Compound)


def _from_rows(rows: Iterable[tuple[type, dict[str, Any], dict[int, int]]]) -> Any:
    built: list[Any] = []
    for cls, members, links in rows:
        for index, position in links.items():
            members["fields"][index] = built[position]
        built.append(cls(**members))
    return built[-1]


def _as_fields(fields: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(fields)


@attrs.frozen(eq=False, repr=False)
class ADT(_Compound):
    """A tuple value, under Relay's name for it. It can be indexed, unpacked and measured."""

    tag: int
    fields: tuple[Any, ...] = attrs.field(converter=_as_fields)

    def __len__(self) -> int:
        return len(self.fields)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.fields)

    def __getitem__(self, index: int | slice) -> Any:
        return self.fields[index]


@reserves("__getitem__", "__len__")
@attrs.frozen(eq=False, repr=False)
class ConstructorValue(_Compound):
    """A value of a data type. The tag says which constructor made it."""

    tag: int
    fields: tuple[Any, ...] = attrs.field(converter=_as_fields)
    constructor: Any = None

    def __bool__(self) -> bool:
        return True


class RefValue:
    """A mutable cell. Once a program has given it out, it checks what is put in it."""

    __slots__ = ("__weakref__", "_guard", "_value")
    __match_args__ = ("value",)

    def __init__(self, value: Any) -> None:
        self._value = value
        self._guard: Any = None

    @property
    def value(self) -> Any:
        return self._value if self._guard is None else self._guard.read(self._value)

    @value.setter
    def value(self, value: Any) -> None:
        self._value = value if self._guard is None else self._guard.written(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return RefValue, (None,), (None, {"_value": self._value})

    def __repr__(self) -> str:
        return describe(self)


class Closure:
    """A function value. Each executor has its own kind, and Python can call them all."""

    @property
    def checked_type(self) -> Any:
        raise NotImplementedError

    def seen_as(self, checked_type: Any, unifier: Any) -> Any:
        """What Python gets when a program gives it this closure as a value of that type."""
        return self

    def __repr__(self) -> str:
        return visible(f"<closure: {self.checked_type}>")


def tuple_object(fields: Iterable[Any] | None = None) -> ADT:
    """A tuple value."""
    return ADT(0, () if fields is None else fields)


def convert(value: Any) -> Any:
    """`value` in the forms that the IR holds: tuples, dicts, Python's numbers and `NDArray`s."""
    enclosing: set[int] = set()

    def converted(part: Any) -> Task[Any]:
        if isinstance(part, np.ndarray | np.generic):
            return array(part) if isinstance(part, np.ndarray) else part.item()
        if not isinstance(part, list | tuple | Mapping):
            return part
        if id(part) in enclosing:
            raise ArgumentError(f"cannot convert a {type(part).__name__} that contains itself")
        enclosing.add(id(part))
        items = yield each(map(converted, part.values() if isinstance(part, Mapping) else part))
        enclosing.remove(id(part))
        return dict(zip(part, items, strict=True)) if isinstance(part, Mapping) else tuple(items)

    return run_task(converted(value))
