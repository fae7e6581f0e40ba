"""Single kernels, single calls and surplus threads: `python -m benchmarks.kernels`."""

import itertools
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

    def model(shape: tuple[object, ...]) -> Any:
        *inputs, z = (helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n in "xyz")
        add, relu = (
            helper.make_node("Add", ["x", "y"], ["s"]),
            helper.make_node("Relu", ["s"], ["z"]),
        )
        graph = helper.make_graph([add, relu], "tiny", inputs, [z])
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

    def calls(function: Any, arrays: list[Any]) -> Any:
        """A thousand calls' milliseconds are one call's microseconds."""
        given = list(itertools.islice(itertools.cycle(arrays), CALLS))
        return lambda: all(function(x) is not None for x in given)

    def row(way: str, shape: tuple[object, ...], call: Any, arrays: list[Any]) -> list[object]:
        data = model(shape).SerializeToString()
        ours, theirs = relay.InferenceSession(data), onnxruntime.InferenceSession(data)
        own, peer = call(ours), through_run(theirs)
        assert (np.asarray(own(arrays[0])) == peer(arrays[0])).all()
        times = interleaved(calls(own, arrays), calls(peer, arrays))
        return [way, *map(summary, times), f"{ratio(*times):.2f}"]

    def by_position(session: Any) -> Any:
        exe = session.executable
        return lambda x: exe(x, x)

    def by_name(session: Any) -> Any:
        exe = session.executable
        return lambda x: exe(x=x, y=x)

    def through_run(session: Any) -> Any:
        return lambda x: session.run(None, {"x": x, "y": x})[0]

    onnxruntime.disable_telemetry_events()
    rng, named = np.random.default_rng(0), ("n", "m")
    same = [rng.standard_normal((10, 10), np.float32)]
    # These are more shapes than a graph remembers, so each call meets one that it does not know.
    fresh = [rng.standard_normal(s, np.float32) for s in itertools.product(range(1, 20), repeat=2)]
    return [
        row("Static, by position", (10, 10), by_position, same),
        row("Static, by name", (10, 10), by_name, same),
        row("Named dimensions", named, by_position, same),
        row("`Any`", (None, None), by_position, same),
        row("Named dimensions, `InferenceSession.run`", named, through_run, same),
        row("Named dimensions, a new shape in each call", named, by_position, fresh),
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
