"""Dataflow patterns: matching, rewriting and partitioning."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import relay_lite as relay
from relay_lite import dataflow_pattern as dfp
from relay_lite.dataflow_pattern import (
    DFPatternCallback,
    FunctionPattern,
    dominates,
    has_dtype,
    has_shape,
    has_type,
    is_constant,
    is_expr,
    is_if,
    is_let,
    is_op,
    is_tuple,
    is_tuple_get_item,
    is_var,
    rewrite,
    wildcard,
)
from relay_lite.ops import nn
from relay_lite.transform import MergeComposite
from tests.helpers import inferred, marked_compat, operator_names, plain, random

x, y, z, w, b = map(relay.var, "xyzwb")
DEEP = 10_000


def op(name, *args):
    """The pattern of a call, with as many fresh wildcards as it lacks."""
    return is_op(name)(
        *args, *(wildcard() for _ in range(len(args), relay.op.get(name).num_inputs))
    )


class Rule(DFPatternCallback):
    def __init__(self, pattern, callback, **options):
        super().__init__(**options)
        self.pattern, self.callback = pattern, callback


def called(build, args, label, **attrs):
    params = [relay.var("p") for _ in args]
    function = relay.Function(params, build(*params))
    return function.with_attr({"PartitionedFromPattern": label, **attrs})(*args)


def functions_in(expr):
    found = []
    relay.analysis.post_order_visit(expr, found.append)
    return [node for node in found if isinstance(node, relay.Function) and node is not expr]


def ladder(start, rungs):
    left = right = start
    for _ in range(rungs):
        left, right = left + right, right + left
    return left + right


same, other = wildcard(), wildcard()
one, pair = relay.const(1), relay.Tuple([x, y])
image = relay.var("image", shape=(1, 3, 8, 8))
convolved = nn.conv2d(image, w, channels=4, kernel_size=3)
kernel = relay.Function([x, y], x + y).with_attr("Composite", "sum")

MATCHES = {
    "operator": (is_op("add"), relay.op.get("add"), relay.op.get("subtract")),
    "call": (wildcard() - wildcard(), x - y, x + y),
    "arity": (wildcard()(wildcard()), -x, x + y),
    "any arguments": (is_op("add")(None), x + y, x - y),
    "name": (is_var("x"), x, y),
    "any variable": (is_var(), x, one),
    "constant": (is_constant(), one, x),
    "expression": (is_expr(relay.const(1)), one, relay.const(2)),
    "used twice": (same - same, x - x, x - y),
    "twice, equal but distinct": (same - same, one - one, relay.const(1) - one),
    "add commutes": (is_var("x") + is_var("y"), y + x, y + z),
    "multiply commutes": (is_constant() * wildcard(), x * one, x * y),
    "subtract does not": (is_var("x") - is_var("y"), x - y, y - x),
    "a failed order binds nothing": (same + (same - other), (x - y) + x, (x - y) + y),
    "product over": (is_var("x") * is_var("y") / is_var("z"), y * (x / z), z * (x / y)),
    "times quotient": (is_var("x") * (is_var("y") / is_var("z")), x * y / z, x * z / y),
    "either": ((is_op("add") | is_op("subtract"))(None), x - y, x * y),
    "a failed side binds nothing": ((same - is_constant()) | (other - same), x - y, x + y),
    "optional": (op("exp").optional(is_op("nn.relu")), nn.relu(relay.exp(x)), nn.relu(x)),
    "tuple": (is_tuple([is_var("x"), wildcard()]), pair, relay.Tuple([x, y, z])),
    "any tuple": (is_tuple(None), pair, x),
    "empty tuple": (has_type(relay.TupleType([]), is_tuple([])), relay.Tuple([]), pair),
    "field": (is_tuple_get_item(wildcard(), 1), *(relay.TupleGetItem(pair, i) for i in (1, 0))),
    "any field": (
        is_tuple_get_item(is_tuple(None)),
        *(relay.TupleGetItem(t, 1) for t in (pair, x)),
    ),
    "if": (is_if(op("less"), same, other), relay.If(x < y, x, y), relay.If(x > y, x, y)),
    "let": (is_let(same, wildcard(), same), relay.Let(x, y, x), relay.Let(x, y, y)),
    "function": (FunctionPattern([same, other], same + other), kernel, relay.Function([x], x + x)),
    "any parameters": (FunctionPattern(None, op("add"))(None), kernel(z, z), kernel),
    "function's attribute": (dfp.has_attr({"Composite": "sum"}), kernel, relay.Function([], x)),
    "list": (op("nn.conv2d").has_attr({"kernel_size": [3, 3]}), convolved, nn.conv2d(x, w)),
    "None": (op("nn.conv2d").has_attr({"channels": None}), nn.conv2d(x, w), convolved),
    "two attributes": (
        dfp.has_attr({"data_layout": "NCHW", "groups": 1}),
        convolved,
        nn.conv2d(x, w, groups=2),
    ),
    "operator's attribute": (dfp.has_attr({"TOpPattern": 0})(None), relay.exp(x), x + y),
    "missing attribute": (dfp.has_attr({"alpha": 0.01}), nn.leaky_relu(x), nn.relu(x)),
    "type": (has_type(relay.TensorType((1, 4, 6, 6))), convolved, image),
    "dtype": (has_dtype("int32"), image.astype("int32"), image),
    "inferred weight": (
        op("nn.conv2d", wildcard(), has_shape((4, 3, 3, 3))),
        convolved,
        nn.conv2d(image, w, channels=5, kernel_size=3),
    ),
    "typed part of an untyped whole": (
        has_shape([1, 4, 6, 6]) - wildcard(),
        convolved - y,
        image - y,
    ),
}


@pytest.mark.parametrize("name", marked_compat(MATCHES, "operator's attribute"))
def test_a_pattern_matches_and_misses(name):
    pattern, hit, miss = MATCHES[name]
    assert pattern.match(hit) is True
    assert dfp.match(pattern, miss) is False


def test_patterns_have_relays_fields():
    call = is_op("add")(same, other)
    assert (call.op.expr, call.args) == (relay.op.get("add"), (same, other))
    field = dfp.TupleGetItemPattern(tuple_value=is_tuple([same]))
    assert (field.tuple[0], len(field.tuple), field.index) == (same, 1, -1)
    assert dfp.VarPattern(name_hint="x").name == "x"
    assert dfp.TypePattern(same, ttype=image.type_annotation).type == image.type_annotation
    assert same.has_attr({"axis": 1}).attrs["axis"] == 1


UNARY = (is_op("nn.relu") | is_op("tanh"))(wildcard())
DIAMOND = dominates(op("nn.conv2d"), UNARY | op("nn.bias_add"), op("add"))


def diamond(data, weight, bias):
    top = nn.conv2d(data, weight)
    return relay.tanh(nn.relu(top)) + nn.bias_add(top, bias)


def test_a_dominator_needs_every_way_to_lead_to_one_parent():
    top = nn.conv2d(x, w)
    assert DIAMOND.match(diamond(x, w, b))
    assert DIAMOND.match(top + top)
    assert not DIAMOND.match(nn.relu(top) + relay.exp(top))
    assert not DIAMOND.match(nn.relu(top) + nn.relu(x))
    assert not DIAMOND.match(nn.relu(top) + nn.conv2d(x, w))
    assert not DIAMOND.match(x + y)
    assert op("add").dominates(op("nn.conv2d")).match(nn.relu(top) + relay.exp(top))
    escaping = relay.Tuple([nn.relu(top) + top, top])
    assert not is_tuple([DIAMOND, wildcard()]).match(escaping)


def test_dominators_are_partitioned_and_list_their_paths():
    label = "nn.conv2d_nn.relu_tanh_nn.bias_add_add_"
    expected = called(diamond, [called(diamond, [x, w, b], label), w, b], label)
    relay.assert_structural_equal(DIAMOND.partition(diamond(diamond(x, w, b), w, b)), expected)
    paths = Rule(DIAMOND, lambda pre, post, found: relay.const(len(found[DIAMOND.path])))
    assert paths.rewrite(diamond(x, w, b)).data.item() == 3


def test_a_redirected_wildcard_recurses():
    below = wildcard()
    below.redirect_to(op("negative", below) | op("exp"))
    chain, stray = relay.exp(x), x
    for _ in range(DEEP // 5):
        chain, stray = -chain, -stray
    assert below.match(chain)
    assert below.partition(stray) is stray
    below.redirect_to(below | is_var())
    with pytest.raises(relay.RelayError, match="redirected to itself"):
        below.match(x)


def test_batch_norm_is_recognised_in_any_association():
    data, mean, variance, gamma, beta = (wildcard() for _ in range(5))
    epsilon = is_constant()

    def fuse(pre, post, found):
        operands = (found[part][0] for part in (data, gamma, beta, mean, variance))
        return nn.batch_norm(*operands, epsilon=found[epsilon][0].data.item())[0]

    rule = Rule(gamma * (data - mean) / is_op("sqrt")(variance + epsilon) + beta, fuse)
    inner = w * (x - y) / relay.sqrt(z + relay.const(0.5)) + b
    outer = b + w * ((inner - y) / relay.sqrt(z + relay.const(0.25)))
    expected = nn.batch_norm(nn.batch_norm(x, w, b, y, z, epsilon=0.5)[0], w, b, y, z, epsilon=0.25)
    relay.assert_structural_equal(rewrite(rule, outer), expected[0])


def test_later_matches_choose_first_and_callbacks_see_earlier_ones_replaced():
    source, calls = wildcard(), []
    twice = op("negative", op("negative", source))

    def note(pre, post, found):
        calls.append((pre, post, found))
        return relay.abs(found[source][0])

    first = -x
    result = rewrite(Rule(twice, note), root := -(-(-(-first))))  # noqa: B002
    relay.assert_structural_equal(result, relay.abs(relay.abs(first)))
    pre, post, found = calls[1]
    assert len(calls) == 2 and pre is root
    assert found[twice] == [post] and found[source] == [result.args[0]] == [post.args[0].args[0]]


def test_a_match_whose_inner_value_escapes_is_left_alone():
    inner = relay.exp(x)
    expr, pattern = nn.relu(inner) + inner, op("nn.relu", op("exp"))
    assert pattern.partition(expr) is expr
    assert rewrite(Rule(pattern, lambda *_: y), expr) is expr


def test_rounds_repeat_until_nothing_changes():
    def becomes(name, build, **options):
        return Rule(op(name), lambda pre, post, found: build(post.args[0]), **options)

    rules = [becomes("tanh", nn.relu), becomes("exp", relay.tanh)]
    assert operator_names(rewrite(rules, relay.exp(x))) == ["nn.relu"]
    assert operator_names(rewrite(becomes("exp", relay.exp), relay.exp(x))) == ["exp"]
    once = becomes("exp", lambda e: relay.exp(-e), rewrite_once=True)
    assert operator_names(rewrite([once, *rules[:1]], relay.exp(x))) == ["negative", "exp"]
    with pytest.raises(relay.RelayError, match="after 100 rounds; the last was changed by Rule"):
        rewrite(becomes("exp", lambda e: relay.exp(-e)), relay.exp(x))


def test_a_callback_that_requires_types_finds_them_on_replaced_nodes_too():
    shapes = []

    def flatten(pre, post, found):
        shapes.append((pre.checked_type.shape, post.args[0].checked_type.shape))
        return relay.reshape(post.args[0], pre.checked_type.shape)

    mod = relay.IRModule({"f": relay.Function([image], image)})
    expr = nn.batch_flatten(-nn.batch_flatten(mod.get_global_var("f")(image)))
    result = rewrite(Rule(op("nn.batch_flatten"), flatten, require_type=True), expr, mod)
    assert shapes == [((1, 192), (1, 3, 8, 8)), ((1, 192), (1, 192))]
    assert operator_names(result) == ["reshape", "negative", "reshape"]


BIASED = op("nn.bias_add", op("nn.conv2d"))


def layer(data, weight, bias):
    return nn.bias_add(nn.conv2d(data, weight), bias)


def test_partitions_are_labelled_numbered_and_not_made_twice():
    result = BIASED.partition(layer(layer(x, w, b), w, b), {"Composite": "layer"})
    label = "nn.conv2d_nn.bias_add_"
    inner = called(layer, [x, w, b], label, Composite="layer")
    relay.assert_structural_equal(result, called(layer, [inner, w, b], label, Composite="layer"))
    names = [[param.name_hint for param in f.params] for f in functions_in(result)]
    assert names == [[f"FunctionVar_{i}_{j}" for j in range(3)] for i in (1, 0)]
    assert BIASED.partition(result) is result
    assert dfp.partition(op("nn.conv2d"), result) is result


@pytest.mark.parametrize(
    ("weight", "is_kept"),
    [
        (wildcard(), False),
        (is_constant(), True),
        (is_expr(one), True),
        (is_var() | is_constant(), True),
    ],
)
def test_a_constant_stays_inside_only_if_the_pattern_asks_for_one(weight, is_kept):
    result = (wildcard() - weight).partition(x - one)
    assert result.args == ((x,) if is_kept else (x, one))


def test_the_inputs_and_labels_of_other_nodes():
    joined = op("concatenate", is_tuple(None)).partition(relay.concatenate([x, y, x], 0))
    assert (joined.args, joined.op.attrs.PartitionedFromPattern) == ((x, y), "Tuple_concatenate_")
    normal = is_tuple_get_item(is_op("nn.batch_norm")(None), 0)
    result = normal.partition(nn.batch_norm(x, w, b, y, z)[0])
    assert result.args == (x, w, b, y, z)
    assert result.op.attrs["PartitionedFromPattern"] == "nn.batch_norm_TupleGetItem0_"
    pattern = FunctionPattern([same, other], same + other)(None) - wildcard()
    expected = called(lambda p, q, r: kernel(p, q) - r, [z, w, b], "add_FunctionCall_subtract_")
    relay.assert_structural_equal(pattern.partition(kernel(z, w) - b), expected)


def test_a_check_sees_the_root_and_can_refuse():
    expr = nn.relu(layer(x, w, b)) + nn.bias_add(nn.conv2d(y, w, groups=2), b)
    result = BIASED.partition(expr, check=lambda root: root.args[0].attrs.groups == 2)
    assert result.args[0] is expr.args[0] and result.args[1].args == (y, w, b)


@pytest.mark.parametrize(("build", "passed_in"), [(is_if, 2), (is_let, 0)])
def test_nothing_leaves_its_branch_or_its_let(build, passed_in):
    n, table = relay.var("n", "int32"), relay.var("table", shape=(2,))
    index = relay.var("index")
    guarded = relay.If(n < 2, relay.take(table, index, mode="fast"), relay.const(-1.0))
    function = relay.Function([n, table], relay.Let(index, n + 0, guarded))
    result = build(wildcard(), wildcard(), wildcard()).partition(function)
    assert [len(f.params) for f in functions_in(result)] == [passed_in]
    run = relay.create_executor().evaluate(result)
    assert [plain(run(i, [3, 4])) for i in (1, 10**6)] == [4, -1]


def test_composites_follow_the_table_and_run(kind):
    data = relay.var("data", shape=(1, 2, 3, 3))
    weight, bias = relay.const(random(2, 2, 1, 1)), relay.const(random(2))
    body = relay.tanh(layer(nn.relu(layer(data, weight, bias)), weight, bias))
    mod = relay.IRModule.from_expr(body)
    table = [
        ("never", op("tanh"), lambda root: root.checked_type.dtype == "int8"),
        ("activated", op("nn.relu", BIASED)),
        ("plain", BIASED, lambda root: root.args[0].args[0].checked_type.shape == (1, 2, 3, 3)),
    ]
    merged = MergeComposite(table)(mod)
    assert [f.attrs["Composite"] for f in functions_in(merged["main"])] == ["activated", "plain"]
    assert merged["main"].checked_type == inferred(body).checked_type
    value = random(1, 2, 3, 3)
    expected = plain(relay.create_executor(mod=mod).evaluate()(value))
    for program in merged, relay.IRModule.from_expr(BIASED.partition(body)):
        result = relay.create_executor(kind, mod=program).evaluate()(value)
        assert_allclose(plain(result), expected, atol=1e-5)


def test_composites_in_a_recursive_function_of_dynamic_shapes():
    mod = relay.parse("""#[version = "0.0.5"]
        def @main(%x: Tensor[(?, 2), float32], %n: int32) -> Tensor[(?, 2), float32] {
          if (%n == 0) { %x } else { @main(nn.relu(%x + %x), %n - 1) }
        }""")
    merged = MergeComposite([("doubled", op("nn.relu", op("add")))])(mod)
    assert len(functions_in(merged["main"])) == 1
    for kind in "debug", "vm":
        result = relay.create_executor(kind, mod=merged).evaluate()(np.float32([[1, -1]]), 3)
        assert plain(result).tolist() == [[8, 0]]


@pytest.mark.parametrize("depth", [DEEP // 8, pytest.param(DEEP, marks=pytest.mark.long)])
def test_long_chains_and_ladders(depth):
    chain = image
    for _ in range(depth):
        chain = nn.relu(chain)
    pairs = op("nn.relu", op("nn.relu", has_dtype("float32")))
    assert len(functions_in(pairs.partition(chain))) == depth // 2
    shorter = Rule(pairs, lambda pre, post, found: post.args[0])
    assert operator_names(rewrite(shorter, chain)) == ["nn.relu"]

    top, meeting = nn.conv2d(x, w), dominates(op("nn.conv2d"), op("add"), op("add"))
    assert meeting.partition(ladder(top, depth // 2)).args == (x, w)
    for blocked in ladder(x, depth // 2), ladder(top, depth // 2) * top, ladder(-top, depth // 2):
        assert meeting.partition(blocked) is blocked


def test_a_shared_pattern_fails_quickly_on_a_shared_graph():
    pattern = is_constant()
    for _ in range(50):
        pattern = pattern + pattern
    assert not pattern.match(ladder(x, 60))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: is_op("nn.rleu"), "did you mean nn.relu"),
        (lambda: is_op("add")(x, y), "wrap an expression in is_expr"),
        (lambda: is_tuple(same), "a list of patterns or None"),
        (lambda: same.has_attr("axis"), "attributes by name"),
        (lambda: same.match(relay.IRModule()), "expected an expression, got IRModule"),
        (lambda: has_dtype("int8").match(x + y), "cannot infer the type of %x"),
        (lambda: rewrite(Rule, x), "an instance of DFPatternCallback"),
        (lambda: rewrite(DFPatternCallback(), x), "does not set self.pattern"),
        (lambda: rewrite(Rule(op("exp"), lambda *_: None), relay.exp(x)), "from Rule.callback"),
        (lambda: MergeComposite([(same, "name")]), r"expected \(name, pattern\)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(relay.RelayError, match=message):
        mistake()


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_only_a_quotient_of_floats_is_regrouped(dtype):
    a, b, c = (relay.var(name, dtype) for name in "abc")
    pattern = wildcard() * wildcard() / wildcard()
    assert pattern.match(a * b / c) and pattern.match(a * (b / c)) == (dtype == "float32")
