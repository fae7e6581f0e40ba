"""Named tensors from the files that other libraries save: numpy's, and safetensors."""

import contextlib
import json
import math
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from relay_lite.errors import ArgumentError, FileFormatError
from relay_lite.runtime import dtypes, params
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.files import lookalike, reading
from relay_lite.runtime.ndarray import NDArray
from relay_lite.runtime.paging import pageable

__all__ = ["load_weights"]

# RuntimeError is zipfile's for a header that claims encryption, or a version from the future.
_NUMPY_DAMAGE = (
    *(RuntimeError, ValueError, EOFError, SyntaxError, MemoryError),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)
_SAFETENSORS_DTYPES = {
    "BOOL": "uint8",
    "BF16": "uint16",
    **{f"{name[0].upper()}{8 * dtypes.ITEMSIZE[name]}": name for name in dtypes.NUMBERS},
}


def load_weights(path: str | os.PathLike[str]) -> dict[str, NDArray]:
    """The tensors in a `.npz`, a safetensors file or a Relay parameter file, by name, for `params`.

    bfloat16 becomes float32, which is exact.
    """
    with reading(path) as file:
        start = file.read(100)
        file.seek(0)
        if start.startswith(params.FILE_MAGIC):
            return params.load_param_dict_from_file(path)
        if start[8:9] == b"{":
            found = _read_safetensors(file, str(path))
        elif start.startswith(b"PK"):
            found = read_numpy(file, str(path))
        else:
            reason = f": it is {what}" if (what := lookalike(start)) else ""
            raise FileFormatError(f"{path} is no .npz, safetensors or parameter file{reason}")
    for name, array in found.items():
        try:
            found[name] = array.astype(dtypes.dtype_name(array.dtype), copy=False)
        except ArgumentError as problem:
            raise FileFormatError(f"cannot read {name!r} in {path}: {problem}") from None
    return {name: NDArray(array) for name, array in found.items()}


def read_numpy(file: BinaryIO, name: str) -> Any:
    """The array of a `.npy`, or a dict of those of a `.npz`."""
    with contextlib.suppress(*_NUMPY_DAMAGE):
        if isinstance(loaded := np.load(file), np.ndarray):
            return loaded
        arrays = dict(loaded)
        # A member of another kind, as in PyTorch's own archives, comes as bytes.
        if all(isinstance(x, np.ndarray) for x in arrays.values()):
            return arrays
    raise FileFormatError(f"{name} is not a whole .npy or .npz file of numbers")


def _read_safetensors(file: BinaryIO, path: str) -> dict[str, Array]:
    """A length, a JSON table of that length, and then the tensors' bytes."""
    length, size = int.from_bytes(file.read(8), "little"), os.fstat(file.fileno()).st_size
    try:
        table = dict(json.loads(file.read(min(length, size))))
    except (ValueError, RecursionError):
        raise FileFormatError(f"{path} is cut short or damaged, within its header") from None
    table.pop("__metadata__", None)
    start = 8 + length

    def tensors() -> Iterator[Array]:
        room = size - start
        for name, record in table.items():
            try:
                array = _tensor(file, record, start, size)
                # Tensors that overlapped could add up to any size.
                if (room := room - record["data_offsets"][1] + record["data_offsets"][0]) < 0:
                    raise ValueError("it overlaps another")
            except ValueError as problem:
                raise FileFormatError(f"cannot read {name!r} in {path}: {problem}") from None
            yield array

    return dict(zip(table, pageable(tensors()), strict=True))


def _tensor(file: BinaryIO, record: Mapping[str, Any], start: int, size: int) -> Array:
    match record:
        case {"dtype": str(kind), "shape": list(shape), "data_offsets": [int(begin), int(end)]} if (
            all(isinstance(n, int) and n >= 0 for n in (*shape, begin))
        ):
            if kind not in _SAFETENSORS_DTYPES:
                raise ValueError(f"its dtype, {kind}, is not supported")
        case _:
            raise ValueError("its record is malformed")
    dtype = np.dtype(_SAFETENSORS_DTYPES[kind])
    if end - begin != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"it has {end - begin:,} bytes for the shape {tuple(shape)}")
    if start + end > size:
        raise ValueError(f"the file is cut short, by {start + end - size:,} bytes or more")
    file.seek(start + begin)
    array = np.fromfile(file, dtype, math.prod(shape)).reshape(shape)
    if kind == "BF16":
        return np.asarray(array.astype(np.uint32) << 16).view(np.float32)
    return array.astype(bool) if kind == "BOOL" else array
