"""What a profile says of each kernel. No test depends on how long one takes."""

import json

import numpy as np
import pytest
from onnx import helper

import relay_lite as relay
from relay_lite import nn
from relay_lite.graph_exec.profiling import timing
from tests.frontend.onnx.models import model_of
from tests.helpers import function_of, parse, random


@pytest.fixture(autouse=True)
def few_runs(monkeypatch):
    monkeypatch.setattr(timing, "_MOST_RUNS", 5)
    relay.set_num_threads(2)


def network(x):
    y = nn.relu(nn.conv2d(x, relay.const(random(6, 4, 3, 3)), data_layout="NHWC"))
    return nn.dense(relay.reshape(y, (1, -1)), relay.const(random(10, 216)))


def test_each_kernel_has_its_work_its_rates_and_its_source():
    profile = relay.compile(function_of(network, x := random(1, 8, 8, 4))).profile(x0=x)
    convolution, dense = profile.kernels
    assert (convolution.name, dense.name) == ("nn.conv2d nn.relu reshape", "nn.dense")
    assert (convolution.flops, dense.flops) == (216 * (2 * 36 + 1), 2 * 10 * 216)
    assert convolution.nbytes >= 4 * (x.size + 6 * 36 + 216)
    assert "test_profiler.py:" in dense.layers[0]
    assert dense.gflops == pytest.approx(dense.flops / dense.seconds / 1e9)
    assert profile.seconds == convolution.seconds + dense.seconds
    assert (profile.runs, profile.threads) == (5, 2)
    assert profile.peaks.gflops > 0 and profile.peaks.gbps > 0
    lines = str(profile).splitlines()
    assert lines[0].split()[:4] == ["#", "ms", "share", "GFLOP/s"] and len(lines) == 5
    assert "and 1 more, in" in profile.table(1)


def test_a_table_counts_only_for_the_rows_that_are_picked():
    table = relay.const(random(1000, 8))
    exe = relay.compile(function_of(lambda i: relay.take(table, i, 0), ids := np.arange(3)))
    (kernel,) = exe.profile(ids).kernels
    assert (kernel.flops, kernel.nbytes) == (0, 24 + 2 * 96)


def test_a_models_names_stay_text_in_the_table_and_the_trace(tmp_path):
    name = 'a"b\n\x1b[2J{0}'
    model = model_of([helper.make_node("Neg", ["x"], ["y"], name)], {"x": ("float32", [3])})
    profile = relay.compile(*relay.frontend.from_onnx(model)).profile([1, 2, 3])
    assert len(str(profile).splitlines()) == 4 and "\x1b" not in str(profile)
    profile.save_trace(tmp_path / "trace.json")
    track, event = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert (track["args"], event["ph"], event["ts"]) == ({"name": "cpu(0)"}, "X", 0)
    assert event["dur"] == pytest.approx(1e6 * profile.seconds)
    assert event["args"]["layers"] == [f"Neg node {name!r}"]


def test_copies_and_other_devices_are_listed():
    x = relay.var("x", shape=(50,))
    far = relay.annotation.on_device(relay.exp(x), relay.device("opencl"))
    with relay.PassContext(fallback_device=relay.cpu()):
        exe = relay.compile(relay.Function([x], -far), target=["llvm", "opencl"])
    kernels = exe.profile(random(50)).kernels
    assert [(k.name, k.device.is_host) for k in kernels][-3:] == [
        ("exp", False),
        ("device_copy", True),
        ("negative", True),
    ]


def test_the_vm_counts_launches_and_their_sizes():
    vm = relay.compile(
        parse("""
        def @repeat(%x: Tensor[(?), float32], %n: int32) -> Tensor[(?), float32] {
          if (%n == 0) { %x } else { @repeat(concatenate((exp(%x), %x)), %n - 1) }
        }
        def @main(%x: Tensor[(?), float32], %n: int32) { @repeat(%x, %n) }""")
    )
    (kernel,) = vm.profile(random(5), 3).kernels
    assert (kernel.launches, kernel.flops) == (3, 5 + 10 + 20)
    assert "0.000 ms in 0 kernel(s)" in str(vm.profile(random(5), 0))
    with pytest.raises(relay.RelayError, match="missing argument"):
        vm.profile(random(5))
