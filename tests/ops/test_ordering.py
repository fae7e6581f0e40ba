"""Scans, sorts and scatters: what they mean, on every executor."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import relay_lite as relay
from relay_lite.ir.expr import Function
from relay_lite.ops.sorting import SizedArgsort
from tests.helpers import plain

EVERYWHERE = pytest.mark.parametrize(
    "target",
    [
        None,
        "llvm",
        pytest.param("opencl", marks=pytest.mark.long),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ],
)


def run(target, build, *arrays):
    """On the interpreter, if there is no target."""
    params = [relay.var(f"x{n}", shape=x.shape, dtype=x.dtype.name) for n, x in enumerate(arrays)]
    mod = relay.IRModule.from_expr(Function(params, build(*params)))
    if target is None:
        return plain(relay.create_executor("debug", mod).evaluate()(*arrays))
    return plain(relay.compile(mod, target=target)(*arrays))


@EVERYWHERE
def test_scans_flatten_cast_and_exclude(target):
    def scans(x):
        return relay.Tuple(
            [relay.cumsum(x), relay.cumsum(x, 0, "int32"), relay.cumprod(x, -1, exclusive=True)]
        )

    wrapped, widened, products = run(target, scans, np.array([[100, 2], [100, 3]], "int8"))
    assert wrapped.tolist() == [100, 102, -54, -51]
    assert widened.tolist() == [[100, 2], [200, 5]]
    assert products.tolist() == [[1, 100], [1, 100]]


@EVERYWHERE
def test_sorting_is_stable_both_ways_with_nan_on_top(target):
    def sorts(x):
        first = SizedArgsort(is_ascend=False, count=[3])(x)
        return relay.Tuple([relay.argsort(x), relay.argsort(x, is_ascend=False), first])

    x = np.array([0.0, np.nan, -0.0, np.inf, -np.nan, -1, 0.0], "float32")
    rising, falling, first = run(target, sorts, x)
    assert rising.tolist() == [5, 0, 2, 6, 3, 1, 4]
    assert falling.tolist() == [1, 4, 3, 0, 2, 6, 5]
    assert first.tolist() == [1, 4, 3]


@EVERYWHERE
def test_a_scatter_applies_its_rows_in_order(target):
    def scatters(*xs):
        return relay.Tuple([relay.scatter_elements(*xs, 0, how) for how in ("update", "add")])

    updates = np.arange(3 * 70, dtype="float32").reshape(3, 70)
    last, total = run(target, scatters, updates[:2] * 0, np.array([[1], [0], [-1]]), updates)
    assert_array_equal(last, updates[1:])
    assert_array_equal(total, [updates[1], updates[0] + updates[2]])


@EVERYWHERE
@pytest.mark.parametrize("stray", [np.int64(3), np.int8(-4), np.uint64(2**64 - 1)])
def test_a_scatter_out_of_range_is_an_index_error(target, stray):
    x = np.zeros(3, "float32")
    with pytest.raises(IndexError, match=r"scatter_elements: .* for an axis of size 3"):
        run(target, lambda *xs: -relay.scatter_elements(*xs), x, np.array([stray]), x[:1])
