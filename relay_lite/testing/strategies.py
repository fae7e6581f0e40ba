"""The generators as Hypothesis strategies."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from relay_lite.errors import UnsupportedError
from relay_lite.testing.case import Case
from relay_lite.testing.generate.dataflow import tensor_program
from relay_lite.testing.generate.language import program

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy


def tensor_programs() -> "SearchStrategy[Case]":
    """Static dataflow graphs, which every executor can run."""
    return _strategy(tensor_program)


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
