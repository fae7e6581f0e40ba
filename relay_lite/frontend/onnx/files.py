"""Reading ONNX's files and tensors."""

import itertools
import os
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import onnx
from google.protobuf.message import DecodeError

from relay_lite.errors import (
    ArgumentError,
    FileFormatError,
    MissingFileError,
    RelayError,
    UnsupportedError,
)
from relay_lite.frontend.onnx.wire import read_weights_apart
from relay_lite.ir.expr import Constant
from relay_lite.runtime import dtypes
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.paging import pageable

_DTYPES: dict[int, str] = {
    onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name)): name for name in dtypes.ALL
}


@attrs.frozen
class Model:
    proto: onnx.ModelProto
    weights: Mapping[str, Constant]
    """The graph's initializers, which `proto` may lack."""

    @property
    def inputs(self) -> list[onnx.ValueInfoProto]:
        """What a caller must give. Old exporters also list the weights as inputs."""
        return [value for value in self.proto.graph.input if value.name not in self.weights]


def load_model(source: Any) -> Model:
    """From a `ModelProto`, or from a path, with its external data."""
    if isinstance(source, bytes | bytearray | memoryview):
        try:
            source = onnx.ModelProto.FromString(bytes(source))
        except DecodeError:
            raise FileFormatError("the bytes are not an ONNX model, or are cut short") from None
    if isinstance(source, onnx.ModelProto):
        model, name = (
            Model(source, {t.name: constant_of(t) for t in source.graph.initializer}),
            "the model",
        )
    elif isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        if not os.path.isfile(name):
            raise MissingFileError(f"{name}: no such file")
        try:
            model = _read_model(name)
        except DecodeError:
            raise FileFormatError(f"{name} is not an ONNX model, or is cut short") from None
        except RelayError:
            raise
        except (OSError, ValueError, onnx.checker.ValidationError) as problem:
            raise FileFormatError(f"cannot read {name}: {one_line(problem)}") from None
    else:
        raise ArgumentError(f"expected an ONNX model or its path, got {type(source).__name__}")
    if not model.proto.graph.output:
        raise FileFormatError(f"{name} is not an ONNX model: it has no graph with outputs")
    return model


def _read_model(path: str) -> Model:
    proto, folder, names = onnx.ModelProto(), os.path.dirname(os.path.abspath(path)), []

    def weight(tensor: onnx.TensorProto, raw: Array | None) -> Array:
        names.append(tensor.name)
        if onnx.external_data_helper.uses_external_data(tensor):
            onnx.external_data_helper.load_external_data_for_tensor(tensor, folder)
            tensor.data_location, raw = tensor.DEFAULT, None
        return np.asarray(constant_of(tensor, raw).data)

    with open(path, "rb") as file:
        arrays = pageable(itertools.starmap(weight, read_weights_apart(file, proto)))
    onnx.load_external_data_for_model(proto, folder)
    return Model(proto, dict(zip(names, map(Constant, arrays), strict=True)))


def one_line(problem: Exception) -> str:
    return " ".join(str(problem).split())


def dtype_of(code: int, what: str) -> str:
    if code not in _DTYPES:
        names = onnx.TensorProto.DataType
        name = names.Name(code) if code in names.values() else code
        raise UnsupportedError(f"{what} has the unsupported element type {name}")
    return _DTYPES[code]


def constant_of(tensor: onnx.TensorProto, raw: Array | None = None) -> Constant:
    """`raw` is its raw data, if that was read apart."""
    what = f"tensor {tensor.name!r}"
    dtype = np.dtype(dtype_of(tensor.data_type, what)).newbyteorder("<")
    if onnx.external_data_helper.uses_external_data(tensor):
        raise FileFormatError(f"the external data of {what} is not loaded; pass the model's path")
    try:
        if raw is None:
            return Constant(onnx.numpy_helper.to_array(tensor))
        return Constant(raw.view(dtype).reshape(tensor.dims))
    except (ValueError, TypeError) as problem:
        raise FileFormatError(f"{what} is damaged: {one_line(problem)}") from None
