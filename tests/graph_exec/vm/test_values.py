"""The language's values on the VM in both modes, and how they cross to Python."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import relay_lite as relay
from relay_lite.errors import MatchError
from relay_lite.graph_exec.compiler import compile_module
from relay_lite.graph_exec.executable.executable import Executable
from relay_lite.runtime import dtypes
from relay_lite.runtime.target import Targets
from relay_lite.testing.agreement import check_case
from relay_lite.testing.fuzz import Campaign
from tests.graph_exec.vm.helpers import P, left_alive, on_vm
from tests.helpers import first_of, parse, random


@pytest.mark.parametrize("first", first_of(range(0, 40, 10), 1))
def test_generated_programs_agree(first):
    """`relay-lite fuzz --vm --quick --size 4 --seed 0` starts with these."""
    campaign = Campaign(0, is_thorough=False, size=4, vm_only=True)
    for number in range(first, first + 10):
        assert "vm" in check_case(*campaign.generated(number), shrink_seconds=0).executors


def test_every_scalar_survives_generic_code_and_the_trip_to_python(mode):
    params = ", ".join(f"%{dtype}_: {dtype}" for dtype in dtypes.ALL)
    fields = ", ".join(f"@last(Cons(%{dtype}_, Nil))" for dtype in dtypes.ALL)
    vm = on_vm(
        f"""def @last[A](%xs: List[A]) -> A {{
              match? (%xs) {{ Cons(%x, Nil) => %x, Cons(_, %more) => @last(%more) }} }}
            def @main({params}) {{ ({fields}) }}""",
        mode,
    )
    for pattern in (0, 1, 2**55 - 1, 2**55, 2**63, 2**64 - 2**55, 2**64 - 2**55 - 1, 2**64 - 1):
        bits = np.array([pattern], "uint64")
        args = [bits.view(d)[0] if d != "bool" else np.bool_(pattern) for d in dtypes.ALL]
        assert [x.numpy().tobytes() for x in vm(*args)] == [x.tobytes() for x in args]
        assert left_alive(vm) == 0


def test_polymorphic_recursion(mode):
    vm = on_vm(
        """
      type Nested[A] { Flat(A), Deeper(Nested[(A, A)]) }
      def @grow[A](%x: A, %n: int32) -> Nested[A] {
        if (%n == 0) { Flat(%x) } else { Deeper(@grow((%x, %x), %n - 1)) } }
      def @depth[A](%t: Nested[A]) -> int32 {
        match (%t) { Flat(_) => 0, Deeper(%u) => 1 + @depth(%u) } }
      def @main(%t: Nested[int64], %n: int32) { (@grow(1.5, 2), @depth(@grow(%t, %n))) }""",
        mode,
    )
    flat = vm["main"].engine.boundary.mod.get_type("Nested")[1]
    result = vm(relay.ConstructorValue(flat.tag, [7]), 60)
    assert repr(result) == "(Deeper(Deeper(Flat(((1.5, 1.5), (1.5, 1.5))))), 60)"


def test_a_value_may_be_matched_again_as_what_it_is_not(mode):
    vm = on_vm(
        """
      type T { One(int8), Other((float32, bool)), Two(int8, int8) }
      def @second(%t: T) {
        match (%t) { Two(_, %y) => %y, Other((%f, _)) => cast(%f, dtype="int8"), One(%x) => %x } }
      def @main(%n: int8) { let %t = One(%n); match? (%t) { One(%x) => %x + @second(%t) } }""",
        mode,
    )
    assert vm(4).item() == 8


def test_a_match_with_no_clause_fails(mode):
    mod = parse("def @main(%x: int32) -> int32 { match? (%x) {} }")
    for run in (relay.create_executor(mod=mod).evaluate(), relay.compile(mod, exec_mode=mode)):
        with pytest.raises(MatchError, match=r"no clause matches NDArray\(3"):
            run(3)


def test_a_returned_closure_keeps_its_state_and_shares_it(mode):
    vm = on_vm(
        """def @main(%start: int32) {
          let %count = ref(%start);
          (%count, fn (%by: int32) { ref_write(%count, ref_read(%count) + %by); ref_read(%count) })
        }""",
        mode,
    )
    (cell, bump), (_, other) = vm(10), vm(0)
    assert [bump(1).item(), other(5).item(), bump(by=2).item(), cell.value.item()] == [
        11,
        5,
        13,
        13,
    ]
    cell.value = 100
    assert (bump(1).item(), left_alive(vm)) == (101, 0)


@pytest.mark.compat
def test_closures_pass_between_executors_and_keep_their_instance(mode):
    mod = parse("""
      def @constant[A](%x: A) { fn () { %x } }
      def @twice(%f: fn () -> int32) { %f() * 2 }""")
    mod = relay.transform.RemoveUnusedFunctions(["constant", "twice"])(mod)
    compiled = compile_module(mod, Targets.of("llvm"), mode, ["constant", "twice"])
    vm, other = Executable(compiled), Executable(compiled)
    interpreted = relay.evaluate(relay.GlobalVar("constant"), mod)
    for make in (vm["constant"], other["constant"], interpreted):
        assert vm["twice"](make(21)).item() == 42
        assert relay.evaluate(relay.GlobalVar("twice"), mod)(make(4)).item() == 8
    assert repr(vm["constant"](1.5)) == "<closure: fn () -> float32>"
    for make in (vm["constant"], interpreted):
        with pytest.raises(TypeError, match="must be"):
            vm["twice"](make([1.5, 2]))


ROWS = [random(2, 3, seed=seed) for seed in range(3)]


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        [row.astype("float64") for row in ROWS],
        [np.asfortranarray(row) for row in ROWS],
        [row.tolist() for row in ROWS],
        [ROWS[0], relay.nd.array(ROWS[1]), ROWS[2][::-1][::-1].astype(">f4")],
    ],
    ids=["plain", "converted", "strided", "lists", "mixed"],
)
def test_data_values_are_read_in_any_form(rows):
    vm = on_vm("def @main(%xs: List[(Tensor[(?, 3), float32], int8, float32)]) { @rev(%xs) }")
    items = relay.ConstructorValue(P.Nil.tag, [])
    for row in rows:
        items = relay.ConstructorValue(P.Cons.tag, [(row, -128, 0.1), items])
    for got, row in zip(P.from_list_value(vm(items)), ROWS, strict=True):
        assert_array_equal(got[0], row)
        assert (got[1].item(), got[2].item()) == (-128, np.float32(0.1))
    assert left_alive(vm) == 0


@pytest.mark.parametrize(
    ("item", "problem"),
    [
        ((ROWS[0].T.copy(), 1), r"has shape \(3, 2\)"),
        ((ROWS[0][0], 1), r"has shape \(3,\)"),
        ((ROWS[0], 128), "holds 128"),
        ((ROWS[0], 2**70), "cannot"),
        ((ROWS[0], 0.5), "holds 0.5"),
        ((ROWS[0],), "has 1 field"),
        ("text", "is a str"),
        (relay.ConstructorValue(P.Nil.tag, []), r"is List\["),
    ],
)
def test_a_wrong_item_deep_in_a_data_value_is_named(item, problem):
    vm = on_vm("def @main(%xs: List[(Tensor[(?, 3), float32], int8)]) { 1 }")
    with pytest.raises(TypeError, match=f"argument 'xs' must be .*{problem}"):
        vm(P.to_list_value([(ROWS[0], 1)] * 3 + [item]))
    assert (vm(P.to_list_value([(ROWS[0], 1)])).item(), left_alive(vm)) == (1, 0)


@pytest.mark.parametrize("leaf", [1, np.int8(1)], ids=["read natively", "converted"])
def test_shared_parts_stay_shared(mode, leaf):
    tree = relay.ConstructorValue(P.Rose.tag, [leaf, P.to_list_value([])])
    for _ in range(100):
        tree = relay.ConstructorValue(P.Rose.tag, [leaf, P.to_list_value([tree, tree])])
    vm = on_vm("def @main(%t: Tree[int32]) { %t }", mode)
    first, second = P.from_list_value(vm(tree).fields[1])
    assert first is second and left_alive(vm) == 0


def test_results_are_the_callers_own_at_any_size(mode):
    vm = on_vm("def @main(%x: Tensor[(?), int32]) { let %y = %x + 1; (%y, %y, %x) }", mode)
    for size in (3, 2**19):
        given = np.zeros(size, "int32")
        runs = [vm(given), vm(given + 5)]
        np.asarray(runs[0][0])[:] = given[:] = -1
        gc.collect()
        assert [np.asarray(x).max() for run in runs for x in run] == [-1, 1, 0, 6, 6, 5]
        assert left_alive(vm) == 0
