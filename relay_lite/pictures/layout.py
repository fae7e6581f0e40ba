"""A layered layout of a directed acyclic graph, from the top down, in O(n log n).

Nodes go into layers, sweeps order each layer by the mean position of its neighbours, and nodes are
then aligned with their median neighbours, after Brandes and Köpf. An edge takes a place in each
layer that it crosses, which could cost quadratic time. So the edges from one node share their
places, and `far_edges` names those that should be cut rather than drawn.
"""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import attrs

from relay_lite._walk import post_order

LONGEST_EDGE = 24
"""In layers, from a node or from its previous user."""
_SWEEPS = 4
_BOX_GAP, _EDGE_GAP = 22, 12

Neighbours: TypeAlias = Sequence[Sequence[int]]
_Layers: TypeAlias = list[list[int]]


@attrs.frozen
class GraphLayout:
    """Its nodes are those that were given, and then the places where edges cross layers."""

    levels: list[int]
    xs: list[float]
    above: list[list[int]]
    """For each node, where its edges come from in the layer above it."""


def levels_of(sources: Neighbours) -> list[int]:
    """Each node is numbered after its sources. It goes just above its first user."""
    levels: list[int] = []
    for own in sources:
        levels.append(max((levels[source] + 1 for source in own), default=0))
    first_use: dict[int, int] = {}
    for node in reversed(range(len(sources))):
        levels[node] = first_use.get(node, levels[node] + 1) - 1
        for source in sources[node]:
            first_use[source] = min(first_use.get(source, levels[node]), levels[node])
    return levels


def far_edges(sources: Neighbours, levels: Sequence[int]) -> set[tuple[int, int]]:
    """Each as its source and its user."""
    reach, far = list(levels), set()
    for node in sorted(range(len(sources)), key=levels.__getitem__):
        for source in sources[node]:
            if levels[node] - reach[source] > LONGEST_EDGE:
                far.add((source, node))
            else:
                reach[source] = levels[node]
    return far


def lay_out(
    sources: Neighbours, levels: Sequence[int], extents: Sequence[tuple[float, float]]
) -> GraphLayout:
    """`extents` say how far each node reaches to the left and to the right of its x."""
    levels, count = list(levels), len(sources)
    above: list[list[int]] = [[] for _ in sources]
    trunks = [[node] for node in range(count)]
    for node, own in enumerate(sources):
        for source in own:
            trunk, distance = trunks[source], levels[node] - levels[source]
            while len(trunk) < distance:
                above.append([trunk[-1]])
                levels.append(levels[trunk[-1]] + 1)
                trunk.append(len(above) - 1)
            above[node].append(trunk[distance - 1])
    below: list[list[int]] = [[] for _ in above]
    for node, own in enumerate(above):
        for source in own:
            below[source].append(node)
    margins = [(left + _BOX_GAP / 2, right + _BOX_GAP / 2) for left, right in extents]
    margins += [(_EDGE_GAP / 2, _EDGE_GAP / 2)] * (len(above) - count)
    layers = _ordered(levels, above, below)
    return GraphLayout(levels, _balanced(layers, above, below, margins, count), above)


def _positions(layers: Sequence[Sequence[int]]) -> dict[int, int]:
    return {node: position for layer in layers for position, node in enumerate(layer)}


def _ordered(levels: Sequence[int], above: Neighbours, below: Neighbours) -> _Layers:
    """The first order is depth first from the results, which follows the order of operands."""
    layers: _Layers = [[] for _ in range(max(levels) + 1)]
    sinks = [node for node, users in enumerate(below) if not users]
    for node in post_order(-1, lambda node: sinks if node < 0 else above[node]):
        if node >= 0:
            layers[levels[node]].append(node)
    best, fewest = [list(layer) for layer in layers], _crossings(layers, above)
    for sweep in range(2 * _SWEEPS):
        if not fewest:
            break
        order, neighbours = (layers[::-1], below) if sweep % 2 else (layers, above)
        for fixed, layer in itertools.pairwise(order):
            at = _positions([fixed])
            means = {n: sum(at[m] for m in own) / len(own) for n in layer if (own := neighbours[n])}
            moving = iter(sorted(means, key=means.__getitem__))
            layer[:] = [next(moving) if node in means else node for node in layer]
        if (crossings := _crossings(layers, above)) < fewest:
            best, fewest = [list(layer) for layer in layers], crossings
    return best


def _crossings(layers: _Layers, above: Neighbours) -> int:
    at, total = _positions(layers), 0
    for layer in layers[1:]:
        starts: list[int] = []  # Of the edges so far. A new one crosses those to its right.
        for start in (start for node in layer for start in sorted(at[n] for n in above[node])):
            total += len(starts) - bisect.bisect(starts, start)
            bisect.insort(starts, start)
    return total


def _conflicts(layers: _Layers, above: Neighbours, count: int) -> Iterator[frozenset[int]]:
    """The edges that cross the middle of a long one, which has the better claim to be straight."""
    at = _positions(layers)
    for upper, layer in itertools.pairwise(layers):
        left, waiting = 0, []
        for node in layer:
            waiting.append(node)
            is_inner = node >= count and above[node][0] >= count
            if is_inner or node == layer[-1]:
                right = at[above[node][0]] if is_inner else len(upper)
                for user in waiting:
                    crossing = (s for s in above[user] if not left <= at[s] <= right)
                    yield from (frozenset((s, user)) for s in crossing if min(s, user) < count)
                left, waiting = right, []


def _balanced(
    layers: _Layers,
    above: Neighbours,
    below: Neighbours,
    margins: Sequence[tuple[float, float]],
    count: int,
) -> list[float]:
    """Of four layouts, each packed towards one corner, a node takes its two middle positions."""
    conflicts, found = set(_conflicts(layers, above, count)), []
    for rows, neighbours in (layers, above), (layers[::-1], below):
        for side in 1, -1:
            mirrored = [row[::side] for row in rows]
            roots = _aligned(mirrored, neighbours, conflicts, count)
            xs = _packed(mirrored, roots, [each[::side] for each in margins])
            found.append((side, [side * x for x in xs]))
    narrowest = min((xs for _, xs in found), key=lambda xs: max(xs) - min(xs))
    shifted = []
    for side, xs in found:
        shift = min(narrowest) - min(xs) if side > 0 else max(narrowest) - max(xs)
        shifted.append([x + shift for x in xs])
    return [sum(sorted(four)[1:3]) / 2 for four in zip(*shifted, strict=True)]


def _aligned(
    layers: _Layers, neighbours: Neighbours, conflicts: set[frozenset[int]], count: int
) -> list[int]:
    """For each node, the first of the column that it joins."""
    at, roots = _positions(layers), list(range(len(neighbours)))
    for layer in layers:
        taken = -1
        for node in layer:
            near = sorted(set(neighbours[node]), key=at.__getitem__)
            if node >= count:  # An edge runs straight past the users that branch off it.
                near = [other for other in near if other >= count] or near
            for median in near[(len(near) - 1) // 2 : len(near) // 2 + 1]:
                if at[median] > taken and frozenset((median, node)) not in conflicts:
                    roots[node], taken = roots[median], at[median]
                    break
    return roots


def _packed(
    layers: _Layers, roots: Sequence[int], margins: Sequence[Sequence[float]]
) -> list[float]:
    """Columns go as far left as they can, and then close up to their neighbours on the right."""
    lefts: dict[int, list[tuple[int, float]]] = {root: [] for root in roots}
    for layer in layers:
        for left, right in itertools.pairwise(layer):
            lefts[roots[right]].append((roots[left], margins[left][1] + margins[right][0]))
    order = list(post_order(-1, lambda n: lefts if n < 0 else (left for left, _ in lefts[n])))[:-1]
    xs: dict[int, float] = {}
    for root in order:
        xs[root] = max((xs[left] + gap for left, gap in lefts[root]), default=0)
    limits: dict[int, float] = {}
    for root in reversed(order):
        xs[root] = limits.get(root, xs[root])
        for left, gap in lefts[root]:
            limits[left] = min(limits.get(left, xs[root]), xs[root] - gap)
    return [xs[root] for root in roots]
