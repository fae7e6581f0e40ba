"""Checking generated programs one after another. Each is fixed by a seed and its own number."""

import random

import attrs

from relay_lite.runtime.devices import TYPE_NAMES, Device
from relay_lite.testing.agreement import Agreement, Disagreement, check_case
from relay_lite.testing.case import Case
from relay_lite.testing.checks import PUBLIC_PASSES, Settings
from relay_lite.testing.coverage import exercised
from relay_lite.testing.generate.dataflow import tensor_program
from relay_lite.testing.generate.graph import CONTEXTS
from relay_lite.testing.generate.language import program


@attrs.frozen
class Report:
    number: int
    exercised: set[str]
    outcome: Agreement | Disagreement


def generated(
    seed: int, number: int, is_thorough: bool = True, accelerator: Device | None = None
) -> tuple[Case, Settings]:
    """Unless it is thorough, the program is compiled one way, which fits more in the same time.

    With an accelerator, each is a graph that runs wholly on that, or is split with the CPU.
    """
    rng = random.Random(f"{seed} {number}")
    is_static = number % 3 != 2 or accelerator is not None
    is_split = accelerator is None or number % 2
    places = CONTEXTS if accelerator is None else (*CONTEXTS, accelerator, accelerator)
    case = (
        tensor_program(rng.randrange, places if is_split else places[-1:])
        if is_static
        else program(rng.randrange)
    )
    settings = Settings(
        must_compile=is_static, fallback_device=rng.choice([None, rng.choice(places)])
    )
    if accelerator is not None:
        targets = [TYPE_NAMES[accelerator.device_type], *["llvm"] * is_split]
        settings = attrs.evolve(
            settings,
            targets=[targets],
            fallback_device=settings.fallback_device if is_split else None,
        )
    if is_thorough:
        return case, settings
    return case, attrs.evolve(
        settings,
        opt_levels=[rng.choice([3, 3, 3, 1, 1, 0])],
        targets=[rng.choice(settings.targets)],
        lone_passes=rng.sample(PUBLIC_PASSES, 1 if is_static else 5),
    )


def examine(
    seed: int,
    number: int,
    shrink_seconds: float,
    is_thorough: bool = True,
    accelerator: Device | None = None,
) -> Report:
    case, settings = generated(seed, number, is_thorough, accelerator)
    try:
        return Report(number, exercised(case), check_case(case, settings, shrink_seconds))
    except Disagreement as disagreement:
        return Report(number, exercised(case), disagreement)
