"""`call_py_func`, `assert` and `entropy` in the IR, on every executor."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import relay_lite as relay
from tests.graph_exec.vm.helpers import bytecode_of
from tests.helpers import parse, random

ROW = relay.TensorType((5,), "float32")
X = relay.var("x", ROW)


@pytest.fixture(params=["debug", "graph", "bytecode", "compiled"])
def load(request):
    def loaded(program, **pyfuncs):
        mod = parse(program) if isinstance(program, str) else relay.IRModule.from_expr(program)
        mod.pyfuncs.update(pyfuncs)
        if request.param in ("debug", "graph"):
            return relay.create_executor(request.param, mod).evaluate()
        return relay.compile(mod, exec_mode=request.param)

    return loaded


def test_the_builder_makes_an_operator_call_that_prints_and_parses():
    call = relay.call_py_func("my func", (X, X), [ROW, relay.ObjectType()])
    assert (call.op.name, call.attrs.func_name) == ("call_py_func", "my func")
    mod = relay.transform.InferType()(relay.IRModule.from_expr(call))
    assert "out_type=(Tensor[(5), float32], Object)" in mod.astext()
    assert relay.structural_equal(relay.parse(mod.astext()), mod)
    assert (
        relay.call_py_func("f", [X], [ROW]).attrs
        == relay.call_py_func("f", [X], out_type=ROW).attrs
    )


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ((3, [X], ROW), "name, got int"),
        (("f", [X]), "needs its result's type"),
        (("f", [X], "float32"), "result's type, got str"),
        (("f", [1.5], ROW), "expected an expression"),
        (("f", X, ROW), "needs a tuple of arguments"),
        (("f", [X], relay.TensorType(["m"])), "has a dimension named m"),
    ],
)
def test_a_wrong_call_is_refused(arguments, problem):
    with pytest.raises(TypeError, match=problem):
        relay.transform.InferType()(relay.IRModule.from_expr(relay.call_py_func(*arguments)))


def test_python_gets_arrays_that_it_may_keep_and_change(load):
    kept = []

    def keep(doubled, same, constant):
        kept.append(doubled)
        same[:] = constant[:] = 0
        return doubled + 1, doubled.argmax()

    doubled, weights = X * 2, relay.const(np.ones(5))
    pair = relay.call_py_func("keep", (doubled, X, weights), [ROW, relay.scalar_type("int32")])
    first, second = (relay.TupleGetItem(pair, n) for n in (0, 1))
    run = load(relay.Tuple([first * X + weights, second, first]), keep=keep)
    for x in (inputs := [random(5, seed=seed) for seed in range(3)]):
        product, position, plain = run(x)
        assert_allclose(product, (2 * x + 1) * x + 1, rtol=1e-6)
        assert (position.item(), plain.numpy().tolist()) == (x.argmax(), (2 * x + 1).tolist())
    assert all(type(each) is np.ndarray for each in kept)
    assert_array_equal(kept, 2 * np.array(inputs))


def test_effects_are_never_dropped_merged_or_reordered(load):
    run = load(
        """
      def @log(%x: int32) { call_py_func((%x,), func_name="log", out_type=()) }
      def @main(%x: int32) {
        @log(1); @log(1); assert(%x > 0, message="too small"); (@log(%x), @log(3)); %x
      }""",
        log=lambda x: seen.append(x.item()),
    )
    seen = []
    assert (run(2).item(), seen) == (2, [1, 1, 2, 3])
    with pytest.raises(AssertionError, match=r"test.rly:4:\d+: too small") as caught:
        run(0)
    assert seen[4:] == [1, 1] and isinstance(caught.value, relay.RelayError)


@pytest.mark.parametrize(
    ("result", "problem"),
    [(np.ones(4), r"shape \(4,\)"), (None, "NoneType"), ((np.ones(5), 1), "not a tensor")],
)
def test_a_result_is_checked(load, result, problem):
    run = load(relay.call_py_func("f", [X], ROW) + X, f=lambda x: result)
    with pytest.raises(TypeError, match=f"result of Python function 'f' must be .*{problem}"):
        run(random(5))


def test_an_unknown_name_and_pythons_own_error(load):
    with pytest.raises(ValueError, match=r"Python function 'frob' not found .*did you mean from"):
        load(relay.call_py_func("frob", [X], ROW), **{"from": abs})(random(5))
    run = load(relay.call_py_func("f", [X], ROW) + X, f=lambda x: x * (1 // int(x[0])))
    with pytest.raises(ZeroDivisionError):
        run(np.zeros(5))
    assert run(np.ones(5)).numpy().tolist() == [2] * 5


def test_objects_pass_through(load):
    run = load(
        """def @main(%a: (Object, int32), %b: Object) {
          (call_py_func((%a.0, %a.1 + 1), func_name="repeat", out_type=Object), %a.1, %b) }""",
        repeat=lambda text, count: text * int(count),
    )
    text, count, same = run(("ab", 1), marker := [1])
    assert (text, count.item()) == ("abab", 1) and same is marker


@pytest.mark.parametrize("mode", [None, "bytecode", "compiled"])
def test_a_result_has_the_sizes_that_its_type_names(mode):
    mod = parse("""
      def @f(%x: Tensor[(n), int32]) {
        call_py_func((%x,), func_name="f", out_type=Tensor[(n + 1), int32]) }
      def @main(%x: Tensor[(m), int32]) { @f(concatenate((%x, %x))) }""")
    mod.pyfuncs["f"] = lambda x: np.append(x, 9)[:5]
    run = relay.create_executor("vm" if mode else "debug", mod, exec_mode=mode).evaluate()
    assert run([1, 2]).numpy().tolist() == [1, 2, 1, 2, 9]
    with pytest.raises(TypeError, match=r"has shape \(5,\)"):
        run([1, 2, 3])


def test_an_accelerators_failure_comes_before_the_call():
    i, seen = relay.var("i", "int32"), []
    call = relay.call_py_func("log", [relay.take(X, i, mode="fast")], relay.TupleType([]))
    mod = relay.IRModule({"main": relay.Function([X, i], call)}, pyfuncs={"log": seen.append})
    run = relay.compile(mod, target="opencl")
    run(np.arange(5), 3)
    with pytest.raises(IndexError):
        run(np.arange(5), 5)
    assert seen == [3]


def test_entropy_is_new_each_time_that_it_runs_and_shared_by_its_uses(load):
    run = load("""
      def @draw() { entropy() }
      def @main() {
        %0 = entropy();
        (%0 - %0, %0, entropy(), entropy() + 0u64, @draw(), @draw())
      }""")
    differences, *draws = zip(*([x.item() for x in run()] for _ in range(20)), strict=True)
    assert not any(differences) and len(np.unique(bits := np.uint64(draws))) == 100
    assert np.bitwise_or.reduce(bits, None) == 2**64 - 1 and not np.bitwise_and.reduce(bits, None)


@pytest.mark.parametrize("mode", ["compiled", "bytecode"])
def test_each_turn_of_a_loop_gets_entropy_of_its_own(mode):
    mod = parse("""def @main(%n: int32) -> List[uint64] {
      if (%n > 0) { Cons(entropy(), @main(%n - 1)) } else { Nil } }""")
    vm = relay.compile(mod, exec_mode=mode)
    assert len({x.item() for x in relay.Prelude().from_list_value(vm(50))}) == 50
    assert "= entropy" in bytecode_of(vm)


def test_entropy_has_a_builder_and_a_text():
    mod = relay.transform.InferType()(relay.IRModule.from_expr(relay.entropy()))
    assert mod["main"].ret_type == relay.scalar_type("uint64")
    assert relay.structural_equal(relay.parse(mod.astext()), mod)


def test_python_is_given_large_constants_whole(kind):
    small, large, other = random(5), random(5000, seed=1), random(5000, seed=2)
    call = relay.call_py_func("mix", list(map(relay.const, (small, large, other))), ROW)
    mod = relay.IRModule.from_expr(call)
    mod.pyfuncs["mix"] = lambda a, b, c: np.asarray(a) + np.asarray(b)[:5] - np.asarray(c)[-5:]
    found = relay.create_executor(kind, mod).evaluate()()
    assert_array_equal(found, small + large[:5] - other[-5:])
