"""A weight that is already a constant takes its own values by name, and refuses others."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper

import relay_lite as relay
from relay_lite.api import bind_params_by_name
from relay_lite.errors import ArgumentError
from relay_lite.runtime import paging
from tests.frontend.onnx.models import model_of
from tests.helpers import marked_compat

CPU = relay.cpu()
OLD, NEW = np.array([[1, 2], [3, 4]], "float32"), np.array([[1, 3], [2, 4]], "float32")
ROW, BIAS = np.array([[1, 0]], "float32"), np.zeros(2, "float32")
X, W, B = relay.var("x", shape=(1, 2)), relay.var("w", shape=(2, 2)), relay.var("b", shape=(2,))
LAYER = relay.Function([X, W, B], relay.nn.dense(X, -W) + B)
"""Its weight is folded, so no constant of the compiled program equals it."""
ALREADY = "'w' is already a constant"


def on_graph_module(mod, params):
    executor = relay.GraphModule(relay.build(mod, params=params)["default"](CPU))
    return lambda x: executor.run(x=x) or executor.get_output(0)


WAYS_TO_BIND = {
    "compile": relay.compile,
    "build": on_graph_module,
    "vm": lambda mod, params: relay.VirtualMachine(relay.vm.compile(mod, params=params)),
    "executor": lambda mod, params: relay.create_executor("debug", mod, params=params).evaluate(),
    "optimize": lambda mod, params: relay.compile(relay.optimize(mod, params=params)[0]),
    "bind": lambda mod, params: relay.compile(bind_params_by_name(mod["main"], params)),
}


def tied_model():
    """`x @ w @ w.T`. The importer folds the transpose."""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["a"]),
        helper.make_node("Transpose", ["w"], ["t"]),
        helper.make_node("MatMul", ["a", "t"], ["y"]),
    ]
    model = model_of(nodes, {"x": ("float32", [1, 2])})
    model.graph.initializer.append(numpy_helper.from_array(OLD, "w"))
    return model


@pytest.mark.parametrize("way", marked_compat(WAYS_TO_BIND, "build", "vm"))
def test_a_weight_that_onnx_froze_takes_only_its_own_values(way):
    mod, _ = relay.frontend.from_onnx(tied_model())
    assert_array_equal(WAYS_TO_BIND[way](mod, {"w": OLD.tolist()})(ROW), ROW @ OLD @ OLD.T)
    with pytest.raises(ArgumentError, match=ALREADY):
        WAYS_TO_BIND[way](mod, {"w": NEW})


def test_a_weight_that_is_paged_out_is_recognised_too(monkeypatch):
    monkeypatch.setattr(paging, "_KEPT_BYTES", 0)
    monkeypatch.setattr(paging, "_LEAST_PAGED", 0)
    mod, _ = relay.frontend.from_onnx(tied_model().SerializeToString())
    for main in pickle.loads(pickle.dumps(mod["main"])), mod["main"]:
        assert bind_params_by_name(main, {"w": OLD}).params == main.params
        with pytest.raises(ArgumentError, match=ALREADY):
            bind_params_by_name(main, {"w": NEW})


def test_an_unfrozen_weight_is_replaced_in_all_its_uses():
    mod, params = relay.frontend.from_onnx(tied_model(), freeze_params=False)
    assert_array_equal(relay.compile(mod, params | {"w": NEW})(ROW), ROW @ NEW @ NEW.T)


def test_a_weight_is_unfrozen_though_it_could_be_folded_unless_it_sets_a_shape():
    nodes = [
        helper.make_node("Transpose", ["w"], ["t"]),
        helper.make_node("MatMul", ["x", "t"], ["a"]),
        helper.make_node("Resize", ["a", "", "scales"], ["y"]),
    ]
    model = model_of(nodes, {"x": ("float32", [1, 2])})
    weights = {"w": OLD, "unused": OLD, "scales": np.array([2, 1], "float32")}
    model.graph.initializer.extend(map(numpy_helper.from_array, weights.values(), weights))
    mod, params = relay.frontend.from_onnx(model, freeze_params=False)
    assert list(params) == ["w"]
    assert_array_equal(relay.compile(mod, {"w": NEW})(ROW), [[1, 2]] * 2)


def test_a_weight_that_pytorch_folded_takes_only_its_own_values():
    torch = pytest.importorskip("torch")
    net = torch.nn.Sequential(torch.nn.Conv1d(1, 1, 1), torch.nn.BatchNorm1d(1)).eval()
    with pytest.warns(DeprecationWarning):
        traced = torch.jit.trace(net, x := torch.ones(1, 1, 2))
    mod, _ = relay.frontend.from_pytorch(traced, [("x", (1, 1, 2))])
    state = net.state_dict()
    assert_allclose(relay.compile(mod, state)(x), net(x).detach(), atol=1e-5)
    with pytest.raises(ArgumentError, match=r"'1\.running_var' is already a constant"):
        relay.compile(mod, state | {"1.running_var": torch.full([1], 4.0)})


def test_a_bound_parameter_is_remembered_through_passes_but_is_no_part_of_the_program():
    bound = bind_params_by_name(LAYER, {"w": OLD})
    by_hand = relay.bind(LAYER, {W: relay.const(OLD)})
    assert relay.structural_equal(bound, by_hand) and str(bound) == str(by_hand)
    mod = relay.transform.FoldConstant()(relay.IRModule.from_expr(bound.with_attr("tag", 1)))
    mod["main"] = relay.ExprMutator().visit(pickle.loads(pickle.dumps(mod["main"])))
    assert_array_equal(relay.compile(mod, {"w": OLD, "b": BIAS})(ROW), [[-1, -3]])
    with pytest.raises(ArgumentError, match=ALREADY):
        relay.compile(mod, {"w": NEW, "b": BIAS})
    with pytest.raises(ArgumentError, match=ALREADY):
        relay.create_executor(mod=mod).evaluate(binds={W: NEW})
