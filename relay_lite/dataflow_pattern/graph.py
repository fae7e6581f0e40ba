"""What matching needs to know of a whole expression. Each fact is worked out when first needed."""

import contextlib
import functools

from relay_lite.errors import TypeCheckError
from relay_lite.ir.analysis import free_vars, nodes
from relay_lite.ir.expr import Expr, Function, Op, as_expr, type_if_known
from relay_lite.ir.module import IRModule
from relay_lite.ir.scopes import Block, Scopes
from relay_lite.ir.types import Type
from relay_lite.ops.evident import evident_type
from relay_lite.typecheck.infer import infer_types

_SUBJECT = "the expression"


def with_types(expr: Expr, mod: IRModule | None) -> Expr:
    """`expr` after inference. It may have free variables, and use the definitions of `mod`."""
    around = IRModule() if mod is None else mod.clone()
    around[_SUBJECT] = Function(free_vars(expr), expr)
    return infer_types(around)[_SUBJECT].body


class ExprGraph:
    """An expression, with the users, dominators, scopes and types of its nodes."""

    def __init__(self, root: Expr, mod: IRModule | None = None) -> None:
        self.root, self._mod = as_expr(root), mod

    @functools.cached_property
    def order(self) -> list[Expr]:
        return list(nodes(self.root))

    @functools.cached_property
    def users(self) -> dict[Expr, list[Expr]]:
        found: dict[Expr, list[Expr]] = {node: [] for node in self.order}
        for node in self.order:
            for child in node.children():
                found[child].append(node)
        return found

    @functools.cached_property
    def scopes(self) -> Scopes:
        return Scopes(self.root)

    def dominates(self, later: Expr, earlier: Expr) -> bool:
        """Whether every way from `earlier` to the root passes through `later`."""
        return self._dominator_tree[later].holds(self._dominator_tree[earlier])

    @functools.cached_property
    def _dominator_tree(self) -> dict[Expr, Block]:
        """The tree is made of `Block`s, since those find an ancestor in logarithmic time."""
        tree = {self.root: Block(self.root, None)}
        for node in reversed(self.order[:-1]):
            above = (tree[user] for user in self.users[node])
            tree[node] = Block(node, functools.reduce(Block.common_ancestor, above))
        return tree

    def type_of(self, node: Expr) -> Type | None:
        """The node's type, which is inferred if need be. An operator has none."""
        if isinstance(node, Op):
            return None
        if known := type_if_known(node) or evident_type(node):
            return known
        if node not in self._inferred:
            self._inferred.update(self._types_within(node))
        return self._inferred[node]

    @functools.cached_property
    def _inferred(self) -> dict[Expr, Type | None]:
        # A part can have a type though the whole has none, such as beside an untyped variable.
        with contextlib.suppress(TypeCheckError):
            return self._types_within(self.root)
        return {}

    def _types_within(self, expr: Expr) -> dict[Expr, Type | None]:
        copies = {expr: with_types(expr, self._mod)}
        for node in reversed(list(nodes(expr))):
            copies.update(zip(node.children(), copies[node].children(), strict=True))
        return {node: type_if_known(copy) for node, copy in copies.items()}
