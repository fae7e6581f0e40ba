"""Questions about the type variables of an expression or a type."""

from collections.abc import Iterator

from relay_lite._walk import post_order
from relay_lite.ir.adt import Constructor
from relay_lite.ir.analysis import nodes
from relay_lite.ir.expr import Call, Expr, Function, Op, Var
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import FuncType, Type, TypeVar


def annotations(node: Expr) -> tuple[Type | None, ...]:
    """The places where this very node can have a type written."""
    match node:
        case Var():
            return (node.type_annotation,)
        case Function():
            return (node.ret_type,)
        case Call() if not isinstance(node.op, Op):
            return node.type_args
    return ()


def written_types(expr: Expr) -> Iterator[Type]:
    return (t for node in nodes(expr) for t in annotations(node) if t is not None)


def _occurrences(root: Expr | Type, mod: IRModule | None) -> Iterator[tuple[TypeVar, bool]]:
    """Each mention of a type variable, and whether it is the one that binds it."""

    def parts(node: Expr | Type) -> list[Expr | Type]:
        written = annotations(node) if isinstance(node, Expr) else ()
        return [*node.children(), *filter(None, written)]

    # By identity, since types that differ only in the names of their parameters are equal.
    found = {id(root): root}

    def keys(key: int) -> list[int]:
        found.update((id(part), part) for part in parts(found[key]))
        return list(map(id, parts(found[key])))

    for node in map(found.get, post_order(id(root), keys)):
        if isinstance(node, TypeVar):
            yield node, False
        elif isinstance(node, Function | FuncType):
            yield from ((var, True) for var in node.type_params)
        elif isinstance(node, Constructor) and mod is not None and node.belong_to in mod:
            yield from ((var, True) for var in mod[node.belong_to].type_vars)


def all_type_vars(expr: Expr | Type, mod: IRModule | None = None) -> list[TypeVar]:
    """Every type variable, in order of first appearance. With `mod`, a constructor binds those of
    its data type."""
    return list({id(var): var for var, _ in _occurrences(expr, mod)}.values())


def bound_type_vars(expr: Expr | Type, mod: IRModule | None = None) -> list[TypeVar]:
    return list({id(var): var for var, binds in _occurrences(expr, mod) if binds}.values())


def free_type_vars(expr: Expr | Type, mod: IRModule | None = None) -> list[TypeVar]:
    bound = set(map(id, bound_type_vars(expr, mod)))
    return [var for var in all_type_vars(expr, mod) if id(var) not in bound]
