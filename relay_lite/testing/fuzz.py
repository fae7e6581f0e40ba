"""Checking generated programs one after another. Each is fixed by a seed and its own number."""

import random

import attrs

from relay_lite.testing.agreement import Agreement, Disagreement, check_case
from relay_lite.testing.case import Case
from relay_lite.testing.checks import PUBLIC_PASSES, Settings, usual_targets
from relay_lite.testing.coverage import exercised
from relay_lite.testing.generate.dataflow import tensor_program
from relay_lite.testing.generate.language import program


@attrs.frozen
class Report:
    number: int
    exercised: set[str]
    outcome: Agreement | Disagreement


def generated(seed: int, number: int, is_thorough: bool = True) -> tuple[Case, Settings]:
    """Unless it is thorough, the program is compiled one way, which fits more in the same time."""
    rng = random.Random(f"{seed} {number}")
    is_static = number % 3 != 2
    case = (tensor_program if is_static else program)(rng.randrange)
    if is_thorough:
        return case, Settings(must_compile=is_static)
    level, target = rng.choice([3, 3, 3, 1, 0]), rng.choice(usual_targets())
    lone_passes = rng.sample(PUBLIC_PASSES, 1) if is_static else PUBLIC_PASSES
    return case, Settings((), [level], [target], is_static, lone_passes)


def examine(seed: int, number: int, shrink_seconds: float, is_thorough: bool = True) -> Report:
    case, settings = generated(seed, number, is_thorough)
    try:
        return Report(number, exercised(case), check_case(case, settings, shrink_seconds))
    except Disagreement as disagreement:
        return Report(number, exercised(case), disagreement)
