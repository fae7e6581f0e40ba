"""Packed weights, each of which a process holds once.

A weight is known by its *recipe*: the content of the tensor that it comes from, and its layout. So
the branches of a program, and the versions of a model, share one without knowing of each other.
"""

import contextlib
import contextvars
import itertools
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs

from relay_lite.graph_exec.backends import cache
from relay_lite.graph_exec.backends.cpu.memory import address_of, allocate, give_back
from relay_lite.graph_exec.packing import Packing
from relay_lite.graph_exec.plain_data import encoded
from relay_lite.graph_exec.plan.arena import ALIGNMENT, aligned
from relay_lite.runtime.checksums import of_chunk
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.floats import in_default_mode
from relay_lite.runtime.immutable import standalone
from relay_lite.runtime.paging import page_out
from relay_lite.runtime.threads import get_num_threads, in_threads
from relay_lite.runtime.views import View

_BYTES_FOR_A_THREAD = 2**21


@attrs.frozen
class Recipe:
    tensor: str
    """The checksum of the span of bytes that the constant is a view of."""
    view: tuple[Any, ...]
    """The fields of that `View`."""
    packing: Packing
    nbytes: int


_HELD = weakref.WeakValueDictionary[Recipe, Array]()
_IS_FOR_THE_CACHE = contextvars.ContextVar("packing into the cache", default=False)


@attrs.frozen(eq=False)
class PackedWeight:
    """A part of a graph's weights. The small constants are together in one that has no recipe."""

    offset: int
    """Where the graph's layout has it."""
    data: Array
    recipe: Recipe | None = None

    def __attrs_post_init__(self) -> None:
        if self.recipe and self.data.size:
            _HELD[self.recipe] = self.data


def hold_in_place(recipe: Recipe, span: Array) -> None:
    """Lets a constant be its own packed form, if it already lies as the recipe asks."""
    constant = View(*recipe.view).of(span)
    if not recipe.packing.steps and constant.flags.c_contiguous and constant.nbytes == span.size:
        if not address_of(span) % ALIGNMENT:
            _HELD.setdefault(recipe, span)


@contextlib.contextmanager
def into_the_cache() -> Iterator[None]:
    """Within the block, weights are packed straight into files that an entry can refer to."""
    token = _IS_FOR_THE_CACHE.set(True)
    try:
        yield
    finally:
        _IS_FOR_THE_CACHE.reset(token)


def packed(spans: Mapping[Recipe, Callable[[], Array]]) -> dict[Recipe, Array]:
    """The bytes for each recipe, given a way to get its span. Those that the process does not hold
    yet are packed on all threads, into one block so that they get huge pages."""
    held, is_damaged = {recipe: _HELD.get(recipe) for recipe in spans}, cache.damage_finder()
    found = {recipe: x for recipe, x in held.items() if x is not None and not is_damaged(x)}
    missing = [recipe for recipe in spans if recipe not in found]
    *starts, end = itertools.accumulate((aligned(r.nbytes) for r in missing), initial=0)
    places = {r: slice(start, start + r.nbytes) for r, start in zip(missing, starts, strict=True)}

    def fill(block: Array) -> None:
        @in_default_mode
        def pack(recipe: Recipe) -> None:
            constant = View(*recipe.view).of(spans[recipe]())
            recipe.packing.write(constant, target := block[places[recipe]])
            page_out(constant)
            page_out(target)

        largest_first = sorted(missing, key=lambda recipe: -recipe.nbytes)
        in_threads(pack, largest_first, min(get_num_threads(), end // _BYTES_FOR_A_THREAD))

    if _IS_FOR_THE_CACHE.get() and (block := cache.new_block(end, fill)) is not None:
        return found | {recipe: standalone(block[place]) for recipe, place in places.items()}
    fill(block := allocate(end, "the weights"))
    for recipe, place in places.items():
        found[recipe] = standalone(block[place])
        # Another model may share one weight, and should not keep all the others alive by that.
        weakref.finalize(found[recipe].base, give_back, block[place]).atexit = False
    return found


def packed_through_the_cache(spans: Mapping[Recipe, Callable[[], Array]]) -> dict[Recipe, Array]:
    """As `packed`, but the next process maps what this one has packed, if that is much."""
    if sum(recipe.nbytes for recipe in spans) < cache.LEAST_BLOCK_BYTES:
        return packed(spans)
    if (parts := cache.lookup(key := f"packed {encoded(list(spans), of_chunk)}")) is None:
        with into_the_cache():
            found = packed(spans)
        cache.put(key, parts := [PackedWeight(0, found[recipe], recipe) for recipe in spans])
    return {part.recipe: part.data for part in parts}
