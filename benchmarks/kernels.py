"""Single kernels, single calls and surplus threads: `python -m benchmarks.kernels`."""

import os
from importlib.metadata import version
from typing import Any

import numpy as np

import relay_lite as relay
from benchmarks.models import compiled
from benchmarks.timing import in_new_process, interleaved, processor_name, ratio, summary, table
from relay_lite.testing.compare import relative_error

SHAPE = (2048, 2048)
CALLS = 1000


def chain(library: Any, x: Any, y: Any) -> Any:
    return library.exp(library.sqrt(x + y) - library.log(x + y))


def beside_jax(threads: int) -> list[list[object]]:
    """XLA has no setting for its threads, so the process is held to that many cores."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    import jax

    relay.set_num_threads(threads)
    x, y = np.random.default_rng(0).uniform(0.1, 2, (2, *SHAPE)).astype("float32")
    contests = {
        "`exp(sqrt(x + y) - log(x + y))`": (
            lambda x, y: chain(relay, x, y),
            lambda x, y: chain(jax.numpy, x, y),
            [x, y],
        ),
        "Softmax": (relay.nn.softmax, jax.nn.softmax, [x]),
        "Layer norm": (
            relay.nn.layer_norm,
            lambda x, gamma, beta: jax.nn.standardize(x, epsilon=1e-5) * gamma + beta,
            [x, y[0], y[1]],
        ),
    }

    def row(name: str, build: Any, function: Any, arrays: list[Any]) -> list[object]:
        params = [relay.var("x", shape=array.shape) for array in arrays]
        exe, peer = relay.compile(relay.Function(params, build(*params))), jax.jit(function)
        own, placed = list(map(relay.nd.array, arrays)), jax.device_put(arrays)
        assert relative_error(exe(*own), np.asarray(peer(*placed))) < 1e-4
        ours, theirs = interleaved(lambda: exe(*own), lambda: peer(*placed).block_until_ready())
        return [name, threads, summary(ours, 2), summary(theirs, 2), f"{ratio(ours, theirs):.2f}"]

    return [row(name, *contest) for name, contest in contests.items()]


def one_call() -> list[list[object]]:
    import onnxruntime
    from onnx import TensorProto, helper

    onnxruntime.disable_telemetry_events()
    *inputs, output = (helper.make_tensor_value_info(n, TensorProto.FLOAT, (10, 10)) for n in "xyz")
    nodes = [helper.make_node("Add", ["x", "y"], ["sum"]), helper.make_node("Relu", ["sum"], ["z"])]
    graph = helper.make_graph(nodes, "tiny", inputs, [output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    exe = relay.compile(*relay.frontend.from_onnx(model))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    x, y = np.random.default_rng(0).standard_normal((2, 10, 10), np.float32)
    assert (exe(x, y).numpy() == session.run(None, {"x": x, "y": y})[0]).all()
    # A thousand calls' milliseconds are one call's microseconds.
    *ours, theirs = interleaved(
        lambda: all(exe(x, y) is not None for _ in range(CALLS)),
        lambda: all(exe(x=x, y=y) is not None for _ in range(CALLS)),
        lambda: all(session.run(None, {"x": x, "y": y}) is not None for _ in range(CALLS)),
    )
    return [
        [way, summary(own), summary(theirs), f"{ratio(own, theirs):.2f}"]
        for way, own in zip(("By position", "By name"), ours, strict=True)
    ]


def surplus_threads(name: str) -> list[object]:
    run, cores = compiled(name), relay.get_num_threads()
    rivals = [lambda n=n: (relay.set_num_threads(n * cores), run()) for n in (1, 2, 4, 64)]
    usual, *others = interleaved(*rivals)
    return [name, summary(usual), *(f"{ratio(times, usual):.2f}" for times in others)]


def main() -> None:
    versions = f"JAX {version('jax')}, ONNX Runtime {version('onnxruntime')}"
    print(f"{processor_name()}, float32, {versions}")
    table(
        ["2048 x 2048", "Threads", "relay_lite, ms", "`jax.jit`, ms", "Ratio"],
        (row for threads in (1, 2) for row in in_new_process(beside_jax, threads)),
    )
    headings = ["`relu(x + y)` on 10 x 10", "relay_lite, us", "ONNX Runtime, us", "Ratio"]
    table(headings, in_new_process(one_call))
    table(
        ["Model", "A thread for each core, ms", "2 for each", "4 for each", "64 for each"],
        (in_new_process(surplus_threads, name) for name in ("MiniLM-L6, 16 tokens", "MobileNetV2")),
    )


if __name__ == "__main__":
    main()
