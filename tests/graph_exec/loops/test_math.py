"""The vector math functions, against float64."""

import numpy as np
import pytest

from benchmarks.accuracy import DERIVED, SPECIALS, UNARY, float32_sweep, worst_ulps


@pytest.mark.parametrize("name", UNARY)
def test_float32_is_within_4_ulp(name):
    assert worst_ulps(name, float32_sweep(4099))[0] <= 4


@pytest.mark.parametrize("name", UNARY)
def test_float64_is_within_4_ulp(name):
    values = [*np.linspace(-750, 750, 20_001), *np.geomspace(5e-324, 1e308, 20_001), *SPECIALS]
    assert worst_ulps(name, [[np.array(values)]])[0] <= 4


@pytest.mark.long
@pytest.mark.parametrize("name", DERIVED)
def test_a_derived_function_is_within_4_ulp_in_every_dtype(name):
    sizes = np.concatenate([np.geomspace(5e-324, 1e308, 20_001), np.linspace(0, 3, 60_001)])
    sizes = np.concatenate([sizes, np.linspace(3, 712, 9001), 1 + np.geomspace(1e-16, 1, 999)])
    doubles = np.concatenate([sizes, -sizes, 2 - sizes[-999:], SPECIALS])
    singles = np.concatenate([batch for (batch,) in float32_sweep(4099)])
    assert worst_ulps(name, [[doubles], [singles]])[0] <= 4
    assert worst_ulps(name, [[np.arange(2**16, dtype="uint16").view("float16")]])[0] <= 1


def test_power_is_within_1_ulp():
    rng = np.random.default_rng(0)
    bases = np.array([*SPECIALS, *rng.standard_normal(300) * 10], "float32")
    exponents = np.array([*SPECIALS, *range(-40, 40), *rng.standard_normal(300) * 10], "float32")
    assert worst_ulps("power", [[bases[:, None], exponents]])[0] <= 1
