"""Injective operators: each says where in its operands an element comes from."""

import itertools

from relay_lite.graph_exec.kernels.registry import compose
from relay_lite.graph_exec.kernels.tools.builder import KernelBuilder
from relay_lite.graph_exec.kernels.tools.tensors import Indices, Tensor, extents_of
from relay_lite.graph_exec.loops.values import Value
from relay_lite.ir.types import TensorType
from relay_lite.ops import movement as ops
from relay_lite.ops.slicing import Concatenate, StridedSlice, sliced


@compose.register
def _reshape(op: ops.Reshaping, k: KernelBuilder, result: TensorType, x: Tensor) -> Tensor:
    return x.reshaped(*extents_of(result))


@compose.register
def _transpose(op: ops.Transpose, k: KernelBuilder, result: TensorType, x: Tensor) -> Tensor:
    return x.transposed(op.order(result.rank))


@compose.register
def _broadcast(op: ops.BroadcastTo, k: KernelBuilder, result: TensorType, x: Tensor) -> Tensor:
    return x.broadcast(extents_of(result))


@compose.register
def _slice(op: StridedSlice, k: KernelBuilder, result: TensorType, x: Tensor) -> Tensor:
    picks = list(map(sliced, x.shape, op.slices(result.rank)))
    return x.reindexed(
        extents_of(result),
        lambda index: [i * step + start for i, (start, step, _) in zip(index, picks, strict=True)],
    )


@compose.register
def _concatenate(
    op: Concatenate, k: KernelBuilder, result: TensorType, tensors: list[Tensor]
) -> Tensor:
    axis = op.axis % result.rank
    parts = [part for part in tensors if part.shape[axis]]
    starts = [0, *itertools.accumulate(part.shape[axis] for part in parts)]

    def element(index: Indices, first: int = 0, stop: int = len(parts)) -> Value:
        """Finds the part by bisection."""
        if stop - first == 1:
            return parts[first][(*index[:axis], index[axis] - starts[first], *index[axis + 1 :])]
        middle = (first + stop) // 2
        return k.choose(
            result.dtype,
            k.below(index[axis], starts[middle]),
            lambda: element(index, first, middle),
            lambda: element(index, middle, stop),
        )

    return Tensor(k, extents_of(result), result.dtype, element)
