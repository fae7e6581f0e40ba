"""Type inference for a module. A function is inferred again only if it, or the type of something
that it uses, has changed."""

import weakref
from collections.abc import Iterable

import attrs

from relay_lite._walk import collector_paused, post_order
from relay_lite.ir.adt import TypeData
from relay_lite.ir.expr import Function, GlobalVar, type_if_known, typed
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import FuncType, Type
from relay_lite.typecheck.checker import Checker
from relay_lite.typecheck.declarations import Declarations
from relay_lite.typecheck.kinds import check_data_type
from relay_lite.typecheck.solution import Solution
from relay_lite.typecheck.unify import Unifier


@attrs.frozen
class _Assumptions:
    """What a function's types were inferred from, besides the function itself."""

    globals: list[GlobalVar]
    data_types: frozenset[TypeData]

    def hold_in(self, mod: IRModule, data_types: frozenset[TypeData]) -> bool:
        return self.data_types <= data_types and all(
            var in mod and _declared_type(mod[var]) == var.checked_type for var in self.globals
        )


_INFERRED: weakref.WeakKeyDictionary[Function, _Assumptions] = weakref.WeakKeyDictionary()


def _declared_type(function: Function) -> Type | None:
    if function in _INFERRED:
        return function.checked_type
    params = [t for param in function.params if (t := param.type_annotation) is not None]
    if function.ret_type is None or len(params) < len(function.params):
        return None
    return FuncType(params, function.ret_type, function.type_params)


@collector_paused()
def infer_types(mod: IRModule) -> IRModule:
    """A copy of `mod` in which every node has a type. Nodes that already had theirs are kept."""
    functions, data_types = mod.functions, frozenset(mod.type_definitions.values())
    for definition in mod.type_definitions.values():
        check_data_type(definition, mod)

    def type_of_global(var: GlobalVar) -> Type:
        return checkers[var].type_of(mod[var]) if var in checkers else mod[var].checked_type

    declarations, unifier = Declarations(mod), Unifier()
    checkers = {
        var: Checker(mod, declarations, unifier, function, type_of_global)
        for var, function in functions.items()
        if function not in _INFERRED or not _INFERRED[function].hold_in(mod, data_types)
    }

    def callees(var: GlobalVar | None) -> Iterable[GlobalVar]:
        return checkers if var is None else [g for g in checkers[var].globals if g in checkers]

    # Callees first, so that an error is found where it is rather than where it is felt.
    for callee in post_order(None, callees):
        if callee is not None:
            checkers[callee].check()

    solutions = {var: Solution(checker) for var, checker in checkers.items()}
    typed_vars = {}
    for var, function in functions.items():
        known = solutions[var].signature if var in solutions else function.checked_type
        is_right = type_if_known(var) == known
        typed_vars[var] = var if is_right else typed(GlobalVar(var.name_hint), known)
    for var, solution in solutions.items():
        functions[var] = solution.typed_function(typed_vars)
        used = [typed_vars[callee] for callee in checkers[var].globals]
        _INFERRED[functions[var]] = _Assumptions(used, data_types)
    checkers.clear()  # They are in a cycle, which would keep the module's weights.
    by_typed_var = {typed_vars[var]: function for var, function in functions.items()}
    return IRModule(by_typed_var, mod.type_definitions, mod.attrs, pyfuncs=mod.pyfuncs)
