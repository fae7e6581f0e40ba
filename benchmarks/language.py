"""The interpreter and the front end: `python -m benchmarks.language`, on an idle machine."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import relay_lite as relay
from benchmarks.timing import interleaved, processor_name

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


def import_seconds() -> list[float]:
    """For numpy, relay_lite and a first evaluation, in new processes with bytecode cached."""
    script = """
from time import perf_counter as now
times = [now()]
import numpy; times.append(now())
import relay_lite as relay; times.append(now())
relay.evaluate(relay.const(1) + 1); times.append(now())
print(*numpy.diff(times))
"""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-X", f"pycache_prefix={cache}", "-c", script]
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
        runs = [subprocess.check_output(command, env=environment).split() for _ in range(12)]
    return [statistics.median(map(float, times)) for times in zip(*runs[1:], strict=True)]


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
    per_iteration = [1e3 * statistics.median(times) / ITERATIONS for times in (ours, theirs)]
    numpy, imported, first_use = (1e3 * seconds for seconds in import_seconds())
    for measure, own, peer, other, unit in [
        ("An iteration of a tail-recursive sum", *per_iteration, "a Python loop on numpy", "us"),
        ("`import relay_lite`, after numpy", imported, numpy, "importing numpy", "ms"),
        ("Then the first evaluation", first_use, numpy, "importing numpy", "ms"),
    ]:
        print(f"| {measure} | {own:.3g} {unit} | {peer:.3g} {unit}, {other} | {own / peer:.1f} |")

    print("\n| Chain | Infer, s | Print, s | Parse and infer, s | Compare, s | Evaluate, s |")
    print("|---" * 6 + "|")
    for with_lets in (False, True):
        for length in (10_000, 100_000):
            times = " | ".join(f"{s:.2f}" for s in step_seconds(chain(length, with_lets), length))
            print(f"| {length:,} {'lets' if with_lets else 'calls'} | {times} |")


if __name__ == "__main__":
    main()
