"""Real models beside ONNX Runtime: `python -m benchmarks.models`, on an idle machine."""

import functools
import time

import onnxruntime

import relay_lite as relay
from benchmarks.timing import interleaved, processor_name, ratio, summary
from benchmarks.zoo import MODELS
from relay_lite.testing.compare import relative_error

TOLERANCE = 1e-4


def main() -> None:
    onnxruntime.disable_telemetry_events()
    latency = ["| Model | Threads | relay_lite, ms | ONNX Runtime, ms | Ratio |", "|---" * 5 + "|"]
    builds = ["| Model | Import and compile, s | Kernels | Arena, MB | Arena / peak live | Error |"]
    builds.append("|---" * 6 + "|")
    for name, load in MODELS.items():
        model, inputs = load()
        start = time.perf_counter()
        exe = relay.compile(
            *relay.frontend.from_onnx(model, {k: v.shape for k, v in inputs.items()})
        )
        seconds = time.perf_counter() - start
        for threads in (1, 2):
            relay.set_num_threads(threads)
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads
            peer = onnxruntime.InferenceSession(model.SerializeToString(), options)
            error = relative_error(exe(**inputs), peer.run(None, inputs)[0])
            if error > TOLERANCE:
                raise SystemExit(f"{name} is off by {error:.1e} of the largest output")
            ours, theirs = interleaved(
                functools.partial(exe, **inputs), functools.partial(peer.run, None, inputs)
            )
            times = f"{summary(ours)} | {summary(theirs)} | {ratio(ours, theirs):.2f}"
            latency.append(f"| {name} | {threads} | {times} |")
        arena = f"{exe.arena_bytes / 1e6:.2f} | {exe.arena_bytes / exe.peak_live_bytes:.2f}"
        builds.append(f"| {name} | {seconds:.1f} | {exe.kernel_count} | {arena} | {error:.0e} |")
    print(f"{processor_name()}, float32, batch 1, ONNX Runtime {onnxruntime.__version__}")
    print("", *latency, "", *builds, sep="\n")


if __name__ == "__main__":
    main()
