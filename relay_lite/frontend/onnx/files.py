"""Reading ONNX's files and tensors."""

import contextlib
import io
import math
import os
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import attrs
import numpy as np
import onnx
from google.protobuf.message import DecodeError

from relay_lite.errors import ArgumentError, FileFormatError, MissingFileError, UnsupportedError
from relay_lite.frontend.onnx.external import ExternalData
from relay_lite.frontend.onnx.wire import TruncatedError, stream_initializers
from relay_lite.ir.expr import Constant
from relay_lite.runtime import dtypes
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.files import START_BYTES, Format, lookalike, reading
from relay_lite.runtime.immutable import adopt
from relay_lite.runtime.memory import new_bytes
from relay_lite.runtime.ndarray import as_numpy
from relay_lite.runtime.paging import pageable

_DTYPES: dict[int, str] = {
    onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name)): name for name in dtypes.ALL
}


@attrs.frozen
class Model:
    proto: onnx.ModelProto
    weights: Mapping[str, Constant]
    """The graph's initializers, which `proto` may lack."""
    ignored: frozenset[str] = frozenset()
    """The initializers that were not read, since nothing uses them."""
    data_files: tuple[Path, ...] = ()
    """The real paths of the files that hold its external data."""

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
        if any(map(_needs_tidying, _subgraphs(source))):
            source, callers = onnx.ModelProto(), source
            source.CopyFrom(callers)
        used, tensors = _used_names(source), source.graph.initializer
        _drop_unused(_subgraphs(source), used)
        weights = {t.name: constant_of(t) for t in tensors if _is_plain(t) or t.name in used}
        return _finished(source, weights, [t.name for t in tensors], used)
    if isinstance(source, bytes | bytearray | memoryview):
        return _read_model(io.BytesIO(source), "the data", None)
    if not isinstance(source, str | os.PathLike):
        kind = type(source).__name__
        raise ArgumentError(f"expected an ONNX model, its bytes or its path, got {kind}")
    if not (os.path.isfile(path := os.fsdecode(source)) or os.path.isdir(path)):
        raise MissingFileError(f"{path}: no such file")  # A pipe cannot be read out of order.
    with reading(path) as file:
        return _read_model(file, path, ExternalData(path))


def _read_model(file: BinaryIO, name: str, external: ExternalData | None) -> Model:
    if what := lookalike(file.read(START_BYTES), Format.ONNX):
        raise FileFormatError(f"{name} is not an ONNX model: it is {what}")
    proto, listed, read, used = onnx.ModelProto(), list[str](), list[str](), set[str]()
    waiting: list[onnx.TensorProto] = []  # Only the whole graph tells whether these are used.

    def data_outside(tensor: onnx.TensorProto) -> Array | None:
        if not external or tensor.data_location != tensor.EXTERNAL:
            return None
        dtype = np.dtype(dtype_of(tensor.data_type, f"tensor {tensor.name!r}"))
        tensor.data_location = tensor.DEFAULT
        return external.read(tensor, dtype.itemsize)

    def weight(tensor: onnx.TensorProto, raw: Array | None) -> Array:
        read.append(tensor.name)
        return as_numpy(constant_of(tensor, raw).data)

    def weights() -> Iterator[Array]:
        for tensor, inside in stream_initializers(file, proto):
            listed.append(tensor.name)
            if _is_plain(tensor):
                yield weight(tensor, inside)
            else:
                waiting.append(tensor)
        used.update(_used_names(proto))
        yield from (weight(t, data_outside(t)) for t in waiting if t.name in used)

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
    files = external.files([*waiting, *_inner_tensors(proto)]) if external else ()
    listed += (sparse.values.name for sparse in proto.graph.sparse_initializer)
    _drop_unused([proto.graph, *_subgraphs(proto)], used)
    for tensor in _inner_tensors(proto):
        if tensor.data_type in _DTYPES and (raw := data_outside(tensor)) is not None:
            tensor.raw_data = raw.tobytes()
    model = _finished(proto, dict(zip(read, map(Constant, arrays), strict=True)), listed, used)
    return attrs.evolve(model, data_files=files)


def _is_plain(tensor: onnx.TensorProto) -> bool:
    """Whether an initializer is read even if nothing uses it."""
    return tensor.data_type in _DTYPES and tensor.data_location != tensor.EXTERNAL


def _needs_tidying(graph: onnx.GraphProto) -> bool:
    return not all(map(_is_plain, graph.initializer)) or bool(graph.sparse_initializer)


def _used_names(proto: onnx.ModelProto) -> set[str]:
    used = {name for node in _nodes(proto) for name in node.input}
    return used | {out.name for graph in (proto.graph, *_subgraphs(proto)) for out in graph.output}


def _drop_unused(graphs: Iterable[onnx.GraphProto], used: Container[str]) -> None:
    """Removes the initializers that are neither plain nor used."""
    for graph in graphs:
        for position, tensor in reversed(list(enumerate(graph.initializer))):
            if not _is_plain(tensor) and tensor.name not in used:
                del graph.initializer[position]
        for position, sparse in reversed(list(enumerate(graph.sparse_initializer))):
            if sparse.values.name not in used:
                del graph.sparse_initializer[position]


def _finished(
    proto: onnx.ModelProto, read: dict[str, Constant], listed: list[str], used: Container[str]
) -> Model:
    """Makes sparse initializers dense. `listed` names the graph's initializers, in their order."""
    for graph in _subgraphs(proto):
        while graph.sparse_initializer:
            sparse = graph.sparse_initializer.pop()
            dense = onnx.numpy_helper.from_array(_dense(sparse), sparse.values.name)
            graph.initializer.add().CopyFrom(dense)
    sparse_ones = {sparse.values.name: sparse for sparse in proto.graph.sparse_initializer}
    weights = {name: read[name] for name in listed if name in read}
    weights |= {name: constant_of(sparse) for name, sparse in sparse_ones.items() if name in used}
    return Model(proto, weights, frozenset({*listed, *sparse_ones} - weights.keys()))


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


@contextlib.contextmanager
def _decoding(what: str, shape: Sequence[int]) -> Iterator[None]:
    """Refuses a tensor whose shape is negative, or whose data numpy cannot give that shape."""
    try:
        if min(shape, default=0) < 0:
            raise ValueError(f"its shape is {list(shape)}")
        yield
    except (ValueError, TypeError) as problem:
        raise FileFormatError(f"{what} is damaged: {' '.join(str(problem).split())}") from None


def dtype_of(code: int, what: str) -> str:
    if code not in _DTYPES:
        names = onnx.TensorProto.DataType
        name = names.Name(code) if code in names.values() else code
        raise UnsupportedError(f"{what} has the unsupported element type {name}")
    return _DTYPES[code]


def constant_of(
    tensor: onnx.TensorProto | onnx.SparseTensorProto, raw: Array | None = None
) -> Constant:
    """`raw` is its raw data, if that was read separately."""
    if isinstance(tensor, onnx.SparseTensorProto):
        return Constant(adopt(_dense(tensor)))
    what = f"tensor {tensor.name!r}"
    dtype = np.dtype(dtype_of(tensor.data_type, what)).newbyteorder("<")
    if tensor.data_location == tensor.EXTERNAL:
        raise FileFormatError(f"the external data of {what} is not loaded; pass the model's path")
    with _decoding(what, tensor.dims):
        if raw is None:
            array = onnx.numpy_helper.to_array(tensor)
        else:
            array = raw.view(dtype).reshape(tensor.dims)
    # Kernels take a truth value to be 0 or 1, whatever byte the file has.
    return Constant(adopt(array.view(np.uint8) != 0 if dtype.kind == "b" else array))


def _dense(sparse: onnx.SparseTensorProto) -> Array:
    values, shape = np.asarray(constant_of(sparse.values).data), tuple(sparse.dims)
    what = f"sparse tensor {sparse.values.name!r}"
    with _decoding(what, shape):
        nbytes = math.prod(shape) * values.itemsize
        result = new_bytes(nbytes, f"{what}, of shape {list(shape)}").view(values.dtype)
        result.fill(0)
        if values.size:
            # There is a row of coordinates for each value, or its place in the flat tensor.
            indices = np.asarray(constant_of(sparse.indices).data).reshape(values.size, -1)
            extents = shape if indices.shape[1] > 1 else result.shape
            result[np.ravel_multi_index(tuple(indices.T), extents)] = values
        return result.reshape(shape)
