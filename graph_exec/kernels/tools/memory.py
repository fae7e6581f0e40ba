"""Computing a tensor into memory, where it is read several times or must lie in a certain order."""

import attrs

from relay_lite.graph_exec.kernels.tools.tensors import Sink, Stored, Tensor
from relay_lite.graph_exec.loops.program import MemorySpace


def store_all(out: Sink, source: Tensor) -> None:
    """Writes each element of `source` to `out`, in a parallel loop of its own."""
    for index in source.k.elementwise(out.shape):
        out[index] = source[index]


def in_scratch(source: Tensor) -> Stored:
    """A row-major copy, made by a parallel loop of its own."""
    copy = Stored.new(source.k, source.dtype, source.shape, MemorySpace.SCRATCH)
    store_all(copy.sink(), source)
    return copy


def in_memory(source: Tensor) -> Stored:
    """`source` in a form that is cheap to read many times."""
    return source if isinstance(source, Stored) else in_scratch(source)


def in_rows(source: Tensor) -> Stored:
    """`source` with its last axis consecutive. A constant is rearranged at compile time."""
    if isinstance(source, Stored) and source.has_consecutive_rows:
        return source
    if isinstance(source, Stored) and source.contents is not None:
        return Stored.at(source.k, attrs.evolve(source.buffer, pack=source.contents), source.shape)
    return in_scratch(source)
