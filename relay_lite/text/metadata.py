"""The section of a text file that holds its constants, in the JSON layout that Relay reads."""

import base64
import json
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from relay_lite.ir.expr import Constant

_TENSOR_MAGIC = 0xDD5E40F096B4A13F
_TYPE_CODES = {"i": 0, "u": 1, "b": 1, "f": 2}


def _tensor_record(constant: Constant) -> bytes:
    array = np.asarray(constant.data)
    bits = 1 if array.dtype.kind == "b" else 8 * array.itemsize
    reserved, on_cpu, lanes = 0, (1, 0), 1
    dtype = _TYPE_CODES[array.dtype.kind], bits, lanes
    fields = _TENSOR_MAGIC, reserved, *on_cpu, array.ndim, *dtype, *array.shape, array.nbytes
    return struct.pack(f"<QQiiiBBH{array.ndim + 1}q", *fields) + array.tobytes()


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
