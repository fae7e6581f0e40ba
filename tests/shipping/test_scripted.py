"""Scripted programs, whose Python functions go with them."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import relay_lite as relay
from relay_lite import script as R
from tests.shipping.programs import lists

Row = R.Tensor((3,), "float32")


@R.pyfunc
def ordered(x: Row, start: int = 0) -> Row:
    return np.roll(np.sort(x), -start)


@R.function
def labelled(x: Row):
    return ordered(-x, start=1), "label"


@R.ir_module
class Ranking:
    def __init__(self, factor=2):
        self.factor = factor

    @R.pyfunc
    def scaled(self, x):
        return x * self.factor

    @R.function
    def main(x: Row) -> Row:
        return R.call_py_func("scaled", (-x,), out_sinfo=Row)


@R.pyfunc
def shifted(module, input, output):
    return output + module.shift


class Net(R.Module):
    def __init__(self, shift):
        self.shift = shift
        self.register_forward_hook(shifted)

    def forward(self, x: Row):
        return self.flipped(x) * 2

    @R.pyfunc
    def flipped(self, x: Row) -> Row:
        return x[::-1]


CASES = [
    (lambda: labelled, [[-2, -1, -3], "label"]),
    (lambda: Ranking, [-2, -6, -4]),
    (lambda: Ranking(10), [-10, -30, -20]),
    (lambda: R.script(Net(100)), [104, 106, 102]),
]


def result_of(run):
    return lists(run([1, 3, 2]))


def test_their_executables_run_in_a_spawned_worker():
    executables = [relay.compile(make()) for make, _ in CASES]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        assert list(worker.map(result_of, executables)) == [expected for _, expected in CASES]


def test_they_are_loaded_with_their_pyfuncs(tmp_path):
    relay.compile(labelled).save(path := tmp_path / "model")
    assert result_of(relay.load(path, pyfuncs=labelled.mod.pyfuncs)) == CASES[0][1]


def test_instances_and_pyfuncs_pickle():
    (ranking := Ranking(10)).main([1, 3, 2])
    assert result_of(pickle.loads(pickle.dumps(ranking)).main) == CASES[2][1]
    for _ in range(2):
        assert pickle.loads(pickle.dumps(ordered)) == ordered
