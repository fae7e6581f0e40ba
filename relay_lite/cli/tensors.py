"""Tensors on the command line: numpy's files, shapes as text, and random inputs."""

import ast
import contextlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from relay_lite.errors import ArgumentError, MissingFileError
from relay_lite.ir.expr import Var
from relay_lite.ir.types import TensorType
from relay_lite.runtime.dtypes import FLOATS, Array
from relay_lite.runtime.files import reading
from relay_lite.runtime.ndarray import NDArray, write_npz
from relay_lite.runtime.weights import read_numpy
from relay_lite.typecheck.arguments import listed


def _named(text: str, names: Sequence[str], option: str) -> tuple[str, str]:
    """Splits `NAME=VALUE`. The name can be left out if the model has only one input."""
    for name in sorted(names, key=len, reverse=True):  # A name may itself contain "=".
        if text.startswith(f"{name}="):
            return name, text[len(name) + 1 :]
    name, separator, value = text.partition("=")
    if separator and not os.path.exists(text):
        return name, value
    if len(names) != 1:
        raise ArgumentError(f"write {option} NAME={text}, where NAME is one of {listed(names)}")
    return names[0], text


def parse_shapes(texts: Iterable[str], names: Sequence[str]) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for text in texts:
        name, sizes = _named(text, names, "--shape")
        parts = [
            part.strip() for part in re.split("[,x]", sizes.strip("()[], ")) if sizes.strip("()[] ")
        ]
        if not all(map(str.isdecimal, parts)):
            raise ArgumentError(f"--shape {text}: expected sizes, as in {name}=1,3,224,224")
        if name not in names:
            raise ArgumentError(f"there is no input {name!r}; there are {listed(names)}")
        shapes[name] = tuple(map(int, parts))
    return shapes


def _load(path: str) -> Any:
    """An array, several by name, or the value of a literal that is given instead of a file."""
    if not os.path.exists(path):
        with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError):
            if isinstance(literal := ast.literal_eval(path), int | float | list | tuple):
                return literal
        raise MissingFileError(f"{path}: no such file")
    with reading(path) as file:
        return read_numpy(file, path)


def read_inputs(texts: Iterable[str], names: Sequence[str]) -> dict[str, Any]:
    """Each text is `FILE.npz`, whose keys are input names, `NAME=FILE.npy` or `NAME=[1, 2]`."""
    inputs: dict[str, Any] = {}
    for text in texts:
        is_named = "=" in text and not os.path.exists(text)
        name, source = _named(text, names, "--input") if is_named else (None, text)
        found = _load(source)
        if not isinstance(found, dict):
            found = {name or _named(text, names, "--input")[0]: found}
        elif name is not None:
            raise ArgumentError(f"{source} names its own tensors, so write --input {source}")
        if repeated := inputs.keys() & found.keys():
            raise ArgumentError(f"input {min(repeated)!r} was given twice")
        inputs |= found
    return inputs


def random_input(param: Var, shape: Sequence[int] | None, rng: np.random.Generator) -> Array:
    """Floats are standard normal. Anything else is 0 or 1, which suits both indices and masks."""
    name, wanted = param.name_hint, param.checked_type
    if not isinstance(wanted, TensorType):
        raise ArgumentError(f"input {name!r} is {wanted}, and only a tensor can be random")
    if shape is None and not wanted.is_static:
        raise ArgumentError(f"input {name!r} is {wanted}, so give it a --shape or an --input")
    shape = TensorType(wanted.shape if shape is None else shape).concrete_shape
    values = rng.standard_normal(shape) if wanted.dtype in FLOATS else rng.integers(0, 2, shape)
    return np.asarray(values, wanted.dtype)


def write_outputs(path: str, outputs: Mapping[str, Any]) -> None:
    for name, value in outputs.items():
        if not isinstance(value, NDArray):
            raise ArgumentError(f"only tensors can be saved, but {name} is {value!r}")
    write_npz(path, outputs)
