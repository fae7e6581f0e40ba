"""A number that takes a dtype may round to a float. It never wraps, truncates or overflows."""

import math

import numpy as np
import pytest

import relay_lite as relay
from tests.helpers import evaluate, inferred, run

MISFITS = [
    (300, "int8"),
    (-1, "uint64"),
    (2**63, "int64"),
    (2.0**63, "int64"),
    (2**64, "uint64"),
    (2.5, "int32"),
    (math.nan, "int32"),
    (-math.inf, "int8"),
    (1e300, "float32"),
    (70000, "float16"),
    (10**400, "float64"),
]
WIDTHS = [(1, 0)]
USES = {
    "const": lambda x, n, dtype: relay.const(n, dtype),
    "list": lambda x, n, dtype: relay.const([0.0, n], dtype),
    "array": lambda x, n, dtype: relay.const(np.array([n]), dtype),
    "operand": lambda x, n, dtype: x + n,
    "full": lambda x, n, dtype: relay.full(n, (2,), dtype),
    "full_like": lambda x, n, dtype: relay.full_like(x, n),
    "pad": lambda x, n, dtype: relay.nn.pad(x, WIDTHS, n),
    "one_hot": lambda x, n, dtype: relay.one_hot(relay.const([0]), 1, n, 2, -1, dtype),
    "arange": lambda x, n, dtype: relay.arange(0, n, dtype=dtype),
    "argument": lambda x, n, dtype: relay.evaluate(relay.Function([x], x))([n]),
    "params": lambda x, n, dtype: relay.compile(relay.Function([x], x), {"x": [n]}),
}


@pytest.mark.parametrize("use", USES)
def test_a_number_that_its_dtype_cannot_hold_is_refused(use):
    for number, dtype in MISFITS:
        with pytest.raises(relay.errors.ArgumentError, match=f"holds .*, which {dtype} cannot"):
            USES[use](relay.var("x", shape=(1,), dtype=dtype), number, dtype)


@pytest.mark.parametrize(("number", "dtype"), [(1e300, "float64"), (2**40, "int64")])
def test_const_names_the_dtype_that_would_hold_a_number(number, dtype):
    with pytest.raises(relay.errors.ArgumentError, match=f"give it dtype='{dtype}'"):
        relay.const(number)


@pytest.mark.parametrize(
    ("given", "dtype", "held"),
    [
        (0.1, "float16", 0.0999755859375),
        (1e-50, "float32", 0),
        (-math.inf, "float16", -math.inf),
        (2**24 + 1, "float32", 2**24),
        (2**70, "float32", 2**70),
        (4.0, "uint8", 4),
        (1, "bool", True),
        ([2**63 + 1, 0.0], "uint64", [2**63 + 1, 0]),
        (relay.nd.array([1, 2]), "int8", [1, 2]),
    ],
)
def test_a_number_that_fits_is_kept_or_rounded(given, dtype, held):
    data = relay.const(given, dtype).data
    assert (data.dtype, data.numpy().tolist()) == (dtype, held)


def test_a_constant_that_an_operator_would_wrap_is_refused_unless_it_is_cast():
    with pytest.raises(relay.errors.ArgumentError, match="the fill value holds 300"):
        relay.full(relay.const(300), (), "int8")
    assert evaluate(relay.full(relay.const(300).astype("int8"), (), "int8")) == 44


@pytest.mark.parametrize("use", ["operand", "pad"])
def test_inference_checks_a_number_whose_dtype_was_not_evident(use):
    x, y = relay.var("x", shape=(1,), dtype="float16"), relay.var("y")
    with pytest.raises(relay.errors.TypeCheckError, match="which float16 cannot"):
        inferred(relay.Let(y, x, USES[use](y, 1e9, "float16")))


@pytest.mark.parametrize(("number", "dtype"), [(0.1, "float64"), (2**40 + 1, "int64")])
def test_a_padding_value_keeps_all_64_bits(kind, number, dtype):
    assert run(kind, lambda x: relay.nn.pad(x, WIDTHS, number), np.ones(1, dtype))[0] == number


def test_the_bounds_of_clip_are_exact_or_refused(kind):
    big, small = np.array([0, 2**62], "int64"), np.array([0, 255], "uint8")
    inner = [2**53 + 1, 2**60 + 1]
    assert run(kind, lambda x: relay.clip(x, *inner), big).tolist() == inner
    assert run(kind, lambda x: relay.clip(x, -1.5, 300), small).tolist() == [0, 255]
    for bounds in (300, 400), (0.5, 6), (-9, -1):
        with pytest.raises(relay.errors.ArgumentError, match="which uint8 cannot hold"):
            run(kind, lambda x, bounds=bounds: relay.clip(x, *bounds), small)
