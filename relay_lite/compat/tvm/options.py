"""Relay's ways to tell `build` which executor and which runtime a library is for."""

from collections.abc import Mapping
from typing import Any, ClassVar

from relay_lite.errors import UnknownNameError, suggestion


class _Choice:
    """A name, with options that read like a mapping's items."""

    _NAMES: ClassVar[tuple[str, ...]]

    def __init__(self, name: str, options: Mapping[str, Any] | None = None) -> None:
        if name not in self._NAMES:
            what, hint = type(self).__name__.lower(), suggestion(str(name), self._NAMES)
            raise UnknownNameError(f"there is no {what} {name!r}{hint}")
        self.name, self.attrs = name, dict(options or {})

    def __contains__(self, option: str) -> bool:
        return option in self.attrs

    def __getitem__(self, option: str) -> Any:
        return self.attrs[option]

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}{f', {self.attrs}' if self.attrs else ''})"


class Executor(_Choice):
    _NAMES = ("graph", "aot")


class Runtime(_Choice):
    _NAMES = ("cpp", "crt")
