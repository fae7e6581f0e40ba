"""What to compile for."""

import types
from collections.abc import Mapping

from relay_lite.errors import ArgumentError, UnsupportedError


class Target:
    """A back end and its options, written as in Relay: `"llvm"` or `"llvm -mcpu=haswell"`."""

    def __init__(self, target: "str | Target") -> None:
        self._text = " ".join(str(target).split())
        kind, *flags = self._text.split(" ")
        if kind != "llvm":
            raise UnsupportedError(f"target {target!r} is not supported; use 'llvm'")
        options = {}
        for flag in flags:
            name, _, value = flag.lstrip("-").partition("=")
            if name != "mcpu" or not value:
                raise ArgumentError(f"target option {flag!r} is not supported; use -mcpu=NAME")
            options[name] = value
        self.attrs: Mapping[str, str] = types.MappingProxyType(options)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Target({self._text!r})"
