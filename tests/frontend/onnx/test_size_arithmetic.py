"""Arithmetic on open sizes means what it does in its own types, however much of it is folded."""

import numpy as np
import pytest
from onnx import TensorProto

import relay_lite as relay
from relay_lite.frontend import from_onnx
from tests.frontend.onnx.test_dynamic_shapes import (
    built,
    check,
    join,
    result_type,
    runner,
    size,
    zeros,
)
from tests.helpers import operator_names, plain, random

FLOAT, DOUBLE, INT32, INT64 = (
    TensorProto.FLOAT,
    TensorProto.DOUBLE,
    TensorProto.INT32,
    TensorProto.INT64,
)
KINDS = pytest.mark.parametrize("kind", ["debug", "vm"])
# With no columns, a tensor can have any number of rows.
EMPTY = {"x": ("float32", ["n", "m"])}


def square(g, to):
    n = g("Cast", size(g, "x", 0), to=to)
    return g("Mul", n, n)


@KINDS
def test_sizes_overflow_round_and_divide_by_zero_as_other_numbers_do(kind):
    def build(g, x):
        n, m = size(g, x, 0), size(g, x, 1)
        fourth = g("Mul", square(g, INT64), square(g, INT64))
        return [
            g("Floor", g("Div", np.float32([5]), g("Cast", m, to=FLOAT))),
            g("Cast", square(g, INT32), to=INT64),
            g("Cast", square(g, FLOAT), to=INT64),
            g("Cast", square(g, FLOAT), to=DOUBLE),
            g("Less", square(g, INT32), np.int32([0])),
            g("Div", fourth, n),
            g("Less", fourth, [0]),
            g("Div", g("Mul", n, m), m),
        ]

    run = runner(kind, from_onnx(built(build, EMPTY))[0])
    for count in (4097, 50000, 60000, 70000):
        n = np.int64([count])
        narrow, rounded = n.astype("int32") ** 2, n.astype("float32") ** 2
        wanted = (
            np.inf,
            narrow,
            rounded,
            rounded,
            narrow < 0,
            np.sign(n**4) * (abs(n**4) // n),
            n**4 < 0,
            0,
        )
        found = plain(run(np.zeros((count, 0), "float32")))
        assert [x.item() for x in found] == [np.asarray(x).item() for x in wanted]


@KINDS
@pytest.mark.parametrize(("to", "fine", "inexact"), [(INT32, 46340, 70000), (FLOAT, 8192, 4097)])
def test_a_shape_is_a_formula_that_each_run_checks(kind, to, fine, inexact):
    mod, _ = from_onnx(built(lambda g, x: zeros(g, g("Cast", square(g, to), to=INT64), [0]), EMPTY))
    assert str(result_type(mod)) == "Tensor[(n * n, 0), float32]"
    run = runner(kind, mod)
    assert run(np.zeros((fine, 0), "float32")).shape == (fine**2, 0)
    with pytest.raises(
        relay.RelayError, match=r"ConstantOfShape node \d+: its size n \* n overflows"
    ):
        run(np.zeros((inexact, 0), "float32"))


def test_a_size_in_int32_is_checked_without_the_vm():
    def build(g, x):
        return zeros(g, g("Cast", square(g, INT32), to=INT64), [0])

    run = relay.compile(from_onnx(built(build, EMPTY))[0], exec_mode="graph")
    assert run(np.zeros((46340, 0), "float32")).shape == (46340**2, 0)
    with pytest.raises(relay.RelayError, match=r"its size n \* n overflows"):
        run(np.zeros((46341, 0), "float32"))


def test_a_size_that_is_proved_needs_no_check():
    def build(g, x):
        half = g("Div", g("Add", size(g, x, 0), [1]), [2])
        return g("Reshape", x, join(g, size(g, x, 0), [-1])), zeros(g, half)

    assert "assert" not in operator_names(from_onnx(built(build, EMPTY))[0]["main"])


@KINDS
def test_reshape_takes_a_computed_0_or_minus_1_as_a_code(kind):
    def build(g, x):
        count = size(g, "y", 0)
        return [
            g("Reshape", x, join(g, count, [2, 3])),
            g("Reshape", x, join(g, count, [-1])),
            g("Reshape", x, join(g, g("Div", size(g, x, 0), [4]), [-1])),
            g("Reshape", x, join(g, [2], g("Where", g("Less", count, [1]), [-1], count), [3])),
        ]

    model = built(build, {"x": ("float32", ["n", 6]), "y": ("float32", ["m"])})
    check(kind, model, [{"x": random(n, 6), "y": random(m)} for n, m in [(3, 0), (8, 8), (8, 0)]])


@KINDS
def test_an_empty_tensor_is_not_given_another_shape_than_onnx_gives_it(kind):
    model = built(lambda g, x: g("Reshape", x, join(g, size(g, x, 1), [-1])), EMPTY)
    mod = check(kind, model, [{"x": random(2, 3)}, {"x": random(0, 3)}])
    with pytest.raises(relay.RelayError, match="is 0, which ONNX takes as a code"):
        runner(kind, mod)(random(2, 0))
    assert relay.compile(mod).exec_mode == "graph"


def test_a_tensor_of_open_shape_can_become_a_scalar():
    check("debug", built(lambda g, x: g("Reshape", x, np.int64([])), EMPTY), [{"x": random(1, 1)}])
