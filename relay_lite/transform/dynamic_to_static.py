"""Replacing operators that take their sizes as operands by those that have them as attributes."""

from relay_lite.ir.analysis import nodes
from relay_lite.ir.expr import Call, Constant, Expr, Function, Let
from relay_lite.ir.module import IRModule
from relay_lite.ops.dynamic import Twin
from relay_lite.transform.effects import pure_pass
from relay_lite.transform.fold_constant import FOLDING
from relay_lite.transform.fold_sizes import deciding
from relay_lite.transform.manager import Pass
from relay_lite.transform.rewrite import Rewriter, rebuilt, rewrite


def DynamicToStatic() -> Pass:
    """Makes each `dyn.` operator static whose sizes are constants, or fold to them."""
    decide = deciding(*FOLDING)

    def run(function: Function, mod: IRModule) -> Function:
        lets = (node for node in nodes(function) if isinstance(node, Let))
        values: dict[Expr, Expr] = {
            let.var: let.value
            for let in lets
            if not isinstance(let.value, Function)
            and let.var.checked_type == let.value.checked_type
        }
        fold = Rewriter(FOLDING, substitute=values)

        def make_static(e: Expr) -> Expr | None:
            if not (isinstance(e, Call) and isinstance(e.attrs, Twin)):
                return None
            data, sizes = e.args[: -e.attrs.lists], list(map(fold, e.args[-e.attrs.lists :]))
            if not all(isinstance(size, Constant) for size in sizes):
                return None
            return decide(rebuilt(e, [*data, *sizes, e.op]))

        return rewrite(function, make_static)

    return pure_pass("DynamicToStatic", 2, run)
