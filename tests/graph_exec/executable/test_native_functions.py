"""External calls of functions that have C's calling convention."""

import ctypes

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import relay_lite as relay
from relay_lite.errors import ArgumentError, RelayError, UnsupportedError
from relay_lite.extend import NativeFunction
from tests.helpers import plain

SIGNATURE = ctypes.CFUNCTYPE(
    ctypes.c_int32, ctypes.POINTER(ctypes.POINTER(ctypes.c_float)), ctypes.POINTER(ctypes.c_int64)
)
X = np.arange(6, dtype="float32").reshape(2, 3)
MATRIX, SCALAR = relay.TensorType([2, 3]), relay.scalar_type("float32")
ADDRESSES = []


@SIGNATURE
def scale_and_sum(buffers, sizes):
    """Takes a matrix and a row of factors. Gives their product and its sum."""
    x, factors, product, total = buffers[:4]
    ADDRESSES.append(ctypes.addressof(x.contents))
    if sizes[:5] != [2, 3, 3, 2, 3]:
        return 7
    for n in range(6):
        product[n] = x[n] * factors[n % 3]
    total[0] = sum(product[:6])
    return 0


def module(before=lambda x: x, factors=(1, 2, 3), gives=(MATRIX, SCALAR)):
    x = relay.var("x", MATRIX)
    pair = relay.call_py_func("f", [before(x), relay.const(np.float32(factors))], list(gives))
    body = relay.TupleGetItem(pair, 0) - relay.TupleGetItem(pair, 1)
    return relay.IRModule({"main": relay.Function([x], body)}, pyfuncs={"f": NATIVE})


NATIVE = NativeFunction(scale_and_sum)
EXPECTED = (product := -X * [1, 2, 3]) - product.sum()


def test_every_executor_calls_it(kind):
    run = relay.create_executor(kind, module(relay.negative)).evaluate()
    assert_array_equal(plain(run(np.asfortranarray(X))), EXPECTED)


def test_it_gets_an_accelerators_tensors_on_the_host():
    assert_array_equal(relay.compile(module(relay.negative), target="opencl")(X).numpy(), EXPECTED)


def test_a_graph_gives_it_the_very_buffers():
    assert_array_equal(relay.compile(module())(x := -X), EXPECTED)
    assert ADDRESSES[-1] == x.ctypes.data


@pytest.mark.compat
def test_a_saved_graph_is_given_it_again(tmp_path):
    relay.compile(module(relay.negative)).save(tmp_path / "f.rlx")
    assert_array_equal(relay.load(tmp_path / "f.rlx", pyfuncs={"f": NATIVE})(X), EXPECTED)


def test_a_status_becomes_an_error(kind):
    with pytest.raises(RelayError, match="failed with status 7"):
        relay.create_executor(kind, module(factors=(1, 2))).evaluate()(X)


def test_only_static_tensors_can_be_its_results(kind):
    unknown = relay.TensorType([relay.Any(), 3])
    with pytest.raises(UnsupportedError, match=r"static shapes|dynamic shapes"):
        relay.create_executor(kind, module(gives=(unknown, SCALAR))).evaluate()(X)


@pytest.mark.parametrize("given", [print, 4096, SIGNATURE()])
def test_it_is_made_only_from_a_ctypes_function(given):
    with pytest.raises(ArgumentError, match="made from a ctypes function"):
        NativeFunction(given)
