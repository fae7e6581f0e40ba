"""Convolutions and pools. Whatever their layouts, they work with channels as the last axis."""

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
from relay_lite.graph_exec.kernels.contraction import as_left_operand, contract
from relay_lite.graph_exec.kernels.movement import padded
from relay_lite.graph_exec.kernels.registry import schedule
from relay_lite.graph_exec.kernels.sweep import in_memory, store_all
from relay_lite.graph_exec.kernels.tensors import Indices, Sink, Tensor
from relay_lite.graph_exec.loops.builder import KernelBuilder, all_hold
from relay_lite.graph_exec.loops.index import Index, IndexLike, unflatten
from relay_lite.graph_exec.loops.values import Value, literal, multiply_add, select
from relay_lite.ir.dims import Size, product, typical
from relay_lite.ops.convolution import Convolution
from relay_lite.ops.pooling import AvgPool, MaxPool
from relay_lite.ops.windows import WindowAxis, layout_order


def _reach(
    axes: Sequence[WindowAxis], position: Sequence[Index], tap: Sequence[Index]
) -> list[Index]:
    """Where, in the padded input, a window at `position` has its element `tap`."""
    return [p * a.stride + t * a.dilation for a, p, t in zip(axes, position, tap, strict=True)]


@schedule.register
def _convolution(op: Convolution, k: KernelBuilder, out: Sink, x: Tensor, weight: Tensor) -> None:
    channels_last = f"N{op.spatial}C"
    x = x.transposed(layout_order(op.data_layout, channels_last))
    out = out.transposed(layout_order(op.result_layout, channels_last))
    weight = weight.transposed(layout_order(op.kernel_layout, f"{op.spatial}OI"))
    if not isinstance(x.shape[-1], int):
        is_multiplier = out.shape[-1] != weight.shape[-2]
        channels = op.groups * (1 if is_multiplier else weight.shape[-1])
        x = x.reindexed((*x.shape[:-1], channels), lambda index: index)
    sizes, depth = tuple(map(typical, weight.shape[:-2])), typical(x.shape[-1]) // op.groups
    axes = op.window(sizes)
    # Padding a copy costs one pass over the input, and leaves the inner loop without a test.
    widths = [(0, 0), *((axis.before, axis.after) for axis in axes), (0, 0)]
    data = as_left_operand(k, padded(x, widths), out.dtype)
    if depth == 1 < op.groups:
        _depthwise(k, out, data, weight.reshaped(*sizes, out.shape[-1]), axes)
        return

    # An implicit matrix product for each group: its rows are the output's positions.
    places, filters = out.shape[:-1], out.shape[-1] // op.groups

    def input_index(index: Indices) -> list[IndexLike]:
        group, row, *tap, channel = index
        image, *position = unflatten(row, places)
        return [image, *_reach(axes, position, tap), group * depth + channel]

    rows = product(places)
    left = data.reindexed((op.groups, rows, *sizes, depth), input_index)
    right = weight.reshaped(math.prod(sizes), op.groups, filters, depth).transposed((1, 0, 3, 2))
    results = out.reshaped(rows, op.groups, filters).transposed((1, 0, 2))
    contract(k, results, left, right.reshaped(op.groups, math.prod(sizes) * depth, filters))


def _depthwise(
    k: KernelBuilder, out: Sink, data: Tensor, weight: Tensor, axes: Sequence[WindowAxis]
) -> None:
    """Each output channel reads one input channel, so vectors run along the channels of both."""
    weight, multiplier = in_memory(k, weight), out.shape[-1] // data.shape[-1]

    dtype = sum_dtype(data.dtype, product(weight.shape[:-1]))

    def element(index: Indices) -> Value:
        image, *position, channel = index
        total = k.local(literal(0, dtype))
        with k.serial(*weight.shape[:-1]) as tap:
            seen = data[image, *_reach(axes, position, tap), channel // multiplier]
            factor = cast(cast(weight[*tap, channel], out.dtype), dtype)
            total.set(multiply_add(cast(seen, dtype), factor, total.get()))
        return cast(total.get(), out.dtype)

    store_all(k, out, Tensor(k, out.shape, out.dtype, element))


@schedule.register
def _pool(op: MaxPool | AvgPool, k: KernelBuilder, out: Sink, x: Tensor) -> None:
    channels_last = f"N{op.spatial}C"
    x = in_memory(k, x.transposed(layout_order(op.layout, channels_last)))
    out = out.transposed(layout_order(op.result_layout, channels_last))
    axes, extents, dtype = op.window(), x.shape[1:-1], working_dtype(x.dtype)
    if not (is_max := isinstance(op, MaxPool)):
        dtype = sum_dtype(dtype, math.prod(axis.size for axis in axes))
    counts_padding = isinstance(op, AvgPool) and op.count_include_pad
    padded_extents = [n + a.before + a.after for n, a in zip(extents, axes, strict=True)]

    def inside(index: Sequence[Index], limits: Sequence[Size]) -> Value | bool:
        return all_hold(map(k.within, index, limits))

    def element(index: Indices) -> Value:
        image, *position, channel = index
        total = k.local(extreme(dtype, greatest=False) if is_max else literal(0, dtype))
        count = k.local(literal(0, "int32"))
        with k.serial(*(axis.size for axis in axes)) as tap:
            reach = _reach(axes, position, tap)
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
