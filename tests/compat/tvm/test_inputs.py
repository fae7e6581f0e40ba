"""An input or a weight that a `GraphModule` is given by name is used, or is refused."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import relay_lite as relay
from relay_lite.api import bind_params_by_name
from relay_lite.errors import ArgumentError, UnknownNameError
from tests.typecheck.test_bound_params import ALREADY, BIAS, CPU, LAYER, NEW, OLD, ROW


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
