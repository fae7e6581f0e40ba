"""Operators that a model spells out, and that are both faster and more accurate whole.

This is not a pass, since the result can differ by more than a program's meaning allows: spelled
out, a log-probability near 0 loses all its digits.
"""

from relay_lite.ir.expr import Call, Expr, tensor_type
from relay_lite.ops.elementwise import Divide, Exp, Log, Subtract
from relay_lite.ops.nn.activations import LogSoftmax, Softmax
from relay_lite.ops.reduction import Max, Sum


def recognize_softmax(e: Expr) -> Expr | None:
    """exp(s) / sum(exp(s)) -> softmax(x), and s - log(sum(exp(s))) -> log_softmax(x), where
    s = x - max(x)."""
    whole: type[Softmax | LogSoftmax]
    match e:
        case Call(Divide(), [Call(Exp(), [shifted]), total]):
            whole = Softmax
        case Call(Subtract(), [shifted, Call(Log(), [total])]):
            whole = LogSoftmax
        case _:
            return None
    match shifted, total:
        case (
            Call(Subtract(), [x, Call(Max(axis, True, False), [searched])]),
            Call(Sum(same_axis, True, False), [Call(Exp(), [raised])]),
        ) if searched is x and raised is shifted and axis == same_axis:
            axes = total.attrs.reduced_axes(tensor_type(x).rank)
            return whole(*axes)(x) if len(axes) == 1 else None
    return None
