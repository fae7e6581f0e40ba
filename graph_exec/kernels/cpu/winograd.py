"""3 x 3 convolutions by Winograd's minimal filtering, which needs up to 4 times fewer multiplies.

A patch of the output is At (G w Gt * Bt x B) A. The weights are transformed at compile time, and
the input by one parallel loop. A second takes a block of patches and a panel of filters: it
does a matmul over the channels for each point of the transform, and turns the sums back
while they are cached. A patch that `winograd_guard.py` finds uneven is summed directly instead.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

import attrs
import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from relay_lite.graph_exec.kernels.cpu.matmul import packed
from relay_lite.graph_exec.kernels.cpu.tiles import TiledMatmul
from relay_lite.graph_exec.kernels.cpu.tiling import Tiling, clamped, evenly, register_tile
from relay_lite.graph_exec.kernels.cpu.vectors import MOST_REGISTERS
from relay_lite.graph_exec.kernels.cpu.winograd_guard import is_uneven, measure_pixels
from relay_lite.graph_exec.kernels.tools import tensors
from relay_lite.graph_exec.kernels.tools.builder import KernelBuilder
from relay_lite.graph_exec.kernels.tools.tensors import Extents, Indices, Sink, Stored, Tensor
from relay_lite.graph_exec.loops.builder import negated
from relay_lite.graph_exec.loops.index import Index, unflatten
from relay_lite.graph_exec.loops.program import CACHE_LINE, MemorySpace
from relay_lite.graph_exec.loops.values import Value, literal, multiply_add
from relay_lite.graph_exec.packing import winograd_weights
from relay_lite.ir.dims import Size, ceil_quotient, product, typical
from relay_lite.ops.windows import WindowAxis
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.machine import Machine

_TAPS = 3
# By the side of a patch. These lose fewer bits than whole numbers do, and are exact in float32.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
FEWEST_CHANNELS = 16
_BYTES_PER_CYCLE = 5  # Of weights, from memory to one core.
_CYCLES_PER_TRANSFORMED = 5  # For a vector, on its way into or out of the matmuls.
_WORTHWHILE = 0.85
_FEWEST_PATCHES, _MOST_PATCHES = 18, 56  # In a block, which reads its panel's weights once.
_ENOUGH_PARTS = 16  # For threads to share.


@functools.cache
def _matrices(side: int) -> tuple[Array, Array, Array]:
    """Bt, G and At, by Toom and Cook: polynomials are evaluated at the points and at infinity,
    multiplied there, and interpolated."""
    points = np.array(_POINTS[side], np.float64)
    others = [np.delete(points, n) for n in range(len(points))]

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    rows = [*(np.append(polyfromroots(rest), 0) for rest in others), polyfromroots(points)]
    scales = [*(np.prod(point - rest) for point, rest in zip(points, others, strict=True)), 1]
    return np.array(rows), powers(_TAPS) / np.array(scales)[:, None], powers(side).T


def patch_side(
    machine: Machine, out: Sink, weight: Tensor, axes: Sequence[WindowAxis]
) -> int | None:
    """For an ungrouped convolution, the side that is fastest, if any beats the direct way."""
    filters, channels = map(typical, weight.shape[-2:])
    if not (
        machine.fast_convolution
        and [(axis.size, axis.stride, axis.dilation) for axis in axes] == [(_TAPS, 1, 1)] * 2
        and isinstance(weight, Stored)
        and weight.contents is not None
        and out.dtype == weight.dtype == "float32"
        and min(filters, channels) >= FEWEST_CHANNELS
    ):
        return None
    images, height, width = map(typical, out.shape[:-1])

    def cycles(side: int) -> float:
        patches, points = images * -(-height // side) * -(-width // side), (side + 2) ** 2
        per_weight = max(patches / (2 * machine.lanes()), 4 / _BYTES_PER_CYCLE)
        if side == 1:
            return points * channels * filters * per_weight * _WORTHWHILE
        moved = patches * (channels + filters) / machine.lanes()
        return points * (channels * filters * per_weight + moved * _CYCLES_PER_TRANSFORMED)

    return None if (best := min([1, *_POINTS], key=cycles)) == 1 else best


def convolve_in_patches(
    out: Sink, x: Stored, weight: Tensor, axes: Sequence[WindowAxis], side: int
) -> None:
    """Channels are last, and the weight is (height, width, filters, channels)."""
    k, filters, span = x.k, out.shape[-1], side + _TAPS - 1
    panels = -(-typical(filters) // (k.machine.lanes() * MOST_REGISTERS))
    patches = _Patches(out.shape[:-1], side, -(-_ENOUGH_PARTS // panels))
    tiling = register_tile(k.machine, "float32", patches.in_a_block, filters)
    tiling = attrs.evolve(tiling, block=-(-patches.in_a_block // tiling.rows), streams=True)
    inputs, uneven = _transformed_input(k, x, measure_pixels(k, x, weight), axes, patches)
    matrix = weight.transposed((0, 1, 3, 2)).reshaped(1, _TAPS**2 * weight.shape[-1], filters)
    plain = packed(matrix, tiling.columns)
    weights = _transformed_panels(plain, side)
    with k.tasks(patches.blocks, weights.shape[0]) as (block, panel):
        sums = patches.planes(k, MemorySpace.THREAD_LOCAL, (), tiling.columns)
        with k.when(~_all_set(uneven.part(block))), k.serial(span, span) as point:
            operands = inputs.part(block, *point), weights.part(panel, *point)
            TiledMatmul(k, tiling, *operands, sums.part(*point).sink()).whole()
        with k.serial(patches.in_a_block) as (patch,):
            for number in k.if_below(block * patches.in_a_block + patch, patches.count):
                corner, is_direct = patches.corner(number), uneven[block, patch]
                shape = side, side, tiling.columns
                direct = Stored.new(k, "float32", shape, MemorySpace.THREAD_LOCAL)
                with k.when(is_direct, trips=0):
                    _sum_directly(direct, x, plain.part(0, panel), axes, corner, tiling)
                for first, columns in k.tile(panel, tiling.columns, filters):
                    for column in k.vectors(columns, tiling.lanes):
                        own = _at_each_point(sums, patch, column)
                        instead = _at_each_point(direct, column)
                        _store_patch(k, out, own, is_direct, instead, corner, first + column)


def _all_set(flags: Stored) -> Value:
    found = flags.k.local(True, "bool")
    with flags.k.serial(*flags.shape) as index:
        found.set(found.get() & flags[index])
    return found.get()


def _sum_directly(
    results: Stored,
    x: Stored,
    panel: Stored,
    axes: Sequence[WindowAxis],
    corner: Indices,
    tiling: Tiling,
) -> None:
    """One patch times one panel of the weights as they came, from a padded copy of its inputs."""
    k, (image, top, left), side = x.k, corner, typical(results.shape[0])
    span, channels = side + _TAPS - 1, typical(x.shape[-1])
    whole = tensors.padded(x.part(image), [*((a.before, a.after + side) for a in axes), (0, 0)])
    under = Stored.new(k, "float32", (span, span, channels), MemorySpace.THREAD_LOCAL)
    with k.serial(span, span) as (i, j):
        for channel in k.vectors(channels, k.machine.lanes()):
            under[i, j, channel] = whole[top + i, left + j, channel]
    windows = under.reindexed(
        (side**2, _TAPS, _TAPS, channels),
        lambda at: (at[0] // side + at[1], at[0] % side + at[2], at[3]),
    )
    only = panel.reindexed((1, *panel.shape), lambda at: at[1:])
    tiles = tiling.for_few_rows(side**2, "float32", panel.shape[0])
    TiledMatmul(k, tiles, windows, only, results.sink().reshaped(side**2, tiling.columns)).whole()


@attrs.frozen
class _Patches:
    """The squares that cover the images of the output, in blocks of equal size."""

    places: Extents
    side: int
    wanted_blocks: int

    @property
    def _grid(self) -> Extents:
        return self.places[0], *(ceil_quotient(extent, self.side) for extent in self.places[1:])

    @property
    def count(self) -> Size:
        return product(self._grid)

    @property
    def in_a_block(self) -> int:
        count = typical(self.count)
        most = min(max(count // self.wanted_blocks, _FEWEST_PATCHES), _MOST_PATCHES)
        return typical(evenly(count, most))

    @property
    def blocks(self) -> Size:
        return ceil_quotient(self.count, self.in_a_block)

    def corner(self, number: Index) -> Indices:
        image, down, across = unflatten(number, self._grid)
        return image, down * self.side, across * self.side

    def planes(self, k: KernelBuilder, space: MemorySpace, leading: Extents, width: int) -> Stored:
        """(*leading, point, point, patch, width). A spare line after each plane keeps the points
        of one patch out of a single set of the cache."""
        outer = *leading, *[self.side + _TAPS - 1] * 2
        whole = Stored.new(k, "float32", (*outer, self.in_a_block * width + CACHE_LINE // 4), space)
        shape = *outer, self.in_a_block, width
        return whole.reindexed(shape, lambda index: (*index[:-2], index[-2] * width + index[-1]))


def _at_each_point(planes: Stored, *within: Index) -> Stored:
    return planes.reindexed(planes.shape[:2], lambda point: (*point, *within))


def _transformed_panels(panels: Stored, side: int) -> Stored:
    """(panel, point, point, 1, channel, column): each matmul has a single panel."""
    assert panels.buffer.pack
    _, count, depth, columns = panels.shape
    shape = count, *[side + _TAPS - 1] * 2, 1, depth // _TAPS**2, columns
    pack = panels.buffer.pack.then(winograd_weights, tuple(map(tuple, _matrices(side)[1].tolist())))
    return Stored.at(panels.k, attrs.evolve(panels.buffer, size=product(shape), pack=pack), shape)


def _transformed_input(
    k: KernelBuilder, x: Stored, levels: Stored, axes: Sequence[WindowAxis], patches: _Patches
) -> tuple[Stored, Stored]:
    """Builds the loop that transforms each patch, and finds out whether it is uneven."""
    channels, matrix = typical(x.shape[-1]), _matrices(patches.side)[0]
    planes = patches.planes(k, MemorySpace.SCRATCH, (patches.blocks,), channels)
    uneven = Stored.new(k, "bool", (patches.blocks, patches.in_a_block), MemorySpace.SCRATCH)
    margins = axes[1].before, axes[1].after + patches.side
    with k.tasks(patches.blocks, patches.in_a_block) as (block, patch):
        # Copies fill up the last block, so that no matmul reads unwritten memory.
        number = clamped(block * patches.in_a_block + patch, patches.count)
        image, top, left = corner = patches.corner(number)
        found = is_uneven(levels, axes, corner, patches.side, patches.places[1:])
        uneven[block, patch] = found

        def read_row(channel: Index, i: Index) -> Iterator[list[Value]]:
            with k.when(is_inside := k.within(row := top + i - axes[0].before, x.shape[1])):
                line = tensors.padded(x.part(image, row), [margins, (0, 0)])
                yield [line[left + j, channel] for j in range(len(matrix))]
            with k.when(negated(is_inside)):
                yield [literal(0, "float32")] * len(matrix)

        for channel in k.vectors(channels, k.machine.lanes()):
            for j, values in _both_ways(k, matrix, functools.partial(read_row, channel)):
                for i, value in enumerate(values):
                    planes[block, i, j, patch, channel] = value
    return planes, uneven


def _store_patch(
    k: KernelBuilder,
    out: Sink,
    sums: Stored,
    is_direct: Value,
    direct: Stored,
    corner: Indices,
    channel: Index,
) -> None:
    """Stores a patch: its `sums` transformed back, or else its `direct` results."""
    (image, top, left), span = corner, typical(sums.shape[0])
    matrix = _matrices(side := span - _TAPS + 1)[2]
    for i, values in _both_ways(k, matrix, lambda j: [[sums[n, j] for n in range(span)]]):
        finished = tensors.vector_array(k, "float32", side)
        for place, value in enumerate(values):
            finished[place,] = value
        with k.when(is_direct, trips=0):
            for place in range(side):
                finished[place,] = direct[i, place]
        for row in k.if_below(top + i, out.shape[1]):
            with k.serial(side, unrolled=True) as (j,):
                for column in k.if_below(left + j, out.shape[2]):
                    out[image, row, column, channel] = finished[j,]


def _both_ways(
    k: KernelBuilder, matrix: Array, read_line: Callable[[Index], Iterable[list[Value]]]
) -> Iterator[tuple[Index, list[Value]]]:
    """Applies `matrix` along each line of a square, and then across the lines. Gives what lies
    across them at each place along them. `read_line` gives a line once for each of its branches."""
    size, span = matrix.shape
    halfway = tensors.vector_array(k, "float32", span, size)
    with k.serial(span) as (line,):
        for values in read_line(line):
            for place, value in enumerate(_applied(matrix, values)):
                halfway[line, place] = value
    with k.serial(size) as (along,):
        yield along, _applied(matrix, [halfway[n, along] for n in range(span)])


def _applied(matrix: Array, values: Sequence[Value]) -> list[Value]:
    def combination(row: Array) -> Value:
        terms = [(float(scale), x) for scale, x in zip(row, values, strict=True) if scale]
        (scale, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
        total = total if scale == 1 else total * scale
        for scale, x in rest:
            total = multiply_add(x, scale, total)
        return total

    return list(map(combination, matrix))
