"""The importer, against ONNX's own test cases and against ONNX Runtime."""

import collections
import itertools
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import relay_lite as relay
from relay_lite.frontend import from_onnx
from relay_lite.frontend.onnx.graph import CONVERTERS
from relay_lite.runtime import dtypes
from relay_lite.testing.compare import relative_error
from tests.helpers import operator_names, plain, random
from tests.onnx_models import model_of, tiny_encoder

# The inputs that hold axes and the like, which must be known at import.
AXES = {"Slice": [3], "Pad": [3], "Dropout": [2], "Squeeze": [1], "Unsqueeze": [1]}
AXES |= {name: [1] for name in CONVERTERS if name.startswith("Reduce")}
# With those that hold sizes, which must be known for the result's shape to be static.
STATIC_INPUTS = AXES | {"Reshape": [1], "Expand": [1], "Split": [1], "Pad": [1, 3]}
STATIC_INPUTS |= {"ConstantOfShape": [0], "Range": [0, 1, 2], "Slice": [1, 2, 3, 4]}
# The standard's cases, for operators that the importer has, which it must refuse.
REFUSED = {
    "training": "training mode is not supported|only inference",
    "with_argmax": "output 2 of MaxPool node",
}


@pytest.fixture(scope="module")
def standard_cases():
    """(name, model, inputs, expected results, rtol) for each case of one of our operators."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        collected = collect_testcases(None)
    found = []
    for case in collected:
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        if len(model.graph.node) == 1 and model.graph.node[0].op_type in CONVERTERS:
            inputs, outputs = ([as_array(x) for x in side] for side in case.data_sets[0])
            if all(x is not None and x.dtype.name in dtypes.ALL for x in inputs + outputs):
                if model.graph.node[0].op_type == "LayerNormalization":
                    del model.graph.output[1:], outputs[1:]  # The statistics, for training.
                found.append((case.name, model, inputs, outputs, case.rtol))
    return found


def as_array(value):
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.ndarray | np.generic) else None


def bound(original, inputs, positions):
    """A copy of the model with the inputs at these positions as weights, and the other inputs."""
    model = onnx.ModelProto.FromString(original.SerializeToString())
    node, args = model.graph.node[0], []
    static = {name for i, name in enumerate(node.input) if i in positions.get(node.op_type, [])}
    for declared, value in zip(model.graph.input, inputs, strict=True):
        if declared.name in static:
            model.graph.initializer.append(numpy_helper.from_array(value, declared.name))
        else:
            args.append(value)
    return model, args


def results_of(kind, model, *args):
    result = plain(relay.create_executor(kind, from_onnx(model)[0]).evaluate()(*args))
    return result if isinstance(result, tuple) else (result,)


def test_the_standards_cases(kind, standard_cases):
    """On the VM a static graph is one region, which has the graph executor's kernels."""
    cases = sampled(standard_cases, 8) if kind == "vm" else standard_cases
    check_cases(kind, cases, lambda model, inputs: bound(model, inputs, STATIC_INPUTS))


@pytest.mark.parametrize("positions", [STATIC_INPUTS, AXES], ids=["known sizes", "computed sizes"])
@pytest.mark.parametrize("every", [8, pytest.param(1, marks=pytest.mark.long)])
def test_the_standards_cases_with_open_dimensions(standard_cases, positions, every):
    def opened(original, inputs):
        model, args = bound(original, inputs, positions)
        # The length of a shape is a rank, and a maximum needs its empty axes to be static.
        is_empty_extreme = (
            model.graph.node[0].op_type in ("ReduceMax", "ReduceMin") and not args[0].size
        )
        if model.graph.node[0].op_type != "ConstantOfShape" and not is_empty_extreme:
            for value in model.graph.input[:1]:
                for dim in value.type.tensor_type.shape.dim:
                    dim.Clear()
        return model, args

    check_cases("vm", sampled(standard_cases, every), opened)


def sampled(cases, every):
    """The first of each operator's cases that is not refused, and each so many after it."""
    counts = collections.defaultdict(itertools.count)
    runnable = (case for case in cases if not any(word in case[0] for word in REFUSED))
    return [case for case in runnable if next(counts[case[1].graph.node[0].op_type]) % every == 0]


def check_cases(kind, cases, prepare):
    covered = set()
    for name, original, inputs, expected, rtol in cases:
        model, args = prepare(original, inputs)
        if refusal := next((text for word, text in REFUSED.items() if word in name), None):
            with pytest.raises(NotImplementedError, match=refusal):
                from_onnx(model)
            continue
        if name.endswith("dilations_large_count_include_pad_is_1_ceil_mode_is_True"):
            # This one case counts a window's overhang as padding. Runtimes do not.
            expected = [onnx_runtime(model, x=args[0])]
        for got, wanted in zip(results_of(kind, model, *args), expected, strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), name
            assert_allclose(got, wanted, rtol=rtol, atol=1e-6, err_msg=name)
        covered.add(model.graph.node[0].op_type)
    assert covered == CONVERTERS.keys()


def onnx_runtime(model, **inputs):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)[0]


@pytest.mark.parametrize("shape", [(1, 16), (3, 37)])
def test_an_encoder_matches_onnx_runtime(kind, shape):
    ids = np.random.default_rng(0).integers(-100, 100, shape)
    mask = (np.indices(shape)[1] < 11).astype("int64")
    mod, params = from_onnx(tiny_encoder(), {"ids": shape})
    result = relay.create_executor(kind, mod, params=params).evaluate()(ids=ids, mask=mask)
    assert relative_error(result, onnx_runtime(tiny_encoder(), ids=ids, mask=mask)) < 1e-5


def test_an_encoder_fuses_to_its_products_and_norms():
    mod, _ = from_onnx(tiny_encoder(), {"ids": (2, 16)})
    names = operator_names(relay.optimize(mod)[0]["main"])
    assert (names.count("nn.layer_norm"), names.count("mean"), names.count("concatenate")) == (
        3,
        0,
        0,
    )
    exe = relay.compile(mod)
    assert exe.kernel_count == 6 + 1 + 3 + 2  # Products, attention, norms, and indices and mask.
    assert exe.arena_bytes <= 1.2 * exe.peak_live_bytes


@pytest.mark.parametrize(
    ("node", "opset"),
    [
        (helper.make_node("Softmax", ["x"], ["y"]), 11),
        (helper.make_node("Clip", ["x"], ["y"], min=-0.5), 9),
        (helper.make_node("Slice", ["x"], ["y"], starts=[1], ends=[-1], axes=[2]), 9),
        (helper.make_node("Pad", ["x"], ["y"], pads=[0, 1, 2, 0, 0, 1], value=3.0), 9),
        (helper.make_node("ReduceSum", ["x"], ["y"], axes=[0, 2], keepdims=0), 11),
        (helper.make_node("Split", ["x"], ["_", "y"], split=[1, 3], axis=2), 11),
    ],
)
def test_older_opsets_keep_their_own_meaning(node, opset):
    model, x = model_of([node], {"x": ("float32", [2, 3, 4])}, opset=opset), random(2, 3, 4)
    assert_allclose(results_of("graph", model, x)[0], onnx_runtime(model, x=x), rtol=1e-5)


def test_gather_wraps_negative_indices_and_names_its_node_when_one_is_out_of_range(kind):
    table = np.arange(1, 13, dtype="float32").reshape(3, 4)
    node = helper.make_node("Gather", ["table", "i"], ["y"], name="lookup")
    model = model_of([node], {"i": ("int32", [2])}, {"table": table})
    assert (results_of(kind, model, [0, -1])[0] == table[[0, 2]]).all()
    for bad in (3, -4):
        with pytest.raises(IndexError, match=r"Gather node 'lookup': take: .* size 3"):
            results_of(kind, model, [0, bad])


def test_names_may_hold_any_characters():
    name = 'x "}\n; ret void %é'
    model = model_of([helper.make_node("Neg", [name], ["y"], name=name)], {name: ("int8", [1])})
    assert relay.compile(from_onnx(model)[0])(**{name: [1]}).numpy() == -1


def single(op_type, *inputs, opset=17, **attributes):
    node = helper.make_node(op_type, inputs, ["y"], name="n", **attributes)
    return model_of([node], {"x": ("float32", [2, 3]), "s": ("int64", [2])}, opset=opset)


def test_one_error_lists_every_unsupported_operator():
    nodes = [
        helper.make_node(name, ["x"], [f"t{i}"])
        for i, name in enumerate(["Det", "Relu", "Det", "Acosh"])
    ]
    nodes.append(helper.make_node("Relu", ["x"], ["y"], domain="com.example"))
    with pytest.raises(
        NotImplementedError, match=r"Acosh \(1\), Det \(2\), com.example.Relu \(1\)$"
    ):
        from_onnx(model_of(nodes, {"x": ("float32", [1])}))


@pytest.mark.parametrize(
    ("model", "shape", "message"),
    [
        (tiny_encoder(), {"id": (1, 2)}, r"no input 'id'; it has \('ids', 'mask'\)"),
        (tiny_encoder(), {"ids": (1,)}, r"input 'ids' is \(batch, tokens\), not \(1\)"),
        (tiny_encoder(), {"ids": (1, -1)}, "must be a list of sizes"),
        (tiny_encoder(), {"ids": "bt"}, "must be a list of sizes"),
        (tiny_encoder(), (1, 2), "shape must map input names to shapes"),
        (single("Relu", "x"), {"x": (2, 4)}, r"input 'x' is \(2, 3\), not \(2, 4\)"),
        (single("Relu", "x"), {"x": ("n", 3)}, r"input 'x' is \(2, 3\), not \(n, 3\)"),
        (single("Squeeze", "x", "s"), None, "Squeeze node 'n': its axes must be known at import"),
        (single("MatMul", "x", "x"), None, "MatMul node 'n': nn.matmul: .* 3 is not 2"),
        (single("Add", "x"), None, "Add node 'n': .* input size 1"),
        (single("Relu", "x", colour=1), None, "Relu node 'n': Unrecognized attribute: colour"),
        (single("Relu", "nowhere"), None, "uses 'nowhere' before anything computes it"),
        (single("Cast", "x", to=TensorProto.STRING), None, "unsupported element type STRING"),
        (single("Add", "x", "x", opset=6), None, "its meaning before opset 7"),
        (single("Relu", "x", opset=999), None, "opset 999 is unknown"),
        (7, None, "expected an ONNX model, its bytes or its path, got int"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_model_or_shape_gets_one_line_naming_the_cause(model, shape, message):
    with pytest.raises(relay.RelayError, match=message) as caught:
        from_onnx(model, shape)
    assert "\n" not in str(caught.value)


def test_external_data_is_read_and_missed(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(tiny_encoder(), path, save_as_external_data=True, location="weights")
    relay.assert_structural_equal(
        *(from_onnx(m, {"ids": (1, 4)})[0] for m in (path, tiny_encoder()))
    )
    (tmp_path / "weights").unlink()
    with pytest.raises(ValueError, match=r"cannot read .*weights"):
        from_onnx(path, {"ids": (1, 4)})


@pytest.mark.parametrize(
    ("op_type", "x", "weights", "expected"),
    [
        ("Pow", np.float16([-1]), [np.float32(2049)], [-1]),
        ("ReduceMean", np.int32([2**30] * 4), [], [2**30]),
        ("BatchNormalization", np.float16([[1000]]), np.float32([[1], [0], [0], [1e6]]), [[1]]),
    ],
)
def test_no_operand_is_narrowed(op_type, x, weights, expected):
    named = {f"w{position}": weight for position, weight in enumerate(weights)}
    model = model_of(
        [helper.make_node(op_type, ["x", *named], ["y"])], {"x": (x.dtype, x.shape)}, named
    )
    assert results_of("graph", model, x)[0].tolist() == expected
