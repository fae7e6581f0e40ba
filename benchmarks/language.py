"""The interpreter and the front end: `python -m benchmarks.language`, on an idle machine."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import relay_lite as relay
from benchmarks.timing import interleaved, processor_name, ratio

ITERATIONS = 10_000
SUM = """
def @main(%n: int32, %total: int32) -> int32 {
  if (%n == 0) { %total } else { @main(%n - 1, %total + %n) }
}
"""


def sum_in_python() -> Any:
    """The same three numpy calls an iteration, with no interpreter around them."""
    n, total, zero, one = (np.array(value, "int32") for value in (ITERATIONS, 0, 0, 1))
    while not np.equal(n, zero):
        n, total = np.subtract(n, one), np.add(total, n)
    return total


def import_seconds() -> tuple[float, float]:
    """For numpy, and then for relay_lite, in new processes."""
    script = (
        "from time import perf_counter as now; a = now(); import numpy; b = now();"
        "import relay_lite; print(b - a, now() - b)"
    )
    runs = [subprocess.check_output([sys.executable, "-c", script]).split() for _ in range(11)]
    first, second = (statistics.median(map(float, times)) for times in zip(*runs, strict=True))
    return first, second


def chain(length: int, with_lets: bool) -> relay.IRModule:
    scope = relay.ScopeBuilder()
    x = result = relay.var("x", "int32")
    for _ in range(length):
        result = result + relay.const(1)
        result = scope.let("v", result) if with_lets else result
    scope.ret(result)
    return relay.IRModule.from_expr(relay.Function([x], scope.get()))


def step_seconds(mod: relay.IRModule, expected: int) -> Iterator[float]:
    seconds: list[float] = []

    def timed(work: Callable[..., Any], *args: Any) -> Any:
        start = time.perf_counter()
        result = work(*args)
        seconds.append(time.perf_counter() - start)
        return result

    typed = timed(relay.transform.InferType(), mod)
    parsed = timed(relay.parse, timed(typed.astext))
    assert timed(relay.structural_equal, typed, parsed)
    assert timed(lambda: relay.evaluate(parsed["main"])(0)).numpy() == expected
    return iter(seconds)


def main() -> None:
    print(f"{processor_name()}, Python {sys.version.split()[0]}\n")
    print("| Measure | relay_lite | Peer | Ratio |", "|---" * 4 + "|", sep="\n")
    run = relay.create_executor(mod=relay.parse(SUM)).evaluate()
    assert run(ITERATIONS, 0).numpy() == sum_in_python()
    ours, theirs = interleaved(lambda: run(ITERATIONS, 0), sum_in_python)
    each = [f"{1e3 * statistics.median(times) / ITERATIONS:.1f} us" for times in (ours, theirs)]
    peer = f"{each[1]}, a Python loop on numpy"
    print(
        f"| An iteration of a tail-recursive sum | {each[0]} | {peer} | {ratio(ours, theirs):.1f} |"
    )
    numpy, added = import_seconds()
    peer = f"{1e3 * numpy:.0f} ms, numpy's own"
    print(
        f"| `import relay_lite`, after numpy | {1e3 * added:.0f} ms | {peer} | {added / numpy:.1f} |"
    )

    print("\n| Chain | Infer, s | Print, s | Parse and infer, s | Compare, s | Evaluate, s |")
    print("|---" * 6 + "|")
    for with_lets in (False, True):
        for length in (10_000, 100_000):
            times = " | ".join(f"{s:.2f}" for s in step_seconds(chain(length, with_lets), length))
            print(f"| {length:,} {'lets' if with_lets else 'calls'} | {times} |")


if __name__ == "__main__":
    main()
