"""Reading ONNX's files and tensors."""

import io
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO

import attrs
import numpy as np
import onnx
from google.protobuf.message import DecodeError

from relay_lite.errors import ArgumentError, FileFormatError, MissingFileError, UnsupportedError
from relay_lite.frontend.onnx.external import LFS_POINTER, LFS_START, ExternalData
from relay_lite.frontend.onnx.wire import TruncatedError, read_weights_apart
from relay_lite.ir.expr import Constant
from relay_lite.runtime import dtypes
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.paging import pageable

_DTYPES: dict[int, str] = {
    onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name)): name for name in dtypes.ALL
}
_OTHER_FORMATS = {
    re.escape(LFS_START): LFS_POINTER,
    rb"\Z": "empty",
    rb"....ORTM": "in ONNX Runtime's own ORT format; use the .onnx file that it was made from",
    rb"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint",
    rb"\x1f\x8b": "compressed with gzip",
    rb"(\xef\xbb\xbf)?\s*<(?i:!doctype|html|\?xml)": "an HTML or XML page, as from a bad download",
    rb"....TFL3": "a TensorFlow Lite model",
    rb"GGUF": "a GGUF model",
    rb'....\0\0\0\0\{"': "a safetensors file, which has only weights",
}


@attrs.frozen
class Model:
    proto: onnx.ModelProto
    weights: Mapping[str, Constant]
    """The graph's initializers, which `proto` may lack."""
    ignored: frozenset[str] = frozenset()
    """The initializers of types that we lack, which nothing uses."""

    @property
    def inputs(self) -> list[onnx.ValueInfoProto]:
        """What a caller must give. Old exporters also list the weights as inputs."""
        given = self.weights.keys() | self.ignored
        return [value for value in self.proto.graph.input if value.name not in given]


def load_model(source: Any) -> Model:
    """From a `ModelProto`, from its bytes, or from a path, with its external data."""
    if isinstance(source, onnx.ModelProto):
        if not source.graph.output:
            raise FileFormatError("the model is not an ONNX model: it has no graph with outputs")
        tensors = source.graph.initializer
        weights = {t.name: constant_of(t) for t in tensors if t.data_type in _DTYPES}
        if any(map(_needs_tidying, _subgraphs(source))):
            source, callers = onnx.ModelProto(), source
            source.CopyFrom(callers)
        return _finished(source, weights, [t for t in tensors if t.name not in weights])
    if isinstance(source, bytes | bytearray | memoryview):
        return _read_model(io.BytesIO(source), "the data", None)
    if not isinstance(source, str | os.PathLike):
        kind = type(source).__name__
        raise ArgumentError(f"expected an ONNX model, its bytes or its path, got {kind}")
    if os.path.isdir(path := os.fsdecode(source)):
        raise MissingFileError(f"{path}: no such file; it is a folder")
    if not os.path.isfile(path):
        raise MissingFileError(f"{path}: no such file")
    try:
        with open(path, "rb") as file:
            return _read_model(file, path, ExternalData(path))
    except OSError as problem:
        raise FileFormatError(f"cannot read {path}: {one_line(problem)}") from None


def _read_model(file: BinaryIO, name: str, external: ExternalData | None) -> Model:
    start = file.read(256)
    for pattern, what in _OTHER_FORMATS.items():
        if re.match(pattern, start, re.DOTALL):
            raise FileFormatError(f"{name} is not an ONNX model: it is {what}")
    proto, names, foreign = onnx.ModelProto(), [], []

    def data_outside(tensor: onnx.TensorProto) -> Array | None:
        if external is None or tensor.data_location != tensor.EXTERNAL:
            return None
        tensor.data_location = tensor.DEFAULT
        return external.read(tensor, np.dtype(_DTYPES[tensor.data_type]).itemsize)

    def weights() -> Iterator[Array]:
        for tensor, inside in read_weights_apart(file, proto):
            if tensor.data_type in _DTYPES:
                names.append(tensor.name)
                outside = data_outside(tensor)
                yield np.asarray(constant_of(tensor, inside if outside is None else outside).data)
            else:
                foreign.append(tensor)

    try:
        arrays = pageable(weights())
    except TruncatedError as problem:
        raise FileFormatError(f"{name} is not an ONNX model as it stands: {problem}") from None
    except DecodeError:
        raise FileFormatError(f"{name} is not an ONNX model, or is cut short") from None
    # A cut between two fields leaves a message that parses. The opsets come after the graph.
    if not proto.graph.output or (proto.ir_version >= 3 and not proto.opset_import):
        lack = "no opset" if proto.graph.output else "no graph with outputs"
        raise FileFormatError(f"{name} is not an ONNX model, or is truncated: it has {lack}")
    for tensor in _inner_tensors(proto):
        if tensor.data_type in _DTYPES and (raw := data_outside(tensor)) is not None:
            tensor.raw_data = raw.tobytes()
    return _finished(proto, dict(zip(names, map(Constant, arrays), strict=True)), foreign)


def _finished(
    proto: onnx.ModelProto, weights: dict[str, Constant], foreign: Iterable[onnx.TensorProto]
) -> Model:
    """Makes sparse initializers dense, and drops the unused ones of types that we lack."""
    graphs = _subgraphs(proto)
    used = {name for node in _nodes(proto) for name in node.input}
    used.update(output.name for graph in (proto.graph, *graphs) for output in graph.output)

    def matters(tensor: onnx.TensorProto) -> bool:
        return tensor.data_type in _DTYPES or tensor.name in used

    for graph in filter(_needs_tidying, graphs):
        for position in reversed(range(len(graph.initializer))):
            if not matters(graph.initializer[position]):
                del graph.initializer[position]
        while graph.sparse_initializer:
            if matters((sparse := graph.sparse_initializer.pop()).values):
                dense = onnx.numpy_helper.from_array(_dense(sparse), sparse.values.name)
                graph.initializer.add().CopyFrom(dense)
    named: list[Any] = [(tensor, tensor) for tensor in foreign]
    named += [(sparse.values, sparse) for sparse in proto.graph.sparse_initializer]
    weights.update((head.name, constant_of(whole)) for head, whole in named if matters(head))
    return Model(proto, weights, frozenset(head.name for head, _ in named if not matters(head)))


def _needs_tidying(graph: onnx.GraphProto) -> bool:
    has_foreign = any(tensor.data_type not in _DTYPES for tensor in graph.initializer)
    return has_foreign or bool(graph.sparse_initializer)


def _nodes(proto: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    pending = [proto.graph.node, *(function.node for function in proto.functions)]
    while pending:
        for node in pending.pop():
            yield node
            pending += (a.g.node for a in node.attribute if a.HasField("g"))


def _subgraphs(proto: onnx.ModelProto) -> list[onnx.GraphProto]:
    return [a.g for node in _nodes(proto) for a in node.attribute if a.HasField("g")]


def _inner_tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    attributes = [attribute for node in _nodes(proto) for attribute in node.attribute]
    attributes += (default for function in proto.functions for default in function.attribute_proto)
    graphs = [proto.graph, *(a.g for a in attributes if a.HasField("g"))]
    yield from (a.t for a in attributes if a.HasField("t"))
    yield from (tensor for graph in graphs for tensor in graph.initializer)
    sparse = [a.sparse_tensor for a in attributes if a.HasField("sparse_tensor")]
    sparse += (each for graph in graphs for each in graph.sparse_initializer)
    yield from (part for each in sparse for part in (each.values, each.indices))


def one_line(problem: Exception) -> str:
    return " ".join(str(problem).split())


def dtype_of(code: int, what: str) -> str:
    if code not in _DTYPES:
        names = onnx.TensorProto.DataType
        name = names.Name(code) if code in names.values() else code
        raise UnsupportedError(f"{what} has the unsupported element type {name}")
    return _DTYPES[code]


def constant_of(
    tensor: onnx.TensorProto | onnx.SparseTensorProto, raw: Array | None = None
) -> Constant:
    """`raw` is its raw data, if that was read apart."""
    if isinstance(tensor, onnx.SparseTensorProto):
        return Constant(_dense(tensor))
    what = f"tensor {tensor.name!r}"
    dtype = np.dtype(dtype_of(tensor.data_type, what)).newbyteorder("<")
    if tensor.data_location == tensor.EXTERNAL:
        raise FileFormatError(f"the external data of {what} is not loaded; pass the model's path")
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError(f"its shape is {list(tensor.dims)}")
        if raw is None:
            array = onnx.numpy_helper.to_array(tensor)
        else:
            array = raw.view(dtype).reshape(tensor.dims)
    except (ValueError, TypeError) as problem:
        raise FileFormatError(f"{what} is damaged: {one_line(problem)}") from None
    # Kernels take a truth value to be 0 or 1, whatever byte the file has.
    return Constant(array.view(np.uint8) != 0 if dtype.kind == "b" else array)


def _dense(sparse: onnx.SparseTensorProto) -> Array:
    values, shape = np.asarray(constant_of(sparse.values).data), tuple(sparse.dims)
    try:
        result = np.zeros(math.prod(shape), values.dtype)
        if values.size:
            # There is a row of coordinates for each value, or its place in the flat tensor.
            indices = np.asarray(constant_of(sparse.indices).data).reshape(values.size, -1)
            extents = shape if indices.shape[1] > 1 else result.shape
            result[np.ravel_multi_index(tuple(indices.T), extents)] = values
        return result.reshape(shape)
    except (ValueError, TypeError) as problem:
        what = f"sparse tensor {sparse.values.name!r}"
        raise FileFormatError(f"{what} is damaged: {one_line(problem)}") from None
