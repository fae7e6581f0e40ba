"""Running on CPU contexts and on OpenCL. A machine with no OpenCL device fails these."""

import gc
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import relay_lite as relay
from relay_lite import nn
from relay_lite.cli import main
from relay_lite.errors import DeviceError
from relay_lite.graph_exec.backends.opencl import driver
from relay_lite.graph_exec.plan.schedule import schedule_steps
from relay_lite.runtime.devices import queue_of
from relay_lite.testing import assert_agree
from tests.helpers import function_of, python, random

HOST, OTHER, OPENCL = relay.cpu(), relay.cpu(1), relay.opencl()
BOTH = {"cpu": "llvm", "opencl": "opencl"}
on = relay.annotation.on_device
X = relay.var("x", shape=(3,))


@pytest.mark.parametrize(
    ("spelling", "device"),
    [
        ("cpu:1", OTHER),
        (4, OPENCL),
        ("cl", OPENCL),
        ("gpu", relay.cuda()),
        ("cuda(2)", relay.cuda(2)),
        ("llvm -mcpu=x", HOST),
    ],
)
def test_the_spellings_of_a_device(spelling, device):
    assert relay.device(spelling) == device


def test_cpu_contexts_have_their_own_memory_and_really_copy():
    exe = relay.compile(on(relay.abs(on(-X, HOST)), OTHER))
    result = exe([1, -2, 3])
    assert (exe.copy_count, result.device, result.numpy().tolist()) == (1, OTHER, [1, 2, 3])
    first, second = (workspace.table[0] for workspace in exe.graphs[0].idle[0])
    assert first.size and second.size and not np.shares_memory(first, second)
    assert result.copyto(HOST).device == HOST


def test_a_tensor_on_a_device():
    tensor = relay.nd.array(np.arange(6, dtype="int16").reshape(2, 3).T, OPENCL)
    assert (tensor.shape, tensor.dtype, tensor.device) == ((3, 2), "int16", OPENCL)
    assert repr(tensor).endswith("dtype=int16, device=opencl(0))")
    again = pickle.loads(pickle.dumps(tensor))
    tensor[:] = 7
    assert (again.device, again.numpy().tolist()) == (OPENCL, [[0, 3], [1, 4], [2, 5]])
    assert (
        np.asarray(tensor.copyto(relay.nd.empty((3, 2), "float32", OPENCL))).tolist()
        == [[7.0] * 2] * 3
    )
    assert relay.nd.array(np.float32(2), OPENCL).item() == 2
    assert relay.nd.empty((0, 2), "bool", OPENCL).numpy().shape == (0, 2)
    assert (
        relay.evaluate(relay.Function([X], -X))(relay.nd.array([1, 2, 3], OPENCL)).numpy().sum()
        == -6
    )
    with pytest.raises(ValueError, match="cannot share"):
        np.asarray(tensor, copy=False)


@pytest.fixture
def traffic(monkeypatch):
    """The bytes of each copy to and from the OpenCL device."""
    log, queue = {"write": [], "read": []}, queue_of(OPENCL)
    for name, sizes in log.items():
        real = getattr(queue, name)

        def counted(memory, offset, array, real=real, sizes=sizes):
            sizes += [array.nbytes] * bool(array.nbytes)
            real(memory, offset, array)

        monkeypatch.setattr(queue, name, counted)
    return log


def test_weights_go_up_once_and_results_stay_until_they_are_read(traffic):
    weight, x = np.round(random(8, 8)), np.round(random(4, 8))
    exe = relay.compile(function_of(lambda v: nn.dense(v, relay.const(weight)), x), target="opencl")
    first = exe(x)
    second = exe(exe(first))
    assert (second.device, traffic) == (OPENCL, {"write": [weight.nbytes, x.nbytes], "read": []})
    assert_array_equal(second, x @ weight.T @ weight.T @ weight.T)
    assert_array_equal(first, x @ weight.T)


@pytest.mark.compat
def test_chained_modules_never_come_back_to_the_host(traffic):
    module = relay.GraphModule(relay.build(X + X, "opencl")["default"](OPENCL))
    module.run(x=[1, 2, 3])
    module.run(x=module.get_output(0).copyto(OPENCL))
    assert traffic == {"write": [12], "read": []}
    assert module.get_output(0).numpy().tolist() == [4, 8, 12]


def test_a_caller_that_never_reads_cannot_queue_without_bound():
    exe = relay.compile(function_of(nn.dense, x := random(200, 200), x), target="opencl")
    for _ in range(40):
        exe(x, x)
    assert len(queue_of(OPENCL)._events) <= driver._MOST_PENDING


def test_the_host_does_its_own_work_before_it_waits_for_a_device():
    program = on(-X, OPENCL) + on(relay.sum(relay.var("y", shape=(9,))), HOST)
    schedule = schedule_steps(relay.optimize(program, BOTH)[0]["main"], HOST)
    steps = [(type(step).__name__, step.device) for step in schedule.steps]
    assert steps == [
        ("KernelStep", OPENCL),
        ("KernelStep", HOST),
        ("CopyStep", HOST),
        ("KernelStep", HOST),
    ]


def split_function():
    return relay.Function([X], relay.exp(on(nn.softmax(on(X * X, HOST)), OPENCL)))


@pytest.mark.compat
def test_every_front_door_takes_devices():
    x = random(3)
    expected = relay.evaluate(split_function())(x)
    module = relay.GraphModule(relay.build(split_function(), BOTH)["default"](HOST, OPENCL))
    module.run(x=x)
    results = [
        module.get_output(0),
        relay.compile(split_function(), target=BOTH)(x),
        relay.compile(split_function(), device=[HOST, OPENCL])(x),
        relay.create_executor("graph", device=[HOST, OPENCL], target=BOTH).evaluate(
            split_function()
        )(x),
        relay.create_executor("debug", device=OPENCL, target="opencl").evaluate(split_function())(
            x
        ),
    ]
    assert_allclose(results, [expected] * len(results), rtol=1e-6)
    assert relay.create_executor("graph", device=OPENCL).evaluate(-relay.const(1)).device == OPENCL
    assert relay.compile(on(-X, OTHER) * X, device=OTHER).devices == [OTHER]
    assert relay.compile(-X, None, BOTH, OPENCL).devices == [OPENCL]
    assert relay.compile(-X, device=OTHER)([1, 2, 3]).device == OTHER


def test_an_index_error_on_a_device_is_reported_and_the_program_runs_again():
    i = relay.var("i", shape=(2,), dtype="int32")
    exe = relay.compile(relay.Function([X, i], -relay.take(X, i, mode="fast")), target="opencl")
    with pytest.raises(IndexError, match="take: an index is out of range"):
        exe([1, 2, 3], [0, 3])
    assert exe([1, 2, 3], [0, 2]).numpy().tolist() == [-1, -3]


def test_concurrent_callers_share_a_device():
    exe, inputs = relay.compile(split_function(), target=BOTH), list(random(200, 3))
    with ThreadPoolExecutor(8) as callers:
        assert_array_equal(
            list(callers.map(lambda x: exe(x).numpy(), inputs)), [exe(x) for x in inputs]
        )


@pytest.mark.parametrize("workers", [256, 8])
def test_every_gpu_schedule_at_sizes_that_leave_edges(workers):
    def layers(x, w, long):
        y = nn.max_pool2d(nn.conv2d(x, relay.const(random(70, 5, 3, 3)), padding=1), 2)
        rows = nn.dense(relay.reshape(y, (-1, 70)), w)
        sums = nn.dense(long, long), relay.argmax(long, 1), relay.sum(rows, 0)
        return relay.Tuple([nn.softmax(rows), *sums])

    args = random(2, 5, 13, 11), random(37, 70), random(3, 5003)
    target = f"opencl -max_num_threads={workers}"
    assert (
        assert_agree(function_of(layers, *args), *args, opt_levels=[3], targets=[target]).undecided
        == 0
    )


def test_a_product_whose_last_block_is_partly_outside_the_result():
    """Workers branch apart in the loop that stores it, which PoCL 3 is apt to miscompile."""
    x, w = np.ones((2, 1, 1, 1, 1), "float16"), relay.const(np.ones((1, 1, 1, 2, 1)), "float16")
    function = function_of(lambda v: nn.conv3d(v, w, padding=[2, 2, 0, 1, 1, 0]), x)
    assert_array_equal(relay.compile(function, target="opencl")(x), relay.evaluate(function)(x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: relay.compile(-X, device=relay.opencl(99)), r"there is no opencl\(99\)"),
        (lambda: relay.nd.array([1], relay.cuda(99)), r"cuda\(99\)"),
        (lambda: relay.nd.array([1], relay.device(7)), "no back end for device type 7"),
        (lambda: relay.compile(on(-X, OPENCL)), r"is on opencl\(0\), which has no target"),
        (
            lambda: relay.compile(-X, target="llvm", device=OPENCL),
            "was given, but the target is 'llvm'",
        ),
        (
            lambda: relay.compile(-X, target="opencl", device=HOST),
            r"is on opencl\(0\), which is not among",
        ),
        pytest.param(
            lambda: relay.build(-X, "opencl")["default"](HOST),
            "which is not among",
            marks=pytest.mark.compat,
        ),
        pytest.param(
            lambda: relay.build(-X)["default"](OPENCL),
            "was given, but the target is 'llvm'",
            marks=pytest.mark.compat,
        ),
        pytest.param(
            lambda: relay.build(-X, BOTH)["default"](OPENCL),
            r"on cpu\(0\), which is not among",
            marks=pytest.mark.compat,
        ),
        (lambda: relay.compile(-X, None, BOTH, [HOST, relay.opencl(99)]), "there is no opencl"),
        (lambda: relay.compile(on(-X, relay.opencl(99)), device=[HOST, OPENCL]), "not among"),
        (lambda: relay.nd.array([1], relay.Device(4, -1)), "there is no opencl"),
        pytest.param(
            lambda: relay.build(-X, {"cpu": "cuda"}),
            "is not one for 'cpu'",
            marks=pytest.mark.compat,
        ),
        pytest.param(
            lambda: relay.build(-X, ["llvm", "llvm -mcpu=haswell"]),
            "both targets for one type",
            marks=pytest.mark.compat,
        ),
        pytest.param(
            lambda: relay.build(-X, "cuda -arch=sm_1"), "unknown GPU", marks=pytest.mark.compat
        ),
        pytest.param(
            lambda: relay.build(-X, "opencl -max_num_threads=none"),
            "a whole number",
            marks=pytest.mark.compat,
        ),
        (lambda: on(X, "vulkan"), "device 'vulkan' is not supported"),
        (lambda: relay.cpu(-1), "a whole number"),
    ],
)
def test_nothing_runs_elsewhere_instead(call, message):
    with pytest.raises(relay.RelayError, match=message):
        call()


def test_too_much_for_a_devices_memory_is_a_memory_error():
    huge = relay.compile(relay.broadcast_to(relay.var("s", "float32"), (2**37,)), target="opencl")
    with pytest.raises(MemoryError, match=r"bytes for a result on opencl\(0\)"):
        huge(1)
    gc.collect()
    assert relay.compile(-X, target="opencl")([1, 2, 3]).numpy().sum() == -6


def test_a_dtype_that_the_device_lacks_is_named(monkeypatch):
    class SinglePrecision:
        double_fp_config = 0

        def __getattr__(self, name):
            return getattr(hardware, name)

    hardware = queue_of(OPENCL).hardware
    monkeypatch.setattr(queue_of(OPENCL), "hardware", SinglePrecision())
    with pytest.raises(
        DeviceError, match=r"opencl\(0\) has no float64, in which the kernel of cast"
    ):
        relay.compile(X.astype("float64"), target="opencl")


def test_a_forked_child_gets_an_error_and_no_hang():
    script = """
import os, relay_lite as relay
there = relay.on_device(-relay.on_device(-relay.var("x", "int32"), "cpu"), "opencl")
exe = relay.compile(-there, target=["llvm", "opencl"])
exe(1)
if not os.fork():
    try:
        exe(1)
    except relay.RelayError as problem:
        print(problem, flush=True)
    os._exit(0)
os.wait()
"""
    assert "do not survive a fork" in python(script)


def test_a_parent_that_only_asks_for_devices_leaves_them_to_its_children():
    script = """
import os, relay_lite as relay
from relay_lite.frontend.session import get_available_providers
get_available_providers()
print(relay.opencl().exist, relay.opencl(99).exist, flush=True)
if not os.fork():
    print(relay.compile(-relay.var("x", "int32"), target="opencl")(5).item(), flush=True)
    os._exit(0)
assert os.wait()[1] == 0
"""
    assert python(script).split() == ["True", "False", "-5"]


def test_the_devices_command_says_what_is_usable_and_what_to_install(capsys, monkeypatch):
    assert main(["devices"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines[:2]] == ["cpu(0)", "opencl(0)"]
    assert lines[-1].startswith("cuda")

    monkeypatch.setitem(sys.modules, "pyopencl", None)
    monkeypatch.setattr(driver, "api", driver.api.__wrapped__)
    monkeypatch.setattr(driver, "_devices", driver._devices.__wrapped__)
    assert main(["devices"]) == 0
    assert (
        "opencl     not usable: pyopencl is not installed: pip install" in capsys.readouterr().out
    )
    assert not OPENCL.exist


def test_the_run_and_show_commands_take_targets(tmp_path, capsys):
    (path := tmp_path / "split.rly").write_text(relay.IRModule.from_expr(split_function()).astext())
    status = main(["run", str(path), "--target", "llvm", "--target", "opencl", "--check"])
    assert status == 0, capsys.readouterr().err
    assert (
        main(["show", str(path), "--target", "llvm", "--target", "opencl", "--stage", "asm"]) == 0
    )
    assert "=== opencl(0)\n\n#pragma OPENCL" in capsys.readouterr().out
