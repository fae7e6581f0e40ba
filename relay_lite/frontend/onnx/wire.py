"""Parses a model's file, reading its weights one at a time. Protobuf would hold them all, twice."""

import os
from collections.abc import Iterator
from typing import BinaryIO

from google.protobuf.message import DecodeError, Message

from relay_lite.frontend.onnx.bindings import protos

_VARINT, _DELIMITED, _GROUP_START, _GROUP_END = 0, 2, 3, 4
_FIXED_BYTES = {1: 8, 5: 4}  # By wire type.
_LONGEST_VARINT = 10


class TruncatedError(DecodeError):
    """A field that is well formed so far runs past the end of the file."""


def stream_initializers(
    file: BinaryIO, model: protos.ModelProto
) -> Iterator[tuple[protos.TensorProto, range | None]]:
    """Gives each of the graph's initializers, with the place of its raw data in the file if it has
    any, and merges all else into `model`."""
    whole = range(file.seek(0, os.SEEK_END))
    for graph in _fields(file, whole, model.GRAPH_FIELD_NUMBER, model):
        for place in _fields(file, graph, model.graph.INITIALIZER_FIELD_NUMBER, model.graph):
            tensor = protos.TensorProto()
            raw = list(_fields(file, place, tensor.RAW_DATA_FIELD_NUMBER, tensor))
            yield tensor, raw[-1] if raw else None


def _fields(file: BinaryIO, message: range, wanted: int, others: Message) -> Iterator[range]:
    """Gives the place of the contents of each field with that number."""

    def merge(stop: int) -> None:
        file.seek(merged)
        others.MergeFromString(file.read(stop - merged))

    groups, start, merged = 0, message.start, message.start
    while start < message.stop:
        file.seek(start)
        head = file.read(2 * _LONGEST_VARINT)
        tag, used = _varint(head, 0)
        number, wire_type = divmod(tag, 8)
        value, used = _varint(head, used) if wire_type in (_VARINT, _DELIMITED) else (0, used)
        stop = start + used + (value if wire_type == _DELIMITED else _FIXED_BYTES.get(wire_type, 0))
        if stop > message.stop:
            merge(start)
            if isinstance(others, protos.ModelProto) and others.ir_version:
                raise TruncatedError(f"it is truncated at {message.stop} bytes of at least {stop}")
            raise DecodeError
        # A group has no length. It is one field, which lasts until its end tag.
        groups += (wire_type == _GROUP_START) - (wire_type == _GROUP_END)
        if not number or groups < 0:
            raise DecodeError
        if number == wanted and wire_type == _DELIMITED and not groups:
            merge(start)
            merged = stop
            yield range(start + used, stop)
        start = stop
    merge(start)


def _varint(data: bytes, start: int) -> tuple[int, int]:
    """The number that starts there, and where it ends."""
    value = 0
    for position, byte in enumerate(data[start : start + _LONGEST_VARINT]):
        value |= (byte & 0x7F) << 7 * position
        if byte < 0x80:
            return value, start + position + 1
    raise DecodeError
