"""softmax(queries @ keys) @ values, a few rows at a time, so the scores never leave the cache.

Any elementwise work may come before and after the softmax: scales, masks, biases and casts.
"""

from collections.abc import Callable
from typing import TypeAlias

import attrs

from relay_lite.graph_exec.kernels.arithmetic import cast, widened, working_dtype
from relay_lite.graph_exec.kernels.contraction import THIN, as_left_operand, packed
from relay_lite.graph_exec.kernels.reduction import softmax_of_row
from relay_lite.graph_exec.kernels.rows import Row
from relay_lite.graph_exec.kernels.tensors import Indices, Sink, Stored, Tensor, unbroadcast
from relay_lite.graph_exec.kernels.tiles import Product
from relay_lite.graph_exec.kernels.tiling import Tiling, choose_tiling, overlapping
from relay_lite.graph_exec.loops.builder import KernelBuilder
from relay_lite.graph_exec.loops.program import WORKBENCH_BYTES, Scope
from relay_lite.graph_exec.loops.values import Value
from relay_lite.ir.dims import typical
from relay_lite.ops.normalization import Softmax
from relay_lite.runtime.dtypes import ITEMSIZE

Adjustment: TypeAlias = Callable[[Indices, Value], Value]
"""From a (batch, query, key) and the value there to the next anchor's operand."""

_MOST_ROWS = 24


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
        """It is not with too few queries to repay packing."""
        sizes = *self.out.shape[1:], *self.keys.shape[1:]
        is_plain = all(isinstance(size, int) and size > THIN for size in sizes)
        return is_plain and not self.k.machine.is_gpu and self._most_rows > 0

    @property
    def _most_rows(self) -> int:
        """A quarter of the workbench is left for the sums of long products."""
        row_bytes = sum(ITEMSIZE[working_dtype(t)] for t in (self.dtypes[1], self.out.dtype))
        return min(
            WORKBENCH_BYTES * 3 // 4 // (row_bytes * typical(self.keys.shape[2])), _MOST_ROWS
        )

    def _tilings(self, rows: int) -> list[Tiling]:
        def tiling(dtype: str, right: Tensor) -> Tiling:
            _, depth, width = right.shape
            found = choose_tiling(self.k.machine, working_dtype(dtype), rows, width, depth, depth)
            return attrs.evolve(found, block=-(-rows // found.rows))

        return [tiling(self.dtypes[0], self.keys), tiling(self.out.dtype, self.values)]

    def _cost(self, rows: int) -> float:
        count, sizes = typical(self.out.shape[1]), (self.keys.shape, self.values.shape)
        pairs = zip(self._tilings(rows), sizes, strict=True)
        each = sum(t.cost(rows, typical(width)) * typical(depth) for t, (_, depth, width) in pairs)
        return -(-count // rows) * each * (1 + 0.2 / rows)  # Each block reads all keys and values.

    def build(self) -> None:
        k, out, (score_dtype, softmax_dtype) = self.k, self.out, self.dtypes
        batches, count, width = out.shape[0], *map(typical, out.shape[1:])
        rows = min(range(1, min(count, self._most_rows) + 1), key=self._cost)
        first, second = self._tilings(rows)
        queries = as_left_operand(k, self.queries, score_dtype)
        operands = (
            queries,
            packed(k, self.keys, first.columns),
            packed(k, self.values, second.columns),
        )
        shape = rows, typical(self.keys.shape[2])
        scores = Stored.new(k, softmax_dtype, shape, Scope.WORKBENCH)
        weights = Stored.new(k, working_dtype(out.dtype), shape, Scope.WORKBENCH)

        with k.parallel(batches, -(-count // rows)) as (batch, block):
            top = overlapping(block, rows, count)
            queries, keys, values = (
                x.part(unbroadcast(batch, x.shape[0], batches)) for x in operands
            )

            def score(at: Indices, value: Value) -> None:
                scores.sink()[at] = self.before_softmax((batch, top + at[0], at[1]), value)

            def weigh(at: Indices, value: Value) -> None:
                weight = self.after_softmax((batch, top + at[0], at[1]), value)
                weights.sink()[at] = widened(cast(weight, out.dtype))

            own = queries.reindexed((rows, queries.shape[1]), lambda at: (top + at[0], at[1]))
            Product(k, first, own, keys, Sink(shape, score_dtype, score)).whole()
            with k.serial(rows) as kept, k.apart():
                row = Row(k, shape, [1], kept, merge_from=0, longest=shape[1])
                softmax_of_row(Softmax(), Sink(shape, softmax_dtype, weigh), scores, row)
            results = out.reindexed((rows, width), lambda at: (batch, top + at[0], at[1]))
            Product(k, second, weights, values, results).whole()
