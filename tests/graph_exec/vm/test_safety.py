"""The VM under deep recursion, failures, interrupts and threads."""

import gc
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import relay_lite as relay
from relay_lite.errors import MatchError
from relay_lite.graph_exec.vm.native.layout import State
from tests.graph_exec.vm.helpers import DEPTH, UPTO, P, left_alive, on_vm
from tests.helpers import parse, python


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


def test_ctrl_c_stops_an_endless_loop(mode):
    bodies = (
        "@main(%n + 1, %x)",
        "@main(%n, tanh(nn.dense(%x, %x)))",
        "@main(@length(Cons(%n, Nil)), %x)",
    )
    script = "".join(INTERRUPTED.format(mode=mode, body=body) for body in bodies)
    assert python(script).split() == ["stopped"] * 2 * len(bodies)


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
    (heap,), held = vm["main"].engine._idle, []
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
