"""The operators that pick, place and order elements, on shapes that the node tests lack."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import relay_lite as relay
from relay_lite.frontend import from_onnx
from relay_lite.frontend.onnx import backend
from tests.frontend.onnx.models import Graph, assert_matches_runtime, model_of
from tests.helpers import random

SIZES = 5, 2, 0
PREPARED = pytest.mark.parametrize("interpret", [True, False])


def whole(low, high, *shape, dtype="int64"):
    return np.random.default_rng(1).integers(low, max(high, low + 1), shape).astype(dtype)


def pairs(n):
    """Coordinates in a shape that starts with (n, 3), some of them equal or negative."""
    return np.stack([whole(-n, n, 2 * n), whole(-3, 3, 2 * n)], -1)


def boxes(n):
    return [whole(0, 6, 2, 4 * n, 4, dtype="float32"), whole(0, 9, 2, 3, 4 * n, dtype="float32")]


def case(op_type, inputs, *constants, opset=19, outputs=1, sizes=SIZES, **attributes):
    """`inputs(n)` gives the first operands, in a size that varies."""
    feeds = [{f"x{at}": np.asarray(x) for at, x in enumerate(inputs(n))} for n in sizes]
    return op_type, feeds, constants, opset, outputs, attributes


def floats(*shape):
    return lambda n: [random(*(n if size == "n" else size for size in shape))]


def ties(*shape):
    return lambda n: [whole(0, 2, *(n if size == "n" else size for size in shape))]


SOME = 5, 3
CASES = {
    "size": case("Size", floats("n", 3)),
    "tile": case("Tile", floats("n", 3, 2), [2, 1, 3]),
    "tile by values": case("Tile", lambda n: [random(2, n), [n, 2]]),
    "trilu": case("Trilu", lambda n: [random(2, n, 4), n - 3], upper=0),
    "eye": case("EyeLike", floats("n", 4), k=-1, dtype=7),
    "one hot": case("OneHot", lambda n: [whole(-7, 7, n, 2), n + 1], np.float32([2, 3]), axis=1),
    "non-zero": case("NonZero", ties("n", 3), opset=9),
    "compress": case("Compress", lambda n: [random(2, n), whole(0, 2, 4) > 0], axis=-1),
    "compress flat": case("Compress", lambda n: [random(2, n), whole(0, 2, n) > 0], opset=9),
    "gather elements": case("GatherElements", lambda n: [random(4, n + 1), whole(-4, 4, 6, n)]),
    "gather nd": case("GatherND", lambda n: [random(n, 3, 4), pairs(n)], opset=11),
    "gather nd batches": case(
        "GatherND", lambda n: [random(n, 3, 3), whole(-3, 3, n, 4, 2)], batch_dims=1, sizes=SOME
    ),
    "reverse": case("ReverseSequence", lambda n: [random(n, 3, 2), whole(0, n + 1, 3)]),
    "scatter": case(
        "Scatter", lambda n: [random(3, n + 1), whole(0, n, 2, n), random(2, n)], axis=1, opset=9
    ),
    "scatter max": case(
        "ScatterElements",
        lambda n: [random(4, n), whole(-4, 4, 9, n), random(9, n)],
        reduction="max",
    ),
    "scatter nd": case("ScatterND", lambda n: [random(n, 3, 4), pairs(n), random(2 * n, 4)]),
    "scatter nd add": case(
        "ScatterND", lambda n: [random(n, 3), pairs(n), random(2 * n)], reduction="add"
    ),
    "cumsum": case("CumSum", floats(3, "n", 2), np.int32(-2), reverse=1, exclusive=1),
    "top k": case("TopK", ties("n", 3), [2], axis=0, largest=0, outputs=2, sizes=SOME),
    "top k attribute": case("TopK", floats("n", 9), k=3, opset=9, outputs=2, sizes=SOME),
    "top k by value": case("TopK", lambda n: [whole(0, 3, 2, n + 2), [n]], outputs=2),
    "unique": case("Unique", lambda n: [whole(0, 6, n, 3)], sorted=0, outputs=4),
    "unique slices": case("Unique", ties(2, 9, "n"), axis=1, outputs=4, sizes=(2, 1)),
    "depth to space": case("DepthToSpace", floats(2, 8, "n", 3), blocksize=2, mode="CRD", opset=11),
    "space to depth": case("SpaceToDepth", lambda n: [random(1, 2, 2 * n, 4)], blocksize=2),
    "crop or pad": case("CenterCropPad", floats("n", 3, 6), [4, 3], axes=[0, -1], sizes=(7, 1)),
    "wrap": case("Pad", floats("n", 3), [7, -1, 1, 4], mode="wrap", sizes=SOME),
    **{
        f"{mode} by values": case(
            "Pad", lambda n: [random(n, 4), [n - 4, 1, 1, 4 - n]], mode=mode, sizes=SOME
        )
        for mode in ("constant", "edge", "reflect", "wrap")
    },
    "determinant": case("Det", lambda n: [random(2, 3, n, n)], sizes=(6, 1)),
    "suppression": case("NonMaxSuppression", boxes, [2**62], np.float32([0.3]), np.float32([2])),
    "suppression of a few": case(
        "NonMaxSuppression", boxes, [3], np.float32([0.1]), center_point_box=1, opset=10
    ),
}
QUICK = "gather nd", "scatter nd", "top k", "wrap"


def model_for(name, dimensions):
    """What varies between the feeds is named, or else is cut by a value, which makes it a `?`."""
    op_type, feeds, constants, opset, outputs, attributes = CASES[name]
    feeds, g = [dict(feed) for feed in feeds[: 1 if dimensions == "fixed" else None]], Graph()
    inputs, operands = {}, []
    for key, first in list(feeds[0].items()):
        axes = [a for a, n in enumerate(first.shape) if n != feeds[-1][key].shape[a]]
        inputs[key] = first.dtype, [None if a in axes else n for a, n in enumerate(first.shape)]
        operands.append(key)
        if dimensions == "unknown":
            for axis in axes:
                inputs[mask := f"{key} {axis}"] = "bool", [None]
                operands[-1] = g("Compress", operands[-1], mask, axis=axis)
                for feed in feeds:
                    feed[mask] = np.ones(feed[key].shape[axis], bool)
    g(op_type, *operands, *constants, outputs=outputs, **attributes)
    return model_of(g.nodes, inputs, g.weights, g.nodes[-1].output, opset), feeds


@pytest.mark.parametrize(
    ("name", "dimensions"),
    [
        pytest.param(
            name, kind, marks=() if name in QUICK and kind == "named" else pytest.mark.long
        )
        for name in CASES
        for kind in ("fixed", "named", "unknown")
    ],
)
def test_one_import_serves_every_size(name, dimensions):
    model, feeds = model_for(name, dimensions)
    from_onnx(model)  # It raises if it would need to know the sizes.
    assert_matches_runtime(model, *feeds)


def lone(op_type, *arrays, opset=29, constants=(), **attributes):
    """A model of one node, and its feed."""
    feed, g = {f"x{at}": np.asarray(x) for at, x in enumerate(arrays)}, Graph()
    g(op_type, *feed, *constants, **attributes)
    inputs = {name: (x.dtype, x.shape) for name, x in feed.items()}
    return model_of(g.nodes, inputs, g.weights, g.nodes[-1].output, opset), feed


@PREPARED
@pytest.mark.parametrize(
    ("op_type", "arrays"),
    [
        ("GatherND", [random(2, 3), [[0, 3]]]),  # Flattened, it would be within the data.
        ("GatherElements", [random(2, 3), [[-3]]]),
        ("ScatterND", [random(2, 3), [[1, -4]], random(1)]),
        ("TensorScatter", [random(1, 3, 2), random(1, 2, 2), [2]]),
        ("ReverseSequence", [random(2, 1), [3]]),
        ("ReverseSequence", [random(2, 1), [-1]]),
    ],
)
def test_a_bad_index_names_its_node(op_type, arrays, interpret):
    model, feed = lone(op_type, *arrays)
    with pytest.raises(IndexError, match=f"{op_type} node 0.* out of range"):
        backend.prepare(model, interpret=interpret).run(feed)


@pytest.mark.parametrize("count", [4, -1])
def test_top_k_refuses_a_count_that_the_axis_lacks(count):
    with pytest.raises(TypeError, match=f"has no first {count} elements"):
        from_onnx(lone("TopK", random(3), constants=[[count]], outputs=2)[0])


@PREPARED
def test_reflection_goes_back_and_forth(interpret):
    model, feed = lone("Pad", x := random(3, 1), constants=[[7, 2, 4, 0]], mode="reflect")
    (result,) = backend.prepare(model, interpret=interpret).run(feed)
    np.testing.assert_array_equal(result, np.pad(x, [(7, 4), (2, 0)], "reflect"))


@PREPARED
@pytest.mark.parametrize(
    ("op_type", "arrays", "options"),
    [
        ("Squeeze", [random(1, 3)], {"constants": [np.zeros(0, "int64")]}),
        ("ScatterND", [random(2), np.zeros((3, 0), "int32"), random(3, 2)], {"reduction": "add"}),
        (
            "ScatterElements",
            [[2**63 - 1, -(2**63)], [0, 1, 0, 1], [2**63 - 2, -7, 2**62, -(2**63)]],
            {"reduction": "mean"},
        ),
        ("Det", [np.float32([[[0, 1], [1, 0]], [[0, 1], [0, 2]]])], {}),
        ("Unique", [np.float32([np.nan, 1, np.nan, -np.inf, 1])], {}),
    ],
)
def test_corners_follow_the_reference(op_type, arrays, options, interpret):
    model, feed = lone(op_type, *arrays, **options)
    (result,) = backend.prepare(model, interpret=interpret).run(feed)
    np.testing.assert_array_equal(result, ReferenceEvaluator(model).run(None, feed)[0], strict=True)


@pytest.mark.long
@PREPARED
def test_a_grouped_product_serves_any_count_of_tokens(interpret):
    weights = {"w": random(7, 3, 4), "b": random(7, 3)}
    node = helper.make_node("GroupedMatMul", ["x", "w", "i", "b"], ["y"], transB=1)
    inputs = {"x": ("float32", ["n", 4]), "i": ("int64", ["n", 2])}
    prepared = backend.prepare(model_of([node], inputs, weights, opset=29), interpret=interpret)
    for n in SIZES:
        x, i = random(n, 4), whole(0, 7, n, 2)
        wanted = np.einsum("mk,msnk->msn", x, weights["w"][i]) + weights["b"][i]
        np.testing.assert_allclose(prepared.run([x, i])[0], wanted, atol=1e-5, strict=True)


@pytest.mark.parametrize("places", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_constant_is_filled_in(places):
    parts = (numpy_helper.from_array(np.array(x)) for x in ([7, 8], places))
    sparse = helper.make_sparse_tensor(*parts, [2, 3])
    model = model_of([helper.make_node("Constant", [], ["y"], sparse_value=sparse)], {})
    assert relay.compile(from_onnx(model)[0])().numpy().tolist() == [[0, 7, 0], [0, 0, 8]]
