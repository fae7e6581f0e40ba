"""The normal forms, which differ in how much is bound by `let`s and how much is only shared."""

from collections.abc import Callable

import attrs

from relay_lite._walk import Task, each, run_task
from relay_lite.ir.adt import Match
from relay_lite.ir.analysis import ATOMS, nodes
from relay_lite.ir.expr import Call, Constant, Expr, Function, Let, Op, Var
from relay_lite.ir.module import IRModule
from relay_lite.ir.scopes import Block, Scopes, operands
from relay_lite.transform.effects import Purity, pure_pass
from relay_lite.transform.manager import FunctionPass, Pass, PassInfo, is_primitive
from relay_lite.transform.rewrite import rewrite


def ToANormalForm() -> Pass:
    """Binds every constant and compound node with a `let`, where and when it runs."""

    def run(function: Function, mod: IRModule, context: object) -> Function:
        return LetInserter(function, lambda node: True).function()

    return FunctionPass(PassInfo("ToANormalForm", 1), run)


def ToGraphNormalForm() -> Pass:
    """Replaces `let`s by sharing, but for those of effects and of recursive functions."""

    def run(function: Function, mod: IRModule) -> Function:
        is_pure = Purity.within(function, mod)
        return rewrite(function, inline=lambda var, value: is_pure(value))

    return pure_pass("ToGraphNormalForm", 1, run)


def _needs_literals(node: Expr) -> bool:
    return isinstance(node, Call) and isinstance(node.op, Op) and node.attrs.reads_constants


def _bindable_constants(node: Expr) -> list[Expr]:
    return [] if _needs_literals(node) else [x for x in operands(node) if isinstance(x, Constant)]


@attrs.define
class _LetChain:
    """A body or a branch, whose nested `let`s become one chain."""

    bindings: list[tuple[Var, Expr]] = attrs.Factory(list)
    constants: dict[Expr, Expr] = attrs.Factory(dict)


class LetInserter:
    """Walks a function in the order that it runs, and binds the nodes that `wants` picks."""

    def __init__(self, root: Function, wants: Callable[[Expr], bool]) -> None:
        self.root, self.wants, self.scopes = root, wants, Scopes(root)
        self.built: dict[Expr, Expr] = {}
        self.position = {node: at for at, node in enumerate(nodes(root))}

    def function(self) -> Function:
        result = run_task(self.rebuilt(self.root, _LetChain()))
        assert isinstance(result, Function)
        return result

    def region(self, block: Block) -> Task[Expr]:
        body: Expr = yield self.block(block, region := _LetChain())
        for var, value in reversed(region.bindings):
            body = Let(var, value, body, value.span)
        return body

    def block(self, block: Block, region: _LetChain, name: Var | None = None) -> Task[Expr]:
        """What stands for the block's result. It is bound to `name`, if there is one."""
        constants = [x for node in block.steps for x in _bindable_constants(node)]
        for node in sorted([*block.steps, *constants], key=self.position.__getitem__):
            if isinstance(node, Constant):
                self.operand(node, region)
                continue
            if isinstance(node, Let):
                value, body = self.scopes.blocks[node]
                yield self.block(value, region, node.var)
                self.built[node] = yield self.block(body, region)
                if self.wants(node) and not isinstance(self.built[node], ATOMS):
                    self.built[node] = self.bound(self.built[node], region)
                continue
            built = self.built[node] = yield self.rebuilt(node, region)
            # A `let`'s body may share its value, whose type can tell more or less than the name's.
            if name is not None and node is block.result:
                if isinstance(node, Function) or name.checked_type == node.checked_type:
                    self.built[node] = self.bound(built, region, name)
                    return name
            if self.wants(node) and not is_primitive(node):
                self.built[node] = self.bound(built, region)
        if name is None:
            return self.operand(block.result, region)
        return self.bound(self.built.get(block.result, block.result), region, name)

    def rebuilt(self, node: Expr, region: _LetChain) -> Task[Expr]:
        if is_primitive(node):
            return node
        parts = [
            x if _needs_literals(node) and isinstance(x, Constant) else self.operand(x, region)
            for x in operands(node)
        ]
        bodies = yield each(map(self.region, self.scopes.blocks.get(node, ())))
        if isinstance(node, Match):
            for clause, body in zip(node.clauses, bodies, strict=True):
                parts += [*clause.lhs.variables(), body]
            return node.with_children(parts)
        leading = node.params if isinstance(node, Function) else parts
        return node.with_children([*leading, *bodies])

    def operand(self, node: Expr, region: _LetChain) -> Expr:
        if not (isinstance(node, Constant) and self.wants(node)):
            return self.built.get(node, node)
        if node not in region.constants:
            region.constants[node] = self.bound(node, region)
        return region.constants[node]

    def bound(self, value: Expr, region: _LetChain, name: Var | None = None) -> Var:
        region.bindings.append((name := name or Var("x", span=value.span), value))
        return name
