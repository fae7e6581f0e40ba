"""Relay's parameter files: a list of names, and then a tensor record for each."""

import os
import struct
from collections.abc import Mapping
from typing import Any

from relay_lite.errors import ArgumentError, FileFormatError
from relay_lite.runtime.files import Format, lookalike, read_file, replacing
from relay_lite.runtime.ndarray import NDArray
from relay_lite.runtime.tensor_records import Bytes, RecordReader, tensor_record

FILE_MAGIC = struct.pack("<Q", 0xF7E58D4F05049CB7)


def _file_parts(params: Mapping[str, Any]) -> list[Bytes]:
    if not isinstance(params, Mapping) or not all(isinstance(name, str) for name in params):
        raise ArgumentError("params must map names, which are strings, to tensors")
    parts: list[Bytes] = [FILE_MAGIC, struct.pack("<2Q", 0, len(params))]
    for encoded in map(str.encode, params):
        parts += struct.pack("<Q", len(encoded)), encoded
    parts.append(struct.pack("<Q", len(params)))
    for name, tensor in params.items():
        try:
            parts += tensor_record(tensor)
        except ArgumentError as problem:
            raise ArgumentError(f"cannot save {name!r}: {problem}") from None
    return parts


def _read_params(data: Bytes, source: str) -> dict[str, NDArray]:
    reader, place = RecordReader(data), "its list of names"
    if reader.rest[:8] != FILE_MAGIC:
        what = lookalike(bytes(reader.rest[:100]), Format.PARAMS)
        reason = f"it is {what}" if what else "it does not start as one does"
        raise FileFormatError(f"{source} is not a parameter file: {reason}")
    try:
        _, _, count = reader.numbers("<3Q")
        names = [reader.name() for _ in range(count)]
        if reader.numbers("<Q") != (len(set(names)),) or len(set(names)) != count:
            raise FileFormatError("it does not have one name for each tensor")
        params = {}
        for name in names:
            place = f"tensor {name!r}"
            params[name] = NDArray(reader.tensor())
    except FileFormatError as problem:
        raise FileFormatError(f"cannot read {source}, at {place}: {problem}") from None
    if reader.rest:
        raise FileFormatError(f"{source} has {len(reader.rest)} bytes after its last tensor")
    return params


def save_param_dict(params: Mapping[str, Any]) -> bytearray:
    """Tensors by name, as the bytes of a parameter file."""
    return bytearray().join(_file_parts(params))


def load_param_dict(param_bytes: Bytes) -> dict[str, NDArray]:
    """The tensors in the bytes of a parameter file, on the CPU."""
    if not isinstance(param_bytes, Bytes):
        got = type(param_bytes).__name__
        raise ArgumentError(f"expected bytes, not a {got}; load_param_dict_from_file takes a path")
    return _read_params(param_bytes, "the data")


def save_param_dict_to_file(params: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    with replacing(path) as file:
        file.writelines(_file_parts(params))


def load_param_dict_from_file(path: str | os.PathLike[str]) -> dict[str, NDArray]:
    return _read_params(read_file(path), str(path))
