"""What the oracle admits of callbacks, failures, value-dependent shapes and outliers."""

import numpy as np
import pytest

import relay_lite as relay
from relay_lite import nn
from relay_lite.errors import ArgumentError, MatchError, TypeCheckError
from relay_lite.interpreter import Interpreter
from relay_lite.runtime.ndarray import NDArray
from relay_lite.testing import Inconclusive, assert_agree
from relay_lite.testing.oracle.callbacks import Responder
from relay_lite.testing.oracle.reference import Reference
from tests.helpers import function_of, parse, random

RESPONDER = Responder(7, relay.scalar_type("int32"))


def calling(*numbers):
    calls = "".join(f"let %v{at} = %f({number}); " for at, number in enumerate(numbers))
    return parse(f"def @main(%f: fn (int32) -> int32) {{ {calls} 0 }}")


@pytest.mark.parametrize(
    ("numbers", "objection"),
    [
        ((1, 2), None),
        ((2, 1), "call 1 to Python is callback 7(int32[] 2), but should be callback 7(int32[] 1)"),
        ((1,), "call 2 to Python is none, but should be callback 7(int32[] 2)"),
        ((1, 2, 2), "call 3 to Python is callback 7(int32[] 2), but should be none"),
    ],
)
def test_callbacks_are_held_to_their_order_and_count(numbers, objection):
    reference = Reference(calling(1, 2), [RESPONDER])
    assert reference.objection_to(Interpreter(calling(*numbers)).function()) == objection


def test_a_tie_that_reaches_a_callback_leaves_the_result_undecided():
    mod = parse("""def @main(%f: fn (bool) -> int32, %x: float32) { %f(exp(%x) > 1f) }""")
    with pytest.raises(Inconclusive):
        assert_agree(mod, RESPONDER, 0.0, targets=[])
    assert assert_agree(mod, RESPONDER, 1.0, targets=[]).undecided == 0


def test_a_dropped_failure_may_uncover_only_another_that_the_program_has():
    mod = parse("""
    type Answer { Yes, No }
    def @main(%x: Tensor[(?), int32], %y: Tensor[(?), int32]) {
      let %unused = %x + %y;
      match? (No) { Yes => %x }
    }""")
    reference = Reference(mod, [[1, 2], [1, 2, 3]])
    assert reference.objection(MatchError()) is None
    assert "should be TypeCheckError" in reference.objection(ArgumentError())
    assert reference.objection(TypeCheckError(), may_drop_failures=False) is None
    assert "should be TypeCheckError" in reference.objection(MatchError(), may_drop_failures=False)


def test_a_move_to_a_run_time_shape_keeps_its_operands_limits():
    text = (
        "def @main(%x: Tensor[(6), float32], %to: Tensor[(2), int8]) { dyn.reshape(exp(%x), %to) }"
    )
    reference = Reference(parse(text), [x := random(6), np.array([-1, 2], "int8")])
    exact = np.exp(x).reshape(3, 2)
    assert reference.objection(NDArray(np.nextafter(exact, 0))) is None
    assert "should be" in reference.objection(NDArray(exact * 1.001))


def with_one(array, value):
    array = array.copy()
    array.flat[0] = value
    return array


ONES = np.ones((1, 16, 8, 8), "float32")
FILTERS = relay.const(np.full((16, 16, 3, 3), 1 / 144, "float32"))
VECTORS = relay.const(np.ones(8, "float32")), relay.const(np.zeros(8, "float32"))


@pytest.mark.parametrize(
    ("build", "x", "place", "wrong"),
    [
        (lambda x: nn.conv2d(x, FILTERS), with_one(ONES, 1e9), (0, 0, 2, 2), 1.001),
        (lambda x: nn.conv2d(x, FILTERS), with_one(ONES, np.inf), (0, 0, 2, 2), np.nan),
        (
            lambda x: nn.conv2d_transpose(x, FILTERS, 2),
            with_one(ONES, np.inf),
            (0, 0, 3, 3),
            np.nan,
        ),
        (lambda x: nn.dense(x, relay.const([[1.0] * 8])) * 1e10, [[1e30] + [0] * 7], 0, np.nan),
        (lambda x: (relay.exp(x) + 2.0**30) - 2.0**30, [0], 0, 128),
        (lambda x: nn.layer_norm(x, *VECTORS, epsilon=1e-12), [100.1] * 8, 0, 1e-6),
        (lambda x: nn.layer_norm(x, *VECTORS), [1e6, 1e6 + 2] * 4, 0, -1.01),
        (lambda x: nn.layer_norm(x, *VECTORS), [1e30, -1e30] * 4, 0, 0),
        (lambda x: nn.l2_normalize(x, 1e-12), [3e30, 4e30], 0, 0),
        (relay.variance, [100.1] * 384, (), 1e-12),
        (relay.mean, [3e38, 2e38], (), np.inf),
    ],
)
def test_only_the_rounding_of_a_results_own_terms_is_admitted(build, x, place, wrong):
    mod = relay.IRModule.from_expr(function_of(build, x := np.float32(x)))
    reference, result = Reference(mod, [x]), Interpreter(mod).function()(x).numpy()
    assert reference.objection(NDArray(result)) is None
    result[place] = wrong
    assert "should be" in reference.objection(NDArray(result))
