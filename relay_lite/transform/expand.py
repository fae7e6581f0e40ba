"""Replacing composite operators by the simpler ones that their declarations give."""

from collections.abc import Callable

import numpy as np

from relay_lite.ir.expr import Call, Constant, Expr, Op, tensor_type
from relay_lite.ops.elementwise import Cast, Sqrt
from relay_lite.ops.movement import along_axis
from relay_lite.ops.normalization import LayerNorm
from relay_lite.ops.reduction import Mean
from relay_lite.transform.effects import pure_pass
from relay_lite.transform.manager import Pass
from relay_lite.transform.rewrite import Rule, rewrite
from relay_lite.transform.simplify import project_tuple

_FOR_TRAINING = (
    "nn.batch_norm",
    "nn.dropout",
    "nn.group_norm",
    "nn.instance_norm",
    "nn.l2_normalize",
)


def expanding(picks: Callable[[str], bool]) -> Rule:
    """The rule that expands the operators whose names it picks."""

    def expand(e: Expr) -> Expr | None:
        if isinstance(e, Call) and isinstance(e.op, Op) and picks(e.op.name):
            expansion: Expr | None = e.attrs.expand(*e.args)
            return expansion
        return None

    return expand


def _expansion(name: str, level: int, *rules: Rule) -> Pass:
    return pure_pass(name, level, lambda function, _: rewrite(function, *rules, project_tuple))


def SimplifyInference() -> Pass:
    """Turns the norms into arithmetic, and drops dropout."""
    return simplifying_inference()


def simplifying_inference(*first: Rule) -> Pass:
    rules = *first, expanding(_FOR_TRAINING.__contains__), _spell_out_layer_norm
    return _expansion("SimplifyInference", 0, *rules)


def CanonicalizeOps() -> Pass:
    """Turns `nn.bias_add` into `expand_dims` and `add`."""
    return _expansion("CanonicalizeOps", 3, expanding("nn.bias_add".__eq__))


def ExpandComposites() -> Pass:
    """Leaves only the operators that have a lowering."""
    return _expansion("ExpandComposites", 0, expanding(lambda name: True))


def _spell_out_layer_norm(e: Expr) -> Expr | None:
    """It has a kernel, and so no expansion. The compiler recognises this form again."""
    if not (isinstance(e, Call) and isinstance(norm := e.attrs, LayerNorm)):
        return None
    t = tensor_type(e)
    dtype = "float32" if t.dtype == "float16" else t.dtype
    x, gamma, beta = (arg if dtype == t.dtype else Cast(dtype)(arg) for arg in e.args)
    mean = Mean((norm.axis,), keepdims=True)
    centered = x - mean(x)
    result = centered / Sqrt()(mean(centered * centered) + Constant(np.array(norm.epsilon, dtype)))
    result = result * along_axis(gamma, norm.axis, t.rank) if norm.scale else result
    result = result + along_axis(beta, norm.axis, t.rank) if norm.center else result
    return result if dtype == t.dtype else Cast(t.dtype)(result)
