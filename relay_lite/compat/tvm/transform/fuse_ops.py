"""Grouping operator calls as Relay did, for those who run `FuseOps` themselves.

A node's *sink* is its immediate post-dominator. The node may join its sink's group, and brings all
that lies between them. The compiler undoes these groups, and makes its own.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import attrs

from relay_lite.compat.tvm.op_patterns import OpPattern
from relay_lite.ir.analysis import nodes
from relay_lite.ir.expr import Call, Constant, Expr, Function, Op, Tuple, TupleGetItem, tensor_type
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import TensorType, is_dynamic
from relay_lite.ops.annotation import StopFusion
from relay_lite.ops.dynamic import ValueDependent
from relay_lite.ops.movement import Reshaping
from relay_lite.transform.effects import pure_pass
from relay_lite.transform.fuse import is_operator_call, kernel_call
from relay_lite.transform.manager import Pass, PassContext, is_primitive
from relay_lite.transform.rewrite import rewrite

_MOST_NODES = 256
_FUSED_SCALARS = "int32", "int64", "float32", "float64", "bool"


def FuseOps(fuse_opt_level: int = -1) -> Pass:
    """Turns operator calls into calls of functions with `Primitive=1`, by Relay's rules.

    The level defaults to the context's. At level 0 each call is a group of its own.
    """

    def run(function: Function, mod: IRModule) -> Function:
        if is_primitive(function):
            return function
        context, grouping = PassContext.current(), _DominatorTree(function)
        if (context.opt_level if fuse_opt_level == -1 else fuse_opt_level) > 0:
            grouping.fuse(context.config.get("relay.FuseOps.max_depth", _MOST_NODES))
        return rewrite(function, substitute=dict(grouping.replacements()))

    return pure_pass("FuseOps", 0, run)


def _is_tensor(node: Expr) -> bool:
    return not isinstance(node, Op) and isinstance(node.checked_type, TensorType)


def _kind(node: Expr) -> OpPattern:
    match node:
        case Call(op=Op() as op) if is_operator_call(node):
            is_shaped_by_values = isinstance(node.attrs, ValueDependent)
            if not (is_shaped_by_values and is_dynamic(node.checked_type)):
                return OpPattern(op.get_attr("TOpPattern"))
        case Constant(data) if not data.shape and data.dtype in _FUSED_SCALARS:
            return OpPattern.ELEMWISE
        case Tuple():
            return OpPattern.TUPLE
        case TupleGetItem(whole):
            if all(isinstance(t, TensorType) for t in whole.checked_type.children()):
                return OpPattern.INJECTIVE
    return OpPattern.OPAQUE


def _edge(operand: Expr, user: Expr) -> OpPattern | None:
    """How `user` reads `operand`. With None, the operand must be a value of its own."""
    kind = _kind(user)
    if isinstance(user, Call):
        if kind == OpPattern.BROADCAST and _is_tensor(operand) and _is_tensor(user):
            if tensor_type(operand).shape == tensor_type(user).shape:
                return OpPattern.ELEMWISE
        return kind
    is_field = kind == OpPattern.TUPLE and _is_tensor(operand)
    return OpPattern.INJECTIVE if is_field or kind == OpPattern.INJECTIVE else None


@attrs.define(eq=False)
class _DominatorNode:
    """A node's place in the tree of post-dominators."""

    node: Expr
    kind: OpPattern
    users: list["_DominatorNode"] = attrs.Factory(list)
    sink: "_DominatorNode | None" = None
    path_kind: OpPattern = OpPattern.ELEMWISE
    """The highest kind of edge on the way to the sink."""
    depth: int = 0
    joined: "_DominatorNode | None" = None
    """With None it is the root of its group, and has the group's kind and size."""
    size: int = 1

    @property
    def root(self) -> "_DominatorNode":
        root = self
        while root.joined:
            root = root.joined
        if self.joined:
            self.joined = root
        return root

    def find_sink(self, edges: Sequence[OpPattern]) -> None:
        sink, kind = self.users[0], max(edges)
        for other in self.users[1:]:
            while sink is not other:
                sink, other = (sink, other) if sink.depth >= other.depth else (other, sink)
                if sink.sink is None:
                    return
                sink, kind = sink.sink, max(kind, sink.path_kind)
        self.sink, self.path_kind, self.depth = sink, kind, sink.depth + 1


class _DominatorTree:
    def __init__(self, function: Function) -> None:
        def children(node: Expr) -> Sequence[Expr]:
            return () if is_primitive(node) else node.children()

        order = list(nodes(function, children))
        self.places = {node: _DominatorNode(node, _kind(node)) for node in order}
        edges: dict[Expr, list[OpPattern | None]] = defaultdict(list)
        for user in order:
            for operand in children(user):
                self.places[operand].users.append(self.places[user])
                edges[operand].append(_edge(operand, user))
        for node in reversed(order):
            kinds = [kind for kind in edges[node] if kind is not None]
            if kinds and len(kinds) == len(edges[node]) and not isinstance(node, Op):
                self.places[node].find_sink(kinds)

    def fuse(self, most_nodes: int) -> None:
        for turn in range(3):
            for place in self.places.values():
                if place.joined is None and place.sink and (limits := _limits(place, turn)):
                    self.try_to_fuse(place, place.sink, *limits, most_nodes)

    def try_to_fuse(
        self,
        place: _DominatorNode,
        sink: _DominatorNode,
        between: OpPattern,
        at_sink: OpPattern,
        most_nodes: int,
    ) -> None:
        target = sink.root
        if target.kind > at_sink:
            return
        seen, pending, groups = {place, sink}, [place], {place, target}
        size = place.size + target.size
        while pending and size <= most_nodes:
            for user in pending.pop().users:
                if user not in seen:
                    if user.root.kind > between:
                        return
                    size += user.root.size * (user.root not in groups)
                    groups.add(user.root)
                    seen.add(user)
                    pending.append(user)
        if size <= most_nodes:
            for group in groups - {target}:
                group.joined = target
            target.size = size
            if place.kind == OpPattern.OUT_ELEMWISE_FUSABLE:
                target.kind = OpPattern.OUT_ELEMWISE_FUSABLE

    def replacements(self) -> Iterator[tuple[Expr, Expr]]:
        groups: dict[Expr, set[Expr]] = defaultdict(set)
        for node, place in self.places.items():
            groups[place.root.node].add(node)
        for root, members in groups.items():
            calls = [node for node in members if isinstance(node, Call) and is_operator_call(node)]
            if calls:
                only_reshapes = all(isinstance(call.attrs, Reshaping) for call in calls)
                extra = {"relay.reshape_only": 1} if only_reshapes else {}
                yield root, kernel_call(root, members.__contains__, **extra)
            elif isinstance(root, Call) and isinstance(root.attrs, StopFusion):
                yield root, root.args[0]


def _limits(place: _DominatorNode, turn: int) -> tuple[OpPattern, OpPattern] | None:
    """If it may fuse in this turn: the highest kinds that may lie between, and be the sink's."""
    assert place.sink
    if isinstance(place.sink.node, Tuple):
        # The fields follow only once their tuple has joined its user.
        is_due = turn == 2 and place.kind <= OpPattern.INJECTIVE
        return (OpPattern.INJECTIVE, OpPattern.INJECTIVE) if is_due else None
    is_anchor = place.kind == OpPattern.OUT_ELEMWISE_FUSABLE
    if is_anchor and turn == 0 and place.path_kind == OpPattern.ELEMWISE:
        return OpPattern.BROADCAST, OpPattern.BROADCAST
    if place.kind <= OpPattern.BROADCAST and turn < 2 and place.path_kind <= OpPattern.COMM_REDUCE:
        return OpPattern.INJECTIVE, OpPattern.OUT_ELEMWISE_FUSABLE
    if place.kind in (OpPattern.INJECTIVE, OpPattern.TUPLE) and turn == 1:
        return OpPattern.INJECTIVE, OpPattern.INJECTIVE
    return None
