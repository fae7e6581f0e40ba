"""Running convolutions and pools with channels as the last axis, where they vectorise best.

Each is wrapped in a transpose and its inverse. The inverse then sinks through the operators that
follow until it meets the next one's transpose and both vanish, so a network changes layout only
at its ends.
"""

from relay_lite.ir.expr import Call, Expr, Tuple, tensor_type
from relay_lite.ops.convolution import Convolution
from relay_lite.ops.declaration import Operator
from relay_lite.ops.elementwise import Cast, Clip, LeakyRelu, Pointwise, Where
from relay_lite.ops.movement import Concatenate, ExpandDims, Pad, StridedSlice, Take, Transpose
from relay_lite.ops.pooling import AdaptivePool, Pool
from relay_lite.ops.reduction import ArgReduction, Reduction
from relay_lite.ops.resampling.resize import Resize
from relay_lite.ops.windows import TO_FIRST, from_channels_last, layout_order
from relay_lite.transform.effects import pure_pass
from relay_lite.transform.manager import Pass
from relay_lite.transform.rewrite import rewrite
from relay_lite.transform.simplify import merge_transposes


def ConvertToChannelsLast() -> Pass:
    rules = _convert_window, merge_transposes, _sink_transpose
    return pure_pass("ConvertToChannelsLast", 2, lambda function, _: rewrite(function, *rules))


def _convert_window(e: Expr) -> Expr | None:
    """conv(x) in NCHW -> transpose(conv(transpose(x)) in NHWC), and likewise for pools."""
    match e:
        case Call(Convolution(data_layout=layout) | Pool(layout=layout) as op, [x, *weights]):
            last = f"N{op.spatial}C"
            if layout == op.result_layout == last:
                return None
            field = "data_layout" if isinstance(op, Convolution) else "layout"
            converted = op.changed(**{field: last, "out_layout": ""})
            result = converted(Transpose(layout_order(layout, last))(x), *weights)
            return from_channels_last(result, op.result_layout)
    return None


def _is_marked(e: Expr, rank: int) -> bool:
    return isinstance(e, Call) and rank in TO_FIRST and e.attrs is TO_FIRST[rank]


def _channels_last(e: Expr, rank: int) -> Expr:
    """An operand that broadcasts against channels-first data, made to fit channels-last data."""
    missing = rank - tensor_type(e).rank
    if missing == rank:
        return e
    return Transpose((0, *range(2, rank), 1))(ExpandDims(0, missing)(e) if missing else e)


def _sink_transpose(e: Expr) -> Expr | None:
    """op(transpose(x)) -> transpose(op(x)), with the operator's axes renumbered."""
    match e:
        case Call(Pointwise() | Cast() | Clip() | LeakyRelu() | Where() as op, args):
            result = tensor_type(e)
            rank = result.rank
            if any(_is_marked(a, rank) and tensor_type(a).shape == result.shape for a in args):
                return TO_FIRST[rank](op(*(_channels_last(arg, rank) for arg in args)))
        case Call(Concatenate(axis), [Tuple(parts)]):
            rank = tensor_type(e).rank
            if any(_is_marked(part, rank) for part in parts):
                moved = Tuple([_channels_last(part, rank) for part in parts])
                return TO_FIRST[rank](Concatenate(TO_FIRST[rank].order(rank)[axis])(moved))
        case Call(AdaptivePool() | Resize() as op, [Call(_, [x]) as operand, *rest]):
            if _is_marked(operand, op.spatial_rank + 2) and op.layout == f"NC{op.spatial}":
                layouts = {"layout": f"N{op.spatial}C"}
                layouts |= {"out_layout": ""} if "out_layout" in op else {}
                return from_channels_last(op.changed(**layouts)(x, *rest), op.result_layout)
        case Call(
            Pad() | StridedSlice() | Take() | Reduction() as op, [Call(_, [x]) as operand, *rest]
        ):
            if _is_marked(operand, tensor_type(operand).rank):
                return _sink_through_axes(op, x, rest)
    return None


def _sink_through_axes(op: Operator, x: Expr, rest: list[Expr]) -> Expr | None:
    rank = tensor_type(x).rank
    to_first = TO_FIRST[rank]
    moved = to_first.order(rank)
    match op:
        case Pad(widths):
            widths = (widths[0], *widths[2:], widths[1])
            return to_first(op.changed(pad_width=widths)(x, *rest))
        case StridedSlice() if len(op.begin) == len(op.end):
            listed = range(len(op.begin)) if op.axes is None else op.axes
            if len(op.strides or ()) <= len(listed):
                return to_first(op.changed(axes=tuple(moved[axis] for axis in listed))(x))
        case Take(batch_dims=0, axis=int(axis)) if tensor_type(rest[0]).rank == 1:
            if moved[axis] != rank - 1:  # Picking channels would turn each load into a gather.
                return to_first(op.changed(axis=moved[axis])(x, *rest))
        case Reduction() if not isinstance(op, ArgReduction) and op.reduced_axes(rank):
            axes = tuple(moved[axis] for axis in op.reduced_axes(rank))
            reduced = op.changed(axis=axes, exclude=False)(x)
            if op.keepdims:
                return to_first(reduced)
            kept = [axis for axis in moved if axis not in axes]
            return Transpose(tuple(map(sorted(kept).index, kept)))(reduced)
    return None
