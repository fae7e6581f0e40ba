"""The softmax that the manual writes as a user's row kernel, against the built-in operator."""

import re
import time
from pathlib import Path

import numpy as np

import relay_lite as relay
from benchmarks.timing import processor_name, table

MANUAL = Path(__file__).parents[1] / "docs" / "extending.md"
SHAPES = (8, 32), (128, 768), (4096, 100), (1536, 2048), (16, 50_257)
ROUNDS = 200


def manuals_softmax():
    """Runs the manual's example, and gives the operator that it declares."""
    blocks = re.findall(r"```python\n(.*?)```", MANUAL.read_text("utf-8"), re.S)
    names = {"__name__": "manual"}
    exec(next(block for block in blocks if "class MySoftmax" in block), names)
    return names["MySoftmax"]()


def best_microseconds(rivals, data):
    """The rivals take turns, so that drift touches all alike."""
    best = [np.inf] * len(rivals)
    for _ in range(ROUNDS):
        for number, rival in enumerate(rivals):
            start = time.perf_counter()
            rival(data)
            best[number] = min(best[number], 1e6 * (time.perf_counter() - start))
    return best


def rows(softmax):
    for shape in SHAPES:
        data = np.random.default_rng(0).standard_normal(shape, "float32")
        for kind, dimensions in ("static", shape), ("named", ("rows", "columns")):
            x = relay.var("x", shape=dimensions)
            rivals = [relay.compile(each(x)) for each in (softmax, relay.nn.softmax)]
            np.testing.assert_allclose(rivals[0](data), rivals[1](data), rtol=1e-5)
            own, built_in = best_microseconds(rivals, data)
            size = " x ".join(map(str, shape))
            yield size, kind, f"{own:.1f}", f"{built_in:.1f}", f"{own / built_in:.2f}"


if __name__ == "__main__":
    print(f"{processor_name()}, {relay.get_num_threads()} thread(s), best of {ROUNDS} calls")
    table(["Shape", "Sizes", "The manual's, us", "Built-in, us", "Ratio"], rows(manuals_softmax()))
