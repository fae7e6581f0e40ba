"""Inlining functions and pure `let`s, which leaves a program without recursion as one graph."""

import contextlib
import functools
import graphlib
from collections.abc import Callable

import attrs

from relay_lite.ir.analysis import ATOMS, bound_vars, global_vars, nodes
from relay_lite.ir.expr import Call, Expr, Function, GlobalVar, Let, Var, type_if_known, typed
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import Type, instantiate
from relay_lite.transform.effects import Purity, is_effect, pin_effects
from relay_lite.transform.manager import Pass, PassContext, PassInfo
from relay_lite.transform.rewrite import rewrite
from relay_lite.transform.simplify import project_tuple


def InlineEverything() -> Pass:
    """In `main`, replaces each call of a known function by its body, unless the function leads to
    recursion, and each pure `let` by sharing. Kernels are undone too, to be fused afresh."""

    def run(mod: IRModule, context: PassContext) -> IRModule:
        pinned = {var: pin_effects(mod[var]) for var in _never_recursive(mod)}

        def inline_call(e: Expr) -> Expr | None:
            if not isinstance(e, Call):
                return None
            callee = pinned.get(e.op) if isinstance(e.op, GlobalVar) else e.op
            return _applied(callee, e) if isinstance(callee, Function) else None

        is_pure = Purity()
        main = pin_effects(mod["main"])
        mod["main"] = rewrite(
            main, inline_call, project_tuple, inline=lambda var, value: is_pure(value)
        )
        return mod

    return Pass(PassInfo("InlineEverything", 0), run)


def _never_recursive(mod: IRModule) -> list[GlobalVar]:
    """The globals from which no cycle of calls can be reached."""
    sorter = graphlib.TopologicalSorter({var: global_vars(f) for var, f in mod.functions.items()})
    with contextlib.suppress(graphlib.CycleError):
        sorter.prepare()  # Even then it yields all that no cycle blocks.
    found: list[GlobalVar] = []
    while ready := sorter.get_ready():
        found += ready
        sorter.done(*ready)
    return found


def _applied(function: Function, call: Call) -> Expr:
    """The body of a fresh copy of `function`, under `let`s that bind the call's arguments."""
    specialize = functools.partial(instantiate, params=function.type_params, args=call.type_args)
    copy = _with_fresh_variables(function, specialize)
    body = copy.body
    for param, arg in reversed(list(zip(copy.params, call.args, strict=True))):
        body = Let(param, arg, body)
    return body


def _with_fresh_variables(function: Function, specialize: Callable[[Type], Type]) -> Function:
    copies: dict[Expr, Expr] = {}
    for var in bound_vars(function):
        fresh = Var(var.name_hint, specialize(var.checked_type), var.span)
        copies[var] = typed(fresh, fresh.type_annotation)
    for node in nodes(function, skip=set(copies)):
        children = [copies[child] for child in node.children()]
        known = None if isinstance(node, ATOMS) else specialize(node.checked_type)
        is_same = children == list(node.children()) and known == type_if_known(node)
        # An effect is copied even if it names no variable, or two calls would share it.
        if known is None or (is_same and not is_effect(node)):
            copies[node] = node
            continue
        copy = node.with_children(children)
        if isinstance(copy, Function):
            copy = attrs.evolve(copy, ret_type=known.children()[-1])
        elif isinstance(copy, Call):
            copy = attrs.evolve(copy, type_args=map(specialize, copy.type_args))
        copies[node] = typed(copy, known)
    result = copies[function]
    assert isinstance(result, Function)
    return result
