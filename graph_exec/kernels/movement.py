"""Injective operators: each says where in its operands an element comes from."""

import itertools
from collections.abc import Sequence

from relay_lite.graph_exec.kernels.registry import compose
from relay_lite.graph_exec.kernels.tools import arithmetic
from relay_lite.graph_exec.kernels.tools.tensors import Indices, Stored, Tensor, extents_of
from relay_lite.graph_exec.loops.builder import KernelBuilder, all_hold
from relay_lite.graph_exec.loops.index import Index, variable
from relay_lite.graph_exec.loops.values import INDEX, Value, literal, select, size_value
from relay_lite.ir.dims import Size, larger, never_negative, smaller
from relay_lite.ir.types import TensorType
from relay_lite.ops import movement as ops
from relay_lite.ops.indexing import Take
from relay_lite.ops.nn.padding import Padding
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


@compose.register
def _take(op: Take, k: KernelBuilder, result: TensorType, x: Tensor, picks: Tensor) -> Tensor:
    data = x.reshaped(x.size) if op.axis is None else x
    axis = (op.axis or 0) % len(data.shape)
    extent, after = data.shape[axis], axis + len(picks.shape) - op.batch_dims
    if op.mode == "fast":
        report = k.failure("an index is out of range for an axis of size {}", extent)

    def element(index: Indices) -> Value:
        pick = picks[index[: op.batch_dims] + index[axis:after]]
        pick = pick.converted(INDEX if pick.is_signed else "uint64")
        limit = size_value(extent).converted(pick.dtype)
        if op.mode == "wrap":
            safe = arithmetic.floor_remainder(pick, limit)
        else:
            safe = select(pick < 0, 0, select(pick >= limit, limit - 1, pick))
        if op.mode == "fast":
            report(safe.ne(pick))
        position = variable(safe.converted(INDEX), 0, extent - 1)
        return data[(*index[:axis], position, *index[after:])]

    return Tensor(k, extents_of(result), result.dtype, element)


def padded(x: Tensor, widths: Sequence[Sequence[Size]], fill: Tensor | None = None) -> Tensor:
    """`x` with (before, after) more elements on each axis: the scalar `fill`, or zeros."""
    k, shape = x.k, tuple(larger(n + sum(pair), 0) for n, pair in zip(x.shape, widths, strict=True))

    def filler() -> Value:
        return literal(0, x.dtype) if fill is None else arithmetic.cast(fill[()], x.dtype)

    def element(index: Indices) -> Value:
        source = [i - before for i, (before, _) in zip(index, widths, strict=True)]
        checks = (
            k.within(i, n) for i, n, pair in zip(source, x.shape, widths, strict=True) if any(pair)
        )
        inside = all_hold([x.size != 0, *checks])
        return k.choose(x.dtype, inside, lambda: x[source], filler)

    return Tensor(k, shape, x.dtype, element) if any(map(any, widths)) else x


@compose.register
def _pad(op: Padding, k: KernelBuilder, result: TensorType, x: Tensor, fill: Tensor) -> Tensor:
    if op.pad_mode == "constant":
        return padded(x, op.pairs, fill)
    added = [[larger(width, 0) for width in pair] for pair in op.pairs]

    def source(i: Index, extent: Size, widths: Sequence[Size]) -> Index:
        before, after = widths
        if never_negative(-before) and never_negative(-after):
            return i - before
        first, last = larger(-before, 0), extent - 1 + smaller(after, 0)
        at, low, high = (i - before).value, size_value(first), size_value(last)
        edge = int(op.pad_mode == "symmetric")
        mirrored = size_value(2 * first - edge) - at, size_value(2 * last + edge) - at
        below, above = (low, high) if op.pad_mode == "edge" else mirrored
        return variable(select(at < low, below, select(at > high, above, at)), first, last)

    turned = x.reindexed(
        extents_of(result), lambda index: list(map(source, index, x.shape, op.pairs))
    )

    def element(index: Indices) -> Value:
        """Away from the edges no index needs turning back, so the lanes stay consecutive."""
        shifted = [i - before for i, (before, _) in zip(index, op.pairs, strict=True)]
        axes = zip(index, extents_of(result), added, strict=True)
        inside = all_hold(k.within(i - pair[0], n - sum(pair)) for i, n, pair in axes if any(pair))
        return k.choose(x.dtype, inside, lambda: x[shifted], lambda: turned[index])

    # What is computed would be built twice over, and again for each pad before this one.
    return Tensor(k, turned.shape, x.dtype, element) if isinstance(x, Stored) else turned
