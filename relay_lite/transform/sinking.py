"""Sinking the transposes that restore a layout.

An operator whose layout is changed gets a transpose before it, and one after it that restores the
old layout. The second sinks through the operators that follow, until it meets the next changed
operator's first and both vanish. So a network changes layout only at its ends.
"""

from collections.abc import Sequence

from relay_lite.ir.expr import Call, Expr, Tuple, tensor_type
from relay_lite.ops.declaration import Operator
from relay_lite.ops.elementwise import Cast, Clip, LeakyRelu, Pointwise, Where
from relay_lite.ops.movement import Concatenate, ExpandDims, Pad, StridedSlice, Take, Transpose
from relay_lite.ops.reduction import ArgReduction, Reduction
from relay_lite.ops.windows import Relayout, Spatial, in_layout


def restoring(e: Expr) -> Relayout | None:
    """The change of layout that `e` makes, if it is one that may sink."""
    found = Relayout.of(e.attrs) if isinstance(e, Call) else None
    return found if found and found.may_sink else None


def _before(change: Relayout, e: Expr) -> Expr:
    """An operand that broadcasts against the restored layout, made to fit the other."""
    missing = len(change.source) - tensor_type(e).rank
    if missing == len(change.source):
        return e
    return Relayout(change.target, change.source)(ExpandDims(0, missing)(e) if missing else e)


def sink_transpose(e: Expr) -> Expr | None:
    """op(transpose(x)) -> transpose(op(x)), with the operator's axes renumbered."""
    match e:
        case Call(Pointwise() | Cast() | Clip() | LeakyRelu() | Where() as op, args):
            whole = (arg for arg in args if tensor_type(arg).shape == tensor_type(e).shape)
            if change := next(filter(None, map(restoring, whole)), None):
                return change(op(*(_before(change, arg) for arg in args)))
        case Call(Concatenate(axis), [Tuple(parts)]):
            if change := next(filter(None, map(restoring, parts)), None):
                moved = Tuple([_before(change, part) for part in parts])
                return change(Concatenate(change.order[axis])(moved))
        case Call(Operator() as op, [Call(_, [x]) as operand, *rest]):
            if change := restoring(operand):
                return _sink_through_axes(op, change, x, rest)
    return None


def _sink_through_axes(
    op: Operator, change: Relayout, x: Expr, rest: Sequence[Expr]
) -> Expr | None:
    rank, moved = tensor_type(x).rank, change.order
    match op:
        case Spatial() if "layout" in op and op["layout"] == change.target:
            layouts = {"layout": change.source} | ({"out_layout": ""} if "out_layout" in op else {})
            result = op.changed(**layouts)(x, *rest)
            return Relayout(change.source, op.result_layout, may_sink=True)(result)
        case Pad(widths):
            widths = in_layout(widths, change.target, change.source)
            return change(op.changed(pad_width=widths)(x, *rest))
        case StridedSlice() if len(op.begin) == len(op.end):
            listed = range(len(op.begin)) if op.axes is None else op.axes
            if len(op.strides or ()) <= len(listed):
                return change(op.changed(axes=tuple(moved[axis] for axis in listed))(x))
        case Take(batch_dims=0, axis=int(axis)) if tensor_type(rest[0]).rank == 1:
            if moved[axis] != rank - 1:  # Picking channels would turn each load into a gather.
                return change(op.changed(axis=moved[axis])(x, *rest))
        case Reduction() if not (isinstance(op, ArgReduction) or rest) and op.reduced_axes(rank):
            axes = tuple(moved[axis] for axis in op.reduced_axes(rank))
            reduced = op.changed(axis=axes, exclude=False)(x)
            if op.keepdims:
                return change(reduced)
            kept = [axis for axis in moved if axis not in axes]
            return Transpose(tuple(map(sorted(kept).index, kept)))(reduced)
    return None
