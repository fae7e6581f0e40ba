"""A program with its inputs."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from relay_lite.errors import ArgumentError, FileFormatError
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import TupleType, Type
from relay_lite.runtime.ndarray import write_npz
from relay_lite.text import parse

_SHOWN_ELEMENTS = 64


def _as_tuple(args: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(args)


@attrs.frozen(eq=False, repr=False)
class Case:
    mod: IRModule
    args: tuple[Any, ...] = attrs.field(converter=_as_tuple)
    """One for each parameter of `main`."""

    def __str__(self) -> str:
        lines = [str(self.mod).rstrip()]
        for param, arg in zip(self.mod["main"].params, self.args, strict=True):
            if isinstance(arg, np.ndarray):
                arg = np.array2string(arg, 10**6, separator=", ", threshold=_SHOWN_ELEMENTS)
            lines.append(f"// %{param.name_hint} = {' '.join(str(arg).split())}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"Case(\n{self}\n)"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """How Hypothesis shows a failing case."""
        printer.text(repr(self))

    def save(self, path: str | os.PathLike[str], comment: str = "") -> None:
        """Writes the program to `path`, and its tensors beside it in a `.npz`, by name."""
        text = "".join(f"// {line}\n" for line in comment.splitlines()) + self.mod.astext() + "\n"
        names = [param.name_hint for param in parse(text)["main"].params]  # Printing may rename.
        tensors, pending = {}, list(zip(names, self.args, strict=True))
        for name, arg in pending:
            if isinstance(arg, tuple):
                pending += [(f"{name}.{n}", field) for n, field in enumerate(arg)]
            elif isinstance(arg, np.ndarray):
                tensors[name] = arg
            else:
                raise ArgumentError(f"only tensors and tuples can be saved, but %{name} is {arg!r}")
        Path(path).write_text(text, encoding="utf-8")
        write_npz(Path(path).with_suffix(".npz"), tensors)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Case":
        """Reads what `save` wrote."""
        mod = parse(Path(path).read_text(encoding="utf-8-sig"), str(path))
        with np.load(Path(path).with_suffix(".npz")) as tensors:

            def argument(name: str, t: Type) -> Any:
                if isinstance(t, TupleType):
                    return tuple(argument(f"{name}.{n}", field) for n, field in enumerate(t.fields))
                if name not in tensors:
                    raise FileFormatError(f"the .npz beside {path} has no tensor {name!r}")
                return tensors[name]

            return Case(mod, [argument(p.name_hint, p.checked_type) for p in mod["main"].params])
