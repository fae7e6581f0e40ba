"""Python callables as arguments, on the interpreter and in both modes of the VM."""

import gc
import traceback
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import relay_lite as relay
from tests.helpers import parse

ROW = "Tensor[(16), int32]"
COUNT = np.arange(16, dtype="int32")


@pytest.fixture(params=["interpreter", "bytecode", "compiled"])
def main_of(request):
    def load(text):
        if request.param == "interpreter":
            return relay.create_executor(mod=parse(text)).evaluate()
        return relay.compile(parse(text), exec_mode=request.param)

    return load


def test_a_callback_gets_a_tensor_that_it_may_keep(main_of):
    run = main_of(f"def @main(%a: {ROW}, %f: fn ({ROW}) -> ()) {{ %f(%a * 2); () }}")
    kept = []
    for offset in range(3):
        assert len(run(relay.nd.array(COUNT + offset), kept.append)) == 0
    assert all(isinstance(tensor, relay.NDArray) for tensor in kept)
    assert_array_equal(kept, [(COUNT + offset) * 2 for offset in range(3)])


def test_a_callback_gives_a_tensor(main_of):
    run = main_of(f"def @main(%f: fn () -> {ROW}) {{ %f() * 2 }}")
    assert_array_equal(run(lambda: relay.nd.array(COUNT)), COUNT * 2)
    assert_array_equal(run(lambda: list(range(16))), COUNT * 2)


@pytest.mark.parametrize(
    "raised",
    [
        RuntimeError("own"),
        StopIteration(),
        KeyboardInterrupt(),
        MemoryError(),
        relay.RelayError(""),
    ],
    ids=lambda problem: type(problem).__name__,
)
def test_an_exception_comes_out_as_itself_with_its_frame_innermost(main_of, raised):
    run = main_of(f"def @main(%f: fn () -> {ROW}) {{ @hd(Cons(%f(), Nil)) + 1 }}")

    def failing():
        local_var = 42  # noqa: F841
        raise raised

    with pytest.raises(type(raised)) as caught:
        run(failing)
    *_, (frame, _) = traceback.walk_tb(caught.value.__traceback__)
    assert caught.value is raised and raised.__context__ is None
    assert frame.f_code is failing.__code__ and frame.f_locals["local_var"] == 42
    assert_array_equal(run(lambda: COUNT), COUNT + 1)


def test_calls_are_never_dropped_merged_or_reordered(main_of):
    run = main_of("""
      def @main(%f: fn (int32) -> int32) {
        let %unused = %f(1);
        let %pair = (%f(2), %f(2));
        %0 = %f(3);
        @map(%f, Cons(4, Cons(5, Nil)));
        if (%0 > 0) { %f(6) + %0 } else { %f(7) }
      }""")
    seen = []
    assert run(lambda x: seen.append(x.item()) or x).item() == 9
    assert seen == [1, 2, 2, 4, 5, 3, 6]


@pytest.mark.parametrize(
    ("result", "problem"),
    [
        (COUNT[:3], r"has shape \(3,\)"),
        (COUNT * 0.5, "has dtype float64"),
        (None, "is a NoneType"),
        ("text", "is a str"),
    ],
)
def test_a_result_of_the_wrong_type_is_named(main_of, result, problem):
    def source():
        return result

    with pytest.raises(TypeError, match=rf"result of argument 'f' \(source\) must be .*{problem}"):
        main_of(f"def @main(%f: fn () -> {ROW}) {{ %f() }}")(source)


def test_a_result_must_have_the_sizes_that_the_arguments_named(main_of):
    run = main_of(
        "def @main(%x: Tensor[(n), int32], %f: fn () -> Tensor[(n), int32]) { %x + %f() }"
    )
    assert_array_equal(run([1, 2], lambda: [3, 4]), [4, 6])
    with pytest.raises(TypeError, match=r"with n = 2, but has shape \(1,\)"):
        run([1, 2], lambda: [3])


def test_a_callback_calls_back_in(main_of):
    run = main_of("""
      def @main(%n: int32, %f: fn (int32) -> int32) {
        let %held = Cons(%n, Nil);
        if (%n == 0) { 1 } else { %f(%n - 1) * @hd(%held) }
      }""")

    def again(n):
        return run(n, again)

    assert run(10, again).item() == 3628800
    with pytest.raises(RecursionError):
        run(-1, again)
    assert run(3, again).item() == 6


def test_what_a_callback_changes_is_its_own(main_of):
    big = "Tensor[(4096), int32]"
    run = main_of(f"def @main(%x: {big}, %f: fn ({big}) -> {big}) {{ (%f(%x), %f(%x), %x) }}")
    argument, buffer = np.ones(4096, "int32"), np.zeros(4096, "int32")

    def meddle(tensor):
        buffer[:] += np.asarray(tensor)
        np.asarray(tensor)[:] = argument[:] = 9
        return buffer

    assert [np.asarray(part).max() for part in run(argument, meddle)] == [1, 2, 1]


def test_closures_references_and_data_pass_both_ways(main_of):
    run = main_of("""
      def @main(%f: fn (List[int32], ref(int32), fn (int32) -> int32) -> fn (int32) -> int32) {
        let %cell = ref(1);
        let %add = fn (%x: int32) { ref_write(%cell, ref_read(%cell) + %x); ref_read(%cell) };
        let %given = %f(Cons(5, Cons(6, Nil)), %cell, %add);
        (ref_read(%cell), %given(2), %add(1))
      }""")

    def callback(items, cell, add):
        assert (repr(items), add(10).item(), cell.value.item()) == ("Cons(5, Cons(6, Nil))", 11, 11)
        cell.value = 100
        with pytest.raises(TypeError, match="this reference must be int32"):
            cell.value = [1, 2]
        return lambda x: add(x.item() * 10)

    assert [part.item() for part in run(callback)] == [100, 120, 121]


def test_callables_inside_tuples_and_data_and_with_many_arguments(main_of):
    run = main_of("""
      def @main(%fs: List[fn (int32, int64, float64, bool, int8) -> float64], %g: (fn () -> (),)) {
        %g.0();
        @map(fn (%f) { %f(1, 4611686018427387904i64, 0.5f64, True, -3i8) }, %fs)
      }""")
    p = relay.Prelude()
    functions = [lambda *xs, n=n: float(xs[n].item()) for n in range(5)]
    results = p.from_list_value(run(p.to_list_value(functions), (lambda: None,)))
    assert [x.item() for x in results] == [1, 2**62, 0.5, 1, -3]


def test_a_generic_callback_is_held_to_each_of_its_instances(main_of):
    run = main_of("def @main(%f: fn [A](A) -> A) { (%f(1), %f((True, 2f))) }")
    assert repr(run(lambda x: x)) == "(1, (True, 2.))"
    with pytest.raises(TypeError, match=r"must be \(bool, float32\)"):
        run(lambda x: 1)


def test_python_objects_pass_through_and_are_let_go(main_of):
    class Token:
        pass

    run = main_of("""
      def @main(%n: int32, %last: Object, %f: fn (Object) -> Object) -> Object {
        if (%n == 0) { %last } else { @main(%n - 1, %f(%last), %f) }
      }""")
    alive, most = weakref.WeakSet(), 0

    def replace(token):
        nonlocal most
        alive.add(token := Token())
        most = max(most, len(alive))
        return token

    assert run(0, first := Token(), replace) is first
    assert isinstance(run(2000, first, replace), Token) and most < 200
    gc.collect()
    assert not alive


def test_an_object_may_be_one_of_the_languages_own_values(main_of):
    run = main_of("def @main(%x: Object, %f: fn (Object) -> Object) { (%f(%x), fn () { %x }) }")
    for value in (relay.nd.array(COUNT), relay.runtime.ADT(7, [1]), relay.RefValue(1), run):
        result, later = run(value, lambda x: x)
        assert result is value and later() is value


def test_a_callback_cannot_change_a_value_that_the_program_holds(main_of):
    make = main_of("""
      def @main(%f: fn (ref(Tensor[(2000), int32])) -> ()) {
        fn (%x: Tensor[(2000), int32]) { let %y = %x + 1; %f(ref(%y)); %x + %y } }""")
    given = np.ones(2000, "int32")

    def spoil(cell):
        given[:] = cell.value[:] = 7

    assert make(spoil)(given).numpy().max() == 3


def test_a_callback_sees_the_callers_floating_point_settings(main_of):
    run = main_of("def @main(%f: fn () -> ()) { %f() }")
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        run(lambda: np.float32(1) / np.float32(0))
