"""softmax(queries @ keys) @ values, a few rows at a time, so the scores never leave the cache.

Any elementwise work may come before and after the softmax: scales, masks, biases and casts.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs

from relay_lite.graph_exec.kernels.cpu.tiles import TiledMatmul
from relay_lite.graph_exec.kernels.cpu.tiling import Tiling, choose_tiling, clamped
from relay_lite.graph_exec.kernels.cpu.vectors import in_memory, vector_width
from relay_lite.graph_exec.kernels.nn.matmul import THIN, as_left_operand, packed
from relay_lite.graph_exec.kernels.reduction import softmax_of_row
from relay_lite.graph_exec.kernels.tools.arithmetic import cast, widened, working_dtype
from relay_lite.graph_exec.kernels.tools.rows import Row, length_classes
from relay_lite.graph_exec.kernels.tools.tensors import Indices, Sink, Stored, Tensor, unbroadcast
from relay_lite.graph_exec.loops.builder import KernelBuilder
from relay_lite.graph_exec.loops.index import Index, as_index
from relay_lite.graph_exec.loops.program import THREAD_SCRATCH_BYTES, MemorySpace
from relay_lite.graph_exec.loops.values import Value
from relay_lite.ir.dims import Size, bounds, ceil_quotient, if_equal, smaller, typical
from relay_lite.ops.nn.activations import Softmax
from relay_lite.runtime.dtypes import ITEMSIZE

Adjustment: TypeAlias = Callable[[Indices, Value], Value]
"""From a (batch, query, key) and the value there to the next anchor's operand."""

_USUAL_ROWS, _MOST_ROWS = 12, 24


@attrs.frozen
class Attention:
    k: KernelBuilder
    queries: Tensor
    """(batch, query, depth)."""
    keys: Tensor
    """(batch, depth, key)."""
    values: Tensor
    """(batch, key, width)."""
    dtypes: tuple[str, str]
    """Those of the first product and of the softmax."""
    before_softmax: Adjustment
    after_softmax: Adjustment
    out: Sink

    @property
    def is_worthwhile(self) -> bool:
        """It is not if either product is too thin to repay packing."""
        sizes = *self.out.shape[1:], *self.keys.shape[1:]
        return min(map(typical, sizes)) > THIN and not self.k.machine.is_gpu

    def build(self) -> None:
        count, queries = self.out.shape[1], as_left_operand(self.k, self.queries, self.dtypes[0])
        # A decoder's step has one query for many keys, which packing would read to no purpose.
        is_step = 0 if count == self.keys.shape[2] else if_equal(count, 1, 1, 0)
        with self.k.provided(1 - is_step):
            self._in_blocks(queries)
        if is_step:
            with self.k.provided(is_step):
                self._one_query(queries)

    def _in_blocks(self, queries: Stored) -> None:
        k, (batches, count, _) = self.k, self.out.shape
        rows = self._rows_in_a_block()
        tilings = self._tilings(rows)
        operands = (
            queries,
            packed(k, self.keys, tilings[0].columns),
            packed(k, self.values, tilings[1].columns),
        )
        with k.parallel(batches, ceil_quotient(count, rows)) as (batch, block):
            own = (x.part(unbroadcast(batch, x.shape[0], batches)) for x in operands)
            height = smaller(rows, count)
            self._block(batch, clamped(block * rows, count - height + 1), height, tilings, *own)

    def _block(
        self,
        batch: Index,
        top: Index,
        height: Size,
        tilings: Sequence[Tiling],
        queries: Stored,
        keys: Stored,
        values: Stored,
    ) -> None:
        """The last block goes back over the one before it, and stores the same values again."""
        k, out = self.k, self.out

        def lowered(at: Indices) -> Indices:
            return top + at[0], at[1]

        queries = queries.reindexed((height, queries.shape[1]), lowered)
        weights = self._weights(
            batch,
            top,
            height,
            lambda scores: TiledMatmul(k, tilings[0], queries, keys, scores).whole(),
        )
        results = out.part(batch).reindexed((height, out.shape[2]), lowered)
        TiledMatmul(k, tilings[1], weights, values, results).whole()

    def _one_query(self, queries: Stored) -> None:
        k, out, (batches, _, width) = self.k, self.out, self.out.shape
        operands, first = (
            (queries, *(in_memory(k, x) for x in (self.keys, self.values))),
            as_index(0),
        )

        def dot(left: Stored, right: Stored, column: Index, dtype: str, row: Row) -> Value:
            def term(step: Index) -> Value:
                return left[first, step] * widened(cast(right[step, column], dtype))

            return cast(row.sum(left.dtype, term), dtype)

        def score(scores: Sink) -> None:
            row = Row(k, keys.shape[:1], [0], (), 0, bounds(keys.shape[0])[1])
            with k.serial(keys.shape[1]) as (key,):
                scores[first, key] = dot(query, keys, key, scores.dtype, row)

        with k.parallel(batches) as (batch,):
            query, keys, values = (
                x.part(unbroadcast(batch, x.shape[0], batches)) for x in operands
            )
            weights = self._weights(batch, first, 1, score)
            for flag, longest in length_classes(values.shape[0]):
                row = Row(k, values.shape[:1], [0], (), None, longest)
                with k.when(k.below(first, flag)):
                    for column in k.vectors(width, vector_width(k, width)):
                        out[batch, first, column] = dot(weights, values, column, out.dtype, row)

    def _weights(
        self, batch: Index, top: Index, height: Size, multiply: Callable[[Sink], None]
    ) -> Stored:
        """The softmax of some rows of the first product, which `multiply` writes."""
        k, dtype, (score_dtype, softmax_dtype) = self.k, self.out.dtype, self.dtypes
        shape = height, self.keys.shape[2]
        scores = Stored.new(k, softmax_dtype, shape, MemorySpace.THREAD_LOCAL)
        weights = Stored.new(k, working_dtype(dtype), shape, MemorySpace.THREAD_LOCAL)

        def score(at: Indices, value: Value) -> None:
            scores.sink()[at] = self.before_softmax((batch, top + at[0], at[1]), value)

        def weigh(at: Indices, value: Value) -> None:
            weight = self.after_softmax((batch, top + at[0], at[1]), value)
            weights.sink()[at] = widened(cast(weight, dtype))

        multiply(Sink(shape, score_dtype, score))
        for flag, longest in length_classes(shape[1]):
            with k.when(k.below(as_index(0), flag)), k.outlined(), k.serial(height) as kept:
                row = Row(k, shape, [1], kept, merge_from=0, longest=longest)
                softmax_of_row(Softmax(), Sink(shape, softmax_dtype, weigh), scores, row)
        return weights

    def _rows_in_a_block(self) -> int:
        count, sizes = self.out.shape[1], (self.keys.shape[1:], self.values.shape[1:])
        if not isinstance(count, int):
            return _USUAL_ROWS

        def cost(rows: int) -> float:
            pairs = zip(self._tilings(rows), sizes, strict=True)
            each = sum(t.cost(rows, typical(width)) * typical(steps) for t, (steps, width) in pairs)
            return -(-count // rows) * each * (1 + 0.2 / rows)  # A block reads all keys and values.

        # A quarter of the thread-local scratch is left for the sums of long products.
        itemsize = ITEMSIZE[self.dtypes[1]] + ITEMSIZE[working_dtype(self.out.dtype)]
        fitting = THREAD_SCRATCH_BYTES * 3 // 4 // (itemsize * typical(self.keys.shape[2]))
        return min(range(1, min(count, max(fitting, 1), _MOST_ROWS) + 1), key=cost)

    def _tilings(self, rows: int) -> list[Tiling]:
        def tiling(dtype: str, right: Tensor) -> Tiling:
            _, depth, width = right.shape
            found = choose_tiling(self.k.machine, working_dtype(dtype), rows, width, depth, depth)
            return attrs.evolve(found, block=-(-rows // found.rows))

        return [tiling(self.dtypes[0], self.keys), tiling(self.out.dtype, self.values)]
