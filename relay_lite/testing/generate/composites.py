"""How to draw a call of each operator that arranges, indexes or combines whole tensors."""

import math
from typing import Any

import numpy as np

from relay_lite.ops.nn.padding import PAD_MODES
from relay_lite.ops.scatter import REDUCTIONS
from relay_lite.runtime.dtypes import ALL, INTEGERS, NUMBERS, integer_range
from relay_lite.testing.generate.graph import MAX_RANK, DrawnTensor, Extents, RandomGraph
from relay_lite.testing.generate.recipes import SOME_AXES, divisor, pad_widths, recipe


def _narrowed(g: RandomGraph, shape: Extents) -> Extents:
    """A shape that broadcasts to this one."""
    return tuple(g.pick([n, n, 1]) for n in shape[g.number(0, len(shape)) * g.flag() :])


def _factors(g: RandomGraph, size: int, count: int) -> list[int]:
    shape = []
    for _ in range(count - 1):
        shape.append(divisor(g, size))
        size //= shape[-1]
    return g.shuffled([*shape, size])


def _copies(g: RandomGraph, bulk: int) -> int:
    return g.pick([n for n in (2, 3, 1, 2, 17) if n == 1 or n * bulk <= 4 * g.budget]) * (
        not g.one_in(20)
    )


# Shaped like another.


@recipe("full_like")
def _full_like(op: Any, g: RandomGraph) -> None:
    x = g.operand()
    g.add(op(), x, g.operand(g.pick([[x.dtype], ALL]), shape=()))


@recipe("broadcast_to_like")
def _broadcast_to_like(op: Any, g: RandomGraph) -> None:
    like = g.operand()
    g.add(op(), g.operand(shape=_narrowed(g, like.shape)), like)


@recipe("reshape_like")
def _reshape_like(op: Any, g: RandomGraph) -> None:
    x = g.operand()
    begin, end = sorted(g.number(0, x.rank) for _ in range(2)) if g.flag() else (0, x.rank)
    budget = MAX_RANK - x.rank + end - begin
    taken = (
        _factors(g, math.prod(x.shape[begin:end]), g.number(1, min(budget, 3))) if budget else []
    )
    before, after = [2] * g.flag(), [3] * g.flag()
    rhs_end = g.pick([-1, len(before + taken)]) if after else None
    declared = op(begin, None if end == x.rank and g.flag() else end, len(before), rhs_end)
    g.add(declared, x, g.operand(shape=(*before, *taken, *after)))


@recipe("slice_like")
def _slice_like(op: Any, g: RandomGraph) -> None:
    x = g.operand()
    shape = tuple(g.pick([n, g.number(n // 2, n)]) for n in x.shape[: g.number(1, MAX_RANK)])
    axes = [axis - x.rank * g.flag() for axis in g.some(range(len(shape)))]
    g.add(op(axes or None), x, g.operand(shape=shape))


@recipe("collapse_sum_like")
def _collapse_sum_like(op: Any, g: RandomGraph) -> None:
    x = g.operand()
    g.add(op(), x, g.operand(shape=_narrowed(g, x.shape)))


@recipe("collapse_sum_to")
def _collapse_sum_to(op: Any, g: RandomGraph) -> None:
    x = g.operand()
    shape = _narrowed(g, x.shape)
    g.add(op(shape, g.pick(["", x.dtype])), x, g.constant(shape, "int32"))


# Arrangement.


@recipe("contrib_reverse_reshape")
def _reverse_reshape(op: Any, g: RandomGraph) -> None:
    x = g.operand(ranks=SOME_AXES)
    if x.size and g.flag():
        codes = [[-1, 0], [-2], [-2, -3], [-1, 0, 0]][: x.rank + 1]
        g.add(op(g.pick(codes)), x)
    else:
        g.add(op(_factors(g, x.size, g.number(1, 3)), allowzero=True), x)


@recipe("stack")
def _stack(op: Any, g: RandomGraph) -> None:
    x = g.operand(ranks=range(MAX_RANK))
    others = [g.operand([x.dtype], shape=x.shape) for _ in range(g.number(0, 3))]
    g.add(op(g.number(-x.rank - 1, x.rank)), g.shuffled([x, *others]))


@recipe("repeat")
def _repeat(op: Any, g: RandomGraph) -> None:
    x = g.operand(ranks=SOME_AXES)
    g.add(op(_copies(g, x.bulk), g.axis(x)), x)


@recipe("tile")
def _tile(op: Any, g: RandomGraph) -> None:
    x, reps = g.operand(), list[int]()
    for _ in range(g.number(1, min(x.rank + 1, MAX_RANK))):
        reps.append(_copies(g, x.bulk * math.prod(n or 1 for n in reps)))
    g.add(op(g.shuffled(reps)), x)


@recipe("reverse")
def _reverse(op: Any, g: RandomGraph) -> None:
    x = g.operand(ranks=SOME_AXES)
    g.add(op(g.axis(x)), x)


@recipe("meshgrid")
def _meshgrid(op: Any, g: RandomGraph) -> None:
    extents = g.shape(g.number(1, 3), g.budget)
    vectors = [g.operand(shape=() if g.one_in(6) else (n,)) for n in extents]
    g.add(op(g.pick(["ij", "xy"])), vectors)


@recipe("trilu")
def _trilu(op: Any, g: RandomGraph) -> None:
    x = g.operand(ranks=range(2, MAX_RANK + 1))
    g.add(op(g.flag()), x, g.operand(INTEGERS, shape=(), constant_rarity=2))


@recipe("layout_transform")
def _layout_transform(op: Any, g: RandomGraph) -> None:
    x = g.operand(ranks=range(1, MAX_RANK), least=1)
    whole = g.shuffled("NCHW")[: x.rank - (x.rank > 1 and g.flag())]
    source, target = list(whole), g.shuffled(whole)
    if len(whole) < x.rank:
        at = g.number(0, x.rank - 1)
        source.insert(at, f"{x.shape[at]}{g.pick(whole).lower()}")
    for axis in g.some(whole)[: min(2, MAX_RANK - len(whole))]:
        target.insert(g.number(1, len(target)), f"{g.pick([2, 4, 3, 1])}{axis.lower()}")
    g.add(op("".join(source), "".join(target)), x)


@recipe("nn.mirror_pad")
def _mirror_pad(op: Any, g: RandomGraph) -> None:
    x, mode = g.operand(), g.pick(["symmetric", "reflect"])
    g.add(op(pad_widths(g, x, mode), mode.upper()), x)


@recipe("pad_sized")
def _sized_pad(op: Any, g: RandomGraph) -> None:
    x, mode = g.operand(), g.pick(PAD_MODES)
    widths = [width for pair in pad_widths(g, x, mode) for width in pair]
    g.add(op(widths, mode), x, g.operand([x.dtype], shape=()))


# Indexing.


def _picks(g: RandomGraph, shape: Extents, extents: Any, may_count_back: bool) -> DrawnTensor:
    """Indices that are in range for `extents`, which broadcast to their shape."""
    least, greatest = integer_range(dtype := g.pick(["int32", "int64", *INTEGERS]))
    high = np.minimum(extents, min(greatest, 2**62))
    low = -high * (may_count_back and least < 0)
    values = np.asarray(np.random.default_rng(g.number(0, 255)).integers(low, high, shape), dtype)
    return g.constant(values) if g.one_in(4) else g.parameter(values)


def _coordinates(g: RandomGraph, x: DrawnTensor, batch: int, may_count_back: bool) -> DrawnTensor:
    indexed = x.shape[batch : g.number(batch + (batch < x.rank and not g.one_in(12)), x.rank)]
    rank = g.number(0, min(2, MAX_RANK - x.rank + len(indexed), MAX_RANK - 1 - batch))
    own = x.shape[:batch] + g.shape(rank, min(g.budget * math.prod(indexed) // x.size, 600))
    extents = np.array(indexed, np.int64).reshape(len(indexed), *[1] * len(own))
    return _picks(g, (len(indexed), *own), extents, may_count_back)


@recipe("gather")
def _gather(op: Any, g: RandomGraph) -> None:
    x = g.operand(ranks=SOME_AXES, least=1)
    extent = x.shape[axis := g.axis(x)]
    shape = [g.number(1, n) if g.one_in(4) else n for n in x.shape]
    shape[axis] = g.extent(g.budget * extent // x.size)
    g.add(op(axis), x, _picks(g, tuple(shape), extent, may_count_back=False))


@recipe("gather_nd")
def _gather_nd(op: Any, g: RandomGraph) -> None:
    x = g.operand(ranks=SOME_AXES, least=1)
    indices = _coordinates(g, x, batch := g.number(0, x.rank - 1) * g.flag(), may_count_back=False)
    is_told = g.flag() or not g.declared(indices).is_static
    g.add(op(batch, indices.shape[0] if is_told else None), x, indices)


@recipe("scatter_nd")
def _scatter_nd(op: Any, g: RandomGraph) -> None:
    x = g.operand(ranks=SOME_AXES, least=1)
    indices = _coordinates(g, x, 0, may_count_back=True)
    updates = g.operand([x.dtype], shape=indices.shape[1:] + x.shape[indices.shape[0] :])
    g.add(op(g.pick(REDUCTIONS)), x, indices, updates)


@recipe("adv_index")
def _adv_index(op: Any, g: RandomGraph) -> None:
    x = g.operand(ranks=range(1, MAX_RANK), least=1)
    indexed = x.shape[: g.number(1, x.rank)]
    shape = g.shape(g.number(0, 2), g.budget * math.prod(indexed) // x.size)
    g.add(op(), [x, *(_picks(g, _narrowed(g, shape), n, may_count_back=True) for n in indexed)])


@recipe("one_hot")
def _one_hot(op: Any, g: RandomGraph) -> None:
    indices = g.operand(g.pick([INTEGERS, INTEGERS, NUMBERS]), ranks=range(MAX_RANK))
    depth, axis = g.extent(4 * g.budget // indices.bulk), g.number(-indices.rank - 1, indices.rank)
    on = g.operand(shape=(), constant_rarity=2)
    off = g.operand([on.dtype], shape=(), constant_rarity=2)
    g.add(op(depth, axis, g.pick(["", on.dtype, g.dtype()])), indices, on, off)


# Sums.


@recipe("variance")
def _variance(op: Any, g: RandomGraph) -> None:
    x = g.operand(NUMBERS)
    declared = op(g.shuffled(g.some(range(x.rank))) or None, g.flag(), g.one_in(4), g.flag())
    axes = declared.total.reduced_axes(x.rank)
    kept = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    g.add(declared, x, g.operand([x.dtype], shape=kept))


@recipe("einsum")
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
