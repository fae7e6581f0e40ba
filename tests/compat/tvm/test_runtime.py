"""What Relay's scripts use around a compiled program: targets, modules, timers and downloads."""

import gc
import http.server
import itertools
import pickle
import threading
import types
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import relay_lite as relay
from relay_lite import runtime
from relay_lite.compat.tvm import runtime_module as module
from relay_lite.compat.tvm.contrib import download, graph_executor, utils
from relay_lite.errors import UnsupportedError
from relay_lite.runtime import Target, target
from tests.helpers import random

CPU = relay.cpu()
DATA, WEIGHT, BIAS = random(2, 3), random(4, 3), random(4)


def test_the_options_of_a_target():
    llvm = Target("llvm -mcpu=core-avx2 -mattr=+avx2,-fma  -libs=cblas -num-cores 4 --system-lib")
    assert (llvm.kind.name, llvm.keys, llvm.mcpu, llvm.host) == ("llvm", ["cpu"], "core-avx2", None)
    assert (llvm.mattr, llvm.libs, llvm.attrs["num-cores"]) == (["+avx2", "-fma"], ["cblas"], 4)
    described = {"kind": "cuda", "arch": "sm_80", "keys": ["a", "b"], "host": {"kind": "llvm"}}
    gpu = pickle.loads(pickle.dumps(Target(Target(described))))
    assert (str(gpu), gpu.keys) == ("cuda -arch=sm_80 -keys=a,b", ["a", "b"])
    assert str(gpu.host) == str(Target('{"kind": "cuda", "host": "llvm"}').host) == "llvm"
    assert target.cuda("1080ti", "sm_61", ["-libs=cudnn"]).model == "1080ti"
    assert target.intel_graphics().keys == ["opencl", "gpu", "intel_graphics"]
    assert relay.device(target.intel_graphics()) == relay.opencl()


def test_a_host_is_the_target_of_the_cpu():
    narrow = "llvm -mcpu=x86-64"
    assert str(target.Targets.of(Target("cuda", host=narrow))[CPU]) == narrow
    assert str(target.Targets.of({"kind": "opencl"}, narrow)[CPU]) == narrow
    assert str(target.Targets.of(Target("llvm", host=narrow))[CPU]) == "llvm"
    context = relay.PassContext(fallback_device="cuda")
    assert target.make_compilation_config(context, ["llvm", "cuda"]).default == relay.cuda()


def test_the_current_target():
    with Target("llvm") as outer:
        with Target("llvm -mcpu=z80") as inner:
            assert Target.current() is inner
            with pytest.raises(UnsupportedError, match="z80"):
                relay.vm.compile(relay.const(1))
        assert Target.current(allow_none=False) is outer
    assert Target.current() is None


def test_a_virtual_device_serves_as_a_device():
    virtual = target.VirtualDevice(relay.cuda(1), "cuda", "global")
    assert (virtual.device_type, virtual.virtual_device_id, virtual.target.kind.name) == (
        2,
        1,
        "cuda",
    )
    assert relay.annotation.on_device(relay.const(1), virtual).attrs.virtual_device == relay.cuda(1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Target("llvm -mcpus=x"), "did you mean -mcpu"),
        (lambda: Target("llvm -mcpu"), "option '-mcpu' is not supported"),
        (lambda: Target("llvm haswell"), "option 'haswell' is not supported"),
        (lambda: Target({"mcpu": "x"}), "needs a 'kind'"),
        (lambda: Target("llvm", host="cuda"), "a host must be a CPU's"),
        (lambda: Target.current(allow_none=False), "no current target"),
        (lambda: relay.build(relay.const(1), "llvm -mtriple=riscv64-linux-gnu"), "cannot compile"),
        (lambda: relay.device(target.VirtualDevice()), "names no device"),
        (lambda: relay.nd.empty((1,), mem_scope="global.texture"), "memory scope"),
        (lambda: relay.backend.Executor("grph"), "did you mean graph"),
        (lambda: runtime.load_module("lib.so"), "lib.so: no such file"),
        (lambda: relay.vm.Executable.load_exec(b"", None), "not a saved executable"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(relay.RelayError, match=message):
        call()


@pytest.mark.parametrize(("number", "dtype"), [(300, "int8"), (2.5, "int32"), (1e300, "float32")])
def test_a_number_that_does_not_fit_is_not_copied_into_a_tensor(number, dtype):
    tensor = relay.nd.array(np.ones(1, dtype))
    with pytest.raises(ValueError, match=f"which {dtype} cannot"):
        tensor.copyfrom([number])
    with pytest.raises(ValueError, match=f"which {dtype} cannot"):
        tensor[:] = number
    assert tensor.item() == 1


def test_enabled_and_convert():
    assert runtime.enabled("llvm -mcpu=x") and not runtime.enabled("vulkan")
    shared = [np.int8(1)]
    assert repr(runtime.convert({"a": [shared, shared]})) == "{'a': ((1,), (1,))}"
    shared.append(shared)
    with pytest.raises(ValueError, match="contains itself"):
        runtime.convert(shared)


@pytest.fixture(scope="module")
def lib():
    x, w, b, unused = (
        relay.var(n, shape=a.shape) for n, a in zip("xwbu", (DATA, WEIGHT, BIAS, BIAS), strict=True)
    )
    function = relay.Function([x, w, b, unused], relay.nn.dense(x, w) + b)
    return relay.build(function, "llvm", params={"w": WEIGHT})


def assert_gives(executor, weight=WEIGHT, data=DATA):
    executor.run()
    assert_allclose(executor.get_output(0).numpy(), data @ weight.T + BIAS, atol=1e-5)


def test_the_graph_its_library_and_its_parameters(lib):
    graph, library, params = lib
    assert (graph, list(params)) == (lib.get_executor_config(), ["p0"])
    first, second = (graph_executor.create(graph, library, CPU) for _ in range(2))
    first.set_input(**params, x=DATA, b=BIAS, w=WEIGHT, unknown=0)
    second.load_params(runtime.save_param_dict(params | {"b": BIAS, "unknown": BIAS}))
    second["set_input"]("x", DATA)
    for executor in (first, second):
        assert_gives(executor)
    assert first.module.executable is second.module.executable
    assert second.get_input_info()[0] == {"x": (2, 3), "u": (4,)}
    assert (second.get_num_inputs(), second.get_input_index("p0")) == (4, 3)


def test_other_weights_are_loaded_into_one_executor_and_can_be_shared(lib):
    changed, sharing, plain = (relay.GraphModule(lib["default"](CPU)) for _ in range(3))
    retrained = runtime.save_param_dict({"p0": -lib.params["p0"].numpy(), "b": BIAS})
    changed.load_params(retrained)
    sharing.share_params(changed, retrained)
    plain.set_input(b=BIAS)
    for executor, weight in ((changed, -WEIGHT), (sharing, -WEIGHT), (plain, WEIGHT)):
        executor.set_input(0, DATA)
        assert_gives(executor, weight)
    assert sharing.get_input("b") is changed.get_input("b")
    changed.set_input(**lib.params)
    assert_gives(changed)


def test_tensors_that_are_not_copied(lib):
    executor = relay.GraphModule(lib["default"](CPU))
    data, out = relay.nd.array(DATA), relay.nd.empty((2, 4))
    executor.set_input_zero_copy("x", data, b=BIAS)
    executor.set_output_zero_copy(0, out)
    data[:] = -DATA
    assert_gives(executor, data=-DATA)
    assert executor.get_output(0) is out
    with pytest.raises(ValueError, match=r"input 'x' must be .*float32.* but is .*float64"):
        executor.set_input_zero_copy(x=DATA.astype("float64"))


@pytest.fixture
def clock(monkeypatch):
    """It stands still unless a test moves it."""
    fake = types.SimpleNamespace(now=0, pauses=[])
    fake.perf_counter, fake.sleep = lambda: fake.now, fake.pauses.append
    monkeypatch.setattr(module, "time", fake)
    return fake


def test_a_timer_warms_up_and_lengthens_short_batches(clock):
    durations = itertools.chain([100], itertools.repeat(1))

    def call():
        clock.now += next(durations)

    result = module.Timer(CPU, 2, 4, 10_000, 100, 500, 2).measure(call)
    assert (result.results, clock.now, clock.pauses) == ((1,) * 4, 100 + 2 + 4 * 12, [0.5] * 2)
    assert module.Timer(CPU, 1, 1, 5, 3, 0, 1).measure(lambda: None).results == (0,)


def test_the_summary_of_a_benchmark():
    result = module.BenchmarkResult([0.001, 0.002, 0.006])
    assert (result.median, result.min, result.max) == (0.002, 0.001, 0.006)
    assert str(result).split()[-5:] == ["3.0000", "2.0000", "6.0000", "1.0000", "2.1602"]


def test_timing_a_graph(lib):
    executor = relay.GraphModule(lib["default"](CPU))
    assert len(executor.module.time_evaluator("run", CPU, number=1, repeat=3)().results) == 3
    for end_to_end, data in ((False, DATA), (True, -DATA)):
        result = executor.benchmark(CPU, repeat=2, end_to_end=end_to_end, x=data, b=BIAS)
        assert len(result.results) == 2
        assert_allclose(executor.get_output(0).numpy(), data @ WEIGHT.T + BIAS, atol=1e-5)
    with pytest.raises(ValueError, match="number is a whole number from 1"):
        executor.benchmark(CPU, number=0)
    with pytest.raises(AttributeError, match="did you mean run"):
        executor["runn"]


def test_timing_the_vm():
    exe = relay.vm.compile(relay.parse("def @main(%n: int32) { %n + 1 }"), exec_mode="bytecode")
    vm = relay.VirtualMachine(exe, CPU)
    assert len(vm.benchmark(CPU, 1, repeat=2, end_to_end=True).results) == 2
    assert len(vm.benchmark(CPU, n=6).results) == 5
    assert len(vm.module.time_evaluator("invoke_stateful", CPU)("main").results) == 1
    assert vm.get_outputs()[0].item() == 7


def test_a_temporary_folder(tmp_path):
    folder = utils.tempdir(tmp_path / "own")
    Path(folder.relpath("a")).touch()
    assert (folder.listdir(), folder / "a") == (["a"], Path(folder.temp_dir, "a"))
    with pytest.raises(relay.RelayError, match="exists"):
        utils.tempdir(folder.path)
    folder.remove()
    forgotten = utils.tempdir().path
    gc.collect(0)
    assert not folder.path.exists() and not forgotten.exists()


def test_a_download_is_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("RELAY_LITE_CACHE_DIR", str(tmp_path / "cache"))
    (source := tmp_path / "source").write_text("old")
    path = Path(download.download_testdata(source.as_uri(), "cat.png", ["data", "small"]))
    assert path == tmp_path / "cache/downloads/data/small/cat.png"
    for text, options, expected in [
        ("newer", {}, "old"),
        ("new", {"size_compare": True}, "old"),
        ("newer", {"size_compare": True}, "newer"),
        ("later", {"overwrite": True}, "later"),
    ]:
        source.write_text(text)
        download.download(source.as_uri(), path, **options)
        assert path.read_text() == expected


def test_a_download_that_fails_leaves_nothing(tmp_path, monkeypatch):
    replies = [(503, b""), (200, b"wh"), (200, b"whole"), (404, b""), (200, b"wh")]

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = replies.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", "5")
            self.end_headers()
            self.wfile.write(body)

    monkeypatch.setenv("no_proxy", "*")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/model"
        try:
            download.download(url, tmp_path / "first")
            with pytest.raises(relay.RelayError, match="404"):
                download.download(url, tmp_path / "second")
            with pytest.raises(relay.RelayError, match="only 2 of 5 bytes"):
                download.download(url, tmp_path / "first", overwrite=True, retries=1)
        finally:
            server.shutdown()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("first", "whole")]
