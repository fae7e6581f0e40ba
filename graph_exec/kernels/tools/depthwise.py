"""Convolutions in which each output channel reads one input channel.

Vectors run along the channels. A run of neighbouring outputs stays in registers, so each input
that they share is loaded once.
"""

from collections.abc import Iterator, Sequence

from relay_lite.graph_exec.kernels.cpu.tiling import overlapping
from relay_lite.graph_exec.kernels.movement import padded
from relay_lite.graph_exec.kernels.tools.arithmetic import cast, sum_dtype
from relay_lite.graph_exec.kernels.tools.tensors import Extents, Indices, Sink, Stored, vector_room
from relay_lite.graph_exec.loops.builder import KernelBuilder, all_hold, negated, power_of_two_from
from relay_lite.graph_exec.loops.values import literal, multiply_add
from relay_lite.ir.dims import ceil_quotient, product, typical
from relay_lite.ops.windows import WindowAxis

_LONGEST_RUN = 8
_MOST_HELD = 7  # Weights of one row of the window, in registers.


def convolve_depthwise(
    k: KernelBuilder, out: Sink, x: Stored, weight: Stored, axes: Sequence[WindowAxis]
) -> None:
    """Channels are last in all three."""
    *upper, last = axes
    width, multiplier = out.shape[-2], out.shape[-1] // x.shape[-1]
    dtype = sum_dtype(x.dtype, product(weight.shape[:-1]))
    held, run = last.size if last.size <= _MOST_HELD else 1, 1
    if isinstance(width, int) and not k.machine.is_gpu:
        run = min(range(1, min(width, _LONGEST_RUN) + 1), key=lambda n: -(-width // n) * (n + held))
    # In order of the input's columns, so that each is done with before the next is loaded.
    terms = sorted(
        (n * last.stride + tap * last.dilation, n, tap) for n in range(run) for tap in range(held)
    )

    runs = *out.shape[:-2], ceil_quotient(width, run)
    for image, *position, number, channel in _along_channels(k, runs, typical(out.shape[-1])):
        first = overlapping(number, run, width) if isinstance(width, int) else number
        totals = [k.local(literal(0, dtype)) for _ in range(run)]
        with k.serial(*(axis.size for axis in upper), last.size // held) as (*taps, skipped):
            loaded = (weight[*taps, skipped + tap, channel] for tap in range(held))
            factors = [cast(cast(factor, out.dtype), dtype) for factor in loaded]
            moves = zip(upper, position, taps, strict=True)
            rows = [p * axis.stride + t * axis.dilation - axis.before for axis, p, t in moves]
            with k.when(is_inside := all_hold(map(k.within, rows, x.shape[1:]))):
                line = padded(x.part(image, *rows), [(last.before, last.after), (0, 0)])
                start = first * last.stride + skipped * last.dilation
                for column, n, tap in terms:
                    seen = cast(line[start + column, channel // multiplier], dtype)
                    totals[n].set(multiply_add(seen, factors[tap], totals[n].get()))
            with k.when(negated(is_inside)):  # Padding times an infinite weight is NaN.
                nothing = sum((factor * 0 for factor in factors[1:]), factors[0] * 0)
                for total in totals:
                    total.set(total.get() + nothing)
        finished = vector_room(k, dtype, run)
        for n, total in enumerate(totals):
            finished.sink()[n,] = total.get()
        with k.serial(run, unrolled=True) as (at,):
            out[image, *position, first + at, channel] = cast(finished[at,], out.dtype)


def _along_channels(k: KernelBuilder, places: Extents, channels: int) -> Iterator[Indices]:
    if k.machine.is_gpu:
        with k.parallel(*places, channels) as index:
            yield index
        return
    with k.parallel(*places) as index:
        for channel in k.vectors(channels, min(k.machine.lanes(), power_of_two_from(channels))):
            yield *index, channel
