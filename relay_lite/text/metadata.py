"""The section of a text file that holds its constants, in the JSON layout that Relay reads."""

import base64
import functools
import json
import math
import re
import struct
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from relay_lite.ir.dims import AnyDim
from relay_lite.ir.expr import Constant
from relay_lite.runtime.devices import Device
from relay_lite.runtime.dtypes import Array

if TYPE_CHECKING:
    from relay_lite.text.syntax import Document, Token

_TENSOR_MAGIC = 0xDD5E40F096B4A13F
_TYPE_CODES = {"i": 0, "u": 1, "b": 1, "f": 2}
_HEADER = struct.Struct("<QQiiiBBH")
"""Magic, reserved, device type and id, rank, type code, bits, lanes. Shape and size follow."""


def _tensor_record(constant: Constant) -> bytes:
    array = np.asarray(constant.data)
    bits = 1 if array.dtype.kind == "b" else 8 * array.itemsize
    reserved, on_cpu, lanes = 0, (1, 0), 1
    dtype = _TYPE_CODES[array.dtype.kind], bits, lanes
    header = _HEADER.pack(_TENSOR_MAGIC, reserved, *on_cpu, array.ndim, *dtype)
    return header + struct.pack(f"<{array.ndim + 1}q", *array.shape, array.nbytes) + array.tobytes()


def _read_tensor(record: bytes) -> Array:
    magic, *_, rank, code, bits, lanes = _HEADER.unpack_from(record)
    *shape, nbytes = struct.unpack_from(f"<{rank + 1}q", record, _HEADER.size)
    dtype = np.dtype("bool" if bits == 1 else f"{('int', 'uint', 'float')[code]}{bits}")
    payload = record[_HEADER.size + 8 * (rank + 1) :]
    if (magic, lanes) != (_TENSOR_MAGIC, 1) or min(shape, default=0) < 0:
        raise ValueError("it is not a tensor record")
    if not len(payload) == nbytes == math.prod(shape) * dtype.itemsize:
        raise ValueError(f"it has {len(payload)} bytes for a tensor of shape {tuple(shape)}")
    return np.frombuffer(payload, dtype).reshape(shape)


def metadata_section(constants: Sequence[Constant]) -> str:
    """Makes `meta[relay.Constant][i]` stand for `constants[i]`."""
    first = 3
    nodes: list[dict[str, Any]] = [
        {"type_key": ""},
        {"type_key": "Map", "keys": ["relay.Constant"], "data": [2]},
        {"type_key": "Array", "data": list(range(first, first + len(constants)))},
    ]
    unset = {"_checked_type_": "0", "span": "0", "virtual_device_": "0"}
    for position in range(len(constants)):
        nodes.append({"type_key": "relay.Constant", "attrs": {"data": str(position), **unset}})
    tensors = [base64.b64encode(_tensor_record(constant)).decode() for constant in constants]
    return "#[metadata]\n" + json.dumps({"root": 1, "nodes": nodes, "b64ndarrays": tensors})


class Metadata:
    """What each `meta[KEY][N]` of a document stands for. Only those that are used are decoded."""

    def __init__(self, document: "Document", extra: Mapping[str, Sequence[Any]]) -> None:
        self._document, self._extra = document, extra
        self._decoded: dict[int, Any] = {}

    @functools.cached_property
    def _section(self) -> Any:
        return json.loads(self._document.metadata)

    @functools.cached_property
    def _tables(self) -> dict[str, list[int]]:
        if not self._document.metadata:
            return {}
        nodes = self._section["nodes"]
        root = nodes[self._section["root"]]
        arrays = (nodes[number].get("data", []) for number in root.get("data", []))
        return dict(zip(root.get("keys", []), arrays, strict=True))

    def lookup(self, token: "Token", wanted: tuple[type, ...]) -> Any:
        key, position = re.findall(r"\[(.*?)\]", token)
        try:
            own, index = self._tables.get(key, []), int(position)
            extra = self._extra.get(key, [])
            if index >= len(own) + len(extra):
                raise ValueError("there is no such entry; astext() prints the metadata section")
            value = self._object(own[index]) if index < len(own) else extra[index - len(own)]
        except (
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            RecursionError,
            struct.error,
        ) as problem:
            reason = problem if isinstance(problem, ValueError) else "the metadata is damaged"
            raise self._document.error(token, f"cannot read {token}: {reason}") from None
        if not isinstance(value, wanted):
            raise self._document.error(
                token, f"{token} is a {type(value).__name__}, which does not fit here"
            )
        return value

    def _object(self, number: int) -> Any:
        if number not in self._decoded:
            self._decoded[number] = self._decode(self._section["nodes"][number])
        return self._decoded[number]

    def _decode(self, node: Mapping[str, Any]) -> Any:
        fields = node.get("attrs", {})
        match node["type_key"]:
            case "relay.Constant":
                record = self._section["b64ndarrays"][int(fields["data"])]
                return Constant(_read_tensor(base64.b64decode(record)))
            case "IntImm" | "runtime.BoxInt":
                return int(node.get("repr_str") or fields["value"])
            case "FloatImm" | "runtime.BoxFloat":
                return float(node.get("repr_str") or fields["value"])
            case "runtime.BoxBool":
                return node["repr_str"] == "true"
            case "runtime.String":
                return node.get("repr_str", "")
            case "Array":
                return tuple(map(self._object, node.get("data", [])))
            case "tir.Var" | "tir.SizeVar":
                return self._object(int(fields["name"]))
            case "VirtualDevice" if int(fields["device_type_int"]) > 0:
                return Device(
                    int(fields["device_type_int"]), max(int(fields["virtual_device_id"]), 0)
                )
            case "tir.Any":
                return AnyDim()
        raise ValueError(f"a {node['type_key']} is not supported")
