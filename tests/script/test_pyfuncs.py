"""`@R.ir_module` classes, and Python functions that scripted code calls."""

import sys
import types

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import relay_lite as relay
from relay_lite import script as R
from tests.script.helpers import INT, ROW, X, assert_same, executors


@R.ir_module
class Mixed:
    SHIFT = 1

    def __init__(self):
        self.seen = []

    @R.pyfunc
    def relu(self, x):
        self.seen.append(x)
        return np.maximum(x, 0)

    @R.pyfunc
    def softmax(self, x, axis=0):
        return np.exp(x) / np.exp(x).sum(axis)

    @R.pyfunc
    def sort(self, x, descending=False) -> R.Tuple(ROW, R.Tensor((4,), "int64")):
        order = np.argsort(-x if descending else x)
        return x[order], order

    @R.function
    def chain(x: ROW) -> ROW:
        positive = R.call_py_func("relu", (x + Mixed.SHIFT,), out_sinfo=ROW)
        return R.call_py_func("softmax", (positive,), out_type=ROW)

    @R.function
    def main(x: ROW):
        values, order = R.call_py_func("sort", (Mixed.chain(x),), [ROW, R.Tensor((4,), "int64")])
        return values * 2, order, Mixed.sort(x, descending=True)[0]

    @R.function
    def broken(x: ROW):
        return R.call_py_func("rellu", x, out_sinfo=ROW)


def test_a_class_is_a_module_that_every_executor_runs():
    powers = np.exp(np.maximum(X + 1, 0))
    expected = np.sort(powers / powers.sum()) * 2, np.argsort(X), np.sort(X)[::-1]
    assert isinstance(Mixed, relay.IRModule) and {"relu", "softmax", "sort"} <= Mixed.pyfuncs.keys()
    for run in (Mixed().main, Mixed.main, *executors(Mixed, is_graph=True)):
        assert_same(run(X), expected)
    parsed = relay.parse(Mixed.astext())
    parsed.pyfuncs.update(Mixed.pyfuncs)
    assert_same(relay.compile(relay.transform.FoldConstant()(parsed))(X), expected)


def test_pyfuncs_get_their_own_instance_and_may_keep_their_arguments():
    first, second = Mixed(), Mixed()
    runs = [first.chain, *executors(first, is_graph=True), relay.compile(first.chain)]
    for number, run in enumerate(runs):
        run(X * number)
    assert_array_equal(first.seen, [X * number + 1 for number in range(len(runs))])
    assert second.seen == [] and isinstance(second, Mixed)


def test_an_instance_calls_its_pyfuncs_directly():
    module = Mixed()
    positive = module.call_py_func("relu", [relay.nd.array(X)])
    assert_same(module.call_py_func("softmax", [positive]), module.softmax(np.maximum(X, 0)))
    assert type(positive) is np.ndarray and set(module.pyfuncs) == {"relu", "softmax", "sort"}


@pytest.mark.compat
def test_an_unknown_name_is_an_error_where_it_is_called():
    for call in (
        lambda: Mixed().call_py_func("rellu", [X]),
        lambda: Mixed().broken(X),
        lambda: relay.VirtualMachine(relay.vm.compile(Mixed))["broken"](X),
    ):
        with pytest.raises(ValueError, match=r"^Python function 'rellu' not found"):
            call()


def test_a_class_with_one_function_needs_no_main_and_takes_a_device():
    @R.ir_module
    class Adding(R.BasePyModule):
        @R.pyfunc
        def add(self, x, y):
            return x + y

        @R.function
        def compute(self, x: ROW, y: ROW):
            return R.exp(R.call_py_func("add", (x * 2, y), ROW))

    assert_same(relay.compile(Adding)(X, -X), np.exp(X))
    assert_same(Adding(relay.cpu()).compute(X, -X), np.exp(X))
    result = Adding(relay.opencl()).compute(X, -X)
    assert result.device == relay.opencl()
    assert_same(result.numpy(), np.exp(X))


def test_an_instances_functions_see_its_attributes_wherever_they_are_called():
    @R.ir_module
    class Scaling:
        def __init__(self, factor=1):
            self.factor, self.buffer = factor, np.zeros(4, "float32")

        @R.pyfunc
        def scale(self, x) -> ROW:
            return np.multiply(x, self.factor, out=self.buffer)

        def shifted(self, x):
            return x + self.factor

        @R.function
        def abs(self, x: ROW):
            return abs(self.shifted(self.scale(x)) - self.scale(-x))

    @R.ir_module
    class Derived(Scaling):
        @R.function
        def main(self, x: ROW):
            return -self.abs(x)

    five = Derived(5)

    class Using(R.Module):
        def forward(self, x: ROW):
            return five.main(x) + five.scale(x) + five.scale(-x)

    assert_same(relay.compile(Scaling)(X), abs(2 * X + 1))
    for run in (five.main, relay.compile(five), Using(), R.script(Using())):
        assert_same(run(X), -abs(10 * X + 5))


def test_a_free_function_in_a_loop_with_numbers_and_named_dimensions():
    log = []

    @R.pyfunc
    def note(label, turn, x) -> None:
        log.append((label, turn, x.tolist()))

    @R.pyfunc
    def flip(x: R.Tensor(("k",), "int32")) -> R.Tensor(("k",), "int32"):
        return x[::-1]

    @R.function
    def f(x: R.Tensor(("n",), "int32"), times: INT):
        for turn in range(times):
            note("turn", turn, x)
            x = flip(x) + 1
        return R.call_py_func("flip", (x,), R.Tensor(("m",), "int32"))

    for run in executors(f):
        assert run([1, 2], 2).numpy().tolist() == [4, 3]
    assert log == [("turn", 0, [1, 2]), ("turn", 1, [3, 2])] * 3 and type(log[0][1]) is int


def test_it_builds_a_call_from_expressions():
    x = relay.var("x", ROW)
    call = R.call_py_func("f", (x, x), out_sinfo=R.Tensor((5,), "float32"))
    assert (call.op.name, call.attrs.func_name, len(call.args[0])) == ("call_py_func", "f", 2)
    for wrong in ((3, (x,), ROW), ("f", (x,), "float32"), ("f", (x,))):
        with pytest.raises(TypeError, match=r"expected|not a type|needs"):
            R.call_py_func(*wrong)


class FakeTensor:
    """Stands in for PyTorch's. It offers DLPack and nothing else."""

    def __init__(self, source):
        self.array = np.from_dlpack(source)
        self.__dlpack__ = self.array.__dlpack__
        self.detach = self.cpu = lambda: self


@pytest.mark.parametrize("is_real", [False, True], ids=["by DLPack alone", "PyTorch"])
def test_tensors_pass_to_torch_and_back(is_real, monkeypatch):
    if is_real:
        torch = pytest.importorskip("torch")
    else:
        torch = types.SimpleNamespace(Tensor=FakeTensor, from_dlpack=FakeTensor)
        torch.relu = lambda x: FakeTensor(np.maximum(x.array, 0))
        monkeypatch.setitem(sys.modules, "torch", torch)

    @R.ir_module
    class Module:
        @R.pyfunc(tensors="torch")
        def relu(self, x):
            assert isinstance(x, torch.Tensor)
            return torch.relu(x.requires_grad_() if is_real else x)

        @R.function
        def main(x: ROW):
            return R.call_py_func("relu", (x - 1,), ROW) + 1

    for run in executors(Module, is_graph=True):
        assert_same(run(X), np.maximum(X, 1))
    assert isinstance(Module().call_py_func("relu", [X[::-1]]), torch.Tensor)
