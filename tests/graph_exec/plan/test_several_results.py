"""Kernels that give a tuple of tensors."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import relay_lite as relay
from relay_lite import extend
from relay_lite.ops import REGISTRY
from relay_lite.testing import assert_agree
from tests.graph_exec.plan.programs import ARGS, general_steps
from tests.helpers import function_of, plain, random

X = np.round(4 * random(5, 11))


def test_both_results_of_topk_come_from_one_kernel():
    program = function_of(lambda x: relay.topk(-x, 3, dtype="int64").astuple(), X)
    exe, order = relay.compile(program), np.argsort(X, kind="stable")[:, :3]
    values, positions = plain(exe(X))
    assert exe.kernel_count == 1
    assert_array_equal(positions, order, strict=True)
    assert_array_equal(values, np.take_along_axis(-X, order, 1))


@pytest.mark.parametrize("used", [0, 1])
def test_operators_follow_the_one_result_that_is_used(used):
    program = function_of(lambda x: -relay.topk(x * x, 2, axis=0)[used], X)
    assert relay.compile(program).kernel_count == 1
    assert_agree(program, X, targets="llvm", shrink_seconds=0)


@pytest.mark.parametrize("target", ["llvm", "opencl"])
def test_general_steps_agree_on_each_back_end(target):
    assert_agree(general_steps(), *ARGS, opt_levels=3, targets=target, shrink_seconds=0)


@pytest.fixture(scope="module")
def row_range():
    @extend.defop("row_range", extend.Fusion.ANCHOR)
    class RowRange(extend.Operator):
        """The least and the greatest element of each row."""

        def infer(self, x):
            return relay.TupleType([relay.TensorType(x.shape[:1], x.dtype)] * 2)

        def reference(self, x):
            return x.min(1), x.max(1)

    @extend.schedule.register(RowRange)
    def lower(op, k, out, x):
        lows, highs = out
        with k.parallel(x.shape[0]) as (row,):
            low, high = k.local(x[row, 0]), k.local(x[row, 0])
            with k.serial(x.shape[1]) as (column,):
                value = x[row, column]
                low.set(extend.select(value < low.get(), value, low.get()))
                high.set(extend.select(value > high.get(), value, high.get()))
            lows[row,], highs[row,] = low.get(), high.get()

    yield RowRange()
    del REGISTRY["row_range"]


@pytest.mark.parametrize("rows", [5, "n"])
@pytest.mark.parametrize("exec_mode", [None, "compiled", "bytecode"])
def test_a_users_schedule_gets_a_tuple_of_outputs(row_range, exec_mode, rows):
    x = relay.var("x", shape=(rows, 11))
    pair = row_range(x + x)
    spread = relay.TupleGetItem(pair, 1) - relay.TupleGetItem(pair, 0)
    program = relay.Function([x], relay.Tuple([pair, spread, relay.concatenate(pair, 0)]))
    (low, high), spread, joined = plain(relay.compile(program, exec_mode=exec_mode)(X))
    assert_array_equal([low, high, spread], [2 * X.min(1), 2 * X.max(1), 2 * np.ptp(X, 1)])
    assert_array_equal(joined, [*low, *high])


def test_the_profile_counts_the_bytes_of_each_result(row_range):
    (kernel,) = relay.compile(function_of(row_range, X)).profile(X).kernels
    assert (kernel.name, kernel.nbytes) == ("row_range", X.nbytes + 2 * 5 * 4)


@pytest.mark.compat
def test_relays_graph_json_gives_the_kernel_two_outputs():
    graph = json.loads(relay.build(general_steps()).get_graph_json())
    last = len(graph["nodes"]) - 1
    assert graph["nodes"][last]["attrs"]["num_outputs"] == "2"
    assert graph["heads"] == [[last, 0, 0], [last, 1, 0]]
