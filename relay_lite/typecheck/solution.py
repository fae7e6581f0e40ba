"""The last step of inference: checking what the equations gave, and writing it on the nodes."""

import functools
from collections.abc import Mapping, Sequence

import attrs

from relay_lite.ir import expr
from relay_lite.ir.adt import Constructor
from relay_lite.ir.analysis import binders, nodes
from relay_lite.ir.expr import Call, Expr, Function, GlobalVar, Op, Var, type_if_known, typed
from relay_lite.ir.scopes import Block, Scopes
from relay_lite.ir.types import Type, bound_dim_names, dim_names, forgetting
from relay_lite.typecheck.checker import Checker, type_error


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
        # Variables first, since the user can annotate them, and functions last.
        unknown = [node for node, t in checker.types.items() if self._unifier.holes([t])]
        unknown = [node for node in unknown if not isinstance(node, GlobalVar | Constructor)]
        for node in sorted(unknown, key=lambda n: isinstance(n, Function) - isinstance(n, Var)):
            self._final(checker.types[node], node)
        self.signature = self._final(checker.types[checker.function], checker.function)

    def _final(self, t: Type, node: Expr) -> Type:
        t = self._unifier.resolve(t)
        if t.has_holes:
            problem = f"cannot infer the type of {_described(node)}"
            raise type_error(node, f"{problem}; annotate it (known so far: {t})")
        # A name means one size only where a parameter binds it. Elsewhere it is `Any`.
        names = dim_names(t) if t.has_dynamic_dims else None
        return forgetting(names - self._bound_dims[node], t) if names else t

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
        for node in nodes(self._checker.function):
            if isinstance(node, Op | expr.Constant):
                rebuilt[node] = node
            elif isinstance(node, Constructor):
                rebuilt[node] = self._checker.mod.get_constructor(node.tag)
            elif isinstance(node, GlobalVar):
                rebuilt[node] = typed_vars[node]
            else:
                rebuilt[node] = self._typed(node, [rebuilt[child] for child in node.children()])
        _check_type_scopes(self._checker.scopes, rebuilt)
        result = rebuilt[self._checker.function]
        assert isinstance(result, Function)
        return result

    def _annotation(self, written: Type | None, known: Type) -> Type:
        """What the user wrote keeps even the names that nothing binds."""
        is_kept = written is not None and written.has_dynamic_dims and not written.has_holes
        return written if written and is_kept else known

    def _typed(self, node: Expr, children: Sequence[Expr]) -> Expr:
        known = self._final(self._checker.types[node], node)
        if isinstance(node, Call) and isinstance(node.op, Op) and node.attrs.symbols:
            for name in sorted(node.attrs.symbols - self._bound_dims[node]):
                problem = f"no parameter of a function around this has a dimension named {name}"
                raise type_error(node, f"{node.op}: {problem}")
        if isinstance(node, Var):
            annotation = self._annotation(node.type_annotation, known)
            if node.type_annotation != annotation or type_if_known(node) not in (None, known):
                node = attrs.evolve(node, type_annotation=annotation)
            return typed(node, known)
        unchanged = all(a is b for a, b in zip(children, node.children(), strict=True))
        lacks_annotation = isinstance(node, Function) and node.ret_type is None
        if isinstance(node, Call) and self._checker.type_args.get(node):
            lacks_annotation = not node.type_args
        if unchanged and type_if_known(node) == known and not lacks_annotation:
            return node
        result = node.with_children(children)
        if isinstance(result, Function):
            ret_type = self._annotation(result.ret_type, known.children()[-1])
            result = attrs.evolve(result, ret_type=ret_type)
        elif isinstance(result, Call) and (type_args := self._checker.type_args.get(node)):
            result = attrs.evolve(result, type_args=[self._final(t, node) for t in type_args])
        return typed(result, known)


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
