import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import relay_lite as relay
from relay_lite.runtime import container
from tests.helpers import evaluate, i32, list_module, plain, random


def test_tuple_object_holds_any_object():
    fields = container.tuple_object([relay.const(n) for n in (4, 5, 6)])
    assert [field.data.numpy() for field in fields] == [4, 5, 6]
    assert (fields.tag, len(fields), fields[-1].data.numpy()) == (0, 3, 6)


def test_function_without_parameters(kind):
    pair = relay.Tuple([i32(7) + i32(1), i32(9)])
    function = relay.Function([], relay.TupleGetItem(pair, 0))
    assert relay.create_executor(kind).evaluate(function)().numpy() == 8


def test_identity_on_a_scalar(kind):
    x = relay.var("x", "float32")
    executor = relay.create_executor(kind, device=relay.device("llvm", 0), target="llvm")
    assert executor.evaluate(relay.Function([x], x))(np.array(2.5, "float32")).numpy() == 2.5


def test_parameters_broadcast(kind):
    x, y = relay.var("x", shape=(6, 5)), relay.var("y", shape=(1, 5))
    a, b = random(6, 5), random(1, 5)
    assert_array_equal(
        relay.create_executor(kind).evaluate(relay.Function([x, y], x * y))(a, b), a * b
    )


def test_parameters_may_share_a_name_and_take_constants(kind):
    a, b = relay.var("n", shape=[], dtype="int32"), relay.var("n", shape=[], dtype="int32")
    same = relay.Function([a, b], relay.equal(a, b), ret_type=relay.TensorType([], "bool"))
    run = relay.create_executor(kind).evaluate(same)
    assert run(i32(3), i32(3)).numpy()
    assert not run(i32(3), i32(4)).numpy()


def summing_module(tail):
    total, n, so_far = relay.GlobalVar("total"), relay.var("n", "int64"), relay.var("acc", "int64")
    zero, one = relay.const(0, "int64"), relay.const(1, "int64")
    scope = relay.ScopeBuilder()
    with scope.if_scope(relay.equal(n, zero)):
        scope.ret(so_far)
    with scope.else_scope():
        less = scope.let("less", n - one)
        scope.ret(total(less, so_far + n) if tail else total(less, so_far) + n)
    mod = relay.IRModule({})
    mod[total] = relay.Function([n, so_far], scope.get())
    return relay.create_executor(mod=mod).evaluate(total)


@pytest.mark.parametrize("tail", [False, True])
@pytest.mark.parametrize("n", [10, 20_000])
def test_recursion_needs_no_return_type_and_no_python_stack(tail, n):
    assert summing_module(tail)(n, 0).numpy() == n * (n + 1) // 2


def test_tail_calls_take_no_space():
    relay.set_recursion_limit(5)
    loop = summing_module(tail=True)
    tracemalloc.start()
    try:
        assert loop(5000, 0).numpy() == 5000 * 5001 // 2
        assert tracemalloc.get_traced_memory()[1] < 100_000
    finally:
        tracemalloc.stop()


def test_runaway_recursion_raises():
    relay.set_recursion_limit(1000)
    with pytest.raises(RecursionError, match="1,000 deep"):
        summing_module(tail=False)(-1, 0)


def test_dead_intermediates_are_freed():
    x = y = relay.var("x", shape=(250_000,))
    for _ in range(40):
        y = -y
    run = relay.create_executor().evaluate(relay.Function([x], y))
    tracemalloc.start()
    try:
        run(np.ones(250_000, "float32"))
        assert tracemalloc.get_traced_memory()[1] < 8_000_000
    finally:
        tracemalloc.stop()


def test_reference_is_read_before_and_after_a_write():
    scope = relay.ScopeBuilder()
    cell = scope.let("cell", relay.RefCreate(i32(10)))
    before = scope.let("before", relay.RefRead(cell))
    scope.let("_", relay.RefWrite(cell, i32(5)))
    scope.ret(before - scope.let("after", relay.RefRead(cell)))
    mod = relay.IRModule()
    mod["difference"] = relay.Function([], scope.get())
    assert relay.create_executor(mod=mod).evaluate(mod.get_global_var("difference"))().numpy() == 5


def test_binds_give_an_untyped_variable_the_arrays_own_type(kind):
    x, value = relay.var("x"), np.full((3, 4), 0.1)
    result = relay.create_executor(kind).evaluate(x + x, binds={x: value})
    assert result.dtype == "float64"
    assert_array_equal(result, value + value)


def test_keyword_arguments_in_any_order(kind):
    x, y, z = (relay.var(name, shape=(2,)) for name in "xyz")
    mod = relay.IRModule({"main": relay.Function([x, y, z], (x - y) * z)})
    run = relay.create_executor(kind, mod).evaluate()
    assert_array_equal(run([5, 6], z=[2, 3], y=[1, 1]), [8, 15])
    assert_array_equal(run(z=[2, 3], y=[1, 1], x=[5, 6]), [8, 15])


def test_tuple_argument_from_python_or_as_a_value(kind):
    pair = relay.var("pair", relay.TupleType([relay.scalar_type("int64")] * 2))
    mod = relay.IRModule({"main": relay.Function([pair], relay.TupleGetItem(pair, 1))})
    mod = relay.transform.InferType()(mod)
    executor = relay.create_executor(kind, mod, relay.cpu(), relay.Target("llvm"))
    second = executor.evaluate(relay.GlobalVar("main"))
    assert second((3, 2**40)).numpy() == 2**40
    assert (
        second(container.tuple_object([relay.nd.array(np.array(n)) for n in (1, 2)])).numpy() == 2
    )


def test_data_values_references_and_tuples_pass_through_a_generic_function():
    mod, _, cons, nil = list_module()
    t = relay.TypeVar("T")
    x = relay.var("x", t)
    identity = relay.create_executor(mod=mod).evaluate(relay.Function([x], x, t, [t]))
    row = relay.nd.array(random(1, 4))

    items = identity(
        relay.ConstructorValue(cons.tag, [row, relay.ConstructorValue(nil.tag, [], nil)], cons)
    )
    assert (items.tag, items.fields[1].tag, items.fields[1].fields) == (cons.tag, nil.tag, ())
    assert_array_equal(items.fields[0], row)
    assert_array_equal(identity(relay.RefValue(row)).value, row)
    assert_array_equal(identity(container.tuple_object([row, row]))[1], row)


def test_dynamic_shapes():
    x, y = (relay.Var(name, relay.TensorType([relay.Any(), 2])) for name in "xy")
    joined = relay.concatenate([x - relay.const(1.0), y * relay.const(2.0)], axis=0)
    run = relay.create_executor(mod=relay.IRModule.from_expr(joined)).evaluate()
    a, b = random(3, 2), random(5, 2)
    assert_allclose(run(a, b), np.concatenate([a - 1, b * 2]))


def test_what_inference_cannot_decide_is_checked_at_run_time():
    x, y = (relay.var(name, shape=[relay.Any()]) for name in "xy")
    run = relay.create_executor().evaluate(relay.Function([x, y], x + y))
    assert_array_equal(run([1], [1, 2]), [2, 3])
    with pytest.raises(TypeError, match=r"add: shapes \(3,\) and \(2,\) do not broadcast"):
        run([1, 2, 3], [1, 2])


def test_a_named_dimension_is_one_size_in_a_call():
    x, y = relay.var("x", shape=["n"]), relay.var("y", shape=["n"])
    with pytest.raises(ValueError, match=r"'y' .* with n = 1, but has shape \(2,\)"):
        relay.create_executor().evaluate(relay.Function([x, y], x + y))([1], [1, 2])


def test_expression_calls_a_global_and_leaves_the_module_alone(kind):
    x = relay.var("x", shape=(3,))
    mod = relay.IRModule({"main": relay.Function([x], x + x)})
    main = mod["main"]
    call = mod.get_global_var("main")(relay.const([1.0, 2.0, 3.0]))
    assert_array_equal(relay.create_executor(kind, mod).evaluate(call), [2, 4, 6])
    assert mod.functions == {relay.GlobalVar("main"): main}


def test_returned_closures_are_callable():
    x = relay.var("x", shape=(3,))
    function = relay.Function([x], x)
    first, second = relay.create_executor().evaluate(relay.Tuple([function, function]))
    assert_array_equal(first(random(3)), random(3))
    assert_array_equal(second(x=random(3)), random(3))


def test_closures_capture_by_value_and_can_be_passed_back():
    k, x = relay.var("k", shape=(2,)), relay.var("x", shape=(2,))
    executor, amount = relay.create_executor(), np.array([1, 2], "float32")
    add = executor.evaluate(relay.Function([k], relay.Function([x], x + k)))(amount)
    amount[:] = 0
    f = relay.var("f", relay.FuncType([x.type_annotation], x.type_annotation))
    assert_array_equal(executor.evaluate(relay.Function([f, x], f(f(x))))(add, [0, 0]), [2, 4])


def test_closures_share_a_reference():
    cell = relay.Var("cell")
    bump = relay.Function([], relay.RefWrite(cell, relay.RefRead(cell) + i32(1)))
    both = relay.Tuple([bump, relay.Function([], relay.RefRead(cell))])
    increment, read = relay.create_executor().evaluate(
        relay.Let(cell, relay.RefCreate(i32(0)), both)
    )
    increment(), increment()
    assert read().numpy() == 2


def test_local_recursive_closure():
    x, n, total, loop = (
        *(relay.var(name, "int32") for name in ("x", "n", "total")),
        relay.Var("loop"),
    )
    step = relay.Function([n, total], relay.If(n < i32(10), loop(n + i32(1), total + x), total))
    function = relay.Function([x], relay.Let(loop, step, loop(i32(0), i32(0))))
    assert relay.create_executor().evaluate(function)(1).numpy() == 10


def test_mutual_recursion():
    even, odd, mod = relay.GlobalVar("even"), relay.GlobalVar("odd"), relay.IRModule()
    for name, other, at_zero in ((even, odd, True), (odd, even, False)):
        n = relay.var("n", "int32")
        mod[name] = relay.Function(
            [n], relay.If(n > i32(0), other(n - i32(1)), relay.const(at_zero))
        )
    assert evaluate(relay.Tuple([even(i32(7)), odd(i32(7))]), mod) == (False, True)


def with_counter(build):
    """`build(tick)`, and how often a call `tick()`, which gives the count so far, has run."""
    cell, tick, result = relay.Var("cell"), relay.Var("tick"), relay.Var("result")
    write = relay.RefWrite(cell, relay.RefRead(cell) + i32(1))
    function = relay.Function([], relay.Let(relay.Var("_"), write, relay.RefRead(cell)))
    body = relay.Let(result, build(tick), relay.Tuple([result, relay.RefRead(cell)]))
    return evaluate(relay.Let(cell, relay.RefCreate(i32(0)), relay.Let(tick, function, body)))


def test_a_shared_node_runs_once():
    assert with_counter(lambda tick: relay.Tuple([tick()] * 2 + [tick()])) == ((1, 1, 2), 2)


def test_a_lets_body_can_share_the_call_that_is_its_value():
    def build(tick):
        call = tick()
        return relay.Let(relay.Var("unused"), call, call)

    assert with_counter(build) == (1, 1)


def test_only_the_branch_taken_runs():
    assert with_counter(lambda tick: relay.If(relay.const(False), tick() + tick(), tick())) == (
        1,
        1,
    )


def test_a_node_used_in_both_branches_runs_before_them():
    def build(tick):
        shared = tick()
        return relay.If(relay.const(True), relay.Tuple([tick(), shared]), relay.Tuple([shared] * 2))

    assert with_counter(build) == ((2, 1), 2)


def test_a_node_runs_again_in_each_call_unless_it_is_also_used_outside():
    def build(tick):
        outside, f = tick(), relay.Var("f")
        function = relay.Function([], relay.Tuple([outside, tick()]))
        return relay.Let(f, function, relay.Tuple([f(), f(), outside]))

    assert with_counter(build) == (((1, 2), (1, 3), 1), 3)


def test_the_callee_is_evaluated_after_its_arguments():
    def build(tick):
        seen, x = relay.Var("seen"), relay.var("x", "int32")
        return relay.Let(seen, tick(), relay.Function([x], relay.Tuple([x, seen])))(tick())

    assert with_counter(build) == ((1, 2), 2)


def test_match_takes_the_first_clause_that_fits():
    mod, _, cons, nil = list_module()
    a, b = relay.var("a", "int32"), relay.Var("b")

    def starts(var, rest):
        return relay.PatternConstructor(cons, [relay.PatternVar(var), rest])

    def classify(items):
        clauses = [
            relay.Clause(starts(a, starts(b, relay.PatternWildcard())), a - b),
            relay.Clause(relay.PatternConstructor(nil), i32(-1)),
        ]
        return evaluate(relay.Match(items, clauses, complete=False), mod)

    assert classify(cons(i32(9), cons(i32(4), nil()))) == 5
    assert classify(nil()) == -1
    with pytest.raises(relay.errors.MatchError, match=r"no clause matches Cons\("):
        classify(cons(i32(9), nil()))


def test_a_long_list_is_built_returned_passed_back_and_printed():
    mod, list_type, cons, nil = list_module()
    build, length = relay.GlobalVar("build"), relay.GlobalVar("length")
    n, items, rest = (
        relay.var("n", "int32"),
        relay.var("items", list_type(relay.scalar_type("int32"))),
        relay.Var("rest"),
    )
    mod[build] = relay.Function([n], relay.If(n > i32(0), cons(n, build(n - i32(1))), nil()))
    longer = relay.PatternConstructor(cons, [relay.PatternWildcard(), relay.PatternVar(rest)])
    clauses = [
        relay.Clause(longer, length(rest) + i32(1)),
        relay.Clause(relay.PatternWildcard(), i32(0)),
    ]
    mod[length] = relay.Function([items], relay.Match(items, clauses))
    executor = relay.create_executor(mod=mod)
    value = executor.evaluate(build)(5000)
    assert executor.evaluate(length)(value).numpy() == 5000
    assert len(repr(value)) < 1000


def test_a_constructor_is_a_function_value():
    name = relay.GlobalTypeVar("Box")
    box = relay.Constructor("Box", [relay.scalar_type("int32")], name)
    mod, f = relay.IRModule({}, {name: relay.TypeData(name, [], [box])}), relay.Var("f")
    result = relay.create_executor(mod=mod).evaluate(relay.Let(f, box, f(i32(3))))
    assert (result.constructor, plain(result.fields)) == (box, (3,))


def test_an_opaque_object_passes_through_untouched():
    x, thing = relay.var("x", relay.ObjectType()), (n for n in "not a tensor")
    assert relay.create_executor().evaluate(relay.Function([x], x))(thing) is thing


def test_a_reference_argument_is_copied():
    cell = relay.var("cell", relay.RefType(relay.scalar_type("int32")))
    body = relay.Let(relay.Var("_"), relay.RefWrite(cell, i32(2)), relay.RefRead(cell))
    argument = relay.RefValue(1)
    assert relay.create_executor().evaluate(relay.Function([cell], body))(argument).numpy() == 2
    assert argument.value == 1
