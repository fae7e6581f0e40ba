"""The generators as Hypothesis strategies.

Hypothesis draws only a size and a seed. Given each choice, it would repeat itself half the time,
and spend minutes on what `assert_agree` shrinks in a second.
"""

import functools
import random
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from relay_lite.errors import UnsupportedError
from relay_lite.runtime.devices import Device, listed
from relay_lite.testing.case import Case
from relay_lite.testing.generate.dataflow import tensor_program
from relay_lite.testing.generate.graph import CONTEXTS, FULL_SIZE
from relay_lite.testing.generate.language import program

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy


def tensor_programs(devices: Iterable[Device] = CONTEXTS) -> "SearchStrategy[Case]":
    """Static dataflow graphs, which every executor can run. Some are placed across `devices`."""
    return _strategy(functools.partial(tensor_program, devices=listed(devices) or CONTEXTS))


def programs() -> "SearchStrategy[Case]":
    """Programs with closures, recursion, references, data types, dynamic shapes and callbacks."""
    return _strategy(program)


def _strategy(generate: Callable[..., Case]) -> "SearchStrategy[Case]":
    try:
        from hypothesis import strategies as st
    except ImportError:
        raise UnsupportedError("the strategies need Hypothesis: pip install hypothesis") from None

    def case(size: int, seed: int) -> Case:
        return generate(random.Random(seed).randrange, size=size)

    return st.builds(case, st.integers(1, FULL_SIZE), st.integers(0, 2**64))
