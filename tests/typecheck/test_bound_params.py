"""What is given by name is used or refused: weights that are already constants, and inputs."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper

import relay_lite as relay
from relay_lite.api import bind_params_by_name
from relay_lite.errors import ArgumentError, UnknownNameError
from relay_lite.runtime import paging
from tests.frontend.onnx.models import model_of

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


@pytest.mark.parametrize("way", WAYS_TO_BIND)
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
    assert_array_equal(on_graph_module(mod, {"w": NEW})(ROW), [[1, 2]] * 2)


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


def test_params_of_which_no_name_fits_are_refused_unless_they_are_the_constants():
    mod = relay.load_json(relay.save_json(bind_params_by_name(LAYER, {"w": OLD})))
    assert_array_equal(relay.compile(mod, {"w": OLD})(ROW, BIAS), [[-1, -3]])
    with pytest.raises(UnknownNameError, match="no parameter 'w'"):
        relay.compile(mod, {"w": NEW})


@pytest.fixture(params=["built", "loaded"])
def lib(request, tmp_path):
    built = relay.build(LAYER, params={"w": OLD, "spare": BIAS})
    built.export_library(tmp_path / "lib.so")
    return built if request.param == "built" else relay.runtime.load_module(tmp_path / "lib.so")


@pytest.fixture
def executor(lib):
    return relay.GraphModule(lib["default"](CPU))


def test_a_built_in_weight_takes_only_its_own_values(executor):
    for give in (
        lambda w: executor.set_input("w", w),
        lambda w: executor.set_input(w=w, b=BIAS, x=ROW),
        lambda w: executor.set_input_zero_copy(w=w),
        lambda w: executor.load_params(relay.save_param_dict({"w": w})),
        lambda w: executor.share_params(executor, relay.save_param_dict({"w": w})),
        lambda w: executor.run(w=w, spare=BIAS),
        lambda w: executor.benchmark(CPU, w=w),
    ):
        give(OLD)
        with pytest.raises(ArgumentError, match=ALREADY):
            give(NEW)
    assert_array_equal(executor.get_output(0), [[-1, -3]])


def test_a_built_in_weight_does_not_undo_a_change_to_the_graphs_constants(lib, executor):
    executor.set_input(p0=NEW)
    with pytest.raises(ArgumentError, match=ALREADY):
        executor.set_input(w=OLD)
    executor.set_input(**lib.params)
    executor.run(w=OLD, x=ROW, b=BIAS)
    assert_array_equal(executor.get_output(0), [[-1, -3]])


def test_a_library_with_no_fingerprints_takes_only_weights_that_it_can_recognise():
    """The first release saved just the names."""
    lib = relay.build(LAYER, params={"w": OLD, "b": BIAS})
    older = type(lib)(lib.compiled, "default", ["b", "w"])
    executor = relay.GraphModule(older["default"](CPU))
    executor.run(x=ROW, b=BIAS)
    with pytest.raises(ArgumentError, match=r"'w' .* cannot tell"):
        executor.set_input(w=NEW)


def test_a_constant_that_is_set_with_no_copy_follows_its_tensor(executor):
    executor.set_input_zero_copy(p0=(weight := OLD.copy()))
    weight[:] = NEW
    executor.run(x=ROW, b=BIAS)
    assert_array_equal(executor.get_output(0), [[1, 2]])


def test_a_misspelt_input_is_refused(executor):
    executor.run(x=ROW, b=BIAS)
    for call in (
        lambda: executor.run(xx=-ROW, b=BIAS),
        lambda: executor.benchmark(CPU, xx=-ROW),
        lambda: executor.set_input(xx=-ROW),
        lambda: executor.load_params(relay.save_param_dict({"xx": -ROW})),
    ):
        with pytest.raises(UnknownNameError, match="no input 'xx'; did you mean x"):
            call()


def test_an_input_stays_unset_until_it_is_given(lib, executor):
    executor.benchmark(CPU, repeat=1, number=1, end_to_end=True, x=ROW)
    executor.module.time_evaluator("run", CPU, number=1)()
    executor.get_input("b", relay.nd.empty((2,)))
    with pytest.raises(relay.RelayError, match="no output before run"):
        executor.get_output(0)
    with pytest.raises(ArgumentError, match="other executor's input 'b' has not been set"):
        relay.GraphModule(lib["default"](CPU)).share_params(
            executor, relay.save_param_dict({"b": BIAS})
        )
    with pytest.raises(ArgumentError, match=r"\('b'\) have not been set"):
        executor.run()


def test_inputs_may_be_called_key_and_value():
    key, value = relay.var("key", "int32"), relay.var("value", "int32")
    executor = relay.GraphModule(relay.build(key - value)["default"](CPU))
    executor.set_input(key=np.array(5), value=np.array(1))
    executor.set_input(value=np.array(2))
    executor.run()
    assert executor.get_output(0).item() == 3
