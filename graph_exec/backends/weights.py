"""Packing the weights of a plan."""

from collections.abc import Callable, Sequence

from relay_lite.graph_exec.backends.cpu.memory import allocate
from relay_lite.graph_exec.backends.packed import PackedWeight, Recipe, hold_in_place, packed
from relay_lite.graph_exec.plan.arena import aligned
from relay_lite.graph_exec.plan.placement import Plan, is_shareable
from relay_lite.graph_exec.plan.schedule import Storage
from relay_lite.runtime.checksums import of_tensors
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.floats import in_default_mode
from relay_lite.runtime.immutable import standalone
from relay_lite.runtime.paging import page_out
from relay_lite.runtime.views import as_view


def pack_weights(plan: Plan) -> list[PackedWeight]:
    """In the order of their offsets. The first has the small constants, and may be empty."""
    large = list(filter(is_shareable, plan.weights))
    constants = list(map(_constant, large))
    spans: dict[Recipe, Callable[[], Array]] = {}
    parts = []
    for weight, constant, checksum in zip(large, constants, of_tensors(constants), strict=True):
        span, view = as_view(constant)
        recipe = Recipe(checksum, tuple(view), weight.pack, weight.static_bytes)
        spans.setdefault(recipe, span.view)
        hold_in_place(recipe, span)
        parts.append((plan.addresses[weight][1], recipe))
    data, small = packed(spans), plan.weights[: len(plan.weights) - len(large)]
    shared = (PackedWeight(offset, data[recipe], recipe) for offset, recipe in parts)
    return [PackedWeight(0, weight_block(plan, small)), *shared]


@in_default_mode
def weight_block(plan: Plan, first: Sequence[Storage] | None = None) -> Array:
    """All of a plan's weights, or some `first` ones, at their offsets in a block of their own."""
    weights = plan.weights if first is None else first
    block = allocate(sum(aligned(weight.static_bytes) for weight in weights), "the weights")
    for weight in weights:
        (_, offset), nbytes = plan.addresses[weight], weight.static_bytes
        weight.pack.write(_constant(weight), block[offset : offset + nbytes])
        block[offset + nbytes : offset + aligned(nbytes)] = 0
        page_out(_constant(weight))
    return standalone(block)  # Or it would be stored with the spare bytes that align it.


def _constant(weight: Storage) -> Array:
    assert weight.constant is not None
    return weight.constant
