"""The last step of inference: checking what the equations gave, and writing it on the nodes."""

import functools
import operator
from collections.abc import Mapping, Sequence

import attrs

from relay_lite.ir import expr
from relay_lite.ir.adt import Constructor
from relay_lite.ir.analysis import binders
from relay_lite.ir.expr import Call, Expr, Function, GlobalVar, Op, Var, type_if_known, typed
from relay_lite.ir.scopes import Block, Scopes
from relay_lite.ir.types import Type, bound_dim_names, dim_names, forgetting
from relay_lite.typecheck.checker import Checker, type_error

_AS_THEY_ARE = (expr.Constant, Op)


def _described(node: Expr) -> str:
    return f"%{node.name_hint}" if isinstance(node, Var) else "this"


class Solution:
    """One function's types, once every function of the module has been walked."""

    def __init__(self, checker: Checker) -> None:
        self._checker, self._unifier = checker, checker.unifier
        for node, generic, holes in checker.early_instances:
            mentioned = {id(v) for hole in holes for v in self._unifier.resolve(hole).free_vars}
            if not mentioned.isdisjoint(map(id, generic.type_params)):
                problem = f"this uses {generic} before its type is known"
                raise type_error(node, f"{problem}; annotate its parameters")
        self._dim_names = functools.cache(dim_names)
        unknown = []
        for node, t in checker.types.items():
            if t.has_holes:
                t = checker.types[node] = self._unifier.resolve(t)
                if t.has_holes and not isinstance(node, GlobalVar | Constructor):
                    unknown.append(node)
        # Variables first, since the user can annotate them, and functions last.
        for node in sorted(unknown, key=lambda n: isinstance(n, Function) - isinstance(n, Var)):
            self._final(checker.types[node], node)
        self.signature = self._final(checker.types[checker.function], checker.function)

    def _final(self, t: Type, node: Expr) -> Type:
        if t.has_holes and (t := self._unifier.resolve(t)).has_holes:
            problem = f"cannot infer the type of {_described(node)}"
            raise type_error(node, f"{problem}; annotate it (known so far: {t})")
        # A name means one size only where a parameter binds it. Elsewhere it is `Any`.
        if t.has_dynamic_dims and (names := self._dim_names(t)):
            if unbound := names - self._bound_dims[node]:
                return forgetting(unbound, t)
        return t

    @functools.cached_property
    def _bound_dims(self) -> dict[Expr, set[str]]:
        """The symbols that each node's type may mention."""
        scopes, types = self._checker.scopes, self._checker.types
        within: dict[Block, set[str]] = {scopes.top: set()}
        found: dict[Expr, set[str]] = {}
        for node, blocks in scopes.blocks.items():  # Outer ones come first.
            names = within[scopes.home[node]]
            if isinstance(node, Function):
                params = (self._unifier.resolve(types[param]) for param in node.params)
                found[node] = names = names | bound_dim_names(params)
            within.update(dict.fromkeys(blocks, names))
            found.update(dict.fromkeys(binders(node), names))
        return {node: within[home] for node, home in scopes.home.items()} | found

    def typed_function(self, typed_vars: Mapping[GlobalVar, GlobalVar]) -> Function:
        rebuilt: dict[Expr, Expr] = {}
        types, is_generic = self._checker.types, False
        for node in self._checker.scopes.nodes:
            if isinstance(node, _AS_THEY_ARE):
                rebuilt[node] = node
            elif isinstance(node, GlobalVar):
                rebuilt[node] = typed_vars[node]
            elif isinstance(node, Constructor):
                rebuilt[node] = self._checker.mod.get_constructor(node.tag)
            else:
                known = self._final(types[node], node)
                is_generic = is_generic or bool(known.free_vars)
                if isinstance(node, Var):
                    rebuilt[node] = self._typed_var(node, known)
                else:
                    children = list(map(rebuilt.__getitem__, node.children()))
                    rebuilt[node] = self._typed(node, children, known)
        if is_generic:
            _check_type_scopes(self._checker.scopes, rebuilt)
        result = rebuilt[self._checker.function]
        assert isinstance(result, Function)
        return result

    def _annotation(self, written: Type | None, known: Type) -> Type:
        """What the user wrote keeps even the names that nothing binds."""
        is_kept = written is not None and written.has_dynamic_dims and not written.has_holes
        return written if written and is_kept else known

    def _typed_var(self, var: Var, known: Type) -> Var:
        annotation = self._annotation(var.type_annotation, known)
        is_right = var.type_annotation is annotation or var.type_annotation == annotation
        if not is_right or type_if_known(var) not in (None, known):
            var = attrs.evolve(var, type_annotation=annotation)
        return typed(var, known)

    def _typed(self, node: Expr, children: Sequence[Expr], known: Type) -> Expr:
        former = type_if_known(node)
        is_right = (
            former is not None
            and former == known
            and all(map(operator.is_, children, node.children()))
        )
        if isinstance(node, Call):
            if isinstance(node.op, Op) and node.attrs.symbols:
                for name in sorted(node.attrs.symbols - self._bound_dims[node]):
                    problem = f"no parameter of a function around this has a dimension named {name}"
                    raise type_error(node, f"{node.op}: {problem}")
            elif (type_args := self._checker.type_args.get(node)) and not (
                is_right and node.type_args
            ):
                type_args = [self._final(t, node) for t in type_args]
                return typed(
                    Call(children[-1], children[:-1], node.attrs, type_args, node.span), known
                )
        elif isinstance(node, Function) and not (is_right and node.ret_type):
            ret_type = self._annotation(node.ret_type, known.children()[-1])
            *params, body = children
            return typed(attrs.evolve(node, params=params, body=body, ret_type=ret_type), known)
        return node if is_right else typed(node.with_children(children), known)


def _check_type_scopes(scopes: Scopes, rebuilt: Mapping[Expr, Expr]) -> None:
    """A type parameter must not outlive its function. It could, by way of a reference."""
    in_scope: dict[Block, frozenset[int]] = {scopes.top: frozenset()}

    def check(node: Expr, block: Block) -> None:
        known = rebuilt[node].checked_type
        for var in known.free_vars:
            if id(var) not in in_scope[block]:
                problem = f"the type of {_described(node)}, {known}, uses {var}"
                raise type_error(node, f"{problem} outside its function")

    for node, blocks in scopes.blocks.items():  # Outer ones come first.
        own = frozenset(map(id, node.type_params if isinstance(node, Function) else ()))
        in_scope.update(dict.fromkeys(blocks, in_scope[scopes.home[node]] | own))
        for var in binders(node):
            check(var, blocks[0])
    for node, home in scopes.home.items():
        check(node, home)
