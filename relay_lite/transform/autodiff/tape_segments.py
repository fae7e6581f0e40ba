"""Cutting a function's operator calls into *segments*, each of which is one step on the tape.

A segment has one result, its root. The adjoints of its other calls never leave the step, so they
need no cells, and can be fused.
"""

from typing import TypeGuard

from relay_lite.ir.analysis import ATOMS, nodes
from relay_lite.ir.expr import Call, Constant, Expr, Function, Let, Op, Tuple
from relay_lite.ir.scopes import Scopes
from relay_lite.ir.types import TensorType
from relay_lite.transform.autodiff.tuples import has_floats, leaf_types


def is_operator_call(node: Expr) -> TypeGuard[Call]:
    """An annotation on more than tensors is not one. It passes a dual along like any value."""
    if not (isinstance(node, Call) and isinstance(node.op, Op)):
        return False
    is_on_tensors = all(isinstance(t, TensorType) for t in leaf_types(node.checked_type))
    return is_on_tensors or not node.attrs.is_annotation


class TapeSegments:
    def __init__(self, function: Function, scopes: Scopes) -> None:
        self.aliases: dict[Expr, Expr] = {}
        """The variables that only name a call or a constant."""
        self.root_of: dict[Expr, Expr] = {}
        """For each call that may both depend on a parameter and have an adjoint."""
        self.passed_on: set[Expr] = set()
        """What is needed as a dual."""

        for let in scopes.blocks:
            if isinstance(let, Let) and let.var.checked_type == let.value.checked_type:
                if is_operator_call(value := self.source(let.value)) or isinstance(value, Constant):
                    self.aliases[let.var] = value
        order = [node for node in nodes(function) if not isinstance(node, ATOMS)]
        self._varying: set[Expr] = set()
        for call in filter(is_operator_call, order):
            if has_floats(call) and any(map(self._may_vary, self._operands(call))):
                self._varying.add(call)

        for node in reversed(order):
            if is_operator_call(node):
                for operand in self._operands(node):
                    if not is_operator_call(operand):
                        self.passed_on.add(operand)
                    elif node in self.root_of:
                        is_near = scopes.home[operand].region is scopes.home[node].region
                        can_join = is_near and not operand.attrs.is_effect
                        self._join(operand, self.root_of[node] if can_join else operand)
            elif node in self.passed_on or not isinstance(node, Tuple):
                is_alias = isinstance(node, Let) and node.var in self.aliases
                for used, _ in list(scopes.uses_by(node))[is_alias:]:
                    self.passed_on.add(used := self.source(used))
                    self._join(used, used)

    def source(self, node: Expr) -> Expr:
        return self.aliases.get(node, node)

    def _operands(self, call: Call) -> list[Expr]:
        spread = (arg.fields if isinstance(arg, Tuple) else [arg] for arg in call.args)
        return [self.source(part) for parts in spread for part in parts]

    def _may_vary(self, node: Expr) -> bool:
        if is_operator_call(node) or isinstance(node, Constant):
            return node in self._varying
        return has_floats(node)

    def _join(self, node: Expr, root: Expr) -> None:
        """A call that two segments use is the root of its own."""
        if node in self._varying:
            self.root_of[node] = root if self.root_of.get(node, root) is root else node
