"""Padding with a constant, with the edge or with a mirror image."""

from collections.abc import Sequence

from relay_lite.graph_exec.kernels.registry import compose
from relay_lite.graph_exec.kernels.tools.builder import KernelBuilder
from relay_lite.graph_exec.kernels.tools.tensors import Indices, Stored, Tensor, extents_of, padded
from relay_lite.graph_exec.loops.builder import all_hold
from relay_lite.graph_exec.loops.index import Index, variable
from relay_lite.graph_exec.loops.values import Value, select, size_value
from relay_lite.ir.dims import Size, larger, never_negative, smaller
from relay_lite.ir.types import TensorType
from relay_lite.ops.nn.padding import Padding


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

    turned = x.reindexed(extents_of(result), lambda at: list(map(source, at, x.shape, op.pairs)))

    def element(index: Indices) -> Value:
        """Away from the edges no index needs turning back, so the lanes stay consecutive."""
        shifted = [i - before for i, (before, _) in zip(index, op.pairs, strict=True)]
        axes = zip(index, extents_of(result), added, strict=True)
        inside = all_hold(k.within(i - pair[0], n - sum(pair)) for i, n, pair in axes if any(pair))
        return k.choose(x.dtype, inside, lambda: x[shifted], lambda: turned[index])

    # What is computed would be built twice over, and again for each pad before this one.
    return Tensor(k, turned.shape, x.dtype, element) if isinstance(x, Stored) else turned
