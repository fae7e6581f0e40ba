"""Programs and values far larger than Python's stack. `make test-long` runs them at full size."""

import gc
import pickle
import sys
import tracemalloc

import pytest

import relay_lite as relay
from tests.helpers import parse


@pytest.fixture(params=[12_000, pytest.param(1_000_000, marks=pytest.mark.long)])
def size(request):
    limit = sys.getrecursionlimit()
    yield request.param
    assert sys.getrecursionlimit() == limit


def main_of(text):
    return relay.create_executor(mod=parse(text)).evaluate()


DEPTH = """
def @main(%n: int32) -> int32 {
  if (%n == 0) { 0 } else { 1 + (let %below = @main(%n - 1); %below) }
}
"""


def test_deep_recursion(size):
    assert main_of(DEPTH)(size).item() == size


@pytest.mark.long
def test_runaway_recursion_stops_at_the_default_limit():
    with pytest.raises(RecursionError, match=r"1,500,000 deep; relay.set_recursion_limit"):
        main_of(DEPTH)(-1)


def test_a_long_list_is_built_folded_printed_and_freed(size):
    items, total = main_of("""
      def @upto(%n: int64) -> List[int64] {
        if (%n == 0i64) { Nil } else { Cons(%n, @upto(%n - 1i64)) }
      }
      def @main(%n: int64) {
        let %items = @upto(%n);
        (%items, @foldl(fn (%a, %b) { %a + %b }, 0i64, %items))
      }
    """)(size)
    assert total.item() == size * (size + 1) // 2
    assert repr(items).startswith(f"Cons({size}, Cons({size - 1}, ") and len(repr(items)) < 400
    assert len(relay.Prelude().from_list_value(pickle.loads(pickle.dumps(items)))) == size
    del items
    gc.collect()


def test_a_long_chain_of_closures_is_called_and_freed(size):
    count = main_of("""
      def @wrap(%f: fn () -> int32, %n: int32) -> fn () -> int32 {
        if (%n == 0) { %f } else { @wrap(fn () { %f() + 1 }, %n - 1) }
      }
      def @main(%n: int32) { @wrap(fn () { 0 }, %n) }
    """)(size // 10)
    assert count().item() == size // 10
    del count
    gc.collect()


def test_a_loop_through_match_let_and_closures_takes_constant_memory():
    loop = main_of("""
      def @loop(%count: fn () -> int32) -> int32 {
        let %n = %count();
        match (Some(%n - 1)) { Some(%m) => if (%m == 0) { 7 } else { @loop(fn () { %m }) }, _ => 0 }
      }
      def @main(%n: int32) { @loop(fn () { %n }) }
    """)
    peaks = []
    for iterations in (2000, 8000):
        tracemalloc.start()
        assert loop(iterations).item() == 7
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 50_000


@pytest.mark.parametrize(
    "body",
    [
        lambda n: "let %x = %x + 1;" * n + "%x",
        lambda n: "%x" + " + 1" * n,
        lambda n: "add(" * n + "%x" + ", 1)" * n,
        lambda n: "1 + if (True) {" * n + "%x" + "} else { 0 }" * n,
        lambda n: "fn (%y: int32) { %y + " * n + "%x" + "}(1)" * n,
    ],
    ids=["lets", "infix", "calls", "ifs", "closures"],
)
def test_long_and_deep_text(body, size):
    length = size // 10
    mod = relay.parse(f"def @main(%x: int32) {{ {body(length)} }}")
    assert relay.structural_equal(relay.parse(mod.astext()), mod)
    assert relay.create_executor(mod=mod).evaluate()(0).item() == length
    assert len(repr(mod).splitlines()) <= 61


def test_stacked_diamonds_of_calls_and_of_tuples():
    lines = [f"%{n + 1} = maximum(%{n}, %{n} - 1);" for n in range(200)]
    mod = relay.parse(f"def @main(%x: int32) {{ %0 = abs(%x); {' '.join(lines)} %200 }}")
    assert relay.structural_equal(relay.parse(mod.astext()), mod)
    assert relay.compile(mod)(-3).item() == relay.evaluate(mod["main"])(-3).item() == 3

    value = relay.var("x", "int32")
    for _ in range(200):
        value = relay.Tuple([value, value])  # Its type has 2**200 leaves.
    twin = relay.transform.InferType()(relay.IRModule.from_expr(value))
    assert relay.structural_equal(
        twin, relay.transform.InferType()(relay.IRModule.from_expr(value))
    )
    assert relay.structural_equal(relay.parse(twin.astext()), twin)
    assert len(repr(twin)) < 100_000 and len(repr(relay.evaluate(twin["main"])(1))) < 1000
