"""What the oracle admits of callbacks, failures, value-dependent shapes and folded scales."""

import numpy as np
import pytest

import relay_lite as relay
from relay_lite.errors import ArgumentError, MatchError, TypeCheckError
from relay_lite.interpreter import Interpreter
from relay_lite.runtime.ndarray import NDArray
from relay_lite.testing import assert_agree
from relay_lite.testing.oracle.callbacks import Responder
from relay_lite.testing.oracle.reference import Reference
from tests.helpers import parse, random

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
    assert assert_agree(mod, RESPONDER, 0.0, targets=[]).undecided == 1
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


def test_only_a_sum_that_a_folded_scale_can_overflow_is_open():
    data = np.array([[-1e38, np.inf], [-1e30, np.inf], [1e38, -1e38], [1, 2]], "float32")
    x = relay.var("x", shape=data.shape)

    def scaled(scale):
        product = relay.nn.dense(x, relay.const(np.full((1, 2), 0.5, "float32")))
        return relay.Function([x], (product + relay.const(1.0)) * relay.const(scale))

    def admits_nan(scale, row):
        mod = relay.IRModule.from_expr(scaled(scale))
        result = Interpreter(mod).function()(data).numpy()
        result[row] = np.nan
        return Reference(mod, [data]).objection(NDArray(result)) is None

    assert [admits_nan(100.0, row) for row in range(4)] == [True, False, True, False]
    assert not any(admits_nan(0.5, row) for row in range(4))
    assert assert_agree(scaled(100.0), data, targets=[], shrink_seconds=0).elements == 4
