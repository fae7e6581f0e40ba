"""Relay's algebra. It can change a float's rounding or a zero's sign, so the compiler does none."""

import numpy as np

from relay_lite.ir.expr import Call, Constant, Expr, tensor_type
from relay_lite.ops.creation import Full, Ones, Zeros
from relay_lite.ops.elementwise import Add, Clip, Divide, Multiply, Subtract
from relay_lite.ops.movement import BroadcastTo
from relay_lite.runtime.dtypes import FLOATS
from relay_lite.transform.effects import pure_pass
from relay_lite.transform.expand import expanding
from relay_lite.transform.manager import Pass
from relay_lite.transform.rewrite import rewrite
from relay_lite.transform.simplify import EXACT_RULES


def SimplifyExpr() -> Pass:
    """Merges chains of reshapes, transposes, casts and clips, drops `+ 0` and `* 1`, makes the
    `_like` operators concrete, and gathers the constants of a sum or a product."""
    make_concrete = expanding(lambda name: name.endswith("_like"))
    rules = *EXACT_RULES, make_concrete, _drop_neutral, _merge_clips, _gather_constants
    return pure_pass("SimplifyExpr", 0, lambda function, _: rewrite(function, *rules))


def DivToMul() -> Pass:
    """Turns division by a float constant into multiplication by its reciprocal."""
    return pure_pass("DivToMul", 0, lambda function, _: rewrite(function, _multiply_instead))


def _is_all(e: Expr, number: int) -> bool:
    match e:
        case Constant(data) | Call(Full(dtype="") | BroadcastTo(), [Constant(data)]):
            return bool((np.asarray(data) == number).all())
        case Call(Zeros() | Ones() as filled):
            return filled.value == number
    return False


def _drop_neutral(e: Expr) -> Expr | None:
    """x + 0, x - 0, x * 1 and x / 1 -> x, broadcast as the other operand would have."""
    if not isinstance(e, Call) or not isinstance(e.attrs, Add | Subtract | Multiply | Divide):
        return None
    neutral, t = int(isinstance(e.attrs, Multiply | Divide)), tensor_type(e)
    orders = [e.args, e.args[::-1]] if isinstance(e.attrs, Add | Multiply) else [e.args]
    for x, other in orders:
        if _is_all(other, neutral) and (t.is_static or tensor_type(other).rank == 0):
            if x.checked_type == t:
                return x
            if tensor_type(x).is_static:
                return BroadcastTo(t.concrete_shape)(x)
    return None


def _merge_clips(e: Expr) -> Expr | None:
    """clip(clip(x)) -> clip(x), where the two ranges meet."""
    match e:
        case Call(Clip(low, high), [Call(Clip(inner_low, inner_high), [x])]):
            low, high = max(inner_low, low), min(inner_high, high)
            return Clip(low, high)(x) if low <= high else None
    return None


def _gather_constants(e: Expr) -> Expr | None:
    """(x + a) + b -> x + (a + b), for constants; likewise for products."""
    match e:
        case Call(Add() | Multiply() as op, [inner, Constant(b)] | [Constant(b), inner]):
            match inner:
                case Call(same, [x, Constant(a)] | [Constant(a), x]) if same == op:
                    try:
                        with np.errstate(all="raise"):
                            both = np.asarray(op.reference(np.asarray(a), np.asarray(b)))
                    except (FloatingPointError, ValueError):
                        return None
                    is_small = both.size <= max(np.size(a), np.size(b))
                    return op(x, Constant(both)) if is_small else None
    return None


def _multiply_instead(e: Expr) -> Expr | None:
    match e:
        case Call(Divide(), [x, Constant(divisor)]) if divisor.dtype in FLOATS:
            try:
                with np.errstate(all="raise"):
                    return x * Constant(np.asarray(1 / np.asarray(divisor)))
            except FloatingPointError:
                return None
    return None
