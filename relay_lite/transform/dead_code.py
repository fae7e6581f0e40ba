"""Removing what cannot affect the result."""

from collections.abc import Callable, Iterable, Sequence

from relay_lite._walk import post_order
from relay_lite.ir.analysis import nodes, use_counts
from relay_lite.ir.expr import Expr, Function, Let, RefCreate, RefRead, RefWrite
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import dim_names
from relay_lite.transform.contents import contents
from relay_lite.transform.effects import Purity, pure_pass
from relay_lite.transform.manager import Pass, PassContext, PassInfo
from relay_lite.transform.rewrite import rewrite


def DeadCodeElimination(inline_once: bool = False, ignore_impurity: bool = False) -> Pass:
    """Drops pure `let`s that nothing uses, and references that nothing reads.

    `inline_once` also inlines the pure `let`s that are used once. `ignore_impurity` takes every
    value for pure, which can change what a program does.
    """

    def run(function: Function, mod: IRModule) -> Function:
        if not contents(function).has(Let):
            return function
        is_pure = Purity(assumed=True) if ignore_impurity else Purity.within(function, mod)
        function = rewrite(function, substitute=_dead_lets(function, is_pure))
        if not inline_once:
            return function
        uses = use_counts(function)  # The binding counts as one.

        def can_move(value: Expr) -> bool:
            """Inside another function, a function's names could come to mean that one's."""
            literals = (n for n in nodes(value, skip=checked) if isinstance(n, Function))
            if any(dim_names(literal.checked_type) for literal in literals):
                return False
            checked.update(nodes(value, skip=checked))
            return is_pure(value)

        checked: set[Expr] = set()
        return rewrite(function, inline=lambda var, value: uses[var] == 2 and can_move(value))

    return pure_pass("DeadCodeElimination", 1, run)


def _dead_lets(function: Function, is_pure: Callable[[Expr], bool]) -> dict[Expr, Expr]:
    """Each `let` whose variable is unused, or used only by other dead values, with its body."""
    removable: dict[Expr, Let] = {}
    writes: dict[Expr, list[Expr]] = {}  # The writes to a reference matter only if it does.
    lets = [node for node in nodes(function) if isinstance(node, Let)]
    for let in reversed(lets):  # Outer ones come first.
        match let.value:
            case value if is_pure(value):
                pass
            case RefCreate(content) if is_pure(content):
                writes[let.var] = []
            case RefRead(ref) if is_pure(ref):
                pass
            case RefWrite(ref, content) if ref in writes and is_pure(content):
                writes[ref].append(let.var)
            case _:
                continue
        removable[let.var] = let

    def needs(node: Expr) -> Sequence[Expr]:
        if isinstance(node, Let) and node.var in removable:
            return [node.body]
        if node in removable:
            return [removable[node].value, *writes.get(node, ())]
        return node.children()

    live = set(nodes(function, needs))
    return {let: let.body for var, let in removable.items() if var not in live}


def RemoveUnusedFunctions(entry_functions: Iterable[str] | None = None) -> Pass:
    """Drops the globals that the entry functions, by default `main`, cannot reach."""
    entries = list(entry_functions or ["main"])

    def run(mod: IRModule, context: PassContext) -> IRModule:
        roots = [mod.get_global_var(name) for name in entries]
        reached = set(post_order(None, lambda var: contents(mod[var]).globals if var else roots))
        kept = {var: function for var, function in mod.functions.items() if var in reached}
        return IRModule(kept, mod.type_definitions)

    return Pass(PassInfo("RemoveUnusedFunctions", 1), run)
