"""Choosing the VM, building for it, and what it compiles to."""

import copy

import pytest

import relay_lite as relay
from tests.graph_exec.vm.helpers import DEPTH, bytecode_of, on_vm
from tests.helpers import parse, random


def test_compile_chooses_the_executor_from_the_program():
    static = parse("def @main(%x: float32) { @id(%x) * 2f }")
    assert relay.compile(static).exec_mode == "graph"
    assert relay.compile(static, exec_mode="bytecode").exec_mode == "bytecode"
    recursive = relay.compile(parse(DEPTH))
    assert (recursive.exec_mode, recursive(n=5).item()) == ("compiled", 5)
    assert repr(recursive) == "<Executable, compiled: @main(n: int32) -> int32, 0 kernel(s)>"


@pytest.mark.parametrize(
    ("misuse", "problem"),
    [
        (lambda: on_vm(DEPTH, "native"), "'compiled' or 'bytecode', not 'native'"),
        (lambda: on_vm(DEPTH)["mian"], "no function @mian; did you mean @main"),
        (lambda: on_vm(DEPTH)(1.5), "argument 'n' must be int32"),
        (lambda: relay.create_executor("graph", exec_mode="compiled"), "only the executor 'vm'"),
        (lambda: relay.compile(parse(DEPTH), target="cuda", exec_mode="compiled"), "CPU alone"),
        (lambda: copy.deepcopy(on_vm(DEPTH)["main"]), "holds native code"),
    ],
)
def test_misuse_is_named(misuse, problem):
    with pytest.raises(relay.RelayError, match=problem):
        misuse()


def test_the_disassembly_shows_unboxed_scalars_tail_calls_and_fused_regions():
    vm = on_vm("""
      def @main(%n: int32, %x: Tensor[(?), float32]) -> Tensor[(?), float32] {
        if (%n == 0) { %x } else { @main(%n - 1, exp(%x) * 2f + [1f, 2f]) }
      }""")
    text = bytecode_of(vm)
    assert text.startswith("@main($0: int32, $1)") and vm.kernel_count == 1
    for line in (
        "int32 = scalar subtract",
        "tail_call @main",
        "= 0, for add",
        "kernel exp multiply",
    ):
        assert line in text


def test_functions_and_weights_that_a_recursion_passes_along_are_built_in():
    text = """def @main(%w: Tensor[(8, 8), float32], %xs: List[Tensor[(1, 8), float32]]) {
      @foldl(fn (%h, %x) { tanh(nn.dense(%h, %w) + %x) }, @hd(%xs), %xs) }"""
    bytecode = bytecode_of(on_vm(text, w=random(8, 8)))
    assert "apply" not in bytecode and "closure" not in bytecode and "(8, 8)" not in bytecode


def test_nested_calls_do_not_grow_the_code_exponentially():
    text = "def @f0(%x: int32) { %x + 1 }"
    text += "".join(f"def @f{n + 1}(%x: int32) {{ @f{n}(@f{n}(%x)) }}" for n in range(22))
    assert on_vm(text + "def @main(%x: int32) { @f22(%x) }")(0).item() == 2**22


def test_a_scalar_whose_shape_is_given_at_run_time_compiles():
    mod = relay.parse("""
    def @main(%x: Tensor[(1), float32], %axes: Tensor[(1), int32], %none: Tensor[(0), int32]) {
      dyn.squeeze(%x, %axes) + dyn.ones(%none, dtype="float32")
    }""")
    assert relay.compile(mod)([2], [0], []).item() == 3
