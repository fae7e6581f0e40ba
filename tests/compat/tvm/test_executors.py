"""Relay's views of an executable: `GraphModule` and `VirtualMachine`."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import relay_lite as relay
from tests.graph_exec.vm.helpers import DEPTH, on_vm
from tests.helpers import parse

X, ROW = relay.var("x", shape=(2, 3)), relay.TensorType((2, 3))
MODES = pytest.mark.parametrize("mode", ["bytecode", "compiled"])


def test_graph_module():
    w = relay.var("w", shape=(3,))
    lib = relay.build(
        relay.Function([X, w], relay.Tuple([X * w, relay.Tuple([relay.sum(X)])])),
        "llvm",
        params={"w": [1, 2, 3]},
    )
    module, other = (relay.GraphModule(lib["default"](relay.cpu())) for _ in range(2))
    ones = np.ones((2, 3), "float32")
    module.set_input("x", ones)
    ones[:] = 2
    module.run()
    first = module.get_output(0)
    module.run(x=ones, w=[1, 2, 3])

    assert_array_equal(first, [[1, 2, 3]] * 2)
    assert module.get_output(1, relay.nd.empty(())).numpy() == 12
    assert (module.get_num_inputs(), module.get_num_outputs(), module.get_input_index("y")) == (
        2,
        2,
        -1,
    )
    assert module.get_input_info() == ({"x": (2, 3)}, {"x": "float32"})
    module.get_input("x").copyfrom(3 * ones)
    module.run()
    assert module.get_output(1).copyto(relay.cpu()).item() == 36
    for message, call in {
        r"input\(s\) \('x'\) have not been set": other.run,
        "no output before run": lambda: other.get_output(0),
        "no output 2": lambda: module.get_output(2),
        "no input 'y'": lambda: module.set_input("y", ones),
        r"has shape \(3, 2\)": lambda: module.set_input(0, ones.T),
    }.items():
        with pytest.raises(relay.RelayError, match=message):
            call()


@MODES
def test_relays_own_spelling(mode):
    mod = relay.parse(
        "def @double(%x: int32) { %x * 2 } def @main(%x, %y: float32) { (@double(%x), %y + 2f) }"
    )
    exe = relay.vm.compile(mod, target="llvm", exec_mode=mode)
    vm = relay.runtime.vm.VirtualMachine(exe, relay.cpu())
    assert relay.backend.vm is relay.vm and isinstance(vm, relay.vm.VirtualMachine)
    assert "double" in vm and vm[mod.get_global_var("double")] is vm["double"]
    assert vm["double"](4).item() == vm.invoke("double", x=4).item() == 8
    assert repr(vm.run(1, y=2)) == repr(vm(1, 2)) == "(2, 4.)"
    vm.set_input("main", given := np.array(3, "int32"), y=0)
    given[...] = 0
    vm.invoke_stateful("main")
    assert [x.item() for x in vm.get_outputs()] == [6, 2] == [x.item() for x in vm.run()]
    executor = relay.create_executor("vm", mod, exec_mode=mode)
    assert executor.evaluate(relay.GlobalVar("double")(relay.const(5))).item() == 10


def test_a_call_of_python_is_one_node_between_fused_kernels():
    pair = relay.call_py_func("twice", [relay.exp(X) + 1], [ROW, ROW])
    mod = relay.IRModule.from_expr(relay.nn.relu(relay.TupleGetItem(pair, 1) - 3))
    mod.pyfuncs["twice"] = lambda x: (x, 2 * x)
    assert relay.compile(mod).kernel_count == 2
    lib = relay.build(mod)
    graph = json.loads(lib.graph_json)
    assert [row["name"] for row in graph["nodes"]][2] == "twice"
    assert (graph["node_row_ptr"], graph["nodes"][3]["inputs"]) == ([0, 1, 2, 4, 5], [[2, 1, 0]])
    module = relay.GraphModule(lib["default"](relay.cpu()))
    module.run(x=np.zeros((2, 3)))
    assert module.get_output(0).numpy().tolist() == [[1] * 3] * 2


@pytest.mark.parametrize("mode", [None, "bytecode"])
def test_what_compile_gives_has_the_members_of_a_virtual_machine(mode, tmp_path):
    exe = relay.compile(-relay.var("x", shape=("n",)), exec_mode=mode)
    assert isinstance(exe, relay.VirtualMachine)
    assert not isinstance(relay.compile(-X), relay.VirtualMachine)
    exe.set_input("main", x=(given := np.float32([1, 2])))
    given[:] = 0
    exe.invoke_stateful("main")
    assert exe.get_outputs()[0].numpy().tolist() == exe.run().numpy().tolist() == [-1, -2]
    assert exe.benchmark(relay.cpu(), repeat=1).mean > 0
    assert "kernel negative" in exe.executable.bytecode
    exe.export_library(tmp_path / "lib.so")
    loaded = relay.runtime.load_module(tmp_path / "lib.so")
    assert loaded.bytecode == pickle.loads(pickle.dumps(exe.executable)).bytecode
    vm = relay.VirtualMachine(loaded)
    assert pickle.loads(pickle.dumps(vm)).invoke("main", [3]).item() == -3


def test_a_graph_module_shows_its_executable_and_needs_static_shapes():
    module = relay.GraphModule(relay.build(-X)["default"](relay.cpu()))
    assert_array_equal(module.executable(np.ones((2, 3))), -np.ones((2, 3)))
    with pytest.raises(NotImplementedError, match="cannot run dynamic shapes"):
        relay.build(-relay.var("x", shape=("n",)))


def test_misuse_of_the_vm_is_named():
    with pytest.raises(relay.RelayError, match="until invoke_stateful"):
        on_vm(DEPTH).get_outputs()
    with pytest.raises(relay.RelayError, match="not a IRModule"):
        relay.vm.VirtualMachine(parse(DEPTH))
