"""How many threads are used, and how a large model's weights are held."""

import os
import pickle
import tempfile

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import relay_lite as relay
from relay_lite.runtime import paging
from relay_lite.runtime.threads import cgroup_limits
from tests.frontend.onnx.models import model_of
from tests.helpers import python, random

V1 = "sys/fs/cgroup/cpu/"


@pytest.mark.parametrize(
    ("groups", "files", "limits"),
    [
        ("0::/", {"sys/fs/cgroup/cpu.max": "150000 100000\n"}, [2]),
        ("0::/", {"sys/fs/cgroup/cpu.max": "max 100000\n"}, []),
        ("0::/a:b/c", {"sys/fs/cgroup/a:b/cpu.max": "50000 100000\n"}, [1]),
        ("4:cpu,cpuacct:/docker/x", {f"{V1}cpu.cfs_quota_us": "300000\n"}, [3]),
        ("4:cpu:/\n0::/", {f"{V1}cpu.cfs_quota_us": "-1\n"}, []),
        ("3:cpuset:/", {f"{V1}cpu.cfs_quota_us": "300000\n"}, []),
        ("", {}, []),
    ],
)
def test_the_limits_of_control_groups(groups, files, limits, tmp_path):
    for name, text in {
        "proc/self/cgroup": groups,
        f"{V1}cpu.cfs_period_us": "100000\n",
        **files,
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cgroup_limits(tmp_path)) == limits


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads through /proc")
def test_threads_follow_the_affinity_and_are_capped_far_beyond_it():
    script = """
import os
os.environ.pop("RELAY_LITE_NUM_THREADS", None)
os.sched_setaffinity(0, list(os.sched_getaffinity(0))[:1])
import relay_lite as relay
exe, default = relay.compile(-relay.var("x", shape=(1,))), relay.get_num_threads()
before = len(os.listdir("/proc/self/task"))
relay.set_num_threads(500)
exe([1])
print(default, len(os.listdir("/proc/self/task")) - before)"""
    assert python(script) == "1 7"


def saved_layers(path, count, side, **options):
    names = [f"t{n}" for n in range(count)] + ["y"]
    nodes = [helper.make_node("MatMul", [names[n], f"w{n}"], [names[n + 1]]) for n in range(count)]
    model = model_of(nodes, {"t0": ("float32", [4, side])})
    weights = (random(side, side, seed=n) / side**0.5 for n in range(count))
    model.graph.initializer.extend(
        numpy_helper.from_array(w, f"w{n}") for n, w in enumerate(weights)
    )
    expected = relay.create_executor(mod=relay.frontend.from_onnx(model)[0]).evaluate()
    onnx.save(model, path, **options)
    return expected(random(4, side)).numpy()


@pytest.mark.parametrize("is_external", [False, True])
def test_mapped_weights_outlive_their_file_and_being_paged_out(is_external, tmp_path, monkeypatch):
    monkeypatch.setattr(paging, "_KEPT_BYTES", 100_000)
    expected = saved_layers(tmp_path / "m.onnx", 4, 150, save_as_external_data=is_external)
    mod, _ = relay.frontend.from_onnx(tmp_path / "m.onnx")
    for path in tmp_path.iterdir():
        path.write_bytes(b"")
    for run in (
        relay.compile(mod),
        relay.compile(mod),
        relay.compile(pickle.loads(pickle.dumps(mod))),
    ):
        np.testing.assert_allclose(run(random(4, 150)), expected, atol=1e-5)


def test_weights_stay_in_memory_if_the_disk_has_no_room(tmp_path, monkeypatch):
    monkeypatch.setattr(paging, "_KEPT_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    assert (paging.pageable([x := random(200, 200)])[0] == x).all()


@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="reads memory through /proc")
def test_a_compiled_model_holds_its_weights_about_once(tmp_path):
    saved_layers(tmp_path / "small.onnx", 1, 1024)
    saved_layers(tmp_path / "large.onnx", 33, 1024)

    def peak_mebibytes(name):
        return (
            int(
                python(f"""
import re, relay_lite as relay
relay.set_num_threads(1)
exe = relay.compile(*relay.frontend.from_onnx({str(tmp_path / name)!r}))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])""")
            )
            // 1024
        )

    assert peak_mebibytes("large.onnx") - peak_mebibytes("small.onnx") < 1.4 * 128


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    saved_layers(path := tmp_path / "m.onnx", 2, 2)
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(relay.RelayError, match=r"not an ONNX model|opset 0"):
            relay.frontend.from_onnx(path)


def test_no_weight_is_lost_when_the_disk_fills_up_part_of_the_way():
    script = """
import resource, signal, numpy as np
from relay_lite.runtime.paging import pageable
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
def arrays():
    for limit in (2**24, resource.RLIM_INFINITY, 2**24):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
        yield np.ones(2**22 + 1000, "float32")
print([(bool(x.all()), x.flags.owndata) for x in pageable(arrays())])"""
    assert python(script) == "[(True, True), (True, False), (True, True)]"


def test_a_thread_can_compile_large_weights_after_the_main_one_has_ended():
    script = """
import threading, numpy as np, relay_lite as relay
def work():
    threading.main_thread().join()
    total = relay.var("x", shape=()) + relay.const(np.ones(2**23, "float32"))
    print(relay.compile(total)(2).numpy().mean())
relay.set_num_threads(2)
threading.Thread(target=work).start()"""
    assert python(script) == "3.0"
