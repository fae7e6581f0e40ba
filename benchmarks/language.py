"""The interpreter and the front end: `python -m benchmarks.language`, on an idle machine.

With `--baseline FOLDER`, the checkout there parses the same long texts. Its own dependencies must
be installed too.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import relay_lite as relay
from benchmarks.timing import interleaved, processor_name, table

ITERATIONS = 10_000
LINES = 100_000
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


def small_functions(lines: int) -> str:
    text = """def @f{0}(%x: int32, %y: int32) -> int32 {{
  let %z = %x * %y;
  if (%z > 0) {{ @f{1}(%z, 1) }} else {{ %y }}
}}
"""
    return "".join(text.format(n, max(n - 1, 0)) for n in range(lines // 4))


def layers(lines: int) -> str:
    """Annotated calls whose attributes and types repeat, as a model's do."""
    data = "Tensor[(1, 8, 16, 16), float32]"
    calls = [
        "nn.conv2d(%v{}, %w, padding=[1, 1, 1, 1], channels=8, kernel_size=[3, 3])",
        "nn.leaky_relu(%v{}, alpha=0.1f)",
        "transpose(%v{}, axes=[0, 1, 3, 2])",
    ]
    body = "".join(f"  let %v{n + 1}: {data} = {calls[n % 3].format(n)};\n" for n in range(lines))
    return f"def @main(%v0: {data}, %w: Tensor[(8, 8, 3, 3), float32]) {{\n{body}  %v{lines}\n}}"


def distinct_calls(lines: int) -> str:
    """Annotated calls of which no two have the same attributes or the same type."""
    line = "  let %v{0}: Tensor[({0}, 4), int8] = broadcast_to(%x, shape=[{0}, 4]);\n"
    body = "".join(map(line.format, range(1, lines + 1)))
    return f"def @main(%x: Tensor[(4), int8]) {{\n{body}  %v{lines}\n}}"


def long_texts() -> Iterator[tuple[str, str]]:
    infer = relay.transform.InferType()
    yield "Numbered bindings, as printed", infer(chain(LINES, with_lets=False)).astext()
    yield "A chain of lets, as printed", infer(chain(LINES, with_lets=True)).astext()
    yield "Functions of four lines", small_functions(LINES)
    yield "Attributes and types that repeat", layers(LINES)
    yield "Attributes and types that all differ", distinct_calls(LINES)


def parse_seconds(text: str, checkout: Path) -> float:
    """The processor time that a new process takes to parse and type `text`, imports apart."""
    script = """
import sys, time
import relay_lite as relay
relay.parse("1 + 1")
text, start = sys.stdin.read(), time.process_time()
mod = relay.parse(text)
print(time.process_time() - start)
"""
    # `-c` puts the working folder first on the path.
    command = [sys.executable, "-c", script]
    return float(subprocess.check_output(command, input=text, text=True, cwd=checkout))


def print_parse_times(baseline: Path | None) -> None:
    def row(name: str, text: str) -> list[str]:
        ours = parse_seconds(text, Path(relay.__file__).parents[1])
        if baseline is None:
            return [name, f"{ours:.2f}"]
        theirs = parse_seconds(text, baseline)
        return [name, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}"]

    compared = ["Baseline, s", "Ratio"] if baseline else []
    headings = [f"{LINES:,} lines", "Parse and infer, s", *compared]
    table(headings, (row(name, text) for name, text in long_texts()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, help="a checkout of another commit")
    baseline = parser.parse_args().baseline
    if baseline and not (baseline / "relay_lite").is_dir():
        parser.error(f"{baseline} has no folder relay_lite")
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
    print_parse_times(baseline)


if __name__ == "__main__":
    main()
