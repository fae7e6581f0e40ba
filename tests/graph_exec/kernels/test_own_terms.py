"""A result is as exact as its own terms allow, whatever lies beside them or follows them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import relay_lite as relay
from relay_lite import nn
from relay_lite.graph_exec.backends.cpu.processor import Processor
from relay_lite.graph_exec.kernels.cpu import winograd
from relay_lite.runtime.machine import Machine
from tests.helpers import function_of, random, run

SHAPE = 1, 16, 16, 16
FLAT, NOISE = np.full((16, 16, 3, 3), 0.9 / 144, "float32"), random(16, 16, 3, 3)


def convolved(weight):
    return lambda x: nn.conv2d(x, relay.const(weight, weight.dtype), padding=1)


def changed(array, where, value):
    array = array.copy()
    array[where] = value
    return array


def assert_within_rounding(actual, weight, x):
    wide = weight.astype("float64"), x.astype("float64")
    exact = run("debug", convolved(wide[0]), wide[1])
    terms = run("debug", convolved(abs(wide[0])), abs(wide[1]))
    is_finite = np.isfinite(terms)
    assert_array_equal(actual[~is_finite], exact[~is_finite])
    error = abs(actual[is_finite] - exact[is_finite])
    assert (error <= 1e-5 * terms[is_finite] + 1e-42).all()


def awkward_images():
    ones, noise = np.ones(SHAPE, "float32"), random(*SHAPE)
    for value in (np.nan, np.inf, 1e9, 1e4, -3e37):
        yield changed(ones, np.s_[0, 0, 0, 0], value)
        yield changed(noise, np.s_[0, 15, 6, 9], value)
    yield changed(noise, np.s_[..., 5:9, 2:7], 0)
    yield changed(0 * noise, np.s_[0, 3, ::3, ::3], 1)
    yield changed(changed(noise, np.s_[0, 2], 1e8), np.s_[0, 1, 7, 7], 1e7)
    yield noise * np.float32(10) ** np.arange(16, dtype="float32")
    yield from (noise, noise * 1e-40, ones * 2e36)


@pytest.fixture
def with_winograd(monkeypatch):
    """On any processor, and the test fails if the method was not used."""
    sides, original = [], winograd.convolve_in_patches
    monkeypatch.setattr(Processor, "machine", Machine(32, 16, 2**19, fast_convolution=True))
    monkeypatch.setattr(
        winograd, "convolve_in_patches", lambda *args: (sides.append(args[-1]), original(*args))
    )
    yield
    assert sides


@pytest.mark.parametrize(
    "weight",
    [
        FLAT,
        changed(NOISE, np.s_[:, 2], 0),
        changed(NOISE, np.s_[3, :, 0, :], 0),
        changed(NOISE, np.s_[3, 4, 0, 0], np.inf),
        changed(0 * NOISE, np.s_[range(16), range(16), 1, 1], 1),
    ],
    ids=["flat", "dead channel", "dead taps", "infinite tap", "identity"],
)
def test_a_pixel_changes_only_the_convolutions_results_that_read_it(weight, with_winograd):
    exe = relay.compile(function_of(convolved(weight), random(*SHAPE)))
    for x in awkward_images():
        assert_within_rounding(exe(x).numpy(), weight, x)


def test_only_the_patches_near_an_outlier_are_summed_directly(with_winograd):
    x = np.maximum(random(*SHAPE), 0)
    exe = relay.compile(function_of(convolved(NOISE), x))
    usual, spoilt = exe(x).numpy(), exe(changed(x, np.s_[0, 0, 0, 0], np.nan)).numpy()
    assert np.isnan(spoilt).sum() == 16 * 2 * 2
    # The two methods round differently.
    differs = (usual != spoilt).any((0, 1))
    assert_array_equal(differs, changed(np.zeros((16, 16), bool), np.s_[:4, :4], True))


@pytest.mark.parametrize("is_constant", [True, False])
def test_an_infinity_stays_within_a_transposed_convolutions_window(kind, is_constant):
    def spread(x, weight):
        x, weight = (np.float32([[values]]) for values in (x, weight))

        def build(x, given):
            return nn.conv1d_transpose(x, relay.const(weight) if is_constant else given, strides=2)

        return run(kind, build, x, weight).ravel().tolist()

    inf = np.inf
    assert spread([1, inf, 1], [1, 1, 1]) == [1, 1, inf, inf, inf, 1, 1]
    assert spread([1, 2], [inf, 1, 1, 1]) == [inf, 1, inf, 3, 2, 2]


def test_a_scale_neither_overflows_nor_cancels_within_a_product(kind):
    def dense(x, *weights):
        return nn.dense(x, relay.const(np.float32([weights] * 3)))

    def first(build, *values):
        return run(kind, build, np.float32([values]))[0, 0]

    assert first(lambda x: dense(x, 1, -1) * 1e10, 1e30, 1e30) == 0
    assert first(lambda x: dense(x, 1, -1) * 2.0**40, 1e30, 1e30) == 0
    assert first(lambda x: (dense(x, 1) - 1e6) * 0.1, 1_000_001) == np.float32(0.1)
    assert first(lambda x: dense(x, 1, -1) * 0.1, 1_000_001, 1e6) == np.float32(0.1)
    assert first(lambda x: (dense(x, 1) + 3e38) * 0.25, 1e38) == np.inf


def test_a_batch_norm_subtracts_its_mean_before_it_scales(kind):
    def normalized(x):
        vectors = (relay.const([value]) for value in (0.3, 0.0, 1e6, 9.0))
        return nn.batch_norm(nn.conv2d(x, relay.ones((1, 1, 1, 1), "float32")), *vectors)[0]

    assert_allclose(run(kind, normalized, np.full((1, 1, 2, 2), 1_000_001, "float32")), 0.1, 1e-6)
