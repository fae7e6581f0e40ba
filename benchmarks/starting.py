"""From a new process to the first result, beside the peers: `python -m benchmarks.starting`.

It also times the same sessions once they are running, and saved executables.
"""

import argparse
import contextlib
import functools
import os
import pickle
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import relay_lite as relay
from benchmarks import zoo
from benchmarks.peers import PEERS, Model, session_of
from benchmarks.timing import in_new_process, interleaved, processor_name, ratio, summary, table
from relay_lite.testing.compare import relative_error

MODELS: dict[str, Sequence[Callable[[], Model]]] = {
    "MiniLM-L6": [zoo.minilm],
    "ResNet-50": [zoo.resnet50],
    "ViT-B/16": [zoo.vit],
    "SmolLM2-135M": [zoo.smollm2],
    "Piper": [zoo.piper],
    "Silero VAD": [zoo.silero],
    "Magika": [zoo.magika],
    "RapidOCR": [functools.partial(zoo.rapidocr, stage) for stage in ("det", "cls", "rec")],
}
LAYERS = 20, 200
THREADS, TOLERANCE = 2, 2e-3
_ORT, _SHORTEST_TURN_MS = "ONNX Runtime", 5


class Start(NamedTuple):
    seconds: float
    megabytes: float


def models_of(name: str) -> list[Model]:
    return [make() for make in MODELS[name]]


def start(runtime: str, models: Iterable[Model], cache: str, is_watched: bool = False) -> Start:
    """With `is_watched`, the memory includes that of the processes which it starts. Watching for
    them takes a core, so the time is then of no use."""
    with tempfile.NamedTemporaryFile() as job:
        pickle.dump([tuple(model) for model in models], job)
        job.flush()
        command = [sys.executable, "-m", "benchmarks.first_result", runtime, str(THREADS), job.name]
        settings = os.environ | {"RELAY_LITE_CACHE_DIR": cache}
        settings.pop("PYTHONDONTWRITEBYTECODE", None)
        began, helpers = time.perf_counter(), 0
        with subprocess.Popen(command, env=settings, stdout=subprocess.PIPE) as process:
            while is_watched and process.poll() is None:
                helpers = max(helpers, _kilobytes_of_children(process.pid))
            kilobytes, seconds = process.stdout.readline(), time.perf_counter() - began
    if process.returncode and runtime != "OpenVINO":
        raise SystemExit(f"{runtime} failed")
    return (
        Start(seconds, (int(kilobytes) + helpers) * 1024e-6) if kilobytes else Start(*[np.nan] * 2)
    )


def _kilobytes_of_children(parent: int) -> int:
    """Their libraries are left out, since the parent has the same ones mapped."""
    total = 0
    with contextlib.suppress(OSError):
        for children in Path(f"/proc/{parent}/task").glob("*/children"):
            for child in children.read_text().split():
                if b"llvm_ir" in Path(f"/proc/{child}/cmdline").read_bytes():  # Not still a fork.
                    status = Path(f"/proc/{child}/status").read_text()
                    total += sum(map(int, re.findall(r"RssAnon:\s*(\d+)", status)))
    return total


def round_of(models: Sequence[Model], is_watched: bool = False) -> list[Start]:
    """Ours with an empty cache, ours with a warm one, and each peer."""
    with tempfile.TemporaryDirectory() as cache:
        return [start(each, models, cache, is_watched) for each in ("empty", "warm", *PEERS)]


def with_mean(rows: Iterable[list], ratios: int) -> Iterator[list]:
    """Formats the ratios at the end of each row, and adds a row of their geometric means."""
    seen = []
    for row in rows:
        seen.append(row[-ratios:])
        yield [*row[:-ratios], *(f"{x:.2f}" for x in seen[-1])]
    means = (f"**{statistics.geometric_mean(each):.2f}**" for each in zip(*seen, strict=True))
    yield ["**Geometric mean**", *[""] * (len(row) - ratios - 1), *means]


def starting_tables(names: Sequence[str], repeats: int) -> None:
    memory = []

    def rows() -> Iterator[list]:
        for name in names:
            models = in_new_process(models_of, name)
            peaks = [each.megabytes for each in round_of(models, is_watched=True)]
            shown = (f"{x:.0f}".replace("nan", "Fails") for x in peaks)
            memory.append([name, *shown, *(x / peaks[2] for x in peaks[:2])])
            rounds = [[each.seconds for each in round_of(models)] for _ in range(repeats)]
            times = list(zip(*rounds, strict=True))
            shown = ("Fails" if np.isnan(each).any() else summary(each, 2) for each in times)
            yield [name, *shown, *(ratio(each, times[2]) for each in times[:2])]

    runtimes, ratios = ("Empty cache", "Warm cache", *PEERS), (f"Empty / {_ORT}", f"Warm / {_ORT}")
    table(["First result", *(f"{each}, s" for each in runtimes), *ratios], with_mean(rows(), 2))
    table(["Peak memory", *(f"{each}, MB" for each in runtimes), *ratios], with_mean(memory, 2))


def steady(name: str) -> list:
    import onnxruntime

    def runs(runtime: object) -> Callable[[int], list]:
        held = [(session_of(runtime, path, THREADS), inputs) for path, inputs in models_of(name)]
        return lambda count: [s.run(None, x)[0] for _ in range(count) for s, x in held]

    ours, theirs = runs(relay), runs(onnxruntime)
    if (error := max(map(relative_error, ours(1), theirs(1)))) > TOLERANCE:
        raise SystemExit(f"{name} is off by {error:.1e} of the largest output")
    began = time.perf_counter()
    theirs(1)
    count = 1 + int(_SHORTEST_TURN_MS / 1e3 / (time.perf_counter() - began))
    times = np.array(interleaved(lambda: ours(count), lambda: theirs(count))) / count
    digits = 3 if times.min() < 1 else 1
    return [name, *(summary(each, digits) for each in times), f"{error:.0e}", ratio(*times)]


def weight_bytes(graph: Any) -> int:
    import onnx

    attributes = [attribute for node in graph.node for attribute in node.attribute]
    tensors = [*graph.initializer, *(each.t for each in attributes if each.HasField("t"))]
    inner = sum(weight_bytes(each.g) for each in attributes if each.HasField("g"))
    return inner + sum(onnx.numpy_helper.to_array(tensor).nbytes for tensor in tensors)


def save(model: Model, path: Path) -> int:
    """Gives the bytes of the weights."""
    import onnx

    relay.compile(*relay.frontend.from_onnx(model.path)).save(path)
    return weight_bytes(onnx.load(model.path).graph)


def saved_row(name: str, repeats: int) -> list:
    models, rounds = in_new_process(models_of, name), []
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.rlx") for number in range(len(models))]
        weights = sum(map(functools.partial(in_new_process, save), models, paths))
        saved = [Model(str(path), x.inputs) for path, x in zip(paths, models, strict=True)]
        size = sum(path.stat().st_size for path in paths)
        for _ in range(repeats):
            with tempfile.TemporaryDirectory() as cache:
                turns = ("empty", saved), ("warm", saved), (_ORT, models)
                rounds.append([start(runtime, each, cache).seconds for runtime, each in turns])
    times = list(zip(*rounds, strict=True))
    return [name, *(summary(each, 2) for each in times), ratio(times[0], times[2]), size / weights]


def seconds_for_layers(count: int) -> float:
    """No two have the same widths, and the widths do not grow with the count."""
    os.environ["RELAY_LITE_CACHE_MB"] = "0"

    def network(count: int) -> relay.Expr:
        widths = [64 + n * (n + 1) // 2 % 251 for n in range(count + 1)]
        x = relay.var("x", shape=(32, widths[0]))
        for shape in zip(widths[1:], widths, strict=False):
            x = relay.nn.relu(relay.nn.dense(x, relay.const(np.ones(shape, "float32"))))
        return x

    relay.compile(network(1))  # So that loading the compiler does not flatter the ratio.
    program, began = network(count), time.perf_counter()
    relay.compile(program)
    return time.perf_counter() - began


def growth(repeats: int) -> list[str]:
    runs = [[in_new_process(seconds_for_layers, count) for count in LAYERS] for _ in range(repeats)]
    few, many = zip(*runs, strict=True)
    return [summary(few, 2), summary(many, 2), f"{ratio(many, few):.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="parts of models' names (default: all)")
    parser.add_argument("--repeats", type=int, default=5, help="new processes for each time")
    options = parser.parse_args()
    names = [n for n in MODELS if any(part.lower() in n.lower() for part in options.only or [""])]
    if not names:
        parser.error(f"there is no such model; there are {'; '.join(MODELS)}")
    print(f"{processor_name()}, {_ORT} {version('onnxruntime')}, OpenVINO {version('openvino')}")
    starting_tables(names, options.repeats)
    rows = with_mean((in_new_process(steady, name) for name in names), 1)
    table(["Once running", "relay_lite, ms", f"{_ORT}, ms", "Error", "Ratio"], rows)
    headings = "Empty cache, s", "Warm cache, s", f"{_ORT}, s", f"Empty / {_ORT}", "File / weights"
    rows = with_mean((saved_row(name, options.repeats) for name in names), 2)
    table(["Saved executable", *headings], rows)
    table([*(f"{n} different layers, s" for n in LAYERS), "Ratio"], [growth(options.repeats)])


if __name__ == "__main__":
    main()
