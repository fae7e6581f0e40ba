"""Rules for operators that move elements. Each adjoint goes back to where its element came from."""

import itertools

import numpy as np

from relay_lite.ir.expr import Constant, Expr, Tuple
from relay_lite.ops import dynamic, twins
from relay_lite.ops import movement as ops
from relay_lite.ops.composite import fields_of
from relay_lite.ops.creation import Iota, Zeros
from relay_lite.ops.movement import reshape_to
from relay_lite.ops.padding import pad_by, padded
from relay_lite.transform.autodiff.rules.registry import Shares, differentiate
from relay_lite.transform.autodiff.rules.shapes import (
    added_at,
    only,
    shape_of,
    size,
    type_of,
)


@differentiate.register
def _reshape(
    op: ops.Reshaping | dynamic.DynamicReshape | twins.DynamicSqueeze | twins.DynamicExpandDims,
    y: Expr,
    g: Expr,
    x: Expr,
    *shape: Expr,
) -> Shares:
    return [reshape_to(g, shape_of(x)), *[None] * len(shape)]


@differentiate.register
def _broadcast(
    op: ops.BroadcastTo | dynamic.DynamicBroadcastTo, y: Expr, g: Expr, x: Expr, *shape: Expr
) -> Shares:
    return [g, *[None] * len(shape)]


@differentiate.register
def _transpose(op: ops.Transpose, y: Expr, g: Expr, x: Expr) -> Shares:
    order = op.order(type_of(x).rank)
    return [ops.Transpose(tuple(map(order.index, range(len(order)))))(g)]


@differentiate.register
def _concatenate(op: ops.Concatenate, y: Expr, g: Expr, tensors: Expr) -> Shares:
    shapes = list(map(shape_of, fields_of(tensors)))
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
    return [reshape_to(padded(g, widths), shape)]


@differentiate.register
def _pad(op: ops.Padding, y: Expr, g: Expr, x: Expr, value: Expr) -> Shares:
    if op.pad_mode == "constant":
        cropped = padded(g, [(-before, -after) for before, after in op.pairs])
        is_padding = op(Zeros(shape_of(x), "bool")(), Constant(np.True_))
        return [cropped, only(is_padding, g)]
    for axis, (extent, widths) in enumerate(zip(shape_of(x), op.pairs, strict=True)):
        if any(widths):
            g = added_at(g, pad_by(widths, op.pad_mode)(Iota((extent,))(), size(0)), axis, extent)
    return [g, None]
