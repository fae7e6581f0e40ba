"""The recipe for `einsum`."""

import math
from typing import Any

import numpy as np

from relay_lite import ops
from relay_lite.ir.types import TensorType
from relay_lite.runtime.dtypes import NUMBERS, Array
from relay_lite.testing.generate.graph import RandomGraph
from relay_lite.testing.oracle import bounds
from relay_lite.testing.oracle.bounds import Bounds
from relay_lite.testing.oracle.interval import Interval, hull
from relay_lite.testing.registry import recipe


def _contracted(op: ops.Einsum, value: Array, xs: list[Interval]) -> Any:
    """Factors may be taken out of a sum, and multiplied in any order."""
    if not xs[0].is_float:
        return bounds.inexact_is_open(op, value, xs)
    sizes = [np.abs(x.value.astype(np.float64)) for x in xs]
    greatest = [np.asarray(size + x.error) for size, x in zip(sizes, xs, strict=True)]
    if not all(x.size for x in sizes):  # An empty sum is 0, but 0 times an infinity is not.
        return Bounds(*hull([value, -value], any(not (x < 1e9).all() for x in greatest)))
    reach = op.reference([np.asarray(np.maximum(each, 1)) for each in greatest])
    extents: Any = op.extents([TensorType(x.shape) for x in sizes])
    terms = min(math.prod(extents.values()) // value.size, bounds.LONGEST_FLOAT32_SUM * len(xs))
    steps = terms + 8 * len(xs)
    return bounds.sum_of_terms(value, op.reference(sizes), op.reference(greatest), reach, steps)


@recipe("einsum", bound=_contracted)
def _einsum(op: Any, g: RandomGraph) -> None:
    letters = "abcD"[: g.number(1, 4)]
    *extents, hidden = g.shape(len(letters) + 1, min(g.budget, 20_000))
    sizes, dtype = dict(zip(letters, extents, strict=True)), g.dtype(NUMBERS)
    texts, operands = [], []
    for _ in range(g.pick([2, 2, 2, 1, 3, 4])):
        labels = g.shuffled(letters)[: g.number(0, 3)]
        own = {label: 1 if g.one_in(12) else sizes[label] for label in labels}
        if labels and math.prod(own.values()) * own[labels[0]] <= g.budget and g.one_in(4):
            labels.insert(g.number(0, len(labels)), labels[0])
        if g.one_in(4):
            labels.insert(g.number(0, len(labels)), "...")
        texts.append("".join(labels))
        operands.append(g.operand([dtype], shape=tuple(own.get(x, hidden) for x in labels)))
    used = [label for label in (*letters, "...") if label in "".join(texts)]
    result = "" if g.one_in(4) else "->" + "".join(g.shuffled(g.some(used)))
    g.add(op(",".join(texts) + result), operands)
