"""Tensors on the command line: numpy's files, shapes as text, and random inputs."""

import os
import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from relay_lite.errors import ArgumentError, FileFormatError, MissingFileError
from relay_lite.ir.types import TensorType
from relay_lite.runtime.dtypes import FLOATS, Array
from relay_lite.typecheck.arguments import listed

_DAMAGE = (ValueError, EOFError, SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)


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
        shapes[name] = tuple(map(int, parts))
    return shapes


def _load(path: str) -> Array | dict[str, Array]:
    if not os.path.exists(path):
        raise MissingFileError(f"{path}: no such file")
    try:
        with open(path, "rb") as file:
            loaded = np.load(file)
            if isinstance(loaded, np.ndarray):
                return loaded
            return {name: np.asarray(loaded[name]) for name in loaded.files}
    except _DAMAGE:
        raise FileFormatError(f"{path} is not a whole .npy or .npz file of numbers") from None


def read_inputs(texts: Iterable[str], names: Sequence[str]) -> dict[str, Array]:
    """Each text is `FILE.npz`, whose keys are input names, or `NAME=FILE.npy`."""
    inputs: dict[str, Array] = {}
    for text in texts:
        name, path = (
            (None, text)
            if os.path.exists(text) or "=" not in text
            else _named(text, names, "--input")
        )
        found = _load(path)
        if not isinstance(found, dict):
            found = {name or _named(text, names, "--input")[0]: found}
        elif name is not None:
            raise ArgumentError(f"{path} names its own tensors, so write --input {path}")
        if repeated := inputs.keys() & found.keys():
            raise ArgumentError(f"input {min(repeated)!r} was given twice")
        inputs |= found
    return inputs


def random_input(wanted: TensorType, rng: np.random.Generator) -> Array:
    """Floats are standard normal. Anything else is 0 or 1, which suits both indices and masks."""
    shape = wanted.concrete_shape
    values = rng.standard_normal(shape) if wanted.dtype in FLOATS else rng.integers(0, 2, shape)
    return np.asarray(values, wanted.dtype)


def write_outputs(path: str, outputs: Mapping[str, Array]) -> None:
    # `np.savez` would take an output called "file" for its own parameter.
    with zipfile.ZipFile(path, "w") as archive:
        for name, tensor in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, tensor)
