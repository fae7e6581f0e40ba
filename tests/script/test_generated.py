"""Generated Python functions give the same bits, or the same error, eagerly and scripted."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import relay_lite as relay
from relay_lite import script as R
from tests.script.python_programs import functions

SMALL = st.integers(-9, 9)
RAISED = ZeroDivisionError, OverflowError, ValueError
ARGUMENTS = st.tuples(*(arrays("int32", shape, elements=SMALL) for shape in (3, (3, 3), ())), SMALL)


@pytest.mark.parametrize(
    ("mode", "examples"),
    [
        (None, 50),
        ("bytecode", 3),
        ("compiled", 6),
        pytest.param("bytecode", 30, marks=pytest.mark.long),
        pytest.param(None, 3000, marks=pytest.mark.long),
        pytest.param("compiled", 500, marks=pytest.mark.long),
    ],
)
def test_eager_and_scripted_agree(mode, examples, module_of):
    @settings(max_examples=examples, phases=[Phase.generate])  # A seed does not shrink.
    @given(functions, st.lists(ARGUMENTS, min_size=3, max_size=3))
    def check(text, calls):
        eager = module_of(text).f
        scripted = R.function(eager)
        run = relay.compile(scripted, exec_mode=mode) if mode else relay.evaluate(scripted)
        for *tensors, number in calls:
            try:
                expected = eager(*map(R.const, tensors), number)
            except RAISED as problem:
                with pytest.raises(next(cls for cls in RAISED if isinstance(problem, cls))):
                    run(*tensors, number)
                continue
            for got, wanted in zip(run(*tensors, number), expected, strict=True):
                np.testing.assert_array_equal(got, wanted, strict=True)

    check()
