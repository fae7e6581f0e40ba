"""Testing one operator by itself, as the author of a new one does."""

import itertools
import random
from collections.abc import Iterator
from typing import Any

from relay_lite.errors import ArgumentError, InternalError, UnknownNameError
from relay_lite.ir.expr import Function, Tuple
from relay_lite.ir.module import IRModule
from relay_lite.ops.declaration import Operator
from relay_lite.runtime.dtypes import Array
from relay_lite.testing.agreement import MAX_UNDECIDED
from relay_lite.testing.case import Case
from relay_lite.testing.generate.dataflow import RECIPES, outputs
from relay_lite.testing.generate.dynamic_graph import DynamicRandomGraph
from relay_lite.testing.generate.graph import RandomGraph
from relay_lite.testing.oracle.bounds import around, bounds, inexact_is_open, ulp
from relay_lite.testing.oracle.interval import Interval
from relay_lite.testing.oracle.reference import Reference

_DYNAMIC_ROOM = 600
_MOST_TRIES = 50


def generated_calls(op_name: str, count: int) -> Iterator[Case]:
    """Programs around one call that the operator's recipe draws, the same ones in every run. Every
    third may have dynamic shapes. None is one on which `assert_agree` would be inconclusive."""
    if op_name not in RECIPES:
        raise UnknownNameError(f"no recipe draws calls of {op_name}")
    seeds = itertools.count()
    for number in range(count):
        tries = (_drawn(op_name, next(seeds), number % 3 == 2) for _ in range(_MOST_TRIES))
        if (case := next(filter(_can_be_decided, tries), None)) is None:
            raise ArgumentError(f"the recipe of {op_name} draws no call that can be checked")
        yield case


def _drawn(op_name: str, seed: int, is_dynamic: bool) -> Case:
    below = random.Random(seed).randrange
    g = DynamicRandomGraph(below, _DYNAMIC_ROOM) if is_dynamic else RandomGraph(below)
    RECIPES[op_name](g)
    main = Function(list(g.inputs), Tuple([node.expr for node in outputs(g)]))
    return Case(IRModule.from_expr(main), g.inputs.values())


def _can_be_decided(case: Case) -> bool:
    try:
        return Reference(case.mod, case.args).census().undecided_share <= MAX_UNDECIDED
    except InternalError:  # A wrong type rule, which the check will name.
        return True


def allow_rounding(declaration: type[Operator], ulps: float) -> None:
    """Lets `assert_agree` pass a float tensor that is this many units in the last place from the
    operator's reference. Otherwise the two must be equal."""

    @bounds.register(declaration)
    def rule(op: Operator, value: Array, *operands: Interval) -> Any:
        found = inexact_is_open(op, value, *operands)
        if found is None and value.dtype.kind == "f":
            return around(value, 0, ulps * ulp(value), 1, False)
        return found
