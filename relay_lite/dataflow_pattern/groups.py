"""Choosing the matches to act on, and rebuilding a graph around them."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import attrs

from relay_lite._walk import post_order
from relay_lite.dataflow_pattern import patterns
from relay_lite.dataflow_pattern.graph import ExprGraph
from relay_lite.dataflow_pattern.matcher import Matcher, NodeMap
from relay_lite.dataflow_pattern.patterns import DFPattern
from relay_lite.ir.analysis import nodes
from relay_lite.ir.expr import Call, Constant, Expr, Function, Op, type_if_known, typed
from relay_lite.ops.evident import evident_type

PARTITIONED = "PartitionedFromPattern"


@attrs.frozen(eq=False)
class MatchGroup:
    """One match, as the piece of the graph that it covers."""

    number: int
    """How many matches were found before it, whether or not they were taken."""
    node_map: NodeMap
    inputs: Sequence[Expr]
    """The values that flow in, in the order of the patterns that stand for them."""
    covered: Sequence[Expr]
    """The nodes from there on, operands first. The last is the root."""


def find_groups(pattern: DFPattern, graph: ExprGraph) -> dict[Expr, MatchGroup]:
    """The matches, by their roots. Later nodes choose first, and partitions are not searched."""
    parts = list(post_order(patterns.as_pattern(pattern), lambda part: part.children()))
    matcher, number = Matcher(graph), 0
    groups: dict[Expr, MatchGroup] = {}
    taken: set[Expr] = set()
    partitioned: set[Expr] = set()
    for node in reversed(graph.order):
        if isinstance(node, Function) and PARTITIONED in node.attrs:
            partitioned.update(nodes(node, skip=partitioned))
        if node in taken or node in partitioned or not (node_map := matcher.match(pattern, node)):
            continue
        inputs = dict.fromkeys(_inputs(parts, node_map))
        covered = list(nodes(node, _callee_first, skip=inputs))
        if covered and _stands_alone(covered, taken, graph):
            groups[node] = MatchGroup(number, node_map, list(inputs), covered)
            taken.update(covered)
        number += 1
    return groups


def _callee_first(node: Expr) -> Sequence[Expr]:
    return (node.op, *node.args) if isinstance(node, Call) else node.children()


def _inputs(parts: Sequence[DFPattern], node_map: NodeMap) -> Iterator[Expr]:
    """What the pattern's leaves matched. Operators, functions and the constants that it asks for
    are part of the match instead."""
    inside: set[Expr] = set()
    for part in parts:
        if isinstance(part, patterns.DominatorPattern) and part in node_map:
            inside.update(node_map[part.parent], node_map.get(part.path, ()))
        elif isinstance(part, patterns.FunctionPattern):
            inside.update(node for function in node_map.get(part, ()) for node in nodes(function))
    for part in parts:
        for node in node_map.get(part, ()):
            leaves: Sequence[Expr] = ()
            match part, node:
                case patterns.ConstantPattern() | patterns.ExprPattern(), Constant():
                    pass
                case patterns.CallPattern(args=None), Call(_, args):
                    leaves = args
                case patterns.TuplePattern(fields), _:
                    leaves = node.children() if fields is None else ()
                case _ if not part.children():
                    leaves = [node]
            yield from (e for e in leaves if e not in inside and not isinstance(e, Op | Function))


def _stands_alone(covered: Sequence[Expr], taken: set[Expr], graph: ExprGraph) -> bool:
    """Whether it overlaps no other match, and nothing outside it uses any value but its root's."""
    members = set(covered)
    inner = (node for node in covered[:-1] if not isinstance(node, Op | Function | Constant))
    return all(node not in taken and members.issuperset(graph.users[node]) for node in inner)


def with_new_children(node: Expr, new: Mapping[Expr, Expr]) -> Expr:
    """`node` over its children's replacements. It keeps its type if they keep theirs."""
    changed = [child for child in node.children() if new[child] != child]
    if not changed:
        return node
    result = node.with_children([new[child] for child in node.children()])
    is_alike = all(type_if_known(new[child]) == type_if_known(child) for child in changed)
    return typed(result, type_if_known(node)) if is_alike else result


def replace_groups(
    graph: ExprGraph,
    groups: Mapping[Expr, MatchGroup],
    replace: Callable[[MatchGroup, Mapping[Expr, Expr]], Expr],
) -> Expr:
    """The graph with `replace(group, new)` for each group's root, from the first to the last.

    `new` has what the root and all before it have become. Where the graph had types, so do the new
    nodes, as far as they follow without inference.
    """
    new: dict[Expr, Expr] = {}
    seen: set[Expr] = set()

    def put(old: Expr, replacement: Expr) -> None:
        new[old] = replacement
        if replacement is not old and type_if_known(old):
            for node in nodes(replacement, skip=seen):
                seen.add(node)
                typed(node, type_if_known(node) or evident_type(node))

    for node in graph.order:
        put(node, with_new_children(node, new))
        if node in groups:
            put(node, replace(groups[node], new))
    return new[graph.root]
