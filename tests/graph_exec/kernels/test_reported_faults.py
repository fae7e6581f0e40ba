"""Faults that users of other tensor compilers have reported, each as a small case."""

import os
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper

import relay_lite as relay
from relay_lite import nn
from relay_lite.transform.fuse import MAX_GROUP
from tests.helpers import function_of, operator_names, parse, random, run

LEVELS = pytest.mark.parametrize("opt_level", [0, 1, 2, 3, 4])


def run_onnx(kind, op_type, *arrays, opset=17, constants=(), **attributes):
    """A model of one node, whose last inputs are `constants`."""
    names = [f"x{n}" for n in range(len(arrays) + len(constants))]
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in zip(names, arrays, strict=False)
    ]
    weights = list(map(numpy_helper.from_array, constants, names[len(arrays) :]))
    node = helper.make_node(op_type, names, ["y"], **attributes)
    graph = helper.make_graph(
        [node], "g", inputs, [helper.make_empty_tensor_value_info("y")], weights
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    mod, params = relay.frontend.from_onnx(model)
    return relay.create_executor(kind, mod, params=params).evaluate()(*arrays).numpy()


def at_level(opt_level, kind, function, *args):
    with relay.PassContext(opt_level):
        mod, _ = relay.optimize(function)
        return relay.create_executor(kind, mod).evaluate()(*args).numpy()


@LEVELS
def test_a_local_recursive_loop_sees_the_argument_that_it_captured(opt_level):
    mod = parse("""
        def @main(%x: int32) {
          let %loop = fn (%i: int32, %sum: int32) -> int32 {
            if (%i < 10) { %loop(%i + 1, %sum + %x) } else { %sum }
          };
          %loop(0, 0)
        }""")
    assert at_level(opt_level, "debug", mod, 1) == 10


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
def test_a_model_of_only_a_dropout_gives_its_input(kind, dtype):
    x = (np.arange(16) % 4).astype(dtype).reshape(1, 16)
    assert_array_equal(run_onnx(kind, "Dropout", x), x, strict=True)


@LEVELS
def test_constants_are_not_merged_across_additions(kind, opt_level):
    function = function_of(lambda x: x + 1e8 + -1e8, one := np.float32(1))
    assert at_level(opt_level, kind, function, one) == 0


@LEVELS
def test_dividing_by_a_root_stays_a_division(kind, opt_level):
    x, y = np.abs(random(2, 500))
    function = function_of(lambda a, b: a / relay.sqrt(b), x, y)
    assert_array_equal(at_level(opt_level, kind, function, x, y), x / np.sqrt(y))


@LEVELS
def test_a_negative_scale_does_not_move_across_a_relu(kind, opt_level):
    x, weight = np.array([1, -1], "float32").reshape(1, 1, 1, 2), relay.const(np.ones((1, 1, 1, 1)))
    function = function_of(lambda v: nn.relu(nn.conv2d(v, weight)) * -2, x)
    assert at_level(opt_level, kind, function, x).ravel().tolist() == [-2, 0]


@LEVELS
def test_one_product_computed_twice_is_not_greater_than_itself(kind, opt_level):
    a, b = random(2, 33, 33)
    function = function_of(
        lambda x, y: relay.concatenate([x * y > x * y, nn.dense(x, y) > nn.dense(x, y)], 0), a, b
    )
    assert not at_level(opt_level, kind, function, a, b).any()


@pytest.mark.parametrize("write", ["ref_write(%r, 2)", "(fn () { ref_write(%r, 2) })()"])
def test_a_write_bound_to_an_unused_name_is_kept(write):
    mod = parse(f"def @main() {{ let %r = ref(1); let %unused = {write}; ref_read(%r) }}")
    for inline_once in (False, True):
        cleaned = relay.transform.DeadCodeElimination(inline_once)(mod)
        assert relay.create_executor(mod=cleaned).evaluate()().item() == 2


def test_zero_over_zero_folds_to_nan():
    mod = relay.IRModule.from_expr(relay.const(0.0) / relay.const(0.0))
    assert np.isnan(relay.transform.FoldConstant()(mod)["main"].body.data.item())


@pytest.mark.compat
def test_a_lone_reshape_gives_the_input_of_this_run():
    x = np.arange(512, dtype="float32").reshape(1, 512, 1, 1)
    function = function_of(lambda v: relay.reshape(v, (1, 512)), x)
    module = relay.GraphModule(relay.build(function)["default"](relay.cpu()))
    module.run(x0=np.zeros_like(x))
    module.get_input(0).copyfrom(x)
    module.run()
    for result in (module.get_output(0), relay.compile(function)(x)):
        assert_array_equal(result, x.reshape(1, 512))
        assert not np.shares_memory(np.asarray(result), x)


def test_an_input_can_also_be_an_output(kind):
    same, more = run(kind, lambda x: relay.Tuple([x, x + 1]), np.ones((2, 2), "float32"))
    assert (same.tolist(), more.tolist()) == ([[1, 1]] * 2, [[2, 2]] * 2)


@pytest.mark.compat
def test_reshapes_at_both_ends_reach_the_callers_buffer():
    a, b = np.round(random(56, 224)), np.round(random(112, 112))
    function = function_of(
        lambda x, y: relay.reshape(nn.matmul(relay.reshape(x, (112, 112)), y), -1), a, b
    )
    module = relay.GraphModule(relay.build(function)["default"](relay.cpu()))
    module.run(x0=a, x1=b)
    module.get_output(0, out := relay.nd.empty((112 * 112,)))
    assert_array_equal(out, (a.reshape(112, 112) @ b).ravel())


def test_a_later_run_does_not_overwrite_a_result(kind):
    total = relay.create_executor(kind).evaluate(function_of(relay.sum, random(2)))
    assert [result.item() for result in [total([n, n]) for n in (1, 2, 3)]] == [2, 4, 6]


def test_an_imported_integer_division_by_zero_gives_zero(kind):
    a, b = np.array([[7, -7, 5, 0], [2, 2, 0, 0]], "int32")
    assert run_onnx(kind, "Div", a, b).tolist() == [3, -3, 0, 0]
    assert run_onnx(kind, "Div", constants=[a, b]).tolist() == [3, -3, 0, 0]
    assert run(kind, relay.mod, a, b).tolist() == [1, -1, 0, 0]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_the_least_integer_can_be_divided_as_a_constant(kind, dtype):
    least, divisors = np.iinfo(dtype).min, np.array([-1, 1, 2, 0, -2], dtype)
    top = relay.const(least, dtype)
    quotient, rest = run(kind, lambda d: relay.Tuple([top / d, relay.mod(top, d)]), divisors)
    assert (quotient.tolist(), rest.tolist()) == (
        [least, least, least // 2, 0, least // -2],
        [0] * 5,
    )


def test_nan_is_never_lost(kind):
    def build(a, b, row, scalar):
        parts = (
            relay.maximum(a, b),
            nn.relu(a),
            relay.max(b),
            relay.argmax(row),
            scalar.astype("bool"),
        )
        return relay.Tuple(parts)

    arrays = (np.array(x, "float32") for x in ([nan, 1], [1, nan], [2, nan, 7, 4, 1], nan))
    np.testing.assert_equal(run(kind, build, *arrays), ([nan, nan], [nan, 1], nan, 1, True))


def test_an_imported_reshape_honours_allowzero(kind):
    empty, shape = np.zeros((2, 0, 4), "float32"), np.array([0, 4])
    assert run_onnx(kind, "Reshape", empty, constants=[shape], allowzero=1).shape == (0, 4)


def test_a_temporary_of_a_gigabyte_is_planned():
    x, y = (relay.var(name, shape=(16384, 16384), dtype="int32") for name in "xy")
    with relay.PassContext(0):
        assert relay.compile(x - y + 1).arena_bytes == 2**30


@pytest.mark.long
def test_more_than_two_billion_elements_are_filled():
    x = relay.var("x", "int8")
    filled = np.asarray(relay.compile(relay.full(x, (2**31 + 70,)))(1))
    assert filled[-1] == filled[2**31] == filled.min() == 1


@pytest.mark.long
def test_a_thousand_alternating_shapes_and_fills_need_no_deep_stack():
    e = x = relay.var("x", shape=(relay.Any(), 5, 2))
    for _ in range(1000):
        e = relay.ones_like(e) * relay.take(relay.shape_of(e), relay.const(2)).astype("float32")
    mod, _ = relay.optimize(relay.Function([x], e))
    assert relay.structural_equal(relay.parse(mod.astext()), pickle.loads(pickle.dumps(mod)))
    assert_array_equal(
        relay.create_executor(mod=mod).evaluate()(random(3, 5, 2)), np.full((3, 5, 2), 2)
    )


def test_a_forest_of_gathers_fuses_into_kernels_of_bounded_size():
    rng = np.random.default_rng(0)
    features, left, right = (relay.const(rng.integers(0, n, 45), "int32") for n in (10, 45, 45))
    thresholds, rows = relay.const(random(45)), relay.const(np.arange(20)[:, None] * 10, "int32")

    def forest(x):
        node = relay.const(np.tile([0, 15, 30], 20), "int32")
        for _ in range(30):
            column = relay.reshape(relay.take(features, node), (20, 3))
            seen = relay.reshape(relay.take(x, column + rows), -1)
            goes_left = seen < relay.take(thresholds, node)
            node = relay.where(goes_left, relay.take(left, node), relay.take(right, node))
        return node

    x = random(20, 10)
    fused, _ = relay.optimize(function_of(forest, x))
    sizes = []
    relay.analysis.post_order_visit(
        fused["main"].body,
        lambda n: isinstance(n, relay.Function) and sizes.append(len(operator_names(n))),
    )
    assert max(sizes) <= MAX_GROUP
    assert sum(sizes) <= 30 * 10
    assert_array_equal(run("graph", forest, x), run("debug", forest, x))


@pytest.mark.parametrize("length", [8, 16])
def test_a_costly_column_is_computed_once_and_not_for_each_element(length):
    e = column = relay.var("column", shape=(4096, 1), dtype="float16")
    for _ in range(length):
        e = relay.exp(e)
    whole = relay.var("whole", shape=(4096, 4096), dtype="float16")
    exe = relay.compile(relay.Function([column, whole], e + whole))
    assert (exe.kernel_count, exe.arena_bytes) == (2, 4096 * 2)


def test_a_window_larger_than_its_input_is_a_type_error():
    pooled = nn.avg_pool2d(relay.var("x", shape=(1, 1, 1, 1)), (7, 7))
    with pytest.raises(TypeError, match=r"nn.avg_pool2d: a window of 7 does not fit in 1"):
        relay.transform.InferType()(relay.IRModule.from_expr(pooled))


@pytest.mark.parametrize(
    "build",
    [
        lambda x: relay.clip(x, 0, inf),
        lambda x: relay.clip(x, -inf, -0.0),
        lambda x: nn.leaky_relu(x, nan) + relay.const(nan) * relay.const(-0.0) - relay.const(-inf),
        lambda x: nn.dense(relay.var("v", shape=(3,)), relay.var("w", shape=(3, 3))),
    ],
)
def test_infinities_and_unset_attributes_survive_printing(build):
    mod = relay.IRModule.from_expr(build(relay.var("x", shape=(3, 4))))
    relay.assert_structural_equal(relay.parse(mod.astext()), relay.transform.InferType()(mod))


def test_an_attribute_printed_as_unset_can_be_left_out():
    text = (
        "def @main(%x: Tensor[(3), float32], %w: Tensor[(3, 3), float32]) {{ nn.dense(%x, %w{}) }}"
    )
    assert relay.structural_equal(*(relay.parse(text.format(a)) for a in ("", ", units=None")))


@pytest.fixture(scope="module")
def threaded():
    return relay.compile(relay.sqrt(relay.var("x", shape=(10**6,))))


def test_a_forked_child_gets_the_same_answer_and_exits(threaded):
    relay.set_num_threads(3)
    x = np.abs(random(10**6))
    expected = threaded(x).numpy()
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if not child:
        os._exit(0 if np.array_equal(threaded(x), expected) else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_eight_threads_share_one_executable(threaded):
    with ThreadPoolExecutor(8) as callers:
        roots = callers.map(lambda n: threaded(np.full(10**6, n * n, "float32")), range(32))
        for n, root in enumerate(roots):
            assert_allclose(root, n, rtol=0)


def test_an_imported_gather_counts_from_the_end_and_checks_its_range(kind):
    rows = np.arange(1, 13, dtype="float32").reshape(3, 4)
    assert_array_equal(run_onnx(kind, "Gather", rows, np.array([0, -1])), rows[[0, 2]])
    for index in (3, -4):
        with pytest.raises(IndexError):
            run_onnx(kind, "Gather", rows, np.array([index]))


@pytest.mark.parametrize("shape", [("n",), ("n", 16)])
def test_a_float16_that_takes_its_sign_from_a_float64_needs_no_helper(shape):
    x = relay.var("x", shape=shape, dtype="float16")
    given = np.full((3, *shape[1:]), -0.25, "float16")
    result = relay.compile(relay.atan(relay.sum(x, 0, keepdims=True)))(given)
    assert_allclose(result, np.arctan(-0.75), 1e-3)


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_a_transposed_convolution_cropped_to_one_phase_stores_that_phase(kind, dtype):
    x, w = (
        relay.var(n, shape=s, dtype=dtype) for n, s in [("x", (1, 1, 1, 3)), ("w", (1, 1, 2, 1))]
    )
    y = nn.conv2d_transpose(x, w, strides=(2, 1), padding=(1, 0, 0, 0))
    data, weight = np.array([[[[1, 2, 3]]]], dtype), np.array([[[[5], [7]]]], dtype)
    assert_array_equal(run(kind, relay.Function([x, w], y), data, weight), 7 * data)
