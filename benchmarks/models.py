"""Real models beside ONNX Runtime and OpenVINO: `python -m benchmarks.models`."""

import argparse
import functools
import statistics
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import relay_lite as relay
from benchmarks.peers import PEERS
from benchmarks.timing import in_new_process, interleaved, processor_name, ratio, summary, table
from benchmarks.zoo import MODELS
from relay_lite.graph_exec.backends.cpu.processor import host
from relay_lite.testing.compare import relative_error

TOLERANCE = 1e-4
Times = dict[tuple[str, int], list[list[float]]]
"""For a model and a thread count: ours, and then each peer's."""


def compiled(name: str, target: str = "llvm") -> functools.partial:
    model = MODELS[name]()
    exe = relay.compile(*relay.frontend.from_onnx(model.path, model.shapes), target=target)
    return functools.partial(exe, **model.inputs)


def contest(name: str, threads: int) -> tuple[list[list[float]], list[object]]:
    """The times, and facts about our build."""
    relay.set_num_threads(threads)
    ours, peers = compiled(name), [load(MODELS[name](), threads) for load in PEERS.values()]
    error = max(relative_error(ours(), peer()) for peer in peers)
    if error > TOLERANCE:
        raise SystemExit(f"{name} is off by {error:.1e} of the largest output")
    exe = ours.func
    arena = f"{exe.arena_bytes / 1e6:.2f}", f"{exe.arena_bytes / exe.peak_live_bytes:.2f}"
    return interleaved(ours, *peers), [exe.kernel_count, *arena, f"{error:.0e}"]


def narrower_vectors(name: str) -> list[str]:
    relay.set_num_threads(1)
    wide, narrow = interleaved(compiled(name), compiled(name, "llvm -mcpu=haswell"))
    return [name, summary(wide), summary(narrow), f"{ratio(wide, narrow):.0%}"]


def draw(times: Times, path: Path) -> None:
    from matplotlib import pyplot

    counts = sorted({threads for _, threads in times})
    names = list(dict.fromkeys(name for name, _ in times))
    figure, charts = pyplot.subplots(
        1, len(counts), figsize=(10, 1.4 + 0.55 * len(names)), sharex=True, sharey=True,
        squeeze=False, layout="constrained",
    )  # fmt: skip
    colours = {"relay_lite": "#0b6bcb", "ONNX Runtime": "#8b949e", "OpenVINO": "#cdd3da"}
    for chart, threads in zip(charts[0], counts, strict=True):
        for place, (runtime, colour) in enumerate(colours.items()):
            rows = [times[name, threads] for name in names]
            shares = [ratio(row[place], row[1]) for row in rows]
            heights = [number + (place - 1) * 0.28 for number in range(len(names))]
            bars = chart.barh(heights, shares, 0.26, color=colour, label=runtime)
            labels = [f"{statistics.median(row[place]):.1f} ms" for row in rows]
            chart.bar_label(bars, labels, padding=3, fontsize=7.5)
        chart.set(title=f"{threads} thread{'s' * (threads > 1)}", xlabel="Time / ONNX Runtime's")
        chart.set_yticks(range(len(names)), names)
        chart.margins(x=0.15)
        chart.spines[["top", "right"]].set_visible(False)
    charts[0][0].invert_yaxis()
    figure.legend(*charts[0][0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.suptitle(f"Latency in float32 on {processor_name()}; shorter is faster")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="parts of models' names (default: all)")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--chart", type=Path, default=Path("build/models.png"))
    options = parser.parse_args()
    names = [n for n in MODELS if any(part.lower() in n.lower() for part in options.only or [""])]
    if not names:
        parser.error(f"there is no such model; there are {'; '.join(MODELS)}")
    for name in names:
        in_new_process(MODELS[name])  # Exports it, away from the timing.
    versions = f"ONNX Runtime {version('onnxruntime')}, OpenVINO {version('openvino')}"
    print(f"{processor_name()}, float32, {versions}")
    times: Times = {}
    builds = {}

    def rows() -> Iterator[list[object]]:
        for threads in options.threads:
            for name in names:
                times[name, threads], builds[name] = in_new_process(contest, name, threads)
                ours, *peers = row = times[name, threads]
                yield [name, threads, *map(summary, row), *(f"{ratio(ours, p):.2f}" for p in peers)]
            ratios = (
                [ratio(times[n, threads][0], p) for p in times[n, threads][1:]] for n in names
            )
            means = (
                f"**{statistics.geometric_mean(each):.2f}**" for each in zip(*ratios, strict=True)
            )
            yield ["**Geometric mean**", threads, *[""] * (1 + len(PEERS)), *means]

    runtimes = (f"{name}, ms" for name in ("relay_lite", *PEERS))
    table(["Model", "Threads", *runtimes, *(f"/ {peer}" for peer in PEERS)], rows())
    headings = ["Model", "Kernels", "Arena, MB", "Arena / peak live", "Error"]
    table(headings, ([name, *facts] for name, facts in builds.items()))
    if "avx512f" in host().features:
        headings = ["Model, on 1 thread", "AVX-512, ms", "-mcpu=haswell, ms", "Share of the speed"]
        table(headings, (in_new_process(narrower_vectors, name) for name in names))
    draw(times, options.chart)
    print(f"\nThe chart is {options.chart}")


if __name__ == "__main__":
    main()
