"""Reading safetensors: a length, a JSON table of that length, and then the tensors' bytes.

The `safetensors` package cannot give numpy a bfloat16 tensor, so this applies its rules instead.
"""

import json
import math
import os
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple, NoReturn

import numpy as np

from relay_lite.errors import FileFormatError
from relay_lite.runtime import dtypes
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.memory import new_bytes
from relay_lite.runtime.paging import pageable

_LONGEST_HEADER = 100_000_000
_DTYPES = {
    "BOOL": "uint8",
    "BF16": "uint16",
    **{f"{name[0].upper()}{8 * dtypes.ITEMSIZE[name]}": name for name in dtypes.NUMBERS},
}


class _Record(NamedTuple):
    begin: int
    end: int
    kind: str
    shape: tuple[int, ...]


def read_safetensors(file: BinaryIO, path: str) -> dict[str, Array]:
    """bfloat16 becomes float32."""
    length, size = int.from_bytes(file.read(8), "little"), os.fstat(file.fileno()).st_size
    start = 8 + length
    try:
        if length > _LONGEST_HEADER or start > size:
            raise ValueError(f"that claims {length:,} bytes")
        table = _table(file.read(length))
    except (ValueError, RecursionError) as problem:
        damage = f"{path} is cut short or damaged, within its header"
        raise FileFormatError(f"{damage}: {problem}") from None

    def refuse(name: str, problem: object) -> NoReturn:
        raise FileFormatError(f"cannot read {name!r} in {path}: {problem}") from None

    records, filled = {}, 0
    for name, fields in table.items():
        try:
            records[name] = _record(fields)
        except ValueError as problem:
            refuse(name, problem)
    # The tensors must fill the rest of the file, so that nothing can hide among them.
    for name, (begin, end, _, _) in sorted(records.items(), key=lambda item: item[1]):
        if begin < filled:
            refuse(name, "it overlaps another")
        if begin > filled:
            refuse(name, f"no tensor has the {begin - filled:,} bytes before it")
        if start + (filled := end) > size:
            refuse(name, f"the file is cut short, by {start + end - size:,} bytes or more")
    if left_over := size - start - filled:
        raise FileFormatError(f"{path} has {left_over:,} bytes after its last tensor")

    def tensors() -> Iterator[Array]:
        for name, (begin, end, kind, shape) in records.items():
            file.seek(start + begin)
            block = new_bytes(end - begin, f"the tensor {name!r}")
            if file.readinto(block.data) != block.size:  # type: ignore[attr-defined]
                refuse(name, "the file is cut short")
            array = block.view(_DTYPES[kind]).reshape(shape)
            if kind == "BF16":
                array = np.asarray(array.astype(np.uint32) << 16).view(np.float32)
            yield array.astype(bool) if kind == "BOOL" else array

    return dict(zip(records, pageable(tensors()), strict=True))


def _table(header: bytes) -> dict[str, Any]:
    table = json.loads(header.decode(), object_pairs_hook=_without_repeats)
    if not isinstance(table, dict):
        raise ValueError("it is no table")
    match table.pop("__metadata__", None):
        case None:
            return table
        case dict(notes) if all(isinstance(note, str) for note in notes.values()):
            return table
    raise ValueError("its metadata is not a table of strings")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"it repeats the name {key!r}")
        table[key] = value
    return table


def _record(fields: Any) -> _Record:
    match fields:
        case {"dtype": str(kind), "shape": list(shape), "data_offsets": [begin, end]} if all(
            type(n) is int and n >= 0 for n in (*shape, begin, end)
        ):
            if kind not in _DTYPES:
                raise ValueError(f"its dtype, {kind}, is not supported")
        case _:
            raise ValueError("its record is malformed")
    if end - begin != math.prod(shape) * dtypes.ITEMSIZE[_DTYPES[kind]]:
        raise ValueError(f"it has {end - begin:,} bytes for the shape {tuple(shape)}")
    np.broadcast_to(np.float64(0), shape)  # It raises if numpy can have no such shape.
    return _Record(begin, end, kind, tuple(shape))
