"""Einsum, as diagonals, sums and a batched matrix product for each pair of operands."""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

import attrs

from relay_lite import op
from relay_lite.errors import TypeCheckError
from relay_lite.frontend.onnx import extents
from relay_lite.frontend.onnx.extents import Extent, as_scalar, reshaped
from relay_lite.frontend.onnx.grids import (
    counted,
)
from relay_lite.frontend.onnx.node import Node, converts
from relay_lite.ir import dims
from relay_lite.ir.expr import Expr, tensor_type

_Label: TypeAlias = str | int
"""A letter, or an axis under the ellipsis, counted from its end."""


@attrs.frozen(eq=False)
class _Term:
    value: Expr
    labels: tuple[_Label, ...]


@converts("Einsum")
def _einsum(node: Node) -> Expr:
    inputs, output = _parsed(node.attribute("equation"), [tensor_type(x).rank for x in node.inputs])
    sizes: dict[_Label, Extent] = {}
    for position, labels in enumerate(inputs):
        for label, extent in zip(labels, node.shape(position), strict=True):
            (sizes[label],) = extents.common_shape([sizes.get(label, 1)], [extent])
    terms = [_distinct(x, labels, sizes) for x, labels in zip(node.inputs, inputs, strict=True)]

    def kept(*group: _Term) -> set[_Label]:
        others = (term.labels for term in terms if term not in group)
        return {label for term in group for label in term.labels} & set(output).union(*others)

    def bulk(pair: tuple[_Term, _Term]) -> int:
        return math.prod(_typical(sizes[label]) for label in kept(*pair))

    while len(terms) > 1:
        a, b = min(((a, b) for n, b in enumerate(terms) for a in terms[:n]), key=bulk)
        product = _product(_summed(a, kept(a)), _summed(b, kept(b)), kept(a, b), sizes)
        terms = [product, *(term for term in terms if term not in (a, b))]
    return _arranged(_summed(terms[0], set(output)), output)


def _typical(extent: Extent) -> int:
    return dims.typical(dims.of_factor("any") if isinstance(extent, Expr) else extent)


def _parsed(equation: str, ranks: Sequence[int]) -> tuple[list[list[_Label]], list[_Label]]:
    """The labels of each operand's axes, and those of the result's."""
    problem = TypeCheckError(f"equation {equation!r} does not fit operands of ranks {list(ranks)}")
    left, arrow, right = equation.replace(" ", "").partition("->")

    def labels_of(text: str, hidden: int) -> list[_Label]:
        before, dots, after = text.partition("...")
        if not all(letter.isalpha() for letter in before + after):
            raise problem
        return [*before, *range(-hidden if dots else 0, 0), *after]

    texts = left.split(",")
    inputs = [labels_of(t, rank - len(t) + 3) for t, rank in zip(texts, ranks, strict=False)]
    counts = Counter(label for labels in inputs for label in labels)
    if not arrow:
        right = "..." + "".join(sorted(x for x in counts if isinstance(x, str) and counts[x] == 1))
    output = labels_of(right, sum(isinstance(label, int) for label in counts))
    fits = len(texts) == len(ranks) and list(map(len, inputs)) == list(ranks)
    if not fits or len(counts.keys() & output) != len(output):
        raise problem
    return inputs, output


def _arranged(term: _Term, labels: Sequence[_Label]) -> Expr:
    return op.transpose(term.value, [term.labels.index(label) for label in labels])


def _distinct(x: Expr, labels: Sequence[_Label], sizes: dict[_Label, Extent]) -> _Term:
    """An operand with axes of the full size, and only the diagonal where a label repeats."""
    shape = [sizes[label] for label in labels]
    if list(extents.extents_of(x)) != shape:
        x = extents.broadcast(x, shape)
    for label, count in Counter(labels).items():
        if count > 1:
            order = sorted(range(len(labels)), key=[other == label for other in labels].__getitem__)
            labels, size = [labels[axis] for axis in order[: 1 - count]], sizes[label]
            merged = [*(sizes[other] for other in labels[:-1]), extents.product([size] * count)]
            step = functools.reduce(
                extents.plus, (extents.product([size] * n) for n in range(count))
            )
            x = op.take(
                reshaped(op.transpose(x, order), merged), counted(size) * as_scalar(step), -1
            )
    return _Term(x, tuple(labels))


def _summed(term: _Term, kept: set[_Label]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    labels = tuple(label for label in term.labels if label in kept)
    return _Term(op.sum(term.value, axes), labels) if axes else term


def _product(a: _Term, b: _Term, kept: set[_Label], sizes: dict[_Label, Extent]) -> _Term:
    batch = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label in b.labels and label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]

    def matrices(term: _Term, own: list[_Label]) -> Expr:
        shape = [extents.product([sizes[x] for x in group]) for group in (batch, own, inner)]
        return reshaped(_arranged(term, batch + own + inner), shape)

    multiply = op.nn.batch_matmul if inner else _outer
    labels = (*batch, *rows, *columns)
    result = multiply(matrices(a, rows), matrices(b, columns))
    return _Term(reshaped(result, [sizes[label] for label in labels]), labels)


def _outer(a: Expr, b: Expr) -> Expr:
    return a * op.transpose(b, (0, 2, 1))
