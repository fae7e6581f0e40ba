"""What the generators reach, and that they work as Hypothesis strategies."""

import collections
import random

import attrs
from hypothesis import given, settings

from relay_lite import ops
from relay_lite.testing import assert_agree, programs, tensor_programs
from relay_lite.testing.coverage import EVERYTHING, exercised
from relay_lite.testing.generate.dataflow import DYNAMIC, RECIPES, tensor_program
from relay_lite.testing.generate.language import program


def reached(generate, count):
    cases = (generate(random.Random(seed).randrange) for seed in range(count))
    return collections.Counter(name for case in cases for name in exercised(case))


def test_every_operator_has_a_strategy():
    assert RECIPES.keys() == ops.REGISTRY.keys()


def test_tensor_programs_reach_every_operator_attribute_and_kind_of_tensor():
    static = {name: op for name, op in ops.REGISTRY.items() if name not in DYNAMIC}
    wanted = {f"{n}.{f.name}" for n, op in static.items() for f in attrs.fields(op.declaration)}
    wanted |= {*static, *EVERYTHING["tensors"]} - {"dynamic"}
    wanted |= {"let", "tuple", "shared node", "input as output", "constant weight", "broadcast"}
    assert wanted - reached(tensor_program, 3000).keys() == set()


def test_programs_reach_every_construct_and_the_dynamic_operators():
    assert {*EVERYTHING["constructs"], *DYNAMIC} - reached(program, 200).keys() == set()


@settings(max_examples=8)
@given(tensor_programs())
def test_tensor_programs_run_on_every_executor(case):
    assert assert_agree(case.mod, *case.args).executors == ("interpreter", "graph")


@settings(max_examples=8)
@given(programs())
def test_programs_agree(case):
    assert "interpreter" in assert_agree(case.mod, *case.args).executors


def test_hypothesis_draws_varied_programs():
    seen = set()

    @settings(max_examples=100)
    @given(tensor_programs())
    def draw(case):
        seen.update(exercised(case))

    draw()
    assert len(seen & ops.REGISTRY.keys()) > 70
