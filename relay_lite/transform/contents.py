"""What a function contains. One walk finds it, and passes skip the work that cannot apply."""

from types import UnionType
from typing import NamedTuple
from weakref import WeakKeyDictionary

from relay_lite.ir import expr
from relay_lite.ir.analysis import nodes
from relay_lite.ir.expr import Call, Function, GlobalVar, Op
from relay_lite.ops.declaration import Operator

_DATAFLOW = expr.Var | expr.Constant | expr.Tuple | expr.TupleGetItem | Operator


class Contents(NamedTuple):
    kinds: frozenset[type]
    """The classes of the nodes in the body. A call of an operator counts as its declaration."""
    globals: list[GlobalVar]

    def has(self, kind: type | UnionType) -> bool:
        return any(issubclass(each, kind) for each in self.kinds)

    @property
    def is_dataflow(self) -> bool:
        """Whether the body only applies operators to values, with no binding, call or branch."""
        return all(issubclass(each, _DATAFLOW) for each in self.kinds)


_FOUND: WeakKeyDictionary[Function, Contents] = WeakKeyDictionary()


def contents(function: Function) -> Contents:
    if (found := _FOUND.get(function)) is None:
        order = list(nodes(function.body))
        kinds = {
            type(node.attrs if type(node) is Call and type(node.op) is Op else node)
            for node in order
        }
        named = [node for node in order if isinstance(node, GlobalVar)]
        found = _FOUND[function] = Contents(frozenset(kinds - {Op}), named)
    return found
