"""The VM on accelerators."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import relay_lite as relay
from relay_lite.errors import UnsupportedError
from relay_lite.testing import assert_agree
from tests.helpers import parse, random


def test_bytecode_drives_an_accelerator():
    mod = parse("""
      def @main(%n: int32, %x: Tensor[(rows, 20), float32], %w: Tensor[(20, 20), float32])
          -> Tensor[(rows, 20), float32] {
        if (logical_and(%n == 0, sum(%x) < 1000f)) { %x }
        else { @main(%n - 1, nn.softmax(nn.dense(%x, %w)), %w) }
      }""")
    vm, w = relay.compile(mod, target="opencl"), random(20, 20)
    assert (vm.exec_mode, vm.devices) == ("bytecode", [relay.opencl()])
    for rows in (0, 3, 70):
        result = vm(3, relay.nd.array(x := random(rows, 20), relay.opencl()), w)
        assert result.device == relay.opencl()
        assert_allclose(result, relay.evaluate(relay.GlobalVar("main"), mod)(3, x, w), atol=1e-5)


def test_device_annotations_place_the_parts_of_a_region():
    x = relay.var("x", shape=("n",))
    function = relay.Function([x], relay.exp(relay.annotation.on_device(x * x, relay.opencl())))
    with relay.PassContext(fallback_device=relay.cpu()):
        vm = relay.compile(function, target=["llvm", "opencl"], exec_mode="bytecode")
        assert vm.devices == [relay.cpu(), relay.opencl()]
        assert np.allclose(vm([0, 1]), [1, np.e])
        assert "graph" in assert_agree(function, random(9), targets=[["llvm", "opencl"]]).executors
        with pytest.raises(UnsupportedError, match=r"opencl\(0\) has work"):
            relay.compile(function, target=["llvm", "opencl"], exec_mode="compiled")
