"""Base classes for users' own analyses and rewrites, written recursively as in Relay."""

import contextvars
import sys
from collections.abc import Callable
from typing import Any

from relay_lite.errors import ArgumentError, UnsupportedError
from relay_lite.ir import adt, expr
from relay_lite.ir.expr import Expr

_METHODS: dict[type, str] = {
    expr.Function: "visit_function",
    expr.Call: "visit_call",
    expr.Let: "visit_let",
    expr.Var: "visit_var",
    expr.GlobalVar: "visit_global_var",
    expr.If: "visit_if",
    expr.Tuple: "visit_tuple",
    expr.TupleGetItem: "visit_tuple_getitem",
    expr.Constant: "visit_constant",
    expr.Op: "visit_op",
    expr.RefCreate: "visit_ref_create",
    expr.RefRead: "visit_ref_read",
    expr.RefWrite: "visit_ref_write",
    adt.Constructor: "visit_constructor",
    adt.Match: "visit_match",
}
_SPARE_FRAMES = 250


def _call_with_stack_room(method: Callable[[Expr], Any], node: Expr) -> Any:
    """`method(node)`, on a new thread's empty stack if this thread's is nearly full.

    A subclass decides whether and when children are visited, so its recursion cannot be turned into
    a loop. The caller waits, so only one thread runs at a time.
    """
    try:
        sys._getframe(max(sys.getrecursionlimit() - _SPARE_FRAMES, _SPARE_FRAMES // 4))
    except ValueError:
        pass
    else:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(contextvars.copy_context().run, method, node).result()
    return method(node)


class ExprFunctor:
    """`visit` calls the method for a node's kind, such as `visit_call`, once for each node."""

    def __init__(self) -> None:
        self.memo_map: dict[Expr, Any] = {}

    def visit(self, expr: Expr) -> Any:
        if type(expr) not in _METHODS:
            raise ArgumentError(f"can only visit an expression, not a {type(expr).__name__}")
        if expr not in self.memo_map:
            method = getattr(self, _METHODS[type(expr)])
            self.memo_map[expr] = _call_with_stack_room(method, expr)
        return self.memo_map[expr]

    def _visit_default(self, node: Expr) -> Any:
        raise UnsupportedError(f"{type(self).__name__} does not define {_METHODS[type(node)]}")

    def _dispatch_default(self, node: Any) -> Any:
        return self._visit_default(node)

    visit_function = visit_call = visit_let = visit_var = visit_global_var = _dispatch_default
    visit_if = visit_tuple = visit_tuple_getitem = visit_constant = visit_op = _dispatch_default
    visit_ref_create = visit_ref_read = visit_ref_write = _dispatch_default
    visit_constructor = visit_match = _dispatch_default


class ExprVisitor(ExprFunctor):
    """Visits every node. A call's operator comes before its arguments."""

    def _visit_default(self, node: Expr) -> None:
        children = node.children()
        if isinstance(node, expr.Call):
            children = (node.op, *node.args)
        elif isinstance(node, adt.Match):
            children = (node.data, *(clause.rhs for clause in node.clauses))
        for child in children:
            self.visit(child)


class ExprMutator(ExprFunctor):
    """Rebuilds each node from its visited children, or keeps it if none of them changed."""

    def _visit_default(self, node: Expr) -> Expr:
        if isinstance(node, expr.Call):
            *args, op = node.children()
            new_op = self.visit(op)
            children = [*(self.visit(arg) for arg in args), new_op]
        else:
            children = [self.visit(child) for child in node.children()]
        return node if children == list(node.children()) else node.with_children(children)
