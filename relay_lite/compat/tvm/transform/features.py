"""Which parts of the language a program uses."""

import enum
from collections import Counter

from relay_lite.ir.analysis import ATOMS, nodes
from relay_lite.ir.expr import Expr, Function, Let, as_expr
from relay_lite.ir.module import IRModule
from relay_lite.ir.scopes import Scopes
from relay_lite.transform.manager import is_primitive


class Feature(enum.IntEnum):
    """A class of node, or else sharing (`fGraph`) or a local function that calls itself."""

    fVar = 0
    fGlobalVar = 1
    fConstant = 2
    fTuple = 3
    fTupleGetItem = 4
    fFunction = 5
    fOp = 6
    fCall = 7
    fLet = 8
    fIf = 9
    fRefCreate = 10
    fRefRead = 11
    fRefWrite = 12
    fConstructor = 13
    fMatch = 14
    fGraph = 15
    fLetRec = 16


def detect_feature(a: Expr | IRModule, b: Expr | IRModule | None = None) -> set[Feature]:
    """The features of an expression, of a module's functions, or of both."""
    found: set[Feature] = set()
    for given in (a,) if b is None else (a, b):
        for root in given.functions.values() if isinstance(given, IRModule) else [as_expr(given)]:
            found |= _features(root)
    return found


def _features(root: Expr) -> set[Feature]:
    def children(node: Expr) -> tuple[Expr, ...]:
        return () if is_primitive(node) else node.children()

    order = list(nodes(root, children))
    found = {Feature[f"f{type(node).__name__}"] for node in order}
    uses = Counter(child for node in order for child in children(node))
    if any(count > 1 and not isinstance(node, ATOMS) for node, count in uses.items()):
        found.add(Feature.fGraph)
    named = [node for node in order if isinstance(node, Let) and isinstance(node.value, Function)]
    captures = Scopes(root).captures if named else {}
    if any(let.var in captures[let.value] for let in named):
        found.add(Feature.fLetRec)
    return found
