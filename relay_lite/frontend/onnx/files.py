"""Reading ONNX's files and tensors."""

import os
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from relay_lite.errors import ArgumentError, FileFormatError, MissingFileError, UnsupportedError
from relay_lite.ir.expr import Constant
from relay_lite.runtime import dtypes

_DTYPES: dict[int, str] = {
    onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name)): name for name in dtypes.ALL
}


def load_model(source: Any) -> onnx.ModelProto:
    """`source` if it is a model, else the one at that path, with its external data."""
    if isinstance(source, onnx.ModelProto):
        model, name = source, "the model"
    elif isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        if not os.path.isfile(name):
            raise MissingFileError(f"{name}: no such file")
        try:
            model = onnx.load(name, format="protobuf")
        except DecodeError:
            raise FileFormatError(f"{name} is not an ONNX model, or is cut short") from None
        except (OSError, ValueError, onnx.checker.ValidationError) as problem:
            raise FileFormatError(f"cannot read {name}: {one_line(problem)}") from None
    else:
        raise ArgumentError(f"expected an ONNX model or its path, got {type(source).__name__}")
    if not model.graph.output:
        raise FileFormatError(f"{name} is not an ONNX model: it has no graph with outputs")
    return model


def one_line(problem: Exception) -> str:
    return " ".join(str(problem).split())


def dtype_of(code: int, what: str) -> str:
    if code not in _DTYPES:
        names = onnx.TensorProto.DataType
        name = names.Name(code) if code in names.values() else code
        raise UnsupportedError(f"{what} has the unsupported element type {name}")
    return _DTYPES[code]


def constant_of(tensor: onnx.TensorProto) -> Constant:
    what = f"tensor {tensor.name!r}"
    dtype_of(tensor.data_type, what)
    if onnx.external_data_helper.uses_external_data(tensor):
        raise FileFormatError(f"the external data of {what} is not loaded; pass the model's path")
    try:
        return Constant(onnx.numpy_helper.to_array(tensor))
    except (ValueError, TypeError) as problem:
        raise FileFormatError(f"{what} is damaged: {one_line(problem)}") from None
