"""A call of native code on tensors, with shapes that an earlier call has had."""

import pickle

import numpy as np
import pytest

import relay_lite as relay
from relay_lite.graph_exec.vm.native.runner import NativeRunner
from tests.helpers import parse, random

PASSING = """def @main(%x: Tensor[(n, 2), float32], %k: int64, %f: float64) {
  assert(%k != 7i64, message="seven");
  if (%k < 0i64) { (%x, %x, %k, %f) } else { (-%x, %x + %x, %k + 1i64, -%f) } }"""


@pytest.fixture(scope="module")
def exe():
    return relay.compile(parse(PASSING), exec_mode="compiled")


def test_it_gives_what_a_first_call_would_and_shares_no_memory(exe):
    for rows in 3, 0, 3, 600_000, 0, 600_000:
        for k, f in (-1, 0.0), (-(2**62), 0.0), (2**55 - 1, 0.0), (2**55, 1.5), (5, -0.0):
            x, k, f = np.full((rows, 2), k, "float32"), np.int64(k), np.array(f)
            found = [np.asarray(part) for part in exe(x, k, f)]
            wanted = (x, x, k, f) if k < 0 else (-x, x + x, k + 1, -f)
            assert [y.tobytes() for y in found] == [np.array(y).tobytes() for y in wanted]
            assert not np.may_share_memory(found[0], x) and exe["main"].engine.left_alive == 0
            assert not np.may_share_memory(*found[:2])


def test_it_skips_the_general_way_but_no_error(exe, monkeypatch):
    args = pickle.loads(pickle.dumps([random(3, 2), np.array(1), np.array(0.0)]))
    exe(*args)
    assert (exe(args[0][::-1], *args[1:])[0].numpy() == -args[0][::-1]).all()
    with pytest.raises(TypeError, match="argument 'x' must be"):
        exe(random(3, 3), *args[1:])
    monkeypatch.setattr(NativeRunner, "call", None)
    with pytest.raises(AssertionError, match="seven"):
        exe(args[0], np.array(7), args[2])
    assert exe(*args)[2].item() == 2


def test_a_result_whose_shape_depends_on_values_is_checked_each_time():
    text = """def @main(%k: int32) -> Tensor[(2), int32] { arange(0, %k, 1, dtype="int32") }"""
    exe = relay.compile(parse(text), exec_mode="compiled")
    for _ in range(2):
        assert exe(np.int32(2)).numpy().tolist() == [0, 1]
        with pytest.raises(TypeError, match=r"has shape \(3,\)"):
            exe(np.int32(3))
