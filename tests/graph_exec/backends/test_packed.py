"""A process holds each packed weight once."""

import gc

import numpy as np
import pytest

import relay_lite as relay
from relay_lite.graph_exec.backends.cpu.memory import address_of

X = np.random.default_rng(0).normal(size=(8, 96)).astype("float32")


def weight(seed):
    return np.random.default_rng(seed).normal(size=(64, 96)).astype("float32")


def places(*executables):
    graphs = (graph for exe in executables for graph in exe.compiled.graphs)
    parts = (part for graph in graphs for code in graph.code.values() for part in code.weights)
    return [address_of(part.data) for part in parts if part.recipe]


def layers(*weights):
    x = relay.var("x", shape=X.shape)
    return relay.compile(relay.Tuple([relay.nn.dense(x, relay.const(w)) for w in weights]))


@pytest.mark.parametrize("exec_mode", ["compiled", "bytecode"])
def test_both_branches_read_one_copy_of_equal_weights(exec_mode):
    x, flag = relay.var("x", shape=X.shape), relay.var("flag", shape=(), dtype="bool")
    yes, no = (relay.nn.dense(y, relay.const(weight(1))) for y in (x, -x))
    exe = relay.compile(relay.Function([x, flag], relay.If(flag, yes, no)), exec_mode=exec_mode)
    assert len(places(exe)) == 2 and len(set(places(exe))) == 1
    for flag, sign in (True, 1), (False, -1):
        np.testing.assert_allclose(exe(X, flag).numpy(), sign * X @ weight(1).T, atol=1e-4)


def test_programs_share_just_the_weights_that_are_equal_and_outlive_each_other():
    nearly = weight(3)
    nearly[-1, -1] += 1
    first, second = layers(weight(2), weight(3)), layers(weight(2), nearly)
    assert len(set(places(first, second))) == 3
    del first
    gc.collect()
    for found, w in zip(second(X), (weight(2), nearly), strict=True):
        np.testing.assert_allclose(found.numpy(), X @ w.T, atol=1e-4)


def test_one_tensor_in_two_layouts_is_two_weights():
    x, w = relay.var("x", shape=X.shape), weight(4)[:, :64].repeat(2, 0).repeat(2, 1)[:96, :96]
    shared = relay.const(w)
    exe = relay.compile(relay.Tuple([relay.nn.dense(x, shared), relay.nn.matmul(x, shared)]))
    for found, matrix in zip(exe(X), (w.T, w), strict=True):
        np.testing.assert_allclose(found.numpy(), X @ matrix, atol=1e-4)
