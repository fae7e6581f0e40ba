"""The vector math functions, against float64."""

import numpy as np
import pytest

from benchmarks.accuracy import SPECIALS, UNARY, float32_sweep, worst_ulps


@pytest.mark.parametrize("name", UNARY)
def test_float32_is_within_4_ulp(name):
    assert worst_ulps(name, float32_sweep(4099))[0] <= 4


@pytest.mark.parametrize("name", UNARY)
def test_float64_is_within_4_ulp(name):
    values = [*np.linspace(-750, 750, 20_001), *np.geomspace(5e-324, 1e308, 20_001), *SPECIALS]
    assert worst_ulps(name, [[np.array(values)]])[0] <= 4


def test_power_is_within_1_ulp():
    rng = np.random.default_rng(0)
    bases = np.array([*SPECIALS, *rng.standard_normal(300) * 10], "float32")
    exponents = np.array([*SPECIALS, *range(-40, 40), *rng.standard_normal(300) * 10], "float32")
    assert worst_ulps("power", [[bases[:, None], exponents]])[0] <= 1
