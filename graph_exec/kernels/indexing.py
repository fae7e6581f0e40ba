"""Reading at computed positions, each of which is checked."""

from collections.abc import Callable

from relay_lite.graph_exec.kernels.registry import compose
from relay_lite.graph_exec.kernels.tools.tensors import Indices, Tensor, extents_of
from relay_lite.graph_exec.loops.builder import KernelBuilder
from relay_lite.graph_exec.loops.index import Index, variable
from relay_lite.graph_exec.loops.values import INDEX, Value, select, size_value
from relay_lite.ir.dims import Size
from relay_lite.ir.types import TensorType
from relay_lite.ops.indexing import AdvIndex, Gather, GatherNd


def checker(k: KernelBuilder, extent: Size, may_count_back: bool) -> Callable[[Value], Index]:
    """Takes an index to a position on an axis. One out of range is reported, and gives 0."""
    report = k.failure("an index is out of range for an axis of size {}", extent)

    def position(pick: Value) -> Index:
        wide, limit = pick.converted(INDEX), size_value(extent)
        wide = select(wide < 0, wide + limit, wide) if may_count_back and pick.is_signed else wide
        is_stray = (wide < 0) | (wide >= limit)
        report(is_stray)
        return variable(select(is_stray, 0, wide), 0, extent - 1)

    return position


@compose.register
def _gather(op: Gather, k: KernelBuilder, result: TensorType, x: Tensor, picks: Tensor) -> Tensor:
    axis = op.axis % result.rank
    place = checker(k, x.shape[axis], may_count_back=False)

    def element(index: Indices) -> Value:
        return x[*index[:axis], place(picks[index]), *index[axis + 1 :]]

    return Tensor(k, picks.shape, x.dtype, element)


@compose.register
def _gather_nd(
    op: GatherNd, k: KernelBuilder, result: TensorType, x: Tensor, picks: Tensor
) -> Tensor:
    batch, own = op.batch_dims, len(picks.shape) - 1
    count = len(x.shape) - batch - (result.rank - own)
    places = [checker(k, extent, may_count_back=False) for extent in x.shape[batch:][:count]]

    def element(index: Indices) -> Value:
        picked = (place(picks[number, *index[:own]]) for number, place in enumerate(places))
        return x[*index[:batch], *picked, *index[own:]]

    return Tensor(k, extents_of(result), x.dtype, element)


@compose.register
def _adv_index(op: AdvIndex, k: KernelBuilder, result: TensorType, tensors: list[Tensor]) -> Tensor:
    (x, *given), shape = tensors, extents_of(result)
    own = result.rank - len(x.shape) + len(given)
    picks = [pick.broadcast(shape[:own]) for pick in given]
    places = [checker(k, extent, may_count_back=True) for extent in x.shape[: len(picks)]]

    def element(index: Indices) -> Value:
        picked = (place(pick[index[:own]]) for place, pick in zip(places, picks, strict=True))
        return x[*picked, *index[own:]]

    return Tensor(k, shape, x.dtype, element)
