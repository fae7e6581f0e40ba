"""A damaged file loads or raises a `RelayError`: it never crashes, hangs or takes much memory."""

import collections
import random
import re
import tracemalloc

import numpy as np
import pytest

import relay_lite as relay
from relay_lite import runtime
from relay_lite.cli.programs import open_program
from relay_lite.errors import InternalError
from tests.helpers import first_of

COUNT = 1000
PROGRAM = """
type Stack[T] { Push(T, Stack[T]), Empty }
def @depth[T](%s: Stack[T]) -> int32 {
  match (%s) { Push(_, %rest) => 1 + @depth(%rest), Empty => 0 }
}
def @main(%x: Tensor[(n, 30), float32],
          %y: Tensor[(?, 2 * n + 1), int8], %w: Tensor[(30), float32]) {
  let %cell = ref(%x * %w);
  let %half = fn (%v) { sum(%v, axis=[1], keepdims=True) };
  let %parts = split(ref_read(%cell), indices_or_sections=2, axis=1);
  if (@depth(Push(%y, Empty)) > 0) { %half(%parts.0) } else { %half(%parts.1) }
}"""
WORDS = [0, 1, 2**31 - 1, 2**32, 2**47, 2**63 - 1, 2**64 - 1]


def mutated(data, rng):
    """Damage to bits, to stretches of bytes, to binary integers, and to the words of a text."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        at, other = (rng.randrange(len(data) + 1) for _ in range(2))
        length = rng.choice([1, 1, 2, 8, 40])
        match rng.randrange(9):
            case 0:
                data[at : at + 1] = bytes(x ^ 1 << rng.randrange(8) for x in data[at : at + 1])
            case 1:
                data[at : at + length] = rng.randbytes(length)
            case 2:
                del data[at : at + length]
            case 3:
                data[at:at] = data[other : other + length] * rng.choice([1, 1, 1, 500])
            case 4:
                del data[at:]
            case 5:
                data[at : at + 8] = rng.choice(WORDS).to_bytes(8, "little")
            case 6 if numbers := list(re.finditer(rb"\b\d+\b", bytes(data))):
                data[slice(*rng.choice(numbers).span())] = b"%d" % rng.choice([-1, 3, *WORDS])
            case 7 | 8 if words := list(re.finditer(rb"[%@]?\w+|[^\w\s]", bytes(data[:4000]))):
                data[slice(*rng.choice(words).span())] = rng.choice(words)[0]
    return bytes(data)


def outcomes(load, data, path, seed):
    counts, rng = collections.Counter(), random.Random(seed)
    for _ in range(COUNT):
        path.write_bytes(mutated(data, rng))
        try:
            load(path)
            counts["loaded"] += 1
        except InternalError:
            raise
        except relay.RelayError:
            counts["refused"] += 1
    return counts


@pytest.mark.compat
@pytest.mark.parametrize("seed", first_of(range(5), 1))
def test_a_parameter_file(seed, tmp_path):
    params = {"w": np.ones((3, 4), "float32"), "é": np.int64(2), "none": np.ones((0, 2), "bool")}
    data = runtime.save_param_dict(params)
    tracemalloc.start()
    try:
        counts = outcomes(runtime.load_param_dict_from_file, data, tmp_path / "m.params", seed)
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()
    assert min(counts["loaded"], counts["refused"]) > COUNT // 50


@pytest.mark.compat  # A damaged metadata section may hold any of Relay's nodes.
@pytest.mark.parametrize("seed", first_of(range(5), 1))
def test_a_program(seed, tmp_path):
    mod = relay.parse(PROGRAM)
    weights = {mod["main"].params[-1]: relay.const(np.arange(30, dtype="float32"))}
    mod["main"] = relay.bind(mod["main"], weights)
    text = mod.astext()
    assert "#[metadata]" in text

    def load(path):
        assert open_program(str(path)).module({}).astext()

    counts = outcomes(load, text.encode(), tmp_path / "m.rly", seed)
    assert min(counts["loaded"], counts["refused"]) > COUNT // 50
