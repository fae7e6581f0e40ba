"""A ResNet-18 with seeded weights, on the interpreter and on the graph executor."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import relay_lite as relay


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def main() -> None:
    mod, params = relay.testing.resnet.get_workload(num_layers=18)
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)

    exe, compile_time = timed(lambda: relay.compile(mod, params))
    compiled_time = np.median([timed(lambda: exe(image))[1] for _ in range(11)])
    interpret = relay.create_executor("debug", mod, params=params).evaluate()
    expected, interpreted_time = timed(lambda: interpret(image).numpy())
    result = exe(image).numpy()
    error = np.abs(result - expected).max() / expected.max()

    print("ResNet-18 with seeded weights, on one 224 x 224 image")
    print(f"  interpreter     {interpreted_time * 1e3:7.1f} ms   class {expected.argmax()}")
    print(f"  graph executor  {compiled_time * 1e3:7.1f} ms   class {result.argmax()}")
    print(f"  threads         {relay.get_num_threads():7}")
    print(f"  compiled in     {compile_time:7.1f} s")
    print(f"  kernels         {exe.kernel_count:7}")
    print(f"  arena           {exe.arena_bytes / 1e6:7.1f} MB")
    if not error <= 1e-4:
        raise SystemExit(f"The executors DISAGREE, by {error:.1e} of the largest output.")
    print(f"The executors agree to within {error:.1e} of the largest output.")


if __name__ == "__main__":
    main()
