"""The tools that `relay_lite.extend` gives a user's lowering, and the errors for misusing them."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import relay_lite as relay
from relay_lite import extend
from relay_lite.cli.stages import stage_text
from relay_lite.errors import ArgumentError
from relay_lite.ops import REGISTRY
from tests.helpers import random

X = np.abs(random(64, 37)) + 0.5
TARGETS = ["llvm", "opencl"]


@pytest.fixture
def call():
    """Gives a call of a new operator on `x`, whose result keeps the first `rank` axes."""

    def declare(lowering, shape=X.shape, dtype="float32", rank=2):
        @extend.defop("users_own", extend.Fusion.ANCHOR)
        class UsersOwn(extend.Operator):
            def infer(self, x):
                return relay.TensorType(x.shape[:rank], x.dtype)

            def reference(self, x):
                raise AssertionError("these tests compare with numpy")

        extend.schedule.register(UsersOwn, lambda op, k, out, x: lowering(k, out, x))
        return UsersOwn()(relay.var("x", shape=shape, dtype=dtype))

    yield declare
    del REGISTRY["users_own"]


def run(expr, data, target="llvm"):
    return relay.compile(expr, target=target)(data).numpy()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [(X.shape, -1, "float32"), (X.shape, 0, "float16"), (("m", "n"), 1, "float64")],
)
def test_a_norm_over_rows(call, shape, axis, dtype, target):
    def lowering(k, out, x):
        for row in k.rows(x.shape, axis):
            scale = 1 / extend.sqrt(row.sum(lambda i: x[i] * x[i]) / row.length)
            for i in row:
                out[i] = x[i] * scale

    expected = X / np.sqrt((X * X).mean(axis, keepdims=True)) + 1
    found = run(call(lowering, shape, dtype) + relay.const(1, dtype), X.astype(dtype), target)
    assert_allclose(found, expected, rtol=3e-3 if dtype == "float16" else 1e-6)


@pytest.mark.parametrize("target", TARGETS)
def test_a_row_gives_one_result(call, target):
    def lowering(k, out, x):
        for row in k.rows(x.shape):
            spread = row.max(lambda i: x[i]) - row.min(lambda i: x[i])
            bits = row.reduce(lambda a, b: a ^ b, 0, lambda i: x[i])
            row.write(out, spread + bits + row.sum(lambda i: x[i] < -90).converted(x.dtype))

    data = (X * -100).astype("int32")
    expected = np.ptp(data, axis=1) + np.bitwise_xor.reduce(data, 1) + (data < -90).sum(1)
    assert_array_equal(run(call(lowering, dtype="int32", rank=1), data, target), expected)


def test_values_combine_with_dimensions_and_math_functions(call):
    def lowering(k, out, x):
        m, n = x.shape
        for i in k.elementwise(x.shape):
            sizes = n / x[i] - x[i] / m + (2 * n - x[i]) * np.float32(2)
            curves = extend.log(x[i]) * extend.tanh(x[i]) + extend.power(2, extend.minimum(x[i], 1))
            root = extend.sqrt(extend.as_value(n, x.dtype))
            out[i] = sizes + curves + root + extend.apply_elementwise("atan", x[i])

    expected = 37 / X - X / 64 + (74 - X) * 2 + np.log(X) * np.tanh(X) + 2 ** np.minimum(X, 1)
    assert_allclose(run(call(lowering, ("m", "n")), X), expected + 37**0.5 + np.arctan(X), 1e-6)


def test_dividing_an_integer_by_an_empty_dimension_gives_zero(call):
    def lowering(k, out, x):
        for row in k.rows(x.shape):
            row.write(out, (row.sum(lambda i: x[i]) + 7) / row.length)

    assert_array_equal(run(call(lowering, (2, "n"), "int32", 1), np.ones((2, 0), "int32")), [0, 0])


@pytest.mark.parametrize(("rows", "lanes"), [(64, 8), (60, 4), (16, 2), (63, 1), ("n", 1)])
def test_plain_loops_run_in_vectors_and_keep_their_order(call, rows, lanes):
    def lowering(k, out, x):
        with k.parallel(x.shape[0], 1) as (i, _):
            total = k.local(0, x.dtype)
            with k.serial(x.shape[1]) as (j,):
                total.set(total.get() + x[i, j])
                out[i, j] = total.get()

    expr, data = call(lowering, (rows, 37)), X[: 5 if rows == "n" else rows]
    assert_array_equal(run(expr, data), np.cumsum(data, 1))
    module = relay.IRModule.from_expr(expr)
    loops = stage_text(module, "loops", "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell")
    assert f"float32{f' x {lanes}' * (lanes > 1)} = add" in loops


def in_a_row(body):
    def lowering(k, out, x):
        for row in k.rows(x.shape):
            body(k, row, out, x)

    return lowering


def at_an_element(body):
    def lowering(k, out, x):
        for i in k.elementwise(x.shape):
            out[i] = body(k, out, x, i)

    return lowering


def leaves_early(k, out, x):
    for i in k.elementwise(x.shape):
        out[i] = x[i]
        break


def sums_without_a_variable(k, out, x):
    with k.parallel(*x.shape) as (i, j):
        total = 0
        with k.serial(x.shape[1]) as (n,):
            total = total + x[i, n]
        out[i, j] = total


def sums_in_a_pass(k, row, out, x):
    total = k.local(0, x.dtype)
    for i in row:
        total.set(total.get() + x[i])


@pytest.mark.parametrize(
    ("lowering", "message"),
    [
        (lambda k, out, x: x[0, 0], "does all its work within"),
        (lambda k, out, x: list(k.rows(x.shape, 2)), r"\[2\] are not distinct axes"),
        (leaves_early, "cannot be left early"),
        (sums_without_a_variable, "used after the loop"),
        (in_a_row(sums_in_a_pass), "cannot set a variable from outside"),
        (in_a_row(lambda k, row, out, x: row.max(lambda i: x[i])), "must write its result"),
        (in_a_row(lambda k, row, out, x: row.write(out, 0)), "no one element for each row"),
        (in_a_row(lambda k, row, out, x: row.sum(lambda i: 1)), "must give a value, not int"),
        (in_a_row(lambda k, row, out, x: [row.sum(lambda i: x[i]) for _ in row]), "do not nest"),
        (in_a_row(lambda k, row, out, x: list(k.rows(x.shape))), "parallel loops do not nest"),
        (at_an_element(lambda k, out, x, i: x[i[0]]), "no index of length 1"),
        (at_an_element(lambda k, out, x, i: x[i, 0]), "has no tuple; unpack"),
        (at_an_element(lambda k, out, x, i: out[i]), "cannot be read back"),
        (at_an_element(lambda k, out, x, i: x[i] * i[0]), "but this is of type Index"),
        (at_an_element(lambda k, out, x, i: x[i] * i[0].value), "one is float32 and one is int64"),
        (at_an_element(lambda k, out, x, i: i[0].value * 0.5), "0.5 is not"),
        (at_an_element(lambda k, out, x, i: math.sqrt(x[i])), "use `select`, `maximum` or `sqrt`"),
        (at_an_element(lambda k, out, x, i: extend.exp(i[0].value)), "takes floats, not int64"),
        (at_an_element(lambda k, out, x, i: extend.select(x[i], 0, x[i])), "needs a bool value"),
        (at_an_element(lambda k, out, x, i: x[i] * (1 / x.shape[0])), "named dimension is not a"),
        (at_an_element(lambda k, out, x, i: k.local(0)), "needs a dtype"),
        (at_an_element(lambda k, out, x, i: extend.apply_elementwise("sum", x[i])), "sum is not"),
    ],
)
def test_a_mistake_is_explained(call, lowering, message):
    with pytest.raises(ArgumentError, match=message):
        relay.compile(call(lowering, ("n", 37)))
