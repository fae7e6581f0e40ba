"""Means, variances and norms are stable: on constant rows, on offsets, and at any scale."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import relay_lite as relay
from relay_lite import nn
from relay_lite.testing import assert_agree
from tests.helpers import function_of, operator_names, random, run

CHANNELS = 6


def plain_norm(norm, x, count=CHANNELS, **options):
    dtype = x.type_annotation.dtype if isinstance(x, relay.Var) else "float32"
    return norm(x, *(relay.const(np.full(count, n), dtype) for n in (1, 0)), **options)


def stepwise(x, epsilon):
    centered = x - relay.mean(x, -1, keepdims=True)
    return centered / relay.sqrt(relay.mean(centered * centered, -1, keepdims=True) + epsilon)


def channels_last(build):
    """A pool of 1 x 1 changes nothing but the layout that the compiler picks."""
    return lambda x: build(nn.max_pool2d(x, 1))


def norms_of(x):
    options = {"epsilon": 1e-12}
    builds = [
        lambda x: plain_norm(nn.instance_norm, x, **options),
        lambda x: plain_norm(nn.group_norm, x, num_groups=2, **options),
    ]
    builds += map(channels_last, list(builds))
    layer = plain_norm(nn.layer_norm, x, x.type_annotation.shape[-1], **options)
    return relay.Tuple([layer, *(build(x) for build in builds)])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [3, 384, 70_001])
def test_a_constant_row_has_no_variance(kind, length, dtype):
    levels = np.array([100.1, 0.9, 1234.567, -3e38, 1e-41], dtype)
    rows = np.repeat(levels[:, None], length, 1)

    def statistics(x):
        norms = plain_norm(nn.layer_norm, x, length, epsilon=1e-12), stepwise(x, 1e-12)
        return relay.Tuple([relay.mean(x, 1), relay.variance(x, 1), relay.std(x, 1), *norms])

    means, *zeros = run(kind, statistics, rows)
    assert_array_equal(means, levels)
    assert not any(result.any() for result in zeros)


def test_norms_are_as_exact_at_any_offset_and_scale():
    noise = random(1, CHANNELS, 37, 29)
    exe = relay.compile(function_of(norms_of, noise))
    assert not any(result.numpy().any() for result in exe(0 * noise + 100.1))
    for x in (noise, noise + 1e5, noise * 1e30, noise * 1e37 + 2e38):
        wide = x.astype("float64")
        samples = [wide.reshape(-1, 29), *[wide.reshape(n, -1) for n in (CHANNELS, 2)] * 2]
        for result, rows in zip(exe(x), samples, strict=True):
            expected = (rows - rows.mean(1, keepdims=True)) / rows.std(1, keepdims=True)
            assert_allclose(result.numpy().reshape(rows.shape), expected, atol=5e-6)


def test_a_nan_stays_within_its_sample():
    x = random(1, CHANNELS, 37, 29)
    x[0, 4, 3, 2] = np.nan
    counts = [np.isnan(result).sum() for result in run("graph", norms_of, x)]
    assert counts == [29, *[37 * 29, 3 * 37 * 29] * 2]


def test_norms_between_convolutions_keep_their_layout():
    def block(x):
        for norm in (
            lambda y: plain_norm(nn.instance_norm, y),
            lambda y: plain_norm(nn.group_norm, y, num_groups=3),
            lambda y: nn.l2_normalize(y, 1e-12, [1]),
        ):
            x = norm(nn.conv2d(x, relay.const(random(CHANNELS, CHANNELS, 1, 1))))
        return x

    optimized, _ = relay.optimize(function_of(block, random(1, CHANNELS, 5, 7)))
    assert operator_names(optimized["main"]).count("transpose") == 2


@pytest.mark.parametrize(("dtype", "scale"), [("float32", 1e30), ("float64", 1e300)])
def test_a_vector_is_normalised_at_any_scale(kind, dtype, scale):
    x = np.array([[3, 4]], dtype) * np.array([[1], [scale], [1 / scale]], dtype)
    assert_allclose(run(kind, lambda x: nn.l2_normalize(x, 0, [1]), x), [[0.6, 0.8]] * 3, 1e-6)


def test_a_result_that_fits_does_not_overflow_on_the_way(kind):
    x = np.float32([[3e38] * 64 + [-3e38] * 63, [2e38, 3e38] * 63 + [2.5e38]])
    sums, means = run(kind, lambda x: relay.Tuple([relay.sum(x, 1), relay.mean(x, 1)]), x)
    assert_allclose(sums, [3e38, np.inf], 1e-5)
    assert_allclose(means, [3e38 / 127, 2.5e38], 1e-5)
    assert_allclose(run(kind, relay.variance, np.float32([1e19, -1e19] * 8)), 1e38, 1e-6)


def test_a_spelled_out_layer_norm_overflows_where_it_is_written_to(kind):
    x = np.float32([[1e20, -1e20, 0], [1, -1, 0]])
    result = run(kind, lambda x: stepwise(x, 1e-5), x)
    assert_allclose(result, [[0, 0, 0], [1.5**0.5, -(1.5**0.5), 0]], 1e-4)
    assert not assert_agree(function_of(lambda x: stepwise(x, 1e-5), x), x, opt_levels=3).undecided
