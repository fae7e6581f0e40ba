"""Each limit of docs/limits.md can be reached, and passing it by any amount is a clear error."""

import functools

import numpy as np
import pytest
from onnx import TensorProto, helper

import relay_lite as relay
from relay_lite.errors import ArgumentError, DiagnosticError, UnsupportedError
from tests.helpers import run, type_of

SCALAR = relay.TensorType((), "int32")


def nested(wrap, core, depth):
    return functools.reduce(lambda inner, _: wrap(inner), range(depth), core)


def with_dimension(formula):
    return f"def @main(%y: Tensor[(n), int8], %x: Tensor[({formula}), int8]) {{ %x + %x }}"


def divisions(depth):
    return nested(lambda inner: f"(2 * ({inner}) + 1) / 3", "n", depth)


def test_the_most_axes(kind):
    x = np.arange(6, dtype="float32").reshape((1,) * 30 + (2, 3))
    np.testing.assert_array_equal(run(kind, lambda x: relay.transpose(x + x), x), 2 * x.T)


def test_the_most_elements_and_parts():
    assert relay.TensorType((2**20, 2**27), "int8").nbytes == 2**47
    assert len(relay.TupleType([SCALAR] * (2**20 - 1)).fields) == 2**20 - 1


@pytest.mark.compat
def test_the_deepest_formula_is_compiled_and_saved():
    mod = relay.parse(with_dimension(divisions(48)))
    assert relay.compile(mod)([1], [2]).numpy().tolist() == [4]
    relay.assert_structural_equal(relay.load_json(relay.save_json(mod)), mod)


@pytest.mark.long
def test_a_formula_that_inference_would_make_too_deep_becomes_any_size():
    def shrunk(x):
        return relay.strided_slice(relay.concatenate([x, x], 0), [0], [2**40], [3])

    chain = nested(shrunk, relay.var("x", shape=("n",)), 60)
    assert type_of(chain).shape == (relay.Any(),)
    assert relay.compile(chain)([5, 6]).numpy().tolist() == [5, 6]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: relay.var("x", shape=(1,) * 33), "32 axes, but not 33"),
        (lambda: relay.var("x", shape=(99_999,) * 200_000), "32 axes, but not 200000"),
        (lambda: relay.const(np.ones((1,) * 33)), "32 axes"),
        (lambda: relay.var("x", shape=(2**47 + 1,)), r"2\^47 elements"),
        (lambda: relay.var("x", shape=(10**9999,)), r"2\^47 elements"),
        (lambda: relay.nd.empty((2**40, 2**40)), "not a shape"),
        (lambda: relay.TupleType([SCALAR] * 2**20), "1,048,575 parts"),
        (lambda: relay.var("x", shape=nested(lambda x: [x], 1, 5000)), "a dimension is a size"),
        (lambda: relay.reshape(relay.const(1), nested(lambda x: [x], 1, 5000)), "newshape"),
        (
            lambda: relay.Function([], relay.const(1)).with_attr("a", nested(lambda x: [x], 1, 33)),
            "more than 32 deep",
        ),
    ],
)
def test_past_a_limit_in_python(build, message):
    with pytest.raises(ArgumentError, match=message):
        build()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_dimension("1, " * 33), "32 axes"),
        ("[" * 3000 + "1" + "]" * 3000, "32 axes"),
        ("broadcast_to(1, shape=[140737488355329])", r"2\^47 elements"),
        ('split(zeros(shape=[2000000000], dtype="int8"), indices_or_sections=2000000000)', "parts"),
        ("reshape(1, newshape=" + "[" * 3000 + "]" * 3000 + ")", "more than 32 deep"),
        ("def @main(a=" + "[" * 33 + "]" * 33 + ") { 1 }", "more than 32 deep"),
        (with_dimension(divisions(49)), "nested 48 deep"),
        (with_dimension(divisions(1000)), "nested 48 deep"),
        (with_dimension(" * ".join(f"(a{n} + b{n})" for n in range(40))), "256 terms"),
    ],
    ids=lambda value: value[:20],
)
def test_past_a_limit_in_text(text, message):
    with pytest.raises(DiagnosticError, match=message):
        relay.parse(text)


def nested_ifs(depth):
    def value(name, dtype=TensorProto.FLOAT):
        return helper.make_tensor_value_info(name, dtype, [])

    inputs = [value("x"), value("c", TensorProto.BOOL)]
    model = helper.make_model(helper.make_graph([], "g", inputs, [value("y0")]))
    graph = model.graph
    for level in range(depth):
        other = helper.make_graph([helper.make_node("Abs", ["x"], ["z"])], "g", [], [value("z")])
        graph.node.append(helper.make_node("If", ["c"], [f"y{level}"], else_branch=other))
        graph = graph.node[0].attribute.add(name="then_branch", type="GRAPH").g
        graph.output.append(value(f"y{level + 1}"))
    graph.node.append(helper.make_node("Neg", ["x"], [f"y{depth}"]))
    return model


def test_graphs_within_graphs():
    mod, _ = relay.frontend.from_onnx(nested_ifs(64))
    assert relay.create_executor(mod=mod).evaluate()(2, True).item() == -2
    for depth in (65, 500):
        with pytest.raises(UnsupportedError, match="nested more than 64 deep"):
            relay.frontend.from_onnx(nested_ifs(depth))
