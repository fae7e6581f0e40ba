"""Pools. Whatever their layouts, they work with channels as the last axis."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from relay_lite.graph_exec.kernels.arithmetic import (
    average,
    cast,
    extreme,
    maximum,
    sum_dtype,
    working_dtype,
)
from relay_lite.graph_exec.kernels.registry import schedule
from relay_lite.graph_exec.kernels.sweep import in_memory, store_all
from relay_lite.graph_exec.kernels.tensors import Indices, Sink, Tensor
from relay_lite.graph_exec.loops.builder import KernelBuilder, all_hold
from relay_lite.graph_exec.loops.index import Index
from relay_lite.graph_exec.loops.values import Value, literal, select
from relay_lite.ir.dims import Size, bounds, ceil_quotient, exact_quotient, product
from relay_lite.ops.pooling import AdaptiveMaxPool, AdaptivePool, AvgPool, MaxPool, Pool
from relay_lite.ops.windows import layout_order


def _with_channels_last(op: Pool | AdaptivePool, out: Sink, x: Tensor) -> tuple[Sink, Tensor]:
    last = f"N{op.spatial}C"
    x = in_memory(x.k, x.transposed(layout_order(op.layout, last)))
    return out.transposed(layout_order(op.result_layout, last)), x


@schedule.register
def _pool(op: MaxPool | AvgPool, k: KernelBuilder, out: Sink, x: Tensor) -> None:
    out, x = _with_channels_last(op, out, x)
    axes, extents, dtype = op.window(), x.shape[1:-1], working_dtype(x.dtype)
    if not (is_max := isinstance(op, MaxPool)):
        dtype = sum_dtype(dtype, math.prod(axis.size for axis in axes))
    counts_padding = isinstance(op, AvgPool) and op.count_include_pad
    padded_extents = [n + a.before + a.after for n, a in zip(extents, axes, strict=True)]
    # With `ceil_mode`, a window may be far larger than all that it can see.
    limits = zip(axes, padded_extents, strict=True)
    window = [min(axis.size, -(-bounds(n)[1] // axis.dilation)) for axis, n in limits]

    def inside(index: Sequence[Index], limits: Sequence[Size]) -> Value | bool:
        return all_hold(map(k.within, index, limits))

    def element(index: Indices) -> Value:
        image, *position, channel = index
        total = k.local(extreme(dtype, greatest=False) if is_max else literal(0, dtype))
        count = k.local(literal(0, "int32"))
        with k.serial(*window) as tap:
            reach = [
                p * a.stride + t * a.dilation for a, p, t in zip(axes, position, tap, strict=True)
            ]
            source = [i - axis.before for i, axis in zip(reach, axes, strict=True)]
            with k.when(is_real := inside(source, extents)):
                seen = cast(x[image, *source, channel], dtype)
                total.set(maximum(total.get(), seen) if is_max else total.get() + seen)
            with k.when(inside(reach, padded_extents) if counts_padding else is_real):
                count.set(count.get() + 1)
        is_empty = count.get().eq(0)
        if not is_max:
            return cast(average(total.get(), select(is_empty, 1, count.get())), out.dtype)
        if total.get().is_float:
            return cast(select(is_empty, float(np.finfo(x.dtype).min), total.get()), out.dtype)
        return total.get()

    store_all(k, out, Tensor(k, out.shape, out.dtype, element))


@schedule.register
def _adaptive_pool(op: AdaptivePool, k: KernelBuilder, out: Sink, x: Tensor) -> None:
    out, x = _with_channels_last(op, out, x)
    axes = list(zip(x.shape[1:-1], out.shape[1:-1], strict=True))
    longest = [exact_quotient(old, new) or ceil_quotient(old, new) + 1 for old, new in axes]
    dtype = working_dtype(x.dtype)
    if not (is_max := isinstance(op, AdaptiveMaxPool)):
        dtype = sum_dtype(dtype, product(longest))

    def element(index: Indices) -> Value:
        image, *position, channel = index
        starts, lengths = [], []
        for p, (old, new) in zip(position, axes, strict=True):
            starts.append(p * old // new)
            lengths.append(((p + 1) * old + (new - 1)) // new - starts[-1])
        total = k.local(extreme(dtype, greatest=False) if is_max else literal(0, dtype))
        with k.serial(*longest) as tap:
            is_inside = all_hold(k.below(t - n, 0) for t, n in zip(tap, lengths, strict=True))
            with k.when(is_inside):
                seen = cast(x[image, *map(Index.__add__, starts, tap), channel], dtype)
                total.set(maximum(total.get(), seen) if is_max else total.get() + seen)
        count = functools.reduce(Value.__mul__, (length.value for length in lengths))
        return cast(total.get() if is_max else average(total.get(), count), out.dtype)

    store_all(k, out, Tensor(k, out.shape, out.dtype, element))
