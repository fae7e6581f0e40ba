"""Relay's basic block normal form, in which no node is shared between two scopes."""

from collections.abc import Container

from relay_lite.errors import TypeCheckError
from relay_lite.ir.expr import Expr, Function
from relay_lite.ir.scopes import Scopes
from relay_lite.ir.span import located
from relay_lite.transform.effects import pin_effects
from relay_lite.transform.manager import FunctionPass, Pass, PassInfo
from relay_lite.transform.normal_forms import LetInserter


def ToBasicBlockNormalForm() -> Pass:
    """Binds the nodes that a branch, a clause or a function shares with the code around it."""
    info = PassInfo("ToBasicBlockNormalForm", 1)
    return FunctionPass(info, lambda function, mod, context: in_basic_blocks(function))


def in_basic_blocks(function: Function) -> Function:
    if not _shared_between_scopes(function):
        return function
    function = pin_effects(function)  # Or what is bound could overtake what is not.
    shared: Container[Expr] = _shared_between_scopes(function)
    return LetInserter(function, shared.__contains__).function()


def check_basic_block_normal_form(expr: Expr) -> bool:
    """True, or else an error that shows a node which is shared between scopes."""
    for node in _shared_between_scopes(expr):
        problem = f"this is not in basic block normal form, since several scopes share\n{node!r}"
        raise TypeCheckError(located(problem, node.span))
    return True


def _shared_between_scopes(root: Expr) -> dict[Expr, None]:
    scopes = Scopes(root)
    return dict.fromkeys(
        used
        for node in scopes.home
        for used, block in scopes.uses_by(node)
        if used in scopes.home and scopes.home[used].region is not block.region
    )
