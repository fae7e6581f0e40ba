"""A fused elementwise chain beside numpy: `python -m benchmarks.fusion`, on an idle machine."""

from typing import Any

import numpy as np

import relay_lite as relay
from benchmarks.timing import interleaved, processor_name, ratio, summary

SHAPE = (2048, 2048)


def chain(library: Any, x: Any, y: Any) -> Any:
    total = x + y  # Once, which is to numpy's advantage.
    return library.exp(library.sqrt(total) - library.log(total))


def main() -> None:
    x, y = np.random.default_rng(0).uniform(0.1, 2, (2, *SHAPE)).astype("float32")
    exe = relay.compile(chain(relay, relay.var("x", shape=SHAPE), relay.var("y", shape=SHAPE)))
    np.testing.assert_allclose(exe(x, y), chain(np, x, y), rtol=1e-5)
    print(f"{processor_name()}, float32, {exe.kernel_count} kernel(s), numpy {np.__version__}\n")
    print("| Threads | relay_lite, ms | numpy, ms | Speed-up |", "|---" * 4 + "|", sep="\n")
    for threads in (1, 2):
        relay.set_num_threads(threads)
        ours, theirs = interleaved(lambda: exe(x, y), lambda: chain(np, x, y))
        print(f"| {threads} | {summary(ours)} | {summary(theirs)} | {ratio(theirs, ours):.1f} |")


if __name__ == "__main__":
    main()
