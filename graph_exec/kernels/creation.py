"""Operators whose elements come from positions and sizes."""

from relay_lite.graph_exec.kernels.registry import compose, schedule
from relay_lite.graph_exec.kernels.tools.arithmetic import cast
from relay_lite.graph_exec.kernels.tools.tensors import Indices, Sink, Tensor, extents_of
from relay_lite.graph_exec.loops.builder import KernelBuilder
from relay_lite.graph_exec.loops.index import flatten, unflatten, variable
from relay_lite.graph_exec.loops.values import INDEX, Value, literal, select, size_value
from relay_lite.ir.types import TensorType
from relay_lite.ops.creation import Dimensions, Iota
from relay_lite.ops.indexing import SizedArgwhere


@compose.register
def _iota(op: Iota, k: KernelBuilder, result: TensorType) -> Tensor:
    shape = extents_of(result)
    return Tensor(k, shape, result.dtype, lambda i: cast(flatten(i, shape).value, result.dtype))


@compose.register
def _dimensions(op: Dimensions, k: KernelBuilder, result: TensorType) -> Tensor:
    def element(index: Indices) -> Value:
        position, value = flatten(index, op.shape).value, size_value(op.values[0])
        for number, size in enumerate(op.values[1:], 1):
            value = select(position.eq(number), size_value(size), value)
        return value

    return Tensor(k, op.shape, INDEX, element)


@schedule.register
def _argwhere(op: SizedArgwhere, k: KernelBuilder, out: Sink, x: Tensor) -> None:
    """Where a row goes depends on all the elements before it, so one worker does it all."""
    rows, rank = out.shape
    with k.parallel(1):
        found = k.local(literal(0, INDEX))
        with k.serial(x.size) as (position,):
            index, count = unflatten(position, x.shape), found.get()
            with k.when(cast(x[index], "bool") & (count < size_value(rows))):
                for axis, at in enumerate(index):
                    out[variable(count, 0, rows - 1), axis] = at.value.converted("int32")
                found.set(count + 1)
        with k.serial(rows, rank) as (row, column), k.when(row.value >= found.get()):
            out[row, column] = literal(0, "int32")
