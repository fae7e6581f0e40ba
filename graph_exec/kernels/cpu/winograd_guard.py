"""Telling which patches Winograd's method would get wrong.

The method mixes all the inputs under a patch and all nine taps of a filter, so each result is
rounded as coarsely as the largest of those. That is harmless only where every result's own terms
are about as large. So a first pass measures each pixel's channels, weighed by the filters, and a
patch is *uneven* if its strongest pixel is far above its weakest 3 x 3 window. So is one that has a
NaN, an infinity, or values near either end of float32's range. Uneven patches are summed directly.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import attrs
import numpy as np

from relay_lite.graph_exec.kernels.cpu.microkernels import microkernel
from relay_lite.graph_exec.kernels.cpu.vectors import VectorRow
from relay_lite.graph_exec.kernels.tools.builder import KernelBuilder
from relay_lite.graph_exec.kernels.tools.rows import Fold
from relay_lite.graph_exec.kernels.tools.tensors import Indices, Stored, Tensor, padded
from relay_lite.graph_exec.loops.builder import power_of_two_from
from relay_lite.graph_exec.loops.functions import maximum
from relay_lite.graph_exec.loops.index import Index
from relay_lite.graph_exec.loops.program import MemorySpace
from relay_lite.graph_exec.loops.values import Value, select
from relay_lite.graph_exec.packing import channel_weights
from relay_lite.ir.dims import Size, typical

_SPREAD = 12
"""How far a pixel may be above the mean of a window. On a photograph, over 99% of ResNet-50's
patches stay within it."""
_DISCOUNTED = 8  # A window's largest terms count for nothing, since each may meet a weight near 0.
# Inputs are measured times the first of these, so one that a transform could overflow is infinite.
_MAGNIFIED, _SMALLEST_INPUT = 2.0**48, 2.0**-100


def measure_pixels(k: KernelBuilder, x: Stored, weight: Tensor) -> Stored:
    """A pass that gives each pixel of `x` three levels: the most and the least that its channels
    add to a sum, and the largest part of the second."""
    assert isinstance(weight, Stored) and weight.contents is not None
    shape = 2, typical(x.shape[-1])
    pack = weight.contents.then(channel_weights)
    weights = Stored.at(k, attrs.evolve(weight.buffer, size=2 * shape[1], pack=pack), shape)
    levels = Stored.new(k, "float32", (3, *x.shape[:-1]), MemorySpace.SCRATCH)

    def terms(index: Indices) -> Sequence[Value]:
        size, channel = abs(x[index]) * _MAGNIFIED, index[-1]
        return size * weights[0, channel], *[size * weights[1, channel]] * 2

    for row in k.rows(x.shape):
        for which, level in enumerate(row.fold([Fold.SUM, Fold.SUM, Fold.GREATEST], terms)):
            levels[which, *row.index] = level
    return levels


@microkernel
def flag_if_uneven(
    k: KernelBuilder,
    flag: Stored,
    levels: Stored,
    top: Size,
    left: Size,
    above: Size,
    beside: Size,
    *results: Size,
    side: int,
    taps: int,
) -> None:
    """Sets the flag to whether the patch at (`top`, `left`) of one image is uneven. The image has
    `above` and `beside` pixels of padding, and its output has the height and width `results`."""
    span, width = side + taps - 1, power_of_two_from(side + taps - 1)
    under = Stored.new(k, "float32", (3, span, width), MemorySpace.PRIVATE)
    with k.serial(span) as (i,), k.lanes(width, width) as j, k.serial(3, unrolled=True) as (which,):
        image = padded(levels.part(which), [(above, width), (beside, width)])
        under[which, i, j] = image[i + top, j + left]

    def over_square(size: int, start: float, combine: Any, element: Callable[..., Value]) -> Value:
        row = VectorRow.of(k, (size, size), [0, 1], (), longest=size**2, merge_from=1)
        return row.reduce(combine, start, lambda index: element(*index))

    def window(i: Index, j: Index) -> Value:
        places = [(i + down, j + across) for down in range(taps) for across in range(taps)]
        total = reduce(Fold.SUM, (under[1, *place] for place in places))
        largest = reduce(Fold.GREATEST, (under[2, *place] for place in places))
        is_result = ((i + top).value < results[0]) & ((j + left).value < results[1])
        return select(is_result, total - largest * _DISCOUNTED, np.inf)

    level = over_square(span, 0, maximum, lambda i, j: under[0, i, j])
    weakest = over_square(side, np.inf, Fold.LEAST, window)
    is_in_range = (level >= _SMALLEST_INPUT * _MAGNIFIED) & (level < np.inf)
    flag[0] = ~(level.eq(0) | (is_in_range & (level * (taps**2 / _SPREAD) <= weakest)))
