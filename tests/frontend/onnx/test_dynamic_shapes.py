"""Models with open dimensions: imported once, and run at several sizes against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto

import relay_lite as relay
from relay_lite.frontend import from_onnx
from tests.frontend.onnx.models import Graph, model_of, tiny_encoder
from tests.helpers import first_of, operator_names, plain, random

KINDS = ["debug", "vm"]
SIZES = [(1, 1), (1, 6), (3, 1), (2, 7), (5, 4)]
FLOAT, INT32, INT64 = TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64
LAST = 2**63 - 1


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


def built(build, inputs=None, opset=18):
    graph = Graph()
    results = build(graph, "x")
    outputs = [results] if isinstance(results, str) else results
    inputs = inputs or {"x": ("float32", ["b", "n", 4])}
    return model_of(graph.nodes, inputs, graph.weights, outputs, opset)


def runner(kind, mod):
    return relay.create_executor(kind, mod).evaluate()


def check(kind, model, feeds):
    """Compares the import, as it is and optimized, with ONNX Runtime. Gives the module."""
    mod, _ = from_onnx(model)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    runs = [runner(kind, mod), runner("debug", relay.optimize(mod)[0])]
    for feed in feeds:
        expected = session.run(None, feed)
        for run in runs:
            results = plain(run(**feed))
            results = results if isinstance(results, tuple) else (results,)
            for got, wanted in zip(results, expected, strict=True):
                assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, strict=True)
    return mod


def result_type(mod):
    return relay.transform.InferType()(mod)["main"].checked_type.ret_type


def size(g, x, axis):
    """A dimension, as a vector of one."""
    return g("Unsqueeze", scalar_size(g, x, axis), [0])


def scalar_size(g, x, axis):
    return g("Gather", g("Shape", x), np.int64(axis))


def join(g, *parts):
    return g("Concat", *parts, axis=0)


def zeros(g, *parts):
    return g("ConstantOfShape", join(g, *parts))


def torch_expand(g, x, *parts):
    shape = join(g, *parts)
    ones = g("Cast", g("Exp", g("ConstantOfShape", g("Shape", shape))), to=INT64)
    return g("Expand", x, g("Where", g("Equal", shape, g("Mul", ones, np.int64(-1))), ones, shape))


def through_float(g, x, *steps):
    value = g("Cast", size(g, x, 1), to=FLOAT)
    for op_type, *operands in steps:
        value = g(op_type, value, *map(np.float32, operands))
    return zeros(g, g("Cast", value, to=INT64))


def through_int32(g, x):
    leading = g("Slice", g("Cast", g("Shape", x), to=INT32), [0], [2])
    rows = g("Div", g("Mul", g("ReduceProd", leading), np.int32(4)), np.int32(2))
    return g("Reshape", x, g("Cast", join(g, rows, np.int32([2])), to=INT64))


def counted(g, x, start, limit, delta, to=INT64):
    n = scalar_size(g, x, 1)
    operands = (n if value == "n" else np.int64(value) for value in (start, limit, delta))
    return g("Range", *(g("Cast", operand, to=to) for operand in operands))


def longer(g, x):
    return g("Concat", x, g("Neg", x), g("ReduceSum", x, [1]), axis=1)


def padded(g, x, mode):
    amount = g("Sub", size(g, x, 1), [1])
    return g("Pad", x, join(g, [0], amount, [1], [0], g("Div", amount, [2]), [0]), mode=mode)


def expanded_after_a_crop(g, x):
    shorter = g("Pad", x, [0, -1, 0, 0, 0, 0])
    return torch_expand(g, random(1, 4), size(g, shorter, 1), [-1])


# For x of shape (b, n, 4): a model, and its result's shape where that has a short formula.
CASES = {
    "shape": (lambda g, x: [g("Shape", x), g("Shape", x, start=-2, end=-1)], None),
    "reshape": (lambda g, x: g("Reshape", x, [0, -1, 2]), "(b, 2 * n, 2)"),
    "reshape to names": (
        lambda g, x: g("Reshape", x, join(g, [0], [2], size(g, x, 1), [-1])),
        "(b, 2, n, 2)",
    ),
    "reshape a sum": (
        lambda g, x: g("Reshape", y := longer(g, x), join(g, size(g, y, 1), [-1])),
        "(2 * n + 1, 4 * b)",
    ),
    "flatten": (lambda g, x: g("Flatten", x, axis=2), "(b * n, 4)"),
    "squeeze": (lambda g, x: g("Squeeze", g("Unsqueeze", x, [-1, 1]), [1]), "(b, n, 4, 1)"),
    "expand": (
        lambda g, x: torch_expand(g, random(1, 4), size(g, x, 0), size(g, x, 1), [-1]),
        "(b, n, 4)",
    ),
    "expand either way": (lambda g, x: g("Expand", x, join(g, [2, 1], size(g, x, 1), [1])), None),
    "expand to a difference": (expanded_after_a_crop, "(n - 1, 4)"),
    "choose a size": (
        lambda g, x: zeros(g, g("Where", g("Less", size(g, x, 0), [3]), size(g, x, 1), [2])),
        None,
    ),
    "divide sizes": (
        lambda g, x: zeros(g, g("Div", g("ReduceProd", g("Shape", x)), size(g, x, 0)), [1]),
        "(4 * n, 1)",
    ),
    "divide a negative": (lambda g, x: g("Div", g("Sub", size(g, x, 1), [6]), [4]), None),
    "largest size": (lambda g, x: zeros(g, g("ReduceMax", g("Shape", x, end=2))), None),
    "int32": (through_int32, "(2 * b * n, 2)"),
    "float": (lambda g, x: through_float(g, x, ("Mul", 2), ("Floor",), ("Add", 1)), "(2 * n + 1)"),
    "float floor": (lambda g, x: through_float(g, x, ("Mul", 1.5), ("Floor",)), None),
    "float ceil": (lambda g, x: through_float(g, x, ("Div", 3), ("Ceil",)), None),
    "float cut": (lambda g, x: through_float(g, x, ("Div", 2)), None),
    "size as data": (lambda g, x: g("Div", x, g("Sqrt", g("Cast", size(g, x, 1), to=FLOAT))), None),
    "range": (lambda g, x: counted(g, x, 0, "n", 1), "(n)"),
    "range of floats": (lambda g, x: counted(g, x, 2, "n", 3, FLOAT), None),
    "range backwards": (lambda g, x: counted(g, x, "n", 1, -2, INT32), None),
    "slice a table": (
        lambda g, x: g("Add", x, g("Slice", random(9, 4), [0], size(g, x, 1))),
        "(b, n, 4)",
    ),
    "slice": (lambda g, x: g("Slice", x, g("Neg", size(g, x, 0)), [LAST], [1], [2]), None),
    "slice backwards": (lambda g, x: g("Slice", x, [-5, -1], [-LAST] * 2, [1, 0], [-2, -1]), None),
    "split": (lambda g, x: g("Split", longer(g, x), axis=1, outputs=2, num_outputs=2), None),
    "split at names": (
        lambda g, x: g(
            "Split", longer(g, x), join(g, n := size(g, x, 1), [1], n), axis=1, outputs=3
        )[2],
        "(b, n, 4)",
    ),
    "gather": (lambda g, x: g("Gather", x, [[-1, 0]], axis=1), "(b, 1, 2, 4)"),
    "gather a range": (lambda g, x: g("Gather", x, counted(g, x, 0, "n", 1), axis=1), "(b, n, 4)"),
    "pad": (lambda g, x: [padded(g, x, mode) for mode in ("constant", "edge", "reflect")], None),
    "matmul": (lambda g, x: g("MatMul", x, g("Transpose", x, perm=[0, 2, 1])), "(b, n, n)"),
    "matmul broadcast": (
        lambda g, x: g("MatMul", g("Unsqueeze", x, [1]), random(3, 4, 2)),
        "(b, 3, n, 2)",
    ),
    "matmul vector": (lambda g, x: g("MatMul", x, random(4)), "(b, n)"),
    "layer norm": (lambda g, x: g("LayerNormalization", x, random(4), random(4)), "(b, n, 4)"),
    "layer norm of two": (
        lambda g, x: g("LayerNormalization", x, g("Squeeze", g("ReduceSum", x, [0]), [0]), axis=1),
        "(b, n, 4)",
    ),
    "dropout": (lambda g, x: g("Dropout", x, outputs=2), None),
    "reduce": (lambda g, x: [g("ReduceMax", x, [1]), g("ReduceMean", x), g("ArgMin", x)], None),
}


def feeds():
    return [{"x": random(b, n, 4)} for b, n in SIZES]


@pytest.mark.parametrize(("build", "shape"), CASES.values(), ids=CASES)
def test_named_dimensions_give_exact_shapes(kind, build, shape):
    mod = check(kind, built(build), feeds())
    assert "?" not in str(result_type(mod))
    assert not [name for name in operator_names(mod["main"]) if name.startswith(("dyn.", "shape"))]
    if shape is not None:
        assert f"({', '.join(map(str, result_type(mod).shape))})" == shape


def hidden(g, x):
    """`x`, with a shape that the importer cannot follow."""
    return g("Reshape", x, "s")


@pytest.mark.parametrize("build", [build for build, _ in CASES.values()], ids=CASES)
@pytest.mark.long
def test_an_operand_may_have_unknown_dimensions(kind, build):
    inputs = {"x": ("float32", ["b", "n", 4]), "s": ("int64", [3])}
    model = built(lambda g, x: build(g, hidden(g, x)), inputs)
    check(kind, model, [feed | {"s": np.array([0, -1, 4])} for feed in feeds()[::3]])


def test_a_known_dimension_folds_beside_an_unknown_one(kind):
    def build(g, x):
        return zeros(g, size(g, y := g("Slice", x, [0], "s", [1]), 0), size(g, y, 2))

    model = built(build, {"x": ("float32", ["b", "n", 4]), "s": ("int64", [1])})
    mod = check(kind, model, [feed | {"s": np.array([2])} for feed in feeds()])
    assert str(result_type(mod)) == "Tensor[(b, 4), float32]"


def test_a_scale_that_rounds_is_left_to_the_run(kind):
    model = built(lambda g, x: through_float(g, x, ("Mul", 0.7), ("Floor",)))
    check(kind, model, [{"x": random(1, n, 4)} for n in (1, 10, 30)])


@pytest.mark.parametrize("is_open", [True, False])
def test_an_empty_operand_of_a_concat_may_have_any_other_sizes(kind, is_open):
    inputs = {"x": ("float32", ["a", "n", "c"]), "y": ("float32", ["b", "m", "d"])}
    model = built(lambda g, x: g("Concat", x, "y", axis=1), inputs)
    full, empty = random(2, 3, 4), random(1, 0, 5)
    if not is_open:
        mod, _ = from_onnx(model, {"x": empty.shape, "y": full.shape})
        assert (plain(runner(kind, mod)(empty, full)) == full).all()
        return
    pairs = [(empty, full), (full, empty), (full, full), (empty, random(3, 0, 2))]
    mod = check(kind, model, [{"x": x, "y": y} for x, y in pairs])
    with pytest.raises(relay.RelayError, match="Concat node"):
        runner(kind, mod)(full, random(4, 3, 2))


def test_older_opsets(kind):
    def build(g, x):
        return [g("Softmax", x), *g("Split", g("Concat", x, x, axis=1), axis=1, outputs=2)]

    check(kind, built(build, opset=11), feeds())


@pytest.mark.parametrize("is_hidden", first_of([False, True], 1))
@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("Conv", {"pads": [1, 1, 1, 1], "strides": [2, 1]}),
        pytest.param("Conv", {"auto_pad": "SAME_UPPER"}, marks=pytest.mark.long),
        ("Conv", {"auto_pad": "SAME_UPPER", "strides": [2, 4]}),
        pytest.param("Conv", {"auto_pad": "SAME_LOWER", "strides": [3, 2]}, marks=pytest.mark.long),
        pytest.param(
            "MaxPool", {"auto_pad": "SAME_UPPER", "strides": [2, 2]}, marks=pytest.mark.long
        ),
        ("MaxPool", {"ceil_mode": 1, "pads": [1, 1, 1, 1], "strides": [2, 2]}),
        pytest.param(
            "AveragePool", {"auto_pad": "SAME_LOWER", "strides": [2, 2]}, marks=pytest.mark.long
        ),
        ("AveragePool", {"auto_pad": "SAME_UPPER", "strides": [2, 1], "count_include_pad": 1}),
    ],
)
def test_windows(kind, op_type, attributes, is_hidden):
    def build(g, x):
        weights = [random(2, 2, 3, 2), random(2)] if op_type == "Conv" else []
        x = hidden(g, x) if is_hidden else x
        for _ in range(2):
            x = g(op_type, x, *weights, kernel_shape=[3, 2], **attributes)
        return [x, g("GlobalAveragePool", x)]

    model = built(build, {"x": ("float32", ["b", 2, "h", "w"]), "s": ("int64", [4])}, opset=19)
    shapes = [(1, 2, 1, 1), (2, 2, 7, 8), (1, 2, 6, 11), (3, 2, 8, 5)]
    mod = check(kind, model, [{"x": random(*s), "s": np.array(s)} for s in shapes])
    assert is_hidden or "?" not in str(result_type(mod))


def test_an_encoder_keeps_no_shape_arithmetic_and_fuses_as_with_static_shapes(kind):
    generator = np.random.default_rng(0)
    tokens = [generator.integers(-100, 100, shape) for shape in SIZES]
    mod = check(kind, tiny_encoder(), [{"ids": ids, "mask": ids * 0 + 1} for ids in tokens])
    assert str(result_type(mod)) == "Tensor[(batch, tokens, 48), float32]"
    static, _ = from_onnx(tiny_encoder(), {"ids": (2, 16)})
    assert operator_names(mod["main"]) == operator_names(static["main"])
    kernels = [str(relay.optimize(m)[0]).count("Primitive=1") for m in (mod, static)]
    assert kernels[0] == kernels[1] > 0


def two_inputs(x, y):
    return built(lambda g, _: [g("Neg", "x"), g("Neg", "y")], {"x": ("int8", x), "y": ("int8", y)})


@pytest.mark.parametrize(
    ("x", "y", "shape", "expected"),
    [
        (["n", None], [-1, "?"], None, "n x_1 y_0 y_1"),
        ([None], ["x_0"], None, "x_0_ x_0"),
        (["n", "m"], ["n", "m"], {"x": (2, "m")}, "2 m 2 m"),
        (["n"], ["n"], {"x": ["other"]}, "other n"),
        (["n"], ["n"], {"x": [relay.Any()]}, "x_0 n"),
        (["n"], ["m"], {"y": ["n"]}, "n n"),
        (["n", "n"], ["n"], {"x": (2, 3)}, "2 3 n"),
        (None, ["n"], {"x": ("n", 3)}, "n 3 n"),
    ],
)
def test_shape_fixes_separates_and_ties_dimensions(x, y, shape, expected):
    params = from_onnx(two_inputs(x, y), shape)[0]["main"].params
    assert " ".join(str(dim) for p in params for dim in p.type_annotation.shape) == expected


def test_a_name_has_one_size(kind):
    with pytest.raises(relay.RelayError, match="n = 2"):
        runner(kind, from_onnx(two_inputs(["n"], ["n"]))[0])(np.int8([1, 2]), np.int8([1]))


@pytest.mark.parametrize("name", ["past + 1", 'a`"\\\né', "min", "fn", "7", "float32", "None"])
def test_any_name_survives_the_text_format(name):
    def build(g, x):
        return [g("Flatten", x, axis=0), g("Shape", x), g("Slice", x, [1], [5], [1])]

    mod = relay.transform.InferType()(from_onnx(built(build, {"x": ("float32", [2, name])}))[0])
    relay.assert_structural_equal(relay.parse(mod.astext()), mod)


@pytest.mark.parametrize(
    ("build", "shape", "message"),
    [
        (lambda g, x: g("Neg", x), None, "does not declare the rank of 'x'"),
        (lambda g, x: g("Squeeze", x), ["n", 1], "Squeeze node 0: with no axes"),
        (lambda g, x: g("Conv", x, x), [1, 1, "n"], "Conv node 0: the shape of its weight"),
        (lambda g, x: g("ConstantOfShape", x), ["n"], "ConstantOfShape node 0: .* static"),
        (lambda g, x: g("ReduceSum", x, g("Shape", x)), ["n"], "ReduceSum node 1: its axes"),
    ],
)
def test_a_refusal_advises_fixing_the_shape(build, shape, message):
    with pytest.raises(relay.RelayError, match=f"{message}.*`shape=`"):
        from_onnx(built(build, {"x": ("int64", shape)}))


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes"),
    [
        ("Reshape", lambda g: [[3, -1]], {}),
        ("Expand", lambda g: [join(g, size(g, "x", 0), [1])], {}),
        ("Split", lambda g: [[1, 2]], {"axis": 1, "outputs": 2}),
        ("Split", lambda g: ["s"], {"axis": 1, "outputs": 2}),
        ("Gather", lambda g: [[-6]], {"axis": 1}),
    ],
)
def test_sizes_that_do_not_fit_name_their_node(kind, op_type, operands, attributes):
    inputs = {"x": ("float32", ["b", "n", 4]), "s": ("int64", [2])}
    mod, _ = from_onnx(built(lambda g, x: g(op_type, x, *operands(g), **attributes), inputs))
    with pytest.raises(relay.RelayError, match=f"{op_type} node"):
        runner(kind, mod)(random(2, 5, 4), np.array([6, -1]))
