"""Testing one operator by itself, as the author of a new one does."""

import random
from collections.abc import Iterator
from typing import Any

from relay_lite.errors import UnknownNameError
from relay_lite.ir.expr import Function, Tuple
from relay_lite.ir.module import IRModule
from relay_lite.ops.declaration import Operator
from relay_lite.runtime.dtypes import Array
from relay_lite.testing.case import Case
from relay_lite.testing.generate.dataflow import RECIPES, outputs
from relay_lite.testing.generate.dynamic_graph import DynamicGraph
from relay_lite.testing.generate.graph import Graph
from relay_lite.testing.oracle.bounds import around, bounds, inexact_is_open, ulp
from relay_lite.testing.oracle.enclosure import Enclosure

_DYNAMIC_ROOM = 600


def generated_calls(op_name: str, count: int) -> Iterator[Case]:
    """Programs around one call that the operator's recipe draws, the same ones in every run. Every
    third may have dynamic shapes."""
    if op_name not in RECIPES:
        raise UnknownNameError(f"no recipe draws calls of {op_name}")
    for seed in range(count):
        below = random.Random(seed).randrange
        g = DynamicGraph(below, _DYNAMIC_ROOM) if seed % 3 == 2 else Graph(below)
        RECIPES[op_name](g)
        main = Function(list(g.inputs), Tuple([node.expr for node in outputs(g)]))
        yield Case(IRModule.from_expr(main), g.inputs.values())


def allow_rounding(declaration: type[Operator], ulps: float) -> None:
    """Lets `assert_agree` pass a float tensor that is this many units in the last place from the
    operator's reference. Otherwise the two must be equal."""

    @bounds.register(declaration)
    def rule(op: Operator, value: Array, *operands: Enclosure) -> Any:
        found = inexact_is_open(op, value, *operands)
        if found is None and value.dtype.kind == "f":
            return around(value, 0, ulps * ulp(value), 1, False)
        return found
