"""Values that hold other values."""

import reprlib
from collections.abc import Iterable, Iterator
from typing import Any

import attrs

__all__ = ["ADT", "ConstructorValue", "RefValue", "tuple_object"]


class _Abridged(reprlib.Repr):
    """Shows a few levels of a value, so that a long list or a cycle prints briefly."""

    def __init__(self) -> None:
        super().__init__()
        self.maxtuple, self.maxother = 16, 2000

    def repr_ADT(self, value: "ADT", level: int) -> str:
        return self.repr_tuple(value.fields, level)

    def repr_ConstructorValue(self, value: "ConstructorValue", level: int) -> str:
        name = getattr(value.constructor, "name_hint", f"<tag {value.tag}>")
        return name + (self.repr_tuple(value.fields, level) if value.fields else "")

    def repr_RefValue(self, value: "RefValue", level: int) -> str:
        return f"ref({self.repr1(value.value, level - 1) if level > 0 else '...'})"


def _as_fields(fields: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(fields)


@attrs.frozen(eq=False, repr=False)
class ADT:
    """A tuple value, under Relay's name for it. It can be indexed, unpacked and measured."""

    tag: int
    fields: tuple[Any, ...] = attrs.field(converter=_as_fields)

    def __len__(self) -> int:
        return len(self.fields)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.fields)

    def __getitem__(self, index: int | slice) -> Any:
        return self.fields[index]

    def __repr__(self) -> str:
        return _Abridged().repr(self)


@attrs.frozen(eq=False, repr=False)
class ConstructorValue:
    """A value of a data type. The tag says which constructor made it."""

    tag: int
    fields: tuple[Any, ...] = attrs.field(converter=_as_fields)
    constructor: Any = None

    def __repr__(self) -> str:
        return _Abridged().repr(self)


@attrs.define(eq=False, repr=False)
class RefValue:
    """A mutable cell."""

    value: Any

    def __repr__(self) -> str:
        return _Abridged().repr(self)


class Closure:
    """A function value. Each executor has its own kind, and Python can call them all."""

    @property
    def checked_type(self) -> Any:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<closure: {self.checked_type}>"


def tuple_object(fields: Iterable[Any] | None = None) -> ADT:
    """A tuple value."""
    return ADT(0, () if fields is None else fields)
