"""A program with its inputs."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from relay_lite.errors import ArgumentError, FileFormatError, FileWriteError
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import FuncType, GlobalTypeVar, RefType, TupleType, Type, TypeCall
from relay_lite.runtime.container import ADT, ConstructorValue, RefValue
from relay_lite.runtime.files import read_file, reading, replacing
from relay_lite.runtime.ndarray import NDArray
from relay_lite.runtime.npz import read_numpy, write_npz
from relay_lite.testing.oracle.callbacks import Responder
from relay_lite.text import parse
from relay_lite.typecheck.generics import constructor_type, with_type_args

_SHOWN_ELEMENTS = 64


def _as_tuple(args: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(args)


@attrs.frozen(eq=False, repr=False)
class Case:
    mod: IRModule
    args: tuple[Any, ...] = attrs.field(converter=_as_tuple)
    """There is an argument for each parameter of `main`."""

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
        """Writes the program to `path`, and its arguments beside it in a `.npz`, by name."""
        text = "".join(f"// {line}\n" for line in comment.splitlines()) + self.mod.astext() + "\n"
        names = [param.name_hint for param in parse(text)["main"].params]  # Printing may rename.
        tensors, pending = {}, list(zip(names, self.args, strict=True))
        cells: set[int] = set()
        for name, arg in pending:
            match arg:
                case np.ndarray() | NDArray():
                    tensors[name] = np.asarray(arg)
                case tuple() | ADT():
                    pending += [(f"{name}.{n}", field) for n, field in enumerate(arg)]
                case ConstructorValue(tag, fields):
                    siblings = self.mod[self.mod.get_constructor(tag).belong_to].constructors
                    tensors[f"{name}.constructor"] = np.array([c.tag for c in siblings].index(tag))
                    pending.append((name, fields))
                case RefValue(content) if id(arg) not in cells:
                    cells.add(id(arg))
                    pending.append((f"{name}.value", content))
                case RefValue():
                    raise ArgumentError(f"%{name} cannot be saved: it is a shared reference")
                case Responder(seed):
                    tensors[f"{name}.seed"] = np.array(seed)
                case _:
                    raise ArgumentError(f"%{name} cannot be saved: it is {arg!r}")
        arguments = Path(path).with_suffix(".npz")
        if arguments == Path(path) or (arguments.exists() and not Path(path).exists()):
            raise FileWriteError(f"cannot save the case: its arguments would overwrite {arguments}")
        with replacing(path) as file:
            file.write(text.encode())
            file.flush()  # So that a full disk shows before the arguments are replaced.
            write_npz(arguments, tensors)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Case":
        """Reads what `save` wrote."""
        mod = parse(read_file(path).decode("utf-8-sig"), str(path))
        with reading(arguments := Path(path).with_suffix(".npz")) as file:
            tensors = read_numpy(file, str(arguments))

        def tensor(name: str) -> Any:
            if name not in tensors:
                raise FileFormatError(f"the .npz beside {path} has no tensor {name!r}")
            return tensors[name]

        def argument(name: str, t: Type) -> Any:
            match t:
                case TupleType(fields):
                    return tuple(argument(f"{name}.{n}", x) for n, x in enumerate(fields))
                case TypeCall(GlobalTypeVar() as data_type, type_args):
                    made = mod[data_type].constructors[tensor(f"{name}.constructor")]
                    types = with_type_args(constructor_type(mod, made), type_args).arg_types
                    return ConstructorValue(made.tag, argument(name, TupleType(types)), made)
                case RefType(content):
                    return RefValue(argument(f"{name}.value", content))
                case FuncType():
                    return Responder(int(tensor(f"{name}.seed")), t.ret_type)
            return tensor(name)

        return Case(mod, [argument(p.name_hint, p.checked_type) for p in mod["main"].params])
