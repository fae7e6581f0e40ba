"""Errors point at the source, whichever way the program was written."""

import inspect

import numpy as np
import pytest

import relay_lite as relay
from tests.helpers import inferred, parse, type_of


def message_of(action):
    with pytest.raises(relay.RelayError) as caught:
        action()
    return str(caught.value).split("\n")


def test_a_type_error_in_text():
    text = "def @main(%a: Tensor[(2, 3), float32]) {\n\t/* é */ exp(nn.dense(%a, [[1f]]))\n}"
    assert message_of(lambda: relay.parse(text, "net.rly")) == [
        "net.rly:2:14: nn.dense: cannot multiply Tensor[(2, 3), float32]"
        " by Tensor[(1, 1), float32]: 3 is not 1",
        "    /* é */ exp(nn.dense(%a, [[1f]]))",
        "                ^^^^^^^^^^^^^^^^^^^^",
    ]


def test_a_type_error_in_python():
    x, line = relay.var("x", shape=(8, 16)), inspect.currentframe().f_lineno
    _, total = "é", relay.exp(relay.sum(x, axis=2))
    assert message_of(lambda: inferred(total)) == [
        f"{__file__}:{line + 1}:31: sum: axis 2 is out of range for rank 2",
        '    _, total = "é", relay.exp(relay.sum(x, axis=2))',
        "                              ^^^^^^^^^^^^^^^^^^^^",
    ]


def test_a_run_time_error_points_at_the_python_line_on_both_executors(kind):
    i = relay.var("i", "int32")
    picked = relay.take(relay.const([1, 2]), i, mode="fast") + 1
    lines = message_of(lambda: relay.create_executor(kind).evaluate(relay.Function([i], picked))(2))
    assert lines[0].startswith(__file__) and lines[1].strip().startswith("picked = relay.take(")


def test_a_shape_error_at_run_time_has_the_actual_shapes():
    run = relay.evaluate(parse("def @main(%a: Tensor[(?), int32]) { %a + [1, 2] }")["main"])
    assert (
        message_of(lambda: run([1, 2, 3]))[0]
        == "test.rly:1:37: add: shapes (3,) and (2,) do not broadcast"
    )


def test_a_failed_match_shows_the_calls_that_led_to_it():
    mod = parse("""def @last(%l: List[int32]) -> int32 { match? (%l) { Cons(_, %t) => @last(%t) } }
        def @helper(%l: List[int32]) { @last(%l) }
        def @main() { @helper(Cons(1, Cons(2, Nil))) }""")
    assert message_of(relay.create_executor(mod=mod).evaluate())[::3] == [
        "test.rly:1:39: no clause matches Nil",
        "test.rly:1:68: in this call of @last",
        "test.rly:2:40: in this call of @last",
        "test.rly:3:23: in this call of @helper",
    ]


def test_a_very_long_line_is_shown_only_around_the_error():
    _, excerpt, carets = message_of(lambda: relay.parse("1 + " * 5000 + "%oops" + " + 1" * 5000))
    assert len(excerpt) < 130 and excerpt.index("%oops") == carets.index("^")


@pytest.mark.parametrize(
    ("action", "nearest"),
    [
        (lambda: relay.multipy, "multiply"),
        (lambda: relay.relu, "nn.relu"),
        (lambda: relay.nn.conv2D, "conv2d"),
        (lambda: relay.op.get("softmax"), "nn.softmax"),
        (lambda: relay.nn.conv2d(relay.var("x"), relay.var("w"), stride=2), "strides"),
        (lambda: relay.Call(relay.op.get("sum"), [], {"axes": 0}), "axis"),
    ],
)
def test_a_misspelt_name_suggests_the_nearest(action, nearest):
    assert message_of(action)[0].endswith(f"; did you mean {nearest}?")


@pytest.mark.parametrize("dtype", ["float16", "float64", "uint8", "int64"])
def test_numbers_and_arrays_take_the_dtype_of_the_expression_beside_them(dtype, kind):
    x, unannotated = relay.var("x", shape=(2,), dtype=dtype), relay.Var("v")
    body = relay.Let(unannotated, 10 - x * 2, relay.maximum([5, 0] + unannotated // 2, 4))
    result = relay.create_executor(kind).evaluate(relay.Function([x], body))([1, 4])
    assert (result.dtype, result.numpy().tolist()) == (dtype, [9, 4])


def test_a_number_beside_an_evident_type_is_a_plain_constant():
    x = relay.exp(relay.var("x", shape=(2,)))
    assert relay.structural_equal(x * 2, x * relay.const(2.0))
    assert relay.structural_equal(np.ones(2) / x, relay.const(np.ones(2)) / x)


def test_a_number_that_does_not_fit_is_refused_and_not_truncated():
    n, v = relay.var("n", "int8"), relay.Var("v")
    assert "holds 0.5, which int8 cannot" in message_of(lambda: n * 0.5)[0]
    assert "holds 300, which int8 cannot" in message_of(lambda: n < 300)[0]
    assert (
        "cannot take the dtype of int8" in message_of(lambda: type_of(relay.Let(v, n, v * 0.5)))[0]
    )
    assert (
        "holds 300, which int8 cannot" in message_of(lambda: type_of(relay.Let(v, n, v < 300)))[0]
    )


def test_values_print_briefly():
    value = relay.evaluate(relay.parse_expr("(1, [1.5, 2f], ref((True,)), fn (%x: int8) { %x })"))
    assert repr(value) == "(1, [1.5, 2. ], ref((True,)), <closure: fn (int8) -> int8>)"
    assert repr(value[1]) == "NDArray([1.5, 2. ], dtype=float32)"
    assert len(repr(relay.nd.empty((1000, 1000), "bool"))) < 600
    value = relay.runtime.tuple_object([*value, relay.RefValue(0)])
    value[4].value = value
    assert len(repr(value)) < 600


def test_a_comparison_is_not_a_python_condition():
    assert "use relay.If" in message_of(lambda: max(relay.var("x", "int32"), 0))[0]
