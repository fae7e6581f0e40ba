"""Sinking the transposes that restore a layout.

An operator whose layout is changed gets a transpose before it, and one after it that restores the
old layout. The second sinks through the operators that follow, until it meets the next changed
operator's first and both vanish. So a network changes layout only at its ends.
"""

from relay_lite.ir.expr import Call, Expr, Tuple, tensor_type
from relay_lite.ops.declaration import Operator
from relay_lite.ops.movement import ExpandDims
from relay_lite.ops.slicing import Concatenate
from relay_lite.ops.windows import Relayout


def restoring(e: Expr) -> Relayout | None:
    """The change of layout that `e` makes, if it is one that may sink."""
    found = Relayout.of(e.attrs) if isinstance(e, Call) else None
    return found if found and found.may_sink else None


def _before(change: Relayout, e: Expr) -> Expr:
    """An operand that broadcasts against the restored layout, made to fit the other."""
    if restoring(e) == change:
        return e.children()[0]
    missing = len(change.source) - tensor_type(e).rank
    if missing == len(change.source):
        return e
    return Relayout(change.target, change.source)(ExpandDims(0, missing)(e) if missing else e)


def _is_as_large(operand: Expr, result: Expr) -> bool:
    """Whether the operand is not broadcast, unless a dynamic dimension of it turns out to be 1."""
    own, whole = tensor_type(operand).shape, tensor_type(result).shape
    pairs = zip(own, whole, strict=False)
    return len(own) == len(whole) and all(size != 1 or wanted == 1 for size, wanted in pairs)


def sink_transpose(e: Expr) -> Expr | None:
    """op(transpose(x)) -> transpose(op(x)), with the operator's axes renumbered."""
    match e:
        case Call(Operator(is_elementwise=True) as op, args):
            whole = (arg for arg in args if _is_as_large(arg, e))
            if change := next(filter(None, map(restoring, whole)), None):
                return change(op(*(_before(change, arg) for arg in args)))
        case Call(Concatenate(axis), [Tuple(parts)]):
            if change := next(filter(None, map(restoring, parts)), None):
                moved = Tuple([_before(change, part) for part in parts])
                return change(Concatenate(change.order[axis])(moved))
        case Call(Operator() as op, [Call(_, [x]) as operand, *rest]):
            if change := restoring(operand):
                return op.sink_transpose(change, x, *rest)
    return None
