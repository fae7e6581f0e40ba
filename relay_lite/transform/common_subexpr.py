"""Computing equal pure nodes once."""

from collections.abc import Callable

from relay_lite.ir.analysis import nodes
from relay_lite.ir.equality import label
from relay_lite.ir.expr import Call, Constant, Expr, Function, Op, Tuple, TupleGetItem, tensor_type
from relay_lite.ir.module import IRModule
from relay_lite.ir.scopes import Scopes
from relay_lite.transform.contents import contents
from relay_lite.transform.effects import pure_pass
from relay_lite.transform.manager import Pass
from relay_lite.transform.rewrite import rewrite

_COMPARED_ELEMENTS = 16
"""Constants up to this size are compared by content, and larger ones by identity."""


def EliminateCommonSubexpr(fskip: Callable[[Expr], bool] | None = None) -> Pass:
    """Merges equal operator calls, tuples and projections, except those that `fskip` picks."""

    def run(function: Function, mod: IRModule) -> Function:
        scopes = None if contents(function).is_dataflow else Scopes(function)
        first: dict[object, Expr] = {}
        earlier: dict[Expr, Expr] = {}
        for node in nodes(function):
            if _is_mergeable(node) and not (fskip and fskip(node)):
                # Merging across regions would lift work, and its errors, out of a branch.
                region = scopes.home[node].region if scopes and type(node) is not Constant else None
                operands = tuple(map(earlier.get, children := node.children(), children))
                original = first.setdefault((region, type(node), label(node), operands), node)
                if original is not node:
                    earlier[node] = original
        # Merging small constants gains nothing by itself.
        is_worth_it = not all(isinstance(node, Constant) for node in earlier)
        return rewrite(function, substitute=earlier) if is_worth_it else function

    return pure_pass("EliminateCommonSubexpr", 3, run)


def is_compared_by_content(node: Expr) -> bool:
    return isinstance(node, Constant) and tensor_type(node).size <= _COMPARED_ELEMENTS


def _is_mergeable(node: Expr) -> bool:
    if isinstance(node, Call):
        return isinstance(node.op, Op) and not node.attrs.is_effect
    return isinstance(node, Tuple | TupleGetItem) or is_compared_by_content(node)
