"""Rules for operators that move elements. Each adjoint goes back to where its element came from."""

import functools
import itertools
import operator

import numpy as np

from relay_lite.ir.dims import product
from relay_lite.ir.expr import Constant, Expr, Tuple
from relay_lite.ops import dynamic
from relay_lite.ops import movement as ops
from relay_lite.ops.creation import Full, Iota, OnesLike, Zeros
from relay_lite.ops.elementwise import Cast, Equal, Where
from relay_lite.ops.movement import along_axis, reshape_to
from relay_lite.ops.scatter import ScatterElements
from relay_lite.transform.autodiff.rules.registry import Shares, differentiate
from relay_lite.transform.autodiff.rules.shapes import (
    added_at,
    divided,
    is_zero,
    number,
    one_where,
    only,
    shape_of,
    size,
    type_of,
)
from relay_lite.transform.autodiff.tuples import leaf


@differentiate.register(ops.Reshaping)
@differentiate.register(dynamic.DynamicReshape)
def _reshape(op: object, y: Expr, g: Expr, x: Expr, *shape: Expr) -> Shares:
    return [reshape_to(g, shape_of(x)), *[None] * len(shape)]


@differentiate.register(ops.BroadcastTo)
@differentiate.register(dynamic.DynamicBroadcastTo)
def _broadcast(op: object, y: Expr, g: Expr, x: Expr, *shape: Expr) -> Shares:
    return [g, *[None] * len(shape)]


@differentiate.register
def _transpose(op: ops.Transpose, y: Expr, g: Expr, x: Expr) -> Shares:
    order = op.order(type_of(x).rank)
    return [ops.Transpose(tuple(map(order.index, range(len(order)))))(g)]


@differentiate.register
def _concatenate(op: ops.Concatenate, y: Expr, g: Expr, tensors: Expr) -> Shares:
    shapes = [shape_of(leaf(tensors, (n,))) for n in range(len(tensors.checked_type.children()))]
    edges = itertools.pairwise([0, *itertools.accumulate(shape[op.axis] for shape in shapes)])
    parts = (ops.StridedSlice((a,), (b,), axes=(op.axis,))(g) for a, b in edges)
    return [Tuple(list(map(reshape_to, parts, shapes)))]


@differentiate.register
def _split(op: ops.Split, y: Expr, g: Expr, x: Expr) -> Shares:
    return [reshape_to(ops.Concatenate(op.axis)(g), shape_of(x))]


@differentiate.register
def _slice(op: ops.StridedSlice, y: Expr, g: Expr, x: Expr) -> Shares:
    shape = shape_of(x)
    widths = [(0, 0)] * len(shape)
    for axis, (extent, part) in enumerate(zip(shape, op.slices(len(shape)), strict=True)):
        start, step, count = ops.sliced(extent, part)
        if step == 1 and isinstance(start, int) and isinstance(rest := extent - count - start, int):
            widths[axis] = start, rest  # Unlike a scatter, padding fuses.
        else:
            g = added_at(g, Iota((count,))() * size(step) + size(start), axis, extent)
    return [reshape_to(ops.Pad(tuple(widths))(g, number(0, g)), shape)]


@differentiate.register
def _dynamic_slice(
    op: dynamic.DynamicStridedSlice, y: Expr, g: Expr, x: Expr, *lists: Expr
) -> Shares:
    shape, flat = shape_of(x), reshape_to(g, [product(shape_of(g))])
    scattered = added_at(flat, op(Iota(shape)(), *lists), 0, product(shape))
    return [reshape_to(scattered, shape), *[None] * len(lists)]


@differentiate.register
def _take(op: ops.Take, y: Expr, g: Expr, x: Expr, indices: Expr) -> Shares:
    shape = (product(shape_of(x)),) if op.axis is None else shape_of(x)
    axis, paired = (op.axis or 0) % len(shape), op.batch_dims
    batch, outer, inner = map(product, (shape[:paired], shape[paired:axis], shape[axis + 1 :]))
    count = product(shape_of(indices)[paired:])
    positions = ops.Take(mode="wrap" if op.mode == "wrap" else "clip")(
        Iota((shape[axis],))(), indices
    )
    sums = ScatterElements(2, "add")(
        Zeros((batch, outer, shape[axis], inner), type_of(g).dtype)(),
        reshape_to(positions, (batch, 1, count, 1)),
        reshape_to(g, (batch, outer, count, inner)),
    )
    return [reshape_to(sums, shape_of(x)), None]


@differentiate.register
def _pad(op: ops.Pad, y: Expr, g: Expr, x: Expr, value: Expr) -> Shares:
    if op.pad_mode == "constant":
        crop = ops.Pad(tuple((-before, -after) for before, after in op.pad_width))
        is_padding = op(Zeros(shape_of(x), "bool")(), Constant(np.True_))
        return [crop(g, number(0, g)), only(is_padding, g)]
    for axis, (extent, widths) in enumerate(zip(shape_of(x), op.pad_width, strict=True)):
        if any(widths):
            positions = ops.Pad((widths,), op.pad_mode)(Iota((extent,))(), size(0))
            g = added_at(g, positions, axis, extent)
    return [g, None]


@differentiate.register
def _scatter(
    op: ScatterElements, y: Expr, g: Expr, x: Expr, indices: Expr, updates: Expr
) -> Shares:
    targets = _flat_targets(op.axis % type_of(x).rank, x, indices, updates)

    def at_targets(whole: Expr) -> Expr:
        return ops.Take()(whole, targets)

    def counted(in_data: Expr, in_updates: Expr) -> Expr:
        first, others = map(Cast("int64"), (in_data, in_updates))
        return ScatterElements(op.axis, "add")(first, indices, others)

    if op.reduction == "add":
        return [g, None, at_targets(g)]
    if op.reduction == "update":
        order = Iota(shape_of(updates))()
        latest = op(Full(shape_of(x))(size(-1)), indices, order)
        return [only(latest < 0, g), None, only(Equal()(at_targets(latest), order), at_targets(g))]
    if op.reduction == "mul":
        vanishes = is_zero(updates)
        factors = one_where(vanishes, updates)
        zeros = at_targets(counted(Zeros(shape_of(x), "bool")(), vanishes))
        others = at_targets(g * op(x, indices, factors)) / factors
        no_other_zero = Equal()(zeros, Cast("int64")(vanishes))
        return [g * op(OnesLike()(x), indices, updates), None, only(no_other_zero, others)]
    data_wins, update_wins = Equal()(x, y), Equal()(updates, at_targets(y))
    share = divided(g, counted(data_wins, update_wins))
    return [only(data_wins, share), None, only(update_wins, at_targets(share))]


def _flat_targets(axis: int, x: Expr, indices: Expr, updates: Expr) -> Expr:
    """Where in the flattened data each update goes."""
    shape, counts, wide = shape_of(x), shape_of(updates), Cast("int64")(indices)
    places = [along_axis(Iota((n,))(), at, len(shape)) for at, n in enumerate(counts)]
    places[axis] = Where()(wide < 0, wide + size(shape[axis]), wide)
    steps = (place * size(product(shape[at + 1 :])) for at, place in enumerate(places))
    return ops.BroadcastTo(counts)(functools.reduce(operator.add, steps))
