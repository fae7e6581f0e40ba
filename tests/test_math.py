"""The vector math functions, against float64."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import relay_lite as relay
from tests.helpers import run

SPECIALS = [0.0, 1, 0.5, 2, 3, math.inf, math.nan, 1e-45, 3.4e38, 88.7, 88.8, 103.9, 104, 2**20]
SPECIALS += [-value for value in SPECIALS]
UNARY = ["exp", "log", "tanh", "erf", "sigmoid", "sin", "cos", "rsqrt"]


def worst_ulps(build, *arrays):
    got = run("graph", build, *arrays)
    exact = run("debug", build, *(array.astype("float64") for array in arrays))
    with np.errstate(all="ignore"):
        rounded = exact.astype(got.dtype)
        finite = np.isfinite(rounded)
        assert_array_equal(got[~finite], rounded[~finite])
        assert_array_equal(np.signbit(got[exact == 0]), np.signbit(exact[exact == 0]))
        return (np.abs(got - exact) / np.spacing(np.abs(rounded)))[finite].max()


def sweep(step):
    """Evenly spaced bit patterns, and so all magnitudes."""
    patterns = np.arange(0, 2**32, step, dtype="uint32").view("float32")
    numbers = patterns[~np.isnan(patterns)]
    return np.concatenate([numbers, np.linspace(-10, 10, 200_001), SPECIALS], dtype="float32")


@pytest.mark.parametrize("name", UNARY)
def test_float32_is_within_4_ulp(name):
    assert worst_ulps(getattr(relay, name), sweep(4099)) <= 4


@pytest.mark.parametrize("name", UNARY)
def test_float64_is_within_4_ulp(name):
    values = [*np.linspace(-750, 750, 20_001), *np.geomspace(5e-324, 1e308, 20_001), *SPECIALS]
    assert worst_ulps(getattr(relay, name), np.array(values)) <= 4


def test_power_is_within_1_ulp():
    rng = np.random.default_rng(0)
    bases = np.array([*SPECIALS, *rng.standard_normal(300) * 10], "float32")
    exponents = np.array([*SPECIALS, *range(-40, 40), *rng.standard_normal(300) * 10], "float32")
    assert worst_ulps(relay.power, bases[:, None], exponents) <= 1
