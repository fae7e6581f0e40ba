"""The time and the memory that compiling and starting take: `python -m benchmarks.compiling`.

Each measure has a process of its own, so this module imports no runtime at its top.
"""

import os
import re
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.peers import onnx_runtime
from benchmarks.timing import in_new_process, processor_name, ratio, summary, table
from benchmarks.zoo import MODELS, Model

TIMED = "MiniLM-L6, 128 tokens", "ResNet-50"
LAYERS = 20, 200
REPEATS = 7


def seconds_to_compile(model: Model, cache: str) -> float:
    """From the file, with the import of relay_lite and LLVM but not that of the onnx package."""
    os.environ["RELAY_LITE_CACHE_DIR"] = cache
    import onnx  # noqa: F401

    start = time.perf_counter()
    import relay_lite as relay

    relay.compile(*relay.frontend.from_onnx(model.path, model.shapes))
    return time.perf_counter() - start


def seconds_for_peer(model: Model) -> float:
    start = time.perf_counter()
    onnx_runtime(model, len(os.sched_getaffinity(0)))
    return time.perf_counter() - start


def cold_and_warm(name: str) -> list[str]:
    model, times = MODELS[name](), []
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as cache:
            ours = [in_new_process(seconds_to_compile, model, cache) for _ in ("cold", "warm")]
        times.append([*ours, in_new_process(seconds_for_peer, model)])
    return [name, *(summary(each, 2) for each in zip(*times, strict=True))]


def save(model: Model, path: Path) -> None:
    import relay_lite as relay

    relay.compile(*relay.frontend.from_onnx(model.path, model.shapes)).save(path)


def seconds_to_first_result(model: Model, saved: Path | None) -> float:
    """From before the runtime's import. Ours has no cache of code."""
    os.environ["RELAY_LITE_CACHE_MB"] = "0"
    start = time.perf_counter()
    if saved is None:
        onnx_runtime(model, len(os.sched_getaffinity(0)))()
    else:
        import relay_lite as relay

        (exe := relay.load(saved))(**model.inputs)
        assert not exe.was_recompiled
    return time.perf_counter() - start


def first_results(name: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        in_new_process(save, model := MODELS[name](), saved := Path(folder, "model.rlx"))
        rounds = [
            [in_new_process(seconds_to_first_result, model, path) for path in (saved, None)]
            for _ in range(REPEATS)
        ]
        ours, theirs = zip(*rounds, strict=True)
        sizes = (f"{os.path.getsize(path) / 1e6:.0f}" for path in (saved, model.path))
        return [name, summary(ours, 2), summary(theirs, 2), f"{ratio(ours, theirs):.2f}", *sizes]


def seconds_for_layers(count: int) -> float:
    """No two have the same widths, and the widths do not grow with the count."""
    os.environ["RELAY_LITE_CACHE_MB"] = "0"
    import relay_lite as relay

    def network(count: int) -> relay.Expr:
        widths = [64 + n * (n + 1) // 2 % 251 for n in range(count + 1)]
        x = relay.var("x", shape=(32, widths[0]))
        for shape in zip(widths[1:], widths, strict=False):
            x = relay.nn.relu(relay.nn.dense(x, relay.const(np.ones(shape, "float32"))))
        return x

    relay.compile(network(1))  # So that loading the compiler does not flatter the ratio.
    program, start = network(count), time.perf_counter()
    relay.compile(program)
    return time.perf_counter() - start


def _status_megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024e-6


def peak_megabytes(model: Model, is_ours: bool) -> float:
    if is_ours:
        os.environ["RELAY_LITE_CACHE_MB"] = "0"
        import relay_lite as relay

        mod, params = relay.frontend.from_onnx(model.path, model.shapes)
        relay.compile(mod, params)(**model.inputs)
    else:
        onnx_runtime(model, len(os.sched_getaffinity(0)))()
    return _status_megabytes("VmHWM")


def megabytes_for_llvm() -> float:
    before = _status_megabytes("VmRSS")
    import llvmlite.binding  # noqa: F401

    return _status_megabytes("VmRSS") - before


def growth() -> Iterator[list[str]]:
    runs = [[in_new_process(seconds_for_layers, count) for count in LAYERS] for _ in range(5)]
    few, many = zip(*runs, strict=True)
    yield [summary(few, 2), summary(many, 2), f"{statistics.median(b / a for a, b in runs):.1f}"]


def main() -> None:
    print(f"{processor_name()}, float32")
    table(["Model", "Cold, s", "Warm cache, s", "ONNX Runtime, s"], map(cold_and_warm, TIMED))
    headings = "Saved, s", "ONNX Runtime, s", "Ratio", "Saved file, MB", "ONNX file, MB"
    table(["First result", *headings], map(first_results, TIMED))
    table([*(f"{count} different layers, s" for count in LAYERS), "Ratio"], growth())
    vit = in_new_process(MODELS["ViT-B/16"])
    peaks = [in_new_process(peak_megabytes, vit, is_ours) for is_ours in (True, False)]
    row = [f"{megabytes:.0f}" for megabytes in (*peaks, in_new_process(megabytes_for_llvm))]
    table(["Peak memory on ViT-B/16, MB", "ONNX Runtime, MB", "Loading LLVM, MB"], [row])


if __name__ == "__main__":
    main()
