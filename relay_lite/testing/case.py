"""A program with its inputs."""

import os
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from relay_lite.ir.module import IRModule
from relay_lite.ir.types import leaves

_SHOWN_ELEMENTS = 64


@attrs.frozen(eq=False, repr=False)
class Case:
    mod: IRModule
    args: tuple[Any, ...] = attrs.field(converter=tuple)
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
        """Writes the program to `path`, and its tensors beside it in a `.npz`, in order."""
        heading = "".join(f"// {line}\n" for line in comment.splitlines())
        Path(path).write_text(f"{heading}{self.mod.astext()}\n", encoding="utf-8")
        tensors: dict[str, Any] = {}
        for param, arg in zip(self.mod["main"].params, self.args, strict=True):
            parts = list(leaves(_as_lists(arg)))
            names = [f"{param.name_hint}.{n}" for n in range(len(parts))]
            tensors |= (
                zip(names, parts, strict=True)
                if isinstance(arg, tuple)
                else [(param.name_hint, arg)]
            )
        np.savez(Path(path).with_suffix(".npz"), **tensors)


def _as_lists(arg: Any) -> Any:
    return list(map(_as_lists, arg)) if isinstance(arg, tuple) else arg
