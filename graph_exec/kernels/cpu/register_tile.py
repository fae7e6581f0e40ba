"""The microkernel of every matmul on a CPU: a tile of the result, summed in registers.

The right operand is in panels, each as wide as a tile, so that a step reads it consecutively. The
left operand is read where it lies, one broadcast element at a time. A table says where each of the
tile's rows starts, so a convolution's windows need no copy.
"""

import itertools
from typing import NamedTuple

from relay_lite.graph_exec.kernels.cpu.microkernels import microkernel
from relay_lite.graph_exec.kernels.cpu.tiling import clamped
from relay_lite.graph_exec.kernels.tools.builder import KernelBuilder
from relay_lite.graph_exec.kernels.tools.tensors import Stored
from relay_lite.graph_exec.loops.index import as_index, flatten, variable
from relay_lite.graph_exec.loops.values import multiply_add, size_value, widened
from relay_lite.ir.dims import MAX_ELEMENTS, Size, product


class TileShape(NamedTuple):
    rows: int
    vectors: int
    panels: int = 1
    """A single row takes several panels, to have enough sums in flight. The sums of each panel are
    stored as if they were a row's."""


@microkernel
def multiply_tile(
    k: KernelBuilder,
    sums: Stored,
    starts: Stored,
    left: Stored,
    panels: Stored,
    first: Size,
    chosen: Size,
    ahead: Size,
    advance: Size,
    *,
    shapes: tuple[TileShape, ...],
    lanes: int,
    dtype: str,
    unrolled: int | None,
    streams: int,
) -> None:
    """Sums a tile of the `chosen` one of the `shapes`, over all the axes of `left`.

    `panels` is (panel, step and column). The tile reads it from the `first` panel on, as `dtype`.
    `unrolled` is the extent of the last axis of `left`, if that is short. The steps prefetch from
    `ahead` of the panel's start, each by `advance` elements more, in that many `streams`.
    """
    loops = (*left.shape[:-1], unrolled or left.shape[-1])

    def summed(shape: TileShape) -> None:
        width = shape.vectors * lanes
        rows = [variable(starts[row], 0, MAX_ELEMENTS) for row in range(shape.rows)]
        # Past the last panel, that one repeats.
        own = [as_index(first + n) for n in range(shape.panels)]
        own[1:] = (clamped(panel, panels.shape[0]) for panel in own[1:])
        with k.lanes(lanes, lanes) as lane:
            columns = [lane + start for start in range(0, width, lanes)]
            places = itertools.product(range(shape.rows), range(shape.panels), columns)
            totals = {place: k.local(0, left.dtype) for place in places}
            with k.serial(*loops[:-1]) as outer, k.serial(loops[-1], unrolled=True) as last:
                step = flatten(outer + last, loops)
                # Each of several panels is a stream that the processor fetches ahead by itself.
                for stream in range(streams if shape.panels == 1 else 0):
                    gap = product(loops) * (width * stream // streams)
                    k.prefetch(panels.buffer, panels.offset((own[0], step * advance + ahead + gap)))
                loaded = {at[1:]: panels[own[at[1]], step * width + at[2]] for at in totals}
                vectors = {at: widened(x.converted(dtype)) for at, x in loaded.items()}
                for row, start in enumerate(rows):
                    element = k.load(left.buffer, start + left.offset(outer + last))
                    for at, vector in vectors.items():
                        total = totals[row, *at]
                        total.set(multiply_add(element, vector, total.get()))
            for (row, panel, column), total in totals.items():
                sums[column + (row + panel) * width] = total.get()

    for number, shape in enumerate(shapes):
        with k.when(len(shapes) == 1 or size_value(chosen).eq(number)):
            summed(shape)
