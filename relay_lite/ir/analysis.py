"""Questions about an expression's nodes and variables."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator

from relay_lite._walk import post_order
from relay_lite.ir.adt import Constructor, Match
from relay_lite.ir.expr import Constant, Expr, Function, GlobalVar, Let, Op, Tuple, Var

ATOMS = (Var, Constant, GlobalVar, Op, Constructor)
"""The nodes that take no evaluating, and so belong to no scope."""
_BINDING = (Function, Let, Match)


def nodes(
    expr: Expr,
    children: Callable[[Expr], Iterable[Expr]] = lambda node: node.children(),
    skip: Container[Expr] = (),
) -> Iterator[Expr]:
    """Each node of `expr` once, in evaluation order. Those in `skip` are not entered."""
    return post_order(expr, children, skip)


def post_order_visit(expr: Expr, fvisit: Callable[[Expr], object]) -> None:
    """Calls `fvisit` once on each node, operands first."""
    for node in nodes(expr):
        fvisit(node)


def use_counts(expr: Expr) -> Counter[Expr]:
    """How many times each node is another's child."""
    return Counter(child for node in nodes(expr) for child in node.children())


def binders(node: Expr) -> tuple[Var, ...]:
    """The variables that this very node binds."""
    match node:
        case Function():
            return node.params
        case Let():
            return (node.var,)
        case Match():
            return tuple(var for clause in node.clauses for var in clause.lhs.variables())
    return ()


def all_vars(expr: Expr) -> list[Var]:
    """Every variable, in order of first appearance."""
    return [node for node in nodes(expr) if isinstance(node, Var)]


def _bound_by(some: Iterable[Expr]) -> set[Var]:
    """The variables that these very nodes bind."""
    return {var for node in some if isinstance(node, _BINDING) for var in binders(node)}


def bound_vars(expr: Expr) -> list[Var]:
    """The variables that a parameter list, a `let` or a pattern binds."""
    bound = _bound_by(order := list(nodes(expr)))
    return [node for node in order if isinstance(node, Var) and node in bound]


def free_vars(expr: Expr) -> list[Var]:
    """The variables that nothing in `expr` binds, in order of first appearance."""
    bound = _bound_by(order := list(nodes(expr)))
    return [node for node in order if isinstance(node, Var) and node not in bound]


def global_vars(expr: Expr) -> list[GlobalVar]:
    return [node for node in nodes(expr) if isinstance(node, GlobalVar)]


def check_constant(expr: Expr) -> bool:
    """Whether `expr` is a constant, or nested tuples of constants."""
    return all(isinstance(node, Constant | Tuple) for node in nodes(expr))
