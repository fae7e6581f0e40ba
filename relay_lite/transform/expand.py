"""Replacing composite operators by the simpler ones that their declarations give."""

from collections.abc import Callable

from relay_lite.ir.expr import Call, Expr, Op
from relay_lite.ops.composite import Abbreviation
from relay_lite.ops.declaration import Operator
from relay_lite.ops.nn.activations import BiasAdd
from relay_lite.transform.effects import pure_pass
from relay_lite.transform.manager import Pass
from relay_lite.transform.rewrite import Rule, rewrite
from relay_lite.transform.simplify import project_tuple


def expanding(picks: Callable[[Operator], bool]) -> Rule:
    """The rule that expands the operators that it picks."""

    def expand(e: Expr) -> Expr | None:
        if isinstance(e, Call) and isinstance(e.op, Op) and picks(e.attrs):
            expansion: Expr | None = e.attrs.expand(*e.args)
            return expansion
        return None

    return expand


def _spell_out(e: Expr) -> Expr | None:
    match e:
        case Call(Abbreviation() as op, args):
            return op.spelled_out(*args)
    return None


def _expansion(name: str, level: int, *rules: Rule) -> Pass:
    return pure_pass(name, level, lambda function, _: rewrite(function, *rules, project_tuple))


def SimplifyInference() -> Pass:
    """Turns the norms into arithmetic, and drops dropout."""
    return simplifying_inference()


def simplifying_inference(*first: Rule) -> Pass:
    rules = *first, expanding(lambda op: op.is_for_training), _spell_out
    return _expansion("SimplifyInference", 0, *rules)


def CanonicalizeOps() -> Pass:
    """Turns `nn.bias_add` into `expand_dims` and `add`."""
    return _expansion("CanonicalizeOps", 3, expanding(lambda op: isinstance(op, BiasAdd)))


def ExpandComposites() -> Pass:
    """Leaves only the operators that have a lowering."""
    return _expansion("ExpandComposites", 0, expanding(lambda op: True))
