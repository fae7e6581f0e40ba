"""Programs around one operator, which test it by itself."""

import itertools
import random
from collections.abc import Iterator

from relay_lite.errors import ArgumentError, InternalError, UnknownNameError
from relay_lite.ir.expr import Function, Tuple
from relay_lite.ir.module import IRModule
from relay_lite.testing.agreement import MAX_UNDECIDED
from relay_lite.testing.case import Case
from relay_lite.testing.generate.dataflow import outputs
from relay_lite.testing.generate.dynamic_graph import DynamicRandomGraph
from relay_lite.testing.generate.graph import RandomGraph
from relay_lite.testing.oracle.reference import Reference
from relay_lite.testing.recipes import DYNAMIC_RECIPES, RECIPES

_DYNAMIC_BUDGET = 600
_MOST_TRIES = 50


def generated_calls(op_name: str, count: int) -> Iterator[Case]:
    """Programs around one call that the operator's recipe draws, the same ones in every run. Every
    third may have dynamic shapes. None is one on which `assert_agree` would be inconclusive."""
    if op_name not in RECIPES | DYNAMIC_RECIPES:
        raise UnknownNameError(f"no recipe draws calls of {op_name}")
    seeds = itertools.count()
    for number in range(count):
        is_dynamic = number % 3 == 2 or op_name not in RECIPES
        tries = (_drawn(op_name, next(seeds), is_dynamic) for _ in range(_MOST_TRIES))
        if (case := next(filter(_can_be_decided, tries), None)) is None:
            raise ArgumentError(f"the recipe of {op_name} draws no call that can be checked")
        yield case


def _drawn(op_name: str, seed: int, is_dynamic: bool) -> Case:
    below = random.Random(seed).randrange
    g = DynamicRandomGraph(below, _DYNAMIC_BUDGET) if is_dynamic else RandomGraph(below)
    (DYNAMIC_RECIPES | RECIPES)[op_name](g)
    main = Function(list(g.inputs), Tuple([node.expr for node in outputs(g)]))
    return Case(IRModule.from_expr(main), g.inputs.values())


def _can_be_decided(case: Case) -> bool:
    try:
        return Reference(case.mod, case.args).census().undecided_share <= MAX_UNDECIDED
    except InternalError:  # A wrong type rule, which the check will name.
        return True
