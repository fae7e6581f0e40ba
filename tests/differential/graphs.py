"""Random dataflow graphs, grown one well-typed call at a time.

Each node carries the value that the references give it, and a bound, element by element, on how far
a correct compiled result can be from that. Most operators are exact, and are compared bit for bit.
The bound of one that rounds follows from its operands' bounds and sizes; see `operators.py`. An
operator that is discontinuous is given only exact operands, so no tie can excuse a wrong answer.
"""

import math

import attrs
import numpy as np
from hypothesis import strategies as st

import relay_lite as relay
from relay_lite.runtime import dtypes

# Around the widths of vectors and tiles.
EXTENTS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 63, 64, 65, 100, 130, 0]
MAX_ELEMENTS = 70_000  # Enough to start threads.
MODERATE = 16


@attrs.frozen(eq=False)
class Node:
    expr: relay.Expr
    value: np.ndarray
    bound: np.ndarray | None = None
    """None for an exact value."""

    @property
    def shape(self):
        return self.value.shape

    @property
    def dtype(self):
        return self.value.dtype.name

    @property
    def error(self):
        return np.zeros(self.shape) if self.bound is None else self.bound

    @property
    def size(self):
        """Each element's magnitude."""
        return np.abs(self.value.astype(np.float64))


@attrs.frozen(repr=False)
class Case:
    function: relay.Function
    args: list
    outputs: list

    def _repr_pretty_(self, printer, cycle):
        """How hypothesis shows a failing case."""
        printer.text(f"\n{self.function}\n{self.args}")


class Graph:
    def __init__(self, draw):
        self.draw = draw
        self.rng = np.random.default_rng(draw(st.integers(0, 2**32)))
        self.nodes, self.params, self.args = [], [], []
        self.rough = True

    def pick(self, choices):
        return self.draw(st.sampled_from(list(choices)))

    def number(self, low, high):
        return self.draw(st.integers(low, high))

    def flag(self):
        return self.draw(st.booleans())

    def dtype(self, allowed):
        return self.pick([*["float32"] * 4 * ("float32" in allowed), *allowed])

    def shape(self, rank, least=0, budget=MAX_ELEMENTS):
        shape = []
        for _ in range(rank):
            room = budget // max(math.prod(n or 1 for n in shape), 1)
            shape.append(self.pick(n for n in EXTENTS if least <= n <= max(room, 1)))
        return tuple(self.draw(st.permutations(shape)))

    def data(self, shape, dtype, extremes):
        if dtype == "bool":
            return self.rng.random(shape) < self.pick([0.5, 0.01, 0.99])
        if dtype in dtypes.FLOATS:
            values = self.rng.standard_normal(shape) * 2
            values = np.round(values * 2) / 2 if self.flag() else values  # Ties and equal pairs.
            limits = np.finfo(dtype)
            specials = [np.nan, np.inf, -np.inf, -0.0, 0.0]
            specials += [limits.max, limits.min, limits.smallest_subnormal, 6e4] * extremes
        else:
            limits = np.iinfo(dtype)
            values = self.rng.integers(max(limits.min, -9), 10, shape)
            specials = [limits.min, limits.max, limits.max - 1, limits.bits, limits.bits - 1]
        values = np.array(values, dtype)
        if self.rough and self.flag():
            chosen = self.rng.random(shape) < self.pick([0.2, 0.002])
            values = np.where(chosen, self.rng.choice(np.array(specials, dtype), shape), values)
        return np.asarray(values)

    def fresh(self, value):
        """`value` as a new parameter or, less often, as a constant."""
        if self.number(0, 3) == 3:
            return Node(relay.Constant(value), value)
        param = relay.var(f"x{len(self.params)}", shape=value.shape, dtype=value.dtype)
        self.params.append(param)
        self.args.append(value)
        self.nodes.append(Node(param, value))
        return self.nodes[-1]

    def suits(self, node, extremes):
        """Rough steps take exact values, with NaN and infinities. Smooth ones take rounded values
        too, but only finite and moderate ones, for which the bounds hold."""
        if node.dtype not in dtypes.FLOATS:
            return True
        if not self.rough:
            return bool((node.size + node.error <= MODERATE).all())
        finite = node.size[np.isfinite(node.size)]
        return node.bound is None and (extremes or bool((finite <= MODERATE).all()))

    def operand(self, allowed=dtypes.ALL, ranks=range(6), shape=None, least=0, extremes=True):
        """An earlier node that fits, most often the latest, or else a new one."""
        fitting = [
            node
            for node in reversed(self.nodes)
            if node.dtype in allowed
            and (node.shape == shape or (shape is None and len(node.shape) in ranks))
            and min(node.shape, default=1) >= least
            and node.value.size <= MAX_ELEMENTS
            and self.suits(node, extremes)
        ]
        if fitting and self.number(0, 7) < 7:
            return self.pick([fitting[0]] * len(fitting) + fitting)
        shape = self.shape(self.pick(ranks), least) if shape is None else shape
        return self.fresh(self.data(shape, self.dtype(allowed), extremes))

    def beside(self, node, allowed=None, **options):
        """An operand that broadcasts with `node`."""
        shape = node.shape
        if self.flag():
            shape = shape[self.number(0, len(shape)) :]
            grow = node.value.size < 1000
            shape = tuple(self.pick([n, 1] if n != 1 or not grow else [1, 3]) for n in shape)
        return self.operand(allowed or [node.dtype], shape=shape, **options)

    def add(self, call, operands, bound=None):
        """Records a call. `bound(result)` is for a float result that is not exact."""
        values = [[part.value for part in x] if isinstance(x, list) else x.value for x in operands]
        with np.errstate(all="ignore"):
            result = call.attrs.reference(*values)
            if isinstance(result, tuple):
                index = 0 if bound else self.number(0, len(result) - 1)
                call, result = relay.TupleGetItem(call, index), result[index]
            node = Node(call, np.asarray(result))
            if bound is not None and node.dtype in dtypes.FLOATS:
                error = np.broadcast_to(bound(node), node.shape)
                node = attrs.evolve(node, bound=np.where(np.isfinite(node.size), error, 0))
        self.nodes.append(node)
        return node


@st.composite
def cases(draw, strategies, most_steps=8):
    graph = Graph(draw)
    for _ in range(graph.number(1, most_steps)):
        graph.rough = graph.flag()
        graph.pick(strategies)(graph)
    used = {part for node in graph.nodes for part in node.expr.children()}
    outputs = [node for node in graph.nodes if node.expr not in used]
    outputs += draw(st.lists(st.sampled_from(graph.nodes), max_size=2))
    body = relay.Tuple([node.expr for node in outputs])
    return Case(relay.Function(graph.params, body), graph.args, outputs)
