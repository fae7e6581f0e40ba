"""OpenCL devices that have no more than the standard demands. PoCL stands in for them."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import relay_lite as relay
from relay_lite import nn
from relay_lite.graph_exec.backends.opencl import driver
from relay_lite.graph_exec.backends.opencl.dialect import Dialect
from relay_lite.runtime.devices import queue_of
from tests.helpers import function_of, python, random

OPENCL = relay.opencl()


@pytest.fixture
def pretend(monkeypatch):
    """Gives the device other properties, and returns the sources that are built from then on."""
    cl, sources = driver.api(), []
    program = cl.Program

    def recorded(context, source):
        sources.append(re.sub("//.*", "", source))
        return program(context, source)

    def change(**properties):
        for name, value in properties.items():
            monkeypatch.setattr(cl.Device, name, value)
        monkeypatch.setattr(cl, "Program", recorded)
        return sources

    return change


def assert_interpreted_alike(function, *args):
    results = relay.compile(function, target="opencl")(*args)
    for result, expected in zip(results, relay.evaluate(function)(*args), strict=True):
        assert_allclose(result, expected, 2e-5, 1e-6)


def test_float32_operators_need_no_float64(pretend):
    sources = pretend(double_fp_config=0, single_fp_config=0)
    x, rows = relay.var("x", shape=(2, 6)), relay.var("rows", shape=(2, "n"))
    pointwise = relay.clip(x, -0.1, 0.3), nn.leaky_relu(x, 0.1), relay.power(relay.abs(x), -x / x)
    results = [relay.concatenate([*pointwise, relay.sin(x), relay.sqrt(x)], 0)]
    results += relay.prod(x, 1), relay.cumprod(x, 1), nn.softmax(rows), relay.cumsum(rows, 1)
    wide = x.astype("float64")  # As ONNX's LpNormalization is imported.
    results.append((wide / relay.sqrt(relay.sum(wide * wide, 1, True))).astype("float32"))
    values = np.float32([[1e30, 1e30, 1e-30, 1e-30, 3, -0.2], [0.5, -2, 7, 0.25, 100, 1]])
    function = relay.Function([x, rows], relay.Tuple(results))
    assert_interpreted_alike(function, values, np.full((2, 6000), 0.1, "float32"))
    assert sources and not any(re.search(r"double|fp64", source) for source in sources)


def test_float64_in_integers_rounds_as_the_hardware_does():
    rng, count = np.random.default_rng(0), 20_000
    edges = [0, np.inf, np.nan, 5e-324, 2.0**-1022, 1, 0.5, 1.5, 2.0**52, 2.0**63, 1.7e308]
    edges += [2.0**-149, 2.0**-150, 2.0**-126, 2.0**128 - 2.0**103, 1 + 2.0**-24, 1 - 2.0**-53]
    any_bits = rng.integers(0, 2**64, (3, count), "uint64").view("float64")
    few_bits = np.ldexp(rng.integers(1, 2**27, (3, count)), rng.integers(-70, 30, (3, count)))
    tiny = np.ldexp(few_bits, [[-520], [-500], [-1020]])
    near = rng.random((3, count))
    near[2] = near[0] * near[1]  # With the sign changed, all but the product's error cancels.
    operands = np.hstack([any_bits, few_bits, tiny, near, rng.choice(edges, (3, count))])
    operands = np.where(rng.random(operands.shape) < 0.5, -operands, operands)

    floats = [f"f64_{name}(a, b)" for name in ("add", "sub", "mul", "div", "copysign")]
    floats += [f"f64_{name}(a)" for name in ("neg", "abs", "sqrt", "floor", "ceil", "trunc")]
    floats += "f64_muladd(a, b, c)", "f64_of_float(f64_to_float(a))"
    floats += "f64_of_long(as_long(a) >> n % 64)", "f64_of_ulong(as_ulong(a) >> n % 64)"
    floats += [f"f64_of_long(f64_{name}(a, b))" for name in ("lt", "le", "eq", "ne")]
    floats += ["f64_of_long(f64_lt(f64_abs(a), as_f64(0x43E0UL << 48)) ? f64_to_long(a) : 0)"]
    stores = "".join(f"out[n * {len(floats)} + {i}] = {text};" for i, text in enumerate(floats))
    kernel = f"""__kernel void each(__global f64 *in, __global f64 *out) {{
      long n = get_global_id(0);
      f64 a = in[3 * n], b = in[3 * n + 1], c = in[3 * n + 2]; {stores} }}"""

    def results(has_float64):
        cl, queue, out = driver.api(), queue_of(OPENCL), np.empty((5 * count, len(floats)))
        program = cl.Program(queue.context, Dialect(has_float64=has_float64).source(kernel)).build()
        memory = queue.adopt(operands.T.copy(), "operands"), queue.allocate(out.nbytes, "results")
        cl.Kernel(program, "each")(queue.commands, out.shape[:1], None, *memory)
        queue.read(memory[1], 0, out)
        return np.where(np.isnan(out), np.nan, out).view("uint64")

    differs = (results(True) != results(False)).any(0)
    assert not np.array(floats)[differs].tolist()


@pytest.mark.compat
def test_a_device_with_small_groups_gives_the_same_bits(pretend, tmp_path):
    def layers(x, w):
        return relay.sum(nn.dense(x, w), 1)

    args = random(9, 40), random(70, 40)
    (exe := relay.compile(function_of(layers, *args), target="opencl")).save(tmp_path / "model")
    sources = pretend(max_work_group_size=12)
    assert_array_equal(relay.load(tmp_path / "model")(*args), exe(*args))
    assert int(re.search(r"define MOST_WORKERS (\d+)", sources[0])[1]) == 8


def test_a_session_runs_where_groups_have_at_most_64_workers(monkeypatch):
    monkeypatch.setenv("POCL_MAX_WORK_GROUP_SIZE", "64")
    script = """
import numpy as np
from onnx import helper
from relay_lite.frontend.session import InferenceSession
x, y = (helper.make_tensor_value_info(name, 1, [300]) for name in "xy")
model = helper.make_model(helper.make_graph([helper.make_node("Neg", "x", "y")], "g", [x], [y]))
session = InferenceSession(model, providers=["OpenCLExecutionProvider"])
print(session.run(None, {"x": np.ones(300, "float32")})[0].sum())"""
    assert python(script) == "-300.0"


def most_parameters(sources):
    return max(found.count(",") + 1 for found in re.findall(r"void loop\d+\(.*\)", sources[0]))


def test_a_sum_of_65_tensors_takes_no_more_than_128_arguments(pretend):
    sources, parts = pretend(), np.arange(65 * 3, dtype="int32").reshape(65, 3)
    exe = relay.compile(function_of(lambda *xs: sum(xs[1:], xs[0]), *parts), target="opencl")
    assert_array_equal(exe(*parts), parts.sum(0))
    assert most_parameters(sources) <= 128


def test_operands_of_every_sort_keep_within_a_targets_most_arguments(pretend):
    sources, x = pretend(), relay.var("x", shape=("n",))
    parts = [x, relay.const(np.float32([7, 8, 9])), relay.var("y", shape=("m",)), relay.cumsum(x)]
    function = relay.Function([x, parts[2]], relay.concatenate(parts, 0))
    exe = relay.compile(function, target="opencl -max_function_args=7")
    assert_array_equal(exe([1, 2], np.float32([])), [1, 2, 7, 8, 9, 1, 3])
    assert_array_equal(exe([1], [4, 5, 6]), [1, 7, 8, 9, 4, 5, 6, 1])
    assert max(most_parameters([source]) for source in sources) <= 7


def test_a_driver_that_does_not_know_the_processor_is_named_with_one_that_does(monkeypatch):
    cl, program = driver.api(), driver.api().Program
    failing = "#error unknown target CPU 'generic'"
    monkeypatch.setattr(cl, "Program", lambda context, source: program(context, failing))
    with pytest.raises(relay.RelayError, match=r"older than this processor: .* pocl-cpu"):
        relay.compile(-relay.var("x", "int32"), target="opencl")


def test_a_group_sums_a_row_of_float16():
    """PoCL goes wrong here if it can see that all workers start their loop alike."""
    ones = np.ones((64, 3), "float16")
    squares = relay.compile(function_of(lambda x: relay.sum(x * x, 0), ones), target="opencl")
    assert_array_equal(squares(ones).numpy(), [64, 64, 64])
