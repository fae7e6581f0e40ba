"""An average is right however large the sum is, and one of integers is exact."""

import math
from fractions import Fraction

import numpy as np
import pytest

import relay_lite as relay
from relay_lite.runtime.dtypes import integer_range
from tests.helpers import plain, run

DTYPES = ["uint8", "int8", "int32", "int64", "uint64"]


def rows_of(dtype, length):
    """Two rows at the ends of the dtype's range, and two from all over it."""
    least, greatest = integer_range(dtype)
    rows = np.random.default_rng(0).integers(least, greatest, (4, length), dtype, endpoint=True)
    rows[0], rows[1], rows[1, 0] = greatest, least, least + 1
    return rows


def exact_mean(numbers):
    return math.trunc(Fraction(sum(map(int, numbers)), len(numbers)))


def test_the_mean_of_small_integers_does_not_wrap(kind):
    assert run(kind, relay.mean, np.full(4, 200, "uint8")) == 200


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("kind", "length"), [("debug", 300), ("graph", 300), ("vm", "n")])
def test_means_and_variances_are_exact(kind, length, dtype):
    rows, x = rows_of(dtype, 300), relay.var("x", shape=(4, length), dtype=dtype)
    body = relay.Tuple([relay.mean(x, 1), relay.variance(x, 1, unbiased=True)])
    means, variances = plain(relay.create_executor(kind).evaluate(relay.Function([x], body))(rows))
    assert means.tolist() == list(map(exact_mean, rows))
    for row, mean, got in zip(rows.tolist(), means.tolist(), variances.tolist(), strict=True):
        # A variance that is itself too large for the dtype wraps, like any other result.
        exact = sum((number - mean) ** 2 for number in row) // 299
        assert (got - exact) % 2 ** (8 * rows.itemsize) == 0


def test_a_variance_that_fits_is_right_though_its_squares_do_not(kind):
    assert run(kind, relay.variance, np.array([100, 120] * 8, "uint8")) == 100


@pytest.mark.parametrize("dtype", ["uint8", "int64"])
def test_average_pools_are_exact(kind, dtype):
    def pools(x):
        padded = relay.nn.avg_pool1d(x, 4, 4, padding=(1, 1), count_include_pad=True)
        return relay.Tuple([padded, relay.nn.adaptive_avg_pool1d(x, 2)])

    rows = rows_of(dtype, 6)
    (padded,), (adaptive,) = run(kind, pools, rows[None])
    assert padded.tolist() == [[exact_mean([0, *r[:3]]), exact_mean([0, *r[3:]])] for r in rows]
    assert adaptive.tolist() == [[exact_mean(r[:3]), exact_mean(r[3:])] for r in rows]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_average_pool_of_floats_does_not_overflow_midway(kind, dtype):
    def pools(x):
        return relay.Tuple([relay.nn.avg_pool1d(x, 2, 2), relay.nn.adaptive_avg_pool1d(x, 2)])

    limits = np.finfo(dtype)
    levels = np.resize([limits.max, limits.smallest_subnormal, 1, -np.inf], (1, 20, 1))
    for result in run(kind, pools, levels.repeat(4, 2).astype(dtype)):
        assert result.tolist() == levels.repeat(2, 2).tolist()
