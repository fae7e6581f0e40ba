"""The VM in both modes: the language, values that cross to Python, safety, and the front door."""

import copy
import gc
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import relay_lite as relay
from relay_lite.errors import MatchError, UnsupportedError
from relay_lite.graph_exec.executable import Executable
from relay_lite.graph_exec.vm.native.layout import State
from relay_lite.runtime import dtypes
from relay_lite.testing import assert_agree
from relay_lite.testing.agreement import check_case
from relay_lite.testing.fuzz import Campaign
from tests.helpers import first_of, parse, python, random

P = relay.Prelude()
DEPTH = "def @main(%n: int32) -> int32 { if (%n == 0) { 0 } else { 1 + @main(%n - 1) } }"
UPTO = """
def @upto(%n: int32, %rest: List[int32]) -> List[int32] {
  if (%n == 0) { %rest } else { @upto(%n - 1, Cons(%n, %rest)) }
}"""


@pytest.fixture(params=["bytecode", "compiled"])
def mode(request):
    return request.param


def on_vm(text, mode="compiled", **params):
    return relay.compile(parse(text), params, exec_mode=mode)


def left_alive(vm):
    return getattr(vm._engine, "left_alive", 0)


@pytest.mark.parametrize("first", first_of(range(0, 40, 20), 1))
def test_generated_programs_agree(first):
    """`relay-lite fuzz --vm --quick --size 4 --seed 0` starts with these."""
    campaign = Campaign(0, is_thorough=False, size=4, vm_only=True)
    for number in range(first, first + 20):
        assert "vm" in check_case(*campaign.generated(number), shrink_seconds=0).executors


# The front door.


def test_compile_chooses_the_executor_from_the_program():
    static = parse("def @main(%x: float32) { @id(%x) * 2f }")
    assert isinstance(relay.compile(static), Executable)
    assert relay.compile(static, exec_mode="bytecode").exec_mode == "bytecode"
    recursive = relay.compile(parse(DEPTH))
    assert (recursive.exec_mode, recursive(n=5).item()) == ("compiled", 5)
    assert repr(recursive) == "<VirtualMachine, compiled: @main: fn (int32) -> int32>"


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


@pytest.mark.parametrize(
    ("misuse", "problem"),
    [
        (lambda: on_vm(DEPTH, "native"), "'compiled' or 'bytecode', not 'native'"),
        (lambda: on_vm(DEPTH)["mian"], "no function @mian; did you mean @main"),
        (lambda: on_vm(DEPTH)(1.5), "argument 'n' must be int32"),
        (lambda: on_vm(DEPTH).get_outputs(), "until invoke_stateful"),
        (lambda: relay.vm.VirtualMachine(parse(DEPTH)), "not a IRModule"),
        (lambda: relay.create_executor("graph", exec_mode="compiled"), "only the executor 'vm'"),
        (lambda: relay.vm.compile(parse(DEPTH), "cuda", exec_mode="compiled"), "CPU alone"),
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
    text = vm.executable.bytecode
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
    bytecode = on_vm(text, w=random(8, 8)).executable.bytecode
    assert "apply" not in bytecode and "closure" not in bytecode and "(8, 8)" not in bytecode


def test_nested_calls_do_not_grow_the_code_exponentially():
    text = "def @f0(%x: int32) { %x + 1 }"
    text += "".join(f"def @f{n + 1}(%x: int32) {{ @f{n}(@f{n}(%x)) }}" for n in range(22))
    assert on_vm(text + "def @main(%x: int32) { @f22(%x) }")(0).item() == 2**22


# Values.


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
    flat = vm._engine.boundary.mod.get_type("Nested")[1]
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


def test_closures_pass_between_executors_and_keep_their_instance(mode):
    mod = parse("""
      def @constant[A](%x: A) { fn () { %x } }
      def @twice(%f: fn () -> int32) { %f() * 2 }""")
    mod = relay.transform.RemoveUnusedFunctions(["constant", "twice"])(mod)
    vm, other = (relay.VirtualMachine(relay.vm.compile(mod, exec_mode=mode)) for _ in "ab")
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


# Safety.


def test_recursion_reaches_the_limit_and_then_raises(mode):
    vm, interpret = on_vm(DEPTH, mode), relay.create_executor(mod=parse(DEPTH)).evaluate()
    relay.set_recursion_limit(5000)
    for run in (vm, interpret):
        assert run(5000).item() == 5000
        with pytest.raises(
            RecursionError, match=r"test.rly:1:\d+: calls are nested more than 5,000"
        ):
            run(5001)


def test_the_default_limit_holds_on_a_thread_with_a_small_stack():
    vm, outcomes = on_vm(DEPTH), []

    def run():
        outcomes.append(vm(1_500_000).item())
        with pytest.raises(RecursionError) as caught:
            vm(-1)
        outcomes.append(caught.type)

    before = threading.stack_size(256 * 1024)
    (thread := threading.Thread(target=run)).start()
    threading.stack_size(before)
    thread.join()
    assert outcomes == [1_500_000, relay.errors.CallDepthError]


def test_tail_calls_take_no_space_through_closures_and_each_other(mode):
    relay.set_recursion_limit(5)
    vm = on_vm(
        """
      def @even(%n: int32, %k: List[fn (int32) -> bool]) -> bool {
        if (%n == 0) { True } else { match? (%k) { Cons(%f, _) => %f(%n - 1) } } }
      def @odd(%n: int32) -> bool { if (%n == 0) { False } else { @even(%n - 1, Cons(@odd, Nil)) } }
      def @main(%n: int32) { @odd(%n) }""",
        mode,
    )
    assert vm(10_000_001 if mode == "compiled" else 2001).item()


def test_long_lists_and_chains_of_closures_are_made_passed_and_freed(mode):
    size = 2_000_000 if mode == "compiled" else 20_000
    vm = on_vm(
        UPTO
        + """
      def @wrap(%f: fn () -> int32, %n: int32) -> fn () -> int32 {
        if (%n == 0) { %f } else { @wrap(fn () { %f() + 1 }, %n - 1) } }
      def @main(%n: int32, %given: List[int32]) {
        (@hd(@upto(%n, Nil)), @rev(%given), @wrap(fn () { 0 }, 20000)) }""",
        mode,
    )
    first, items, count = vm(size, P.to_list_value(range(20_000)))
    assert (first.item(), P.from_list_value(items)[-1].item(), count().item()) == (1, 0, 20_000)
    assert left_alive(vm) == 0


INTERRUPTED = """
import signal, numpy as np, relay_lite as relay
from tests.helpers import parse
text = "def @main(%n: int32, %x: Tensor[(n, n), float32]) -> () {{ {body} }}"
vm = relay.compile(parse(text), exec_mode="{mode}")
signal.signal(signal.SIGALRM, signal.default_int_handler)  # What Ctrl-C runs, but on a timer.
for _ in range(2):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        vm(0, np.ones((200, 200), "float32"))
    except KeyboardInterrupt:
        print("stopped")
"""


@pytest.mark.parametrize(
    "body",
    ["@main(%n + 1, %x)", "@main(%n, tanh(nn.dense(%x, %x)))", "@main(@length(Cons(%n, Nil)), %x)"],
)
def test_ctrl_c_stops_an_endless_loop(mode, body):
    assert python(INTERRUPTED.format(mode=mode, body=body)).split() == ["stopped"] * 2


def test_no_python_runs_between_entry_and_return():
    vm, counts = on_vm(UPTO + "def @main(%n: int32) { @sum(@upto(%n, Nil)) }"), []
    for size in (1, 2, 300_000):
        calls = []
        gc.collect()
        sys.setprofile(lambda *event, calls=calls: calls.append(None))
        vm(size)
        sys.setprofile(None)
        counts.append(len(calls))
    assert counts[1] == counts[2]


def test_a_failed_match_and_a_bad_index_raise_and_leave_writes_written(mode):
    vm = on_vm(
        """def @main() {
          let %log = ref(0);
          (%log, fn (%xs: List[int32], %x: Tensor[(?), int32]) {
            ref_write(%log, ref_read(%log) + 1);
            take(%x, @hd(%xs), mode="fast") })
        }""",
        mode,
    )
    log, pick = vm()
    with pytest.raises(MatchError, match="no clause matches Nil"):
        pick(P.to_list_value([]), [1])
    with pytest.raises(IndexError, match=r"test.rly:5:13: take: .* axis of size 2"):
        pick(P.to_list_value([2]), [7, 8])
    assert (pick(P.to_list_value([1]), [7, 8]).item(), log.value.item()) == (8, 3)


def test_a_tensor_larger_than_memory_is_an_error(mode):
    vm = on_vm('def @main(%s: Tensor[(2), int64]) { dyn.ones(%s, dtype="float64") }', mode)
    with pytest.raises(MemoryError, match="cannot allocate"):
        vm([2**23, 2**23])
    for shape in ([2**32, 2**32], [2**62, 4], [-1, -1], [0, 2**50]):
        with pytest.raises(TypeError, match="ones: "):
            vm(shape)
    assert vm([1, 2]).shape == (1, 2)


def test_a_cycle_through_a_reference_works_and_ends_with_its_run(mode):
    vm = on_vm(
        """def @main(%n: int32) {
          let %knot = ref(fn (%x: int32) { 0 });
          ref_write(%knot, fn (%x: int32) {
            if (%x == 0) { 1 } else { %x * ref_read(%knot)(%x - 1) } });
          (ref_read(%knot)(%n), ref_read(%knot))
        }""",
        mode,
    )
    value, factorial = vm(5)
    assert (value.item(), factorial(6).item()) == (120, 720)


MEMORY = '''
import resource, numpy as np, relay_lite as relay
from tests.helpers import parse
vm = relay.compile(parse("""
  def @main(%x: Tensor[(?), float32], %n: int32, %f: fn (Tensor[(?), float32]) -> int32) {{
    let %knot = ref(fn () {{ %x }});
    ref_write(%knot, fn () {{ ref_read(%knot); exp(%x) }});
    let %items = Cons(%x * 2f, Cons(ref_read(%knot)(), Nil));
    take(@nth(%items, %n), %f(@hd(%items)), mode="fast")
  }}"""), exec_mode="{mode}")
def failing(x): raise OSError
x, peaks = np.ones(2000, "float32"), []
cases = [(1, lambda x: 0), (2, lambda x: 0), (0, lambda x: -1), (0, failing), (0, lambda x: "")]
for count in (5000, {calls}):
    for call in range(count):
        try: vm(x, *cases[call % 5])
        except (relay.RelayError, OSError): assert call % 5
    peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
print(peaks[1] - peaks[0])
'''


@pytest.mark.parametrize("calls", [10_000, pytest.param(100_000, marks=pytest.mark.long)])
def test_memory_stays_flat_over_calls_that_succeed_fail_and_make_cycles(mode, calls):
    assert int(python(MEMORY.format(mode=mode, calls=calls))) < 4096  # KiB


def test_blocks_of_sizes_that_are_no_longer_wanted_go_back_to_the_system():
    vm = on_vm("""
      def @rows(%size: int32, %n: int32) -> List[Tensor[(?), int8]] {
        if (%n == 0) { Nil } else {
          Cons(dyn.ones(reshape(%size, newshape=[1]), dtype="int8"), @rows(%size, %n - 1)) } }
      def @main(%size: int32, %look: fn (int32) -> ()) -> () {
        if (%size > 9000000) { () } else {
          %look(@length(@rows(%size, 40000000 / %size))); @main(%size / 4 * 5, %look) } }""")
    vm(2**30, print)
    (heap,), held = vm._engine._idle, []
    vm(100_000, lambda _: held.append(heap.state[State.HELD_BYTES]))
    assert len(held) > 20 and max(held) < 250e6


def test_threads_share_one_machine_and_one_closure(mode):
    vm = on_vm(
        UPTO
        + """def @main(%k: int32) {
          let %xs = @upto(%k, Nil); fn (%n: int32) { @sum(@upto(%n, %xs)) } }""",
        mode,
    )
    total, sizes = vm(10), range(0, 400, 5)
    with ThreadPoolExecutor(8) as pool:
        assert [x.item() for x in pool.map(total, sizes)] == [55 + n * (n + 1) // 2 for n in sizes]


def test_a_running_program_lets_other_threads_run():
    vm = on_vm("""def @main(%n: int64, %x: int64) -> int64 {
      if (%n == 0i64) { %x } else { @main(%n - 1i64, %x * %x + %n) } }""")
    vm(1, 1)
    with ThreadPoolExecutor(1) as pool:
        running, turns = pool.submit(vm, 200_000_000, 3), 0
        while not running.done():
            time.sleep(0.001)
            turns += 1
    assert turns > 10


# Devices.


def test_bytecode_drives_an_accelerator():
    mod = parse("""
      def @main(%n: int32, %x: Tensor[(rows, 20), float32], %w: Tensor[(20, 20), float32])
          -> Tensor[(rows, 20), float32] {
        if (logical_and(%n == 0, sum(%x) < 1000f)) { %x }
        else { @main(%n - 1, nn.softmax(nn.dense(%x, %w)), %w) }
      }""")
    vm, w = relay.compile(mod, target="opencl"), random(20, 20)
    assert (vm.exec_mode, vm.devices) == ("bytecode", [relay.opencl()])
    for rows in (0, 3, 70):
        result = vm(3, relay.nd.array(x := random(rows, 20), relay.opencl()), w)
        assert result.device == relay.opencl()
        assert_allclose(result, relay.evaluate(relay.GlobalVar("main"), mod)(3, x, w), atol=1e-5)


def test_marks_place_the_parts_of_a_region():
    x = relay.var("x", shape=("n",))
    function = relay.Function([x], relay.exp(relay.annotation.on_device(x * x, relay.opencl())))
    with relay.PassContext(fallback_device=relay.cpu()):
        vm = relay.compile(function, target=["llvm", "opencl"])
        assert vm.devices == [relay.cpu(), relay.opencl()]
        assert "vm" in assert_agree(function, random(9), targets=[["llvm", "opencl"]]).executors
        with pytest.raises(UnsupportedError, match=r"opencl\(0\) has work"):
            relay.compile(function, target=["llvm", "opencl"], exec_mode="compiled")
