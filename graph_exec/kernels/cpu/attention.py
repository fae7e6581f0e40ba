"""Attention on a CPU. A few queries at a time go through both matmuls and the softmax, so the
scores never leave the cache."""

from collections.abc import Callable

import attrs

from relay_lite.graph_exec.kernels.cpu.matmul import packed
from relay_lite.graph_exec.kernels.cpu.tiles import TiledMatmul
from relay_lite.graph_exec.kernels.cpu.tiling import Tiling, choose_tiling, clamped
from relay_lite.graph_exec.kernels.cpu.vectors import VectorRow, vector_width
from relay_lite.graph_exec.kernels.tools.builder import Attention
from relay_lite.graph_exec.kernels.tools.matmul import as_left_operand
from relay_lite.graph_exec.kernels.tools.memory import in_memory
from relay_lite.graph_exec.kernels.tools.rows import Row, length_classes
from relay_lite.graph_exec.kernels.tools.statistics import softmax_of_row
from relay_lite.graph_exec.kernels.tools.tensors import Indices, Sink, Stored, Tensor, unbroadcast
from relay_lite.graph_exec.loops.index import Index, as_index
from relay_lite.graph_exec.loops.program import THREAD_SCRATCH_BYTES, MemorySpace
from relay_lite.graph_exec.loops.values import Value, widened, working_dtype
from relay_lite.ir.dims import Size, bounds, ceil_quotient, if_equal, smaller, typical
from relay_lite.runtime.dtypes import ITEMSIZE

_USUAL_ROWS, _MOST_ROWS = 12, 24


def build_attention(a: Attention) -> None:
    k, count, queries = a.keys.k, a.out.shape[1], as_left_operand(a.queries, a.dtypes[0])
    # A decoder's step has one query for many keys, which packing would read to no purpose.
    is_step = 0 if count == a.keys.shape[2] else if_equal(count, 1, 1, 0)
    with k.provided(1 - is_step):
        _in_blocks(a, queries)
    if is_step:
        with k.provided(is_step):
            _one_query(a, queries)


def _in_blocks(a: Attention, queries: Stored) -> None:
    k, (batches, count, _) = a.keys.k, a.out.shape
    rows = _rows_in_a_block(a)
    tilings = _tilings(a, rows)
    operands = queries, packed(a.keys, tilings[0].columns), packed(a.values, tilings[1].columns)
    with k.tasks(batches, ceil_quotient(count, rows)) as (batch, block):
        queries, keys, values = (x.part(unbroadcast(batch, x.shape[0], batches)) for x in operands)
        # The last block goes back over the one before it, and stores the same values again.
        height = smaller(rows, count)
        top = clamped(block * rows, count - height + 1)

        def in_block(at: Indices) -> Indices:
            return top + at[0], at[1]

        def score(scores: Sink) -> None:
            own = queries.reindexed((height, queries.shape[1]), in_block)
            TiledMatmul(k, tilings[0], own, keys, scores).whole()

        results = a.out.part(batch).reindexed((height, a.out.shape[2]), in_block)
        TiledMatmul(k, tilings[1], _weights(a, batch, top, height, score), values, results).whole()


def _one_query(a: Attention, queries: Stored) -> None:
    k, out, (batches, _, width) = a.keys.k, a.out, a.out.shape
    operands, first = (queries, in_memory(a.keys), in_memory(a.values)), as_index(0)

    def dot(left: Stored, right: Stored, column: Index, dtype: str, row: Row) -> Value:
        return row.sum(lambda at: left[first, *at] * widened(right[*at, column].converted(dtype)))

    def score(scores: Sink) -> None:
        row = VectorRow(k, keys.shape[:1], [0], (), bounds(keys.shape[0])[1], merge_from=0)
        with k.serial(keys.shape[1]) as (key,):
            scores[first, key] = dot(query, keys, key, scores.dtype, row)

    with k.tasks(batches) as (batch,):
        query, keys, values = (x.part(unbroadcast(batch, x.shape[0], batches)) for x in operands)
        weights = _weights(a, batch, first, 1, score)
        for flag, longest in length_classes(values.shape[0]):
            row = Row(k, values.shape[:1], [0], (), longest)
            with k.when(k.below(first, flag)):
                for column in k.vectors(width, vector_width(k, width)):
                    out[batch, first, column] = dot(weights, values, column, out.dtype, row)


def _weights(
    a: Attention, batch: Index, top: Index, height: Size, multiply: Callable[[Sink], None]
) -> Stored:
    """The softmax of some rows of the first matmul, which `multiply` writes."""
    k, dtype, (score_dtype, softmax_dtype) = a.keys.k, a.out.dtype, a.dtypes
    shape = height, a.keys.shape[2]
    scores = Stored.new(k, softmax_dtype, shape, MemorySpace.THREAD_LOCAL)
    weights = Stored.new(k, working_dtype(dtype), shape, MemorySpace.THREAD_LOCAL)

    def score(at: Indices, value: Value) -> None:
        scores[at] = a.before_softmax((batch, top + at[0], at[1]), value)

    def weigh(at: Indices, value: Value) -> None:
        weight = a.after_softmax((batch, top + at[0], at[1]), value)
        weights[at] = weight.converted(dtype)

    multiply(Sink(shape, score_dtype, score))
    for flag, longest in length_classes(shape[1]):
        with k.when(k.below(as_index(0), flag)), k.outlined(), k.serial(height) as kept:
            row = VectorRow(k, shape, [1], kept, longest, merge_from=0)
            softmax_of_row(row, Sink(shape, softmax_dtype, weigh), scores)
    return weights


def _rows_in_a_block(a: Attention) -> int:
    count, sizes = a.out.shape[1], (a.keys.shape[1:], a.values.shape[1:])
    if not isinstance(count, int):
        return _USUAL_ROWS

    def cost(rows: int) -> float:
        pairs = zip(_tilings(a, rows), sizes, strict=True)
        each = sum(t.cost(rows, typical(width)) * typical(steps) for t, (steps, width) in pairs)
        return -(-count // rows) * each * (1 + 0.2 / rows)  # A block reads all keys and values.

    # A quarter of the thread-local scratch is left for the sums of long matmuls.
    itemsize = ITEMSIZE[a.dtypes[1]] + ITEMSIZE[working_dtype(a.out.dtype)]
    fitting = THREAD_SCRATCH_BYTES * 3 // 4 // (itemsize * typical(a.keys.shape[2]))
    return min(range(1, min(count, max(fitting, 1), _MOST_ROWS) + 1), key=cost)


def _tilings(a: Attention, rows: int) -> list[Tiling]:
    def tiling(dtype: str, right: Tensor) -> Tiling:
        _, depth, width = right.shape
        found = choose_tiling(a.keys.k.machine, working_dtype(dtype), rows, width, depth, depth)
        return attrs.evolve(found, block=-(-rows // found.rows))

    return [tiling(a.dtypes[0], a.keys), tiling(a.out.dtype, a.values)]
