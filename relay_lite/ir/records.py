"""The attributes of operator calls and of functions."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import numpy as np

from relay_lite._reserved import reserves
from relay_lite.errors import ArgumentError, UnknownNameError, suggestion

_DEEPEST = 32
REQUIRED: Any = inspect.Parameter.empty


class AttributeField(NamedTuple):
    """One attribute of an operator, as it is declared."""

    type: Any
    default: Any
    """`REQUIRED` if it has none."""
    read: Callable[[Any], Any]
    """Brings a value to the one form in which it is held."""


@reserves("same_as")
class Attrs:
    """The base of a call's attributes, which are an instance of the operator's declaration."""

    attribute_fields: ClassVar[Mapping[str, AttributeField]] = {}

    def keys(self) -> list[str]:
        return list(self.attribute_fields)

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise UnknownNameError(f"there is no attribute {key!r}{suggestion(key, self.keys())}")
        return getattr(self, key)

    def __contains__(self, key: object) -> bool:
        return key in self.attribute_fields

    def get_int(self, key: str) -> int:
        return int(self[key])

    def get_int_tuple(self, key: str) -> tuple[int, ...]:
        return tuple(map(int, self[key]))

    def get_str(self, key: str) -> str:
        return str(self[key])


def require_shallow(depth: int) -> None:
    """Refuses lists nested too deep in an attribute, since Python recurses to compare them."""
    if depth >= _DEEPEST:
        raise ArgumentError(f"an attribute's lists are nested more than {_DEEPEST} deep")


def _frozen(value: Any, depth: int = 0) -> Any:
    if isinstance(value, list | tuple):
        require_shallow(depth)
        return tuple(_frozen(item, depth + 1) for item in value)
    return value.item() if isinstance(value, np.generic) else value


class DictAttrs(Mapping[str, Any]):
    """A function's attributes: a read-only mapping whose keys also read as fields."""

    _bound_params: Mapping[str, Any] = MappingProxyType({})
    """See `typecheck/bound_params.py`. It lies here because passes hand a function's attributes on.
    It is no part of the program, and so is neither printed nor compared."""

    def __init__(self, items: Mapping[str, Any] | None = None) -> None:
        self._items = {key: _frozen(value) for key, value in (items or {}).items()}
        if isinstance(items, DictAttrs) and items._bound_params:
            self._bound_params = items._bound_params

    def _with_items(self, items: Mapping[str, Any]) -> "DictAttrs":
        result = DictAttrs(self)
        result._items = DictAttrs(items)._items
        return result

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or key not in self._items:
            raise AttributeError(key)
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(self._items)
