import numpy as np
import pytest
from numpy.testing import assert_allclose

import relay_lite as relay
from relay_lite import nn, transform
from relay_lite.ops import Iota
from relay_lite.testing import assert_agree
from relay_lite.transform import simplify
from relay_lite.transform.fold_scale import FoldScalesIntoConstants
from relay_lite.transform.fuse import FuseKernels
from relay_lite.transform.pipeline import pipeline
from relay_lite.transform.simplify import RecognizeLayerNorm, SimplifyExactly
from relay_lite.typecheck.checker import Checker
from tests.helpers import evaluate, i32, inferred, operator_names, random

X = relay.var("x", shape=(4, 6))
IMAGE = relay.var("image", shape=(1, 4, 8, 8))


def after(step, expr):
    return step(relay.IRModule.from_expr(expr))["main"]


def assert_rewrites(step, before, expected):
    relay.assert_structural_equal(after(step, before), inferred(expected))


def kernels(function):
    """The operators of each kernel."""
    found = []
    relay.analysis.post_order_visit(
        function.body,
        lambda node: (
            isinstance(node, relay.Function) and found.append(" ".join(operator_names(node)))
        ),
    )
    return found


def weight(*shape):
    return relay.const(random(*shape))


def test_sequential_follows_the_context():
    ran = []

    def step(name, level):
        return transform.module_pass(lambda mod, ctx: ran.append(name) or mod, level, name)

    passes = transform.Sequential([step("a", 1), step("b", 2), step("c", 3), step("d", 4)])
    passes(relay.IRModule())
    with relay.PassContext(opt_level=3, required_pass=["d"], disabled_pass=["a"]):
        passes(relay.IRModule())
    assert ran == ["a", "b", "b", "c", "d"]
    assert relay.PassContext.current().opt_level == 2


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (X + i32(1), "the dtypes"),
        (relay.var("stray", "int32"), "nothing binds the variable %stray"),
    ],
)
def test_the_pass_that_breaks_a_program_is_named(body, problem):
    @transform.function_pass(opt_level=0)
    class Vandal:
        def transform_function(self, func, mod, ctx):
            return relay.Function(func.params, body)

    passes = transform.Sequential([Vandal(), transform.FoldConstant()])
    with pytest.raises(relay.RelayError, match=f"pass Vandal broke the program: .*{problem}"):
        passes(relay.IRModule.from_expr(relay.exp(X)))


def test_a_built_in_pass_that_breaks_dataflow_is_named(monkeypatch):
    stray = relay.var("stray", shape=(4, 6))

    def careless(e):
        return stray if getattr(e, "op", None) is relay.op.get("exp") else None

    monkeypatch.setattr(simplify, "EXACT_RULES", [careless])
    with pytest.raises(relay.RelayError, match=r"pass SimplifyExpr broke the program: .*%stray"):
        relay.optimize(-relay.exp(X))


@pytest.mark.parametrize("wrong", [relay.transpose, lambda x: relay.Tuple([x])])
def test_a_pass_is_named_though_a_later_one_trips_over_its_result(wrong, monkeypatch):
    monkeypatch.setattr(relay.op.get("exp").declaration, "expand", lambda self, x: wrong(x))
    with pytest.raises(relay.RelayError, match=r"pass ExpandComposites broke the program: .*add"):
        relay.optimize(relay.exp(X) + X)


def test_dataflow_is_checked_once_however_many_passes_change_it(monkeypatch):
    mod, checked = transform.InferType()(relay.IRModule.from_expr(layers())), []
    check = Checker.check
    monkeypatch.setattr(Checker, "check", lambda self: checked.append(self) or check(self))
    fused = pipeline(relay.cpu())(mod)
    assert len(checked) == 1
    with relay.PassContext(instruments=[relay.instrument.PassTimingInstrument()]):
        relay.assert_structural_equal(pipeline(relay.cpu())(mod), fused)
    assert len(checked) > 4


def layers():
    return nn.max_pool2d(normalized(nn.conv2d(IMAGE, weight(4, 4, 3, 3))) ** 2.0, 2, 2)


def test_a_pass_can_be_disabled_by_its_former_name():
    timing = relay.instrument.PassTimingInstrument()
    with relay.PassContext(disabled_pass=["FixMarks"], instruments=[timing]):
        relay.optimize(-X)
    assert "FuseOps" in timing.render() and "ScopeAnnotations" not in timing.render()


def test_a_pass_leaves_its_argument_alone_and_keeps_spans():
    span = relay.Span(relay.SourceName("here"))
    mod = relay.IRModule.from_expr(
        relay.Call(relay.op.get("power"), [X, relay.const(2.0)], span=span)
    )
    before = mod["main"]
    body = SimplifyExactly()(mod)["main"].body
    assert (body.op.name, body.span) == ("multiply", span)
    assert mod["main"] is before


def test_constants_fold_through_lets_tuples_branches_and_shapes():
    v, two = relay.Var("v"), relay.const(2.0)
    pick = relay.If(v > two, relay.TupleGetItem(relay.Tuple([X, X * v]), 1), X)
    assert_rewrites(transform.FoldConstant(), relay.Let(v, two + two, pick), X * relay.const(4.0))
    shape = relay.Function([X], relay.const([4, 6]))
    assert_rewrites(transform.FoldConstant(), relay.shape_of(relay.exp(X)), shape)


def test_folding_leaves_a_large_broadcast_and_a_failing_index():
    for expr in (
        relay.broadcast_to(i32(1), (1000, 1000)),
        relay.take(weight(3), i32(3), mode="fast"),
    ):
        assert_rewrites(transform.FoldConstant(), expr, expr)


def test_dead_lets_go_even_when_dead_values_use_them():
    a, b, c = map(relay.Var, "abc")
    before = relay.Let(a, relay.exp(X), relay.Let(b, a + a, relay.Let(c, -X, c)))
    assert_rewrites(transform.DeadCodeElimination(), before, relay.Let(c, -X, c))
    assert_rewrites(transform.DeadCodeElimination(inline_once=True), before, -X)


@pytest.mark.parametrize("in_closure", [False, True])
@pytest.mark.parametrize("step", [transform.DeadCodeElimination(True), transform.FoldConstant()])
def test_a_write_that_nothing_uses_still_happens(step, in_closure):
    cell = relay.Var("cell")
    write = relay.RefWrite(cell, i32(2))
    unused = relay.Function([], write)() if in_closure else write
    dropped = relay.TupleGetItem(relay.Tuple([unused, i32(0)]), 1)
    body = relay.Let(relay.Var("_"), dropped, relay.RefRead(cell))
    assert evaluate(after(step, relay.Let(cell, relay.RefCreate(i32(1)), body))()) == 2


def test_unused_functions_go():
    used = relay.GlobalVar("used")
    one = relay.Function([], i32(1))
    mod = relay.IRModule({used: one, "unused": one, "main": relay.Function([], used())})
    assert [g.name_hint for g in transform.RemoveUnusedFunctions()(mod).get_global_vars()] == [
        "main",
        "used",
    ]


def test_equal_calls_merge():
    def term(amount=1.0):
        return relay.exp(X + relay.const(amount))

    merge, shared = transform.EliminateCommonSubexpr(), term()
    assert_rewrites(merge, term() * term(), shared * shared)
    assert_rewrites(merge, term(0.0) * term(-0.0), term(0.0) * term(-0.0))
    assert (
        operator_names(
            after(transform.EliminateCommonSubexpr(lambda e: True), term() * term())
        ).count("exp")
        == 2
    )


def test_merging_lifts_nothing_out_of_a_branch():
    def risky():
        return relay.take(X, i32(99), mode="fast")

    flag = relay.var("flag", "bool")
    before = relay.If(flag, risky(), relay.If(flag, risky(), relay.const(0.0)))
    assert_rewrites(transform.EliminateCommonSubexpr(), before, before)


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        (relay.transpose(relay.transpose(X)), X),
        (relay.reshape(relay.expand_dims(X, 0), (24,)), relay.reshape(X, (24,))),
        (relay.transpose(IMAGE, (1, 0, 2, 3)), relay.reshape(IMAGE, (4, 1, 8, 8))),
        (X.astype("float64").astype("int8"), X.astype("int8")),
        (relay.copy(X.astype("float32")) * relay.const(1.0), X),
    ],
)
def test_simplifications(before, expected):
    assert_rewrites(SimplifyExactly(), before, expected)


@pytest.mark.parametrize(
    "expr",
    [
        X + relay.const(0.0),
        X + relay.const(1e8) + relay.const(-1e8),
        X * relay.const([[[1.0]]]),
        X.astype("int8").astype("float32"),
        relay.var("n", "int8").astype("float32").astype("uint8"),
        relay.var("n", "int64").astype("float64").astype("float32"),
    ],
)
def test_near_misses_are_not_simplified(expr):
    assert_rewrites(SimplifyExactly(), expr, expr)


def spelled_out_layer_norm(variance_axis):
    centered = X - relay.mean(X, -1, keepdims=True)
    variance = relay.mean(centered * centered, variance_axis, keepdims=True)
    return centered / relay.sqrt(variance + relay.const(0.25))


def test_a_spelled_out_layer_norm_is_recognised():
    original = relay.Function([X], spelled_out_layer_norm(-1))
    found = after(RecognizeLayerNorm(), original)
    assert operator_names(found) == ["nn.layer_norm_stepwise"]
    assert_allclose(evaluate(found(weight(4, 6))), evaluate(original(weight(4, 6))), rtol=1e-5)
    assert_rewrites(RecognizeLayerNorm(), spelled_out_layer_norm(0), spelled_out_layer_norm(0))


def normalized(x):
    variance = relay.const(np.abs(random(4, seed=3)) + 1)
    return nn.batch_norm(x, *(relay.const(random(4, seed=n)) for n in range(3)), variance)[0]


HALVINGS = relay.const(np.float32([1, 0.5, 0.25, 0.125]).reshape(4, 1, 1))


def test_powers_of_two_fold_into_the_weight_and_change_no_bit():
    layer = nn.conv2d(IMAGE, weight(4, 4, 3, 3)) - weight(4, 1, 1)
    original = relay.Function([IMAGE], layer * HALVINGS)
    folded = after(FoldScalesIntoConstants(), original)
    assert operator_names(folded) == ["nn.conv2d", "subtract"]
    image = weight(1, 4, 8, 8)
    assert (evaluate(folded(image)) == evaluate(original(image))).all()


def test_a_batch_norm_runs_in_the_kernel_of_its_convolution():
    layer = nn.conv2d(relay.transpose(IMAGE, (0, 3, 1, 2)), weight(4, 8, 3, 3))
    result = relay.transpose(nn.relu(normalized(layer)), (0, 2, 3, 1))
    assert relay.compile(relay.Function([IMAGE], result)).kernel_count == 1


@pytest.mark.parametrize(
    "build",
    [
        lambda y: y * HALVINGS + y,
        lambda y: y * relay.const([0.5] * 8),
        lambda y: nn.relu(y) * HALVINGS,
        lambda y: y * relay.const(2.0),
        lambda y: y * relay.const(2.0**-126),
        lambda y: y * relay.const(0.1),
    ],
    ids=["shared", "not by channel", "past a relu", "could overflow", "underflows", "rounds"],
)
def test_a_scale_that_must_not_fold(build):
    expr = build(nn.conv2d(IMAGE, weight(4, 4, 1, 1)))
    assert_rewrites(FoldScalesIntoConstants(), expr, expr)


def test_a_scale_does_not_fold_into_a_weight_that_is_used_again():
    tied = weight(6, 6)
    expr = nn.dense(nn.dense(X, tied) * relay.const(0.5), tied)
    assert_rewrites(FoldScalesIntoConstants(), expr, expr)


def test_a_network_changes_layout_only_at_its_ends():
    y = nn.relu(normalized(nn.conv2d(IMAGE, weight(4, 4, 3, 3), padding=1)))
    y = relay.concatenate([y + nn.conv2d(y, weight(4, 4, 1, 1)), y], 1)
    y = nn.conv2d(
        nn.pad(nn.max_pool2d(y, 2, 2), [(0, 0), (0, 0), (1, 1), (1, 1)]), weight(5, 8, 3, 3)
    )
    assert operator_names(relay.optimize(y)[0]["main"]).count("transpose") == 2


def test_the_layout_holds_through_a_sum_of_maps_whose_sizes_have_other_names():
    a, b = (relay.var(name, shape=(1, 4, f"{name}_rows", 8)) for name in "ab")
    y = nn.conv2d(a, weight(4, 4, 1, 1)) + nn.conv2d(b, weight(4, 4, 1, 1))
    y = nn.conv2d(y, weight(4, 4, 1, 1))
    assert operator_names(relay.optimize(y)[0]["main"]).count("transpose") == 3


def diamond(x):
    return relay.sqrt(x) - relay.log(x)


def dense():
    return nn.dense(X, weight(6, 6))


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (relay.exp(diamond(X + X)), ["add sqrt log subtract exp"]),
        (diamond(dense()) + relay.exp(X), ["nn.dense sqrt log subtract exp add"]),
        (dense() + dense(), ["nn.dense", "nn.dense add"]),
        (relay.sqrt(relay.sum(relay.exp(relay.transpose(X)), 0)), ["transpose exp sum sqrt"]),
        (
            relay.transpose(relay.reshape(dense(), (4, 2, 3)), (1, 0, 2)),
            ["nn.dense reshape transpose"],
        ),
        (relay.transpose(dense()), ["nn.dense", "transpose"]),
        (relay.Tuple([(y := dense()), relay.exp(y)]), ["nn.dense", "exp"]),
        (relay.exp(relay.var("row", shape=(4, 1))) + X, ["exp", "add"]),
        (
            relay.reshape(y := relay.exp(X), (6, 4)) + relay.transpose(y),
            ["exp", "reshape transpose add"],
        ),
    ],
)
def test_fusion_groups(expr, expected):
    assert kernels(after(FuseKernels(), expr)) == expected


def columns(x, step=1):
    return relay.strided_slice(x, [0], [4], [step], axes=[1])


def used_twice(x):
    return relay.Tuple([-x, relay.abs(x)])


def places(divisor):
    return Iota((8,))() // relay.const(divisor, "int64")


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (used_twice(Iota((6,))()), ["iota negative", "iota abs"]),
        (relay.take(X, places(2), 1), ["iota floor_divide take"]),
        (relay.take(X, places(3), 1), ["iota floor_divide", "take"]),
        (used_twice(columns(X)), ["strided_slice negative", "strided_slice abs"]),
        (used_twice(columns(X, 2)), ["strided_slice", "negative", "abs"]),
        (used_twice(columns(relay.exp(X))), ["exp strided_slice", "negative", "abs"]),
        (relay.Tuple([-(y := columns(X)), y]), ["strided_slice", "negative"]),
        (relay.Tuple([-(y := columns(X)), relay.sum(y)]), ["strided_slice", "negative", "sum"]),
        (
            relay.Tuple([relay.reshape(y := columns(X), (16,)), -y]),
            ["strided_slice", "reshape", "negative"],
        ),
    ],
)
def test_what_is_as_cheap_as_a_load_joins_each_kernel_that_uses_it(expr, expected):
    assert kernels(after(FuseKernels(), expr)) == expected
    function = relay.Function([X], expr)
    assert_agree(function, random(4, 6), targets=[], opt_levels=2)


def test_at_level_0_each_call_is_a_kernel():
    with relay.PassContext(0):
        assert kernels(after(FuseKernels(), diamond(X))) == ["sqrt", "log", "subtract"]


def test_the_pipeline_fuses_through_lets_and_calls():
    v, p, helper = relay.Var("v"), relay.var("p", shape=(4, 6)), relay.GlobalVar("helper")
    mod = relay.IRModule({helper: relay.Function([p], diamond(p))})
    mod["main"] = relay.Function([X], relay.Let(v, relay.exp(X), helper(helper(v))))
    assert len(kernels(relay.optimize(mod)[0]["main"])) == 1


def test_a_fused_module_runs_on_both_executors(kind):
    fused = FuseKernels()(relay.IRModule.from_expr(nn.relu(nn.bias_add(dense(), weight(6)))))
    expected = np.maximum(random(4, 6) @ random(6, 6).T + random(6), 0)
    assert_allclose(
        relay.create_executor(kind, fused).evaluate()(random(4, 6)), expected, atol=1e-5
    )


@pytest.mark.parametrize(
    "calls",
    [
        "@guarded() - @guarded()",
        "(if (%n < 0) { @bare() } else { 1 }) - (if (%n < 0) { @bare() } else { 1 })",
        'let %f = fn () { let %v = take([1, 2], %n, mode="fast"); %v };'
        "(if (%n < 0) { %f() } else { 1 }) - (if (%n < 0) { %f() } else { 1 })",
    ],
)
def test_inlining_twice_lifts_nothing_that_can_fail_out_of_its_branch(calls):
    mod = relay.parse(f"""
        def @bare() {{ take([1, 2], 3, mode="fast") }}
        def @guarded() {{ if (False) {{ take([1, 2], 3, mode="fast") }} else {{ 3 }} }}
        def @main(%n: int32) {{ {calls} }}""")
    with relay.PassContext(0):
        assert relay.create_executor(mod=relay.optimize(mod)[0]).evaluate()(7).item() == 0


def test_inlining_does_not_copy_what_a_closure_captured():
    x = relay.var("x", shape=(3,))
    y = relay.take(x, relay.const([0, 1, 2]), mode="fast")
    for _ in range(30):
        y = y + relay.Function([], -y)()
    with relay.PassContext(0):
        assert relay.compile(relay.Function([x], y)).kernel_count == 61
