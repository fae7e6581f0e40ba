"""The generators as Hypothesis strategies."""

import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from relay_lite.errors import UnsupportedError
from relay_lite.runtime.devices import Device, listed
from relay_lite.testing.case import Case
from relay_lite.testing.generate.dataflow import tensor_program
from relay_lite.testing.generate.graph import CONTEXTS
from relay_lite.testing.generate.language import program

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy


def tensor_programs(devices: Iterable[Device] = CONTEXTS) -> "SearchStrategy[Case]":
    """Static dataflow graphs, which every executor can run. Some are placed across `devices`."""
    return _strategy(functools.partial(tensor_program, devices=listed(devices) or CONTEXTS))


def programs() -> "SearchStrategy[Case]":
    """Programs with closures, recursion, references, data types and dynamic shapes. All end."""
    return _strategy(program)


def _strategy(generate: Callable[[Callable[[int], int]], Case]) -> "SearchStrategy[Case]":
    try:
        from hypothesis import strategies as st
    except ImportError:
        raise UnsupportedError("the strategies need Hypothesis: pip install hypothesis") from None

    @st.composite
    def cases(draw: st.DrawFn) -> Case:
        return generate(lambda count: draw(st.integers(0, count - 1)))

    return cases()
