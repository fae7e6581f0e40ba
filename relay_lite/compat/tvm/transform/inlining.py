"""Relay's passes that inline only some calls. The compiler inlines all that it can."""

from relay_lite.ir.analysis import global_vars
from relay_lite.ir.expr import Expr, Function, GlobalVar
from relay_lite.ir.module import IRModule
from relay_lite.transform.effects import Purity, pinned_if_need_be, pure_pass
from relay_lite.transform.inline import external_compiler, inlined, never_recursive
from relay_lite.transform.manager import Pass, PassContext, PassInfo, is_primitive


def Inline() -> Pass:
    """Inlines the globals that have the attribute `Inline=1`, unless they recurse through such
    globals alone or are meant for another compiler, and drops those that this leaves unused."""

    def run(mod: IRModule, context: PassContext) -> IRModule:
        own = {var: f for var, f in mod.functions.items() if not external_compiler(f)}
        chosen = {var: f for var, f in own.items() if f.attrs.get("Inline")}
        pinned = {var: pinned_if_need_be(chosen[var], mod) for var in never_recursive(chosen)}
        called = {var for function in mod.functions.values() for var in global_vars(function)}
        functions = {
            var: inlined(pinned_if_need_be(f, mod), pinned.get, Purity.within(f, mod))
            if any(callee in pinned for callee in global_vars(f))
            else f
            for var, f in mod.functions.items()
        }
        used = {GlobalVar("main")}.union(*map(global_vars, functions.values()))
        dropped = (pinned.keys() & called) - used
        kept = {var: f for var, f in functions.items() if var not in dropped}
        return IRModule(kept, mod.type_definitions)

    return Pass(PassInfo("InlineGlobals", 1), run)


def DefuseOps() -> Pass:
    """Replaces each call of a kernel by the operator calls within it."""

    def run(function: Function, mod: IRModule) -> Function:
        def definition(op: Expr) -> Expr | None:
            return op if is_primitive(op) and not external_compiler(op) else None

        return inlined(function, definition, Purity.within(function, mod))

    return pure_pass("DefuseOps", 3, run)
