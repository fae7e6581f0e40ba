"""Parses a model's file, reading its weights one at a time. Protobuf would hold them all, twice."""

import os
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message

from relay_lite.runtime.dtypes import Array

_VARINT, _DELIMITED, _GROUP_START, _GROUP_END = 0, 2, 3, 4
_FIXED_BYTES = {1: 8, 5: 4}  # By wire type.
_LONGEST_VARINT = 10


class TruncatedError(DecodeError):
    """A field that is well formed so far runs past the end of the file."""


def stream_initializers(
    file: BinaryIO, model: onnx.ModelProto
) -> Iterator[tuple[onnx.TensorProto, Array | None]]:
    """Gives each of the graph's initializers, with its raw data beside it if it has any, and
    merges all else into `model`."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    for graph_end in _fields(file, size, model.GRAPH_FIELD_NUMBER, model):
        for end in _fields(file, graph_end, model.graph.INITIALIZER_FIELD_NUMBER, model.graph):
            tensor, raw = onnx.TensorProto(), None
            for raw_end in _fields(file, end, tensor.RAW_DATA_FIELD_NUMBER, tensor):
                raw = read_bytes(file, raw_end - file.tell())
            yield tensor, raw


def read_bytes(file: BinaryIO, count: int) -> Array:
    return np.frombuffer(file.read(count), np.uint8)


def _fields(file: BinaryIO, end: int, wanted: int, others: Message) -> Iterator[int]:
    """Stops at the contents of each field with that number, and gives where they end."""
    groups, start = 0, file.tell()
    while file.tell() < end:
        number, wire_type = divmod(_varint(file), 8)
        value = _varint(file) if wire_type in (_VARINT, _DELIMITED) else 0
        stop = file.tell() + (value if wire_type == _DELIMITED else _FIXED_BYTES.get(wire_type, 0))
        if stop > end:
            if isinstance(others, onnx.ModelProto) and others.ir_version:
                raise TruncatedError(f"it is truncated at {end} bytes of at least {stop}")
            raise DecodeError
        # A group has no length. It is one field, which lasts until its end tag.
        groups += (wire_type == _GROUP_START) - (wire_type == _GROUP_END)
        if groups > 0:
            file.seek(stop)
            continue
        if (number, wire_type) == (wanted, _DELIMITED):
            yield stop
        else:
            file.seek(start)
            others.MergeFromString(file.read(stop - start))
        start = stop
    if groups:
        raise DecodeError


def _varint(file: BinaryIO) -> int:
    value = 0
    for position in range(_LONGEST_VARINT):
        for byte in file.read(1):
            value |= (byte & 0x7F) << 7 * position
            if byte < 0x80:
                return value
    raise DecodeError
