"""Operators whose elements come from positions and sizes."""

from relay_lite.graph_exec.kernels.registry import compose
from relay_lite.graph_exec.kernels.tools.builder import KernelBuilder
from relay_lite.graph_exec.kernels.tools.tensors import Indices, Tensor, extents_of
from relay_lite.graph_exec.loops.index import flatten
from relay_lite.graph_exec.loops.values import INDEX, Value, select, size_value
from relay_lite.ir.types import TensorType
from relay_lite.ops.creation import Arange, Dimensions, Iota


@compose.register
def _iota(op: Iota, k: KernelBuilder, result: TensorType) -> Tensor:
    shape = extents_of(result)
    return Tensor(k, shape, result.dtype, lambda index: flatten(index, shape).value)


@compose.register
def _dimensions(op: Dimensions, k: KernelBuilder, result: TensorType) -> Tensor:
    def element(index: Indices) -> Value:
        position, value = flatten(index, op.shape).value, size_value(op.values[0])
        for number, size in enumerate(op.values[1:], 1):
            value = select(position.eq(number), size_value(size), value)
        return value

    return Tensor(k, op.shape, INDEX, element)


@compose.register
def _arange(op: Arange, k: KernelBuilder, result: TensorType, *bounds: Tensor) -> Tensor:
    counts = compose(Iota(result.exact_shape, result.dtype), k, result)
    start, _, step = (bound.broadcast(counts.shape) for bound in bounds)
    return Tensor(k, counts.shape, result.dtype, lambda i: start[i] + counts[i] * step[i])
