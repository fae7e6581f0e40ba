"""Static dataflow graphs: what the graph executor runs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relay_lite.ir.analysis import nodes
from relay_lite.ir.builders import replaced
from relay_lite.ir.expr import Call, Expr, Function, Let, Op, Tuple, TupleGetItem, Var
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import TupleType
from relay_lite.ops.annotation import DeviceCopy, OnDevice
from relay_lite.runtime.devices import Device
from relay_lite.runtime.dtypes import Array
from relay_lite.testing.case import Case
from relay_lite.testing.generate import layers, motifs, recipes
from relay_lite.testing.generate.graph import CONTEXTS, FULL_SIZE, RECIPES, Graph, Node, Recipe

__all__ = ["RECIPES", "grow", "layers", "outputs", "tensor_program"]

DYNAMIC = frozenset({"argwhere"})
"""The operators whose shapes depend on values, and which no static graph can hold."""
_HEAVY = ("conv", "dense", "matmul", "take", "pad", "concatenate", "strided_slice")


def _menu(g: Graph, is_static: bool) -> Sequence[Recipe]:
    """Each graph keeps to a part of the language, so that rare operators meet each other."""
    names = [name for name in RECIPES if not (is_static and name in DYNAMIC)]
    simple = [RECIPES[name] for name in names if name in recipes.POINTWISE]
    others = [RECIPES[name] for name in names if name not in recipes.POINTWISE]
    others += [RECIPES[name] for name in names if any(part in name for part in _HEAVY)] * 2
    few = [g.pick(others) for _ in range(g.number(1, 4))]
    return g.pick(
        [
            [*simple, *others],
            [*simple, *[RECIPES["cast"]] * 10],
            [*few, *few, g.pick(simple)],
            [*few, *few, g.pick(simple)],
            [*few, g.pick(motifs.MOTIFS)],
            motifs.MOTIFS,
            motifs.MOTIFS,
        ]
    )


def grow(g: Graph, most_steps: int, is_static: bool = True) -> None:
    menu = _menu(g, is_static)
    for _ in range(g.number(1, most_steps)):
        if len(g.nodes) < 3 * most_steps:
            g.pick(menu)(g)
            if g.one_in(4):
                motifs.twin(g)


def outputs(g: Graph) -> list[Node]:
    """The nodes that nothing uses, and perhaps others, inputs and constants among them."""
    roots = Tuple([*(node.expr for node in g.nodes), *g.dynamic])
    used = {part for node in nodes(roots) if node is not roots for part in node.children()}
    chosen = [node for node in g.nodes if node.expr not in used]
    for _ in range(g.pick([0, 0, 1, 2])):
        chosen.append(g.weight((2,), g.dtype()) if g.one_in(8) or not g.nodes else g.pick(g.nodes))
    return chosen


def tensor_program(
    below: Callable[[int], int], devices: Sequence[Device] = CONTEXTS, size: int = FULL_SIZE
) -> Case:
    """With an accelerator among `devices` the program is always placed, and otherwise at times."""
    g = Graph(below, devices=devices)
    grow(g, min(size, 4) if g.room > 5000 else size)
    results = [node.expr for node in outputs(g)]
    if len(results) > 1 and g.one_in(4):
        cut = g.number(0, len(results) - 1)
        results[cut : cut + 2] = [Tuple(results[cut : cut + 2])]
    body = results[0] if len(results) == 1 and not g.one_in(4) else Tuple(results)
    if g.one_in(8) or not all(device.is_host for device in devices):
        body = _placed(g, body)
    if g.one_in(4):
        body = _with_lets(g, body)
    params: list[Var] = list(g.inputs)
    args: list[Any] = [_in_any_layout(g, value) for value in g.inputs.values()]
    if len(params) > 1 and g.one_in(10):
        pair = Var("pair", TupleType([p.type_annotation for p in params[-2:] if p.type_annotation]))
        body = replaced(body, {p: TupleGetItem(pair, n) for n, p in enumerate(params[-2:])})
        params[-2:], args[-2:] = [pair], [tuple(args[-2:])]
    return Case(IRModule.from_expr(Function(params, body)), args)


def _placed(g: Graph, body: Expr) -> Expr:
    """Marks some of the nodes, and copies others."""
    uses: dict[Expr, Expr] = {}
    rarity = g.pick([3, 2, 1])
    for node in nodes(body):
        uses[node] = node.with_children([uses[child] for child in node.children()])
        if not isinstance(node, Op | Tuple) and g.one_in(
            rarity * (1 if isinstance(node, Call) else 4)
        ):
            source, target = g.pick(g.devices), g.device_for(node)
            annotation = (
                DeviceCopy(source, target) if g.one_in(5) else OnDevice(target, g.one_in(4))
            )
            uses[node] = annotation(uses[node])
    return uses[body]


def _with_lets(g: Graph, body: Expr) -> Expr:
    """Gives some of the nodes names."""
    uses: dict[Expr, Expr] = {}
    bindings: list[tuple[Var, Expr]] = []
    for node in nodes(body):
        uses[node] = node.with_children([uses[child] for child in node.children()])
        if isinstance(node, Call | TupleGetItem | Tuple) and g.one_in(3):
            bindings.append((Var(f"v{len(bindings)}"), uses[node]))
            uses[node] = bindings[-1][0]
    body = uses[body]
    for var, value in reversed(bindings):
        body = Let(var, value, body)
    return body


def _in_any_layout(g: Graph, value: Array) -> Array:
    if not value.ndim or not g.one_in(8):
        return value
    return g.pick([np.asfortranarray(value), np.repeat(value, 2, -1)[..., ::2]])
