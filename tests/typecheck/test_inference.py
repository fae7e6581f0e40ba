import pytest

import relay_lite as relay
from relay_lite import TensorType, nn
from tests.helpers import i32, inferred, list_module, type_of

INT = relay.scalar_type("int32")


def tensor(*shape, dtype="float32"):
    return relay.var("x", shape=shape, dtype=dtype)


def test_inference_rebuilds_nodes_and_keeps_those_already_typed():
    original = relay.exp(tensor(2))
    function = inferred(original)
    assert function.body is not original
    assert function.ret_type == function.body.checked_type == TensorType([2])
    assert inferred(function) is function


def test_rules_give_weights_their_types():
    weight, bias, gamma, beta, matrix = map(relay.var, "wbghm")
    y = nn.bias_add(nn.conv2d(tensor(1, 3, 8, 8), weight, channels=4, kernel_size=3), bias)
    y = nn.layer_norm(nn.dense(nn.batch_flatten(y), matrix, units=5), gamma, beta)
    shapes = [param.checked_type.shape for param in inferred(y).params]
    assert shapes == [(1, 3, 8, 8), (4, 3, 3, 3), (4,), (5, 144), (5,), (5,)]


def test_a_call_gives_an_unannotated_parameter_its_type():
    x = relay.var("x")
    assert (
        type_of(relay.Function([x], relay.TupleGetItem(x, 0) * i32(2))(relay.Tuple([i32(1)])))
        == INT
    )


def test_a_generic_function_is_instantiated_at_each_call():
    t, f = relay.TypeVar("T"), relay.Var("f")
    x = relay.var("x", t)
    uses = relay.Tuple([f(i32(1)), f(relay.const(True))])
    result = type_of(relay.Let(f, relay.Function([x], x, t, [t]), uses))
    assert result == relay.TupleType([INT, relay.scalar_type("bool")])


@pytest.mark.parametrize(
    ("newshape", "result"),
    [
        ((0, 30), (2, 30)),
        ((-1, 0), (10, 6)),
        ((0, -2, 1), (2, 6, 5, 1)),
        ((-3, 0), (12, 5)),
        ((0, -4, -1, 3, 0), (2, 2, 3, 5)),
    ],
)
def test_reshape_codes(newshape, result):
    assert type_of(relay.reshape(tensor(2, 6, 5), newshape)).shape == result


def test_any_broadcasts_and_joins():
    unknown = relay.Any()
    assert type_of(tensor(unknown, unknown) + tensor(1, 5)).shape == (unknown, 5)
    assert type_of(relay.If(relay.const(True), tensor(3), tensor(unknown))).shape == (unknown,)


def test_named_dimensions_do_arithmetic():
    x = tensor("batch", "seq", 8)
    assert str(type_of(relay.reshape(x, (-1, 4)))) == "Tensor[(2 * batch * seq, 4), float32]"
    assert (
        str(type_of(relay.concatenate([x, tensor("batch", 1, 8)], 1)).shape)
        == "(batch, seq + 1, 8)"
    )


def occurs_in_itself():
    f = relay.var("f")
    return relay.Function([f], f(f))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tensor(2, 3) + tensor(4), r"add: shapes \(2, 3\) and \(4,\) do not broadcast"),
        (lambda: tensor(2) + tensor(2, dtype="int32"), "add: the dtypes of .* differ"),
        (lambda: relay.exp(tensor(2, dtype="int8")), "exp: needs float operands"),
        (lambda: relay.sum(tensor(2), axis=1), "sum: axis 1 is out of range for rank 1"),
        (lambda: relay.max(tensor(0)), "max: has no value over an empty axis"),
        (lambda: relay.reshape(tensor(6), (4, -1)), r"cannot reshape \(6,\) to \[4, -1\]"),
        (lambda: relay.transpose(tensor(2, 3), (0, 0)), "name one axis twice"),
        (lambda: nn.dense(tensor(2, 3), tensor(4, 5)), "nn.dense: .* 3 is not 5"),
        (
            lambda: nn.avg_pool2d(tensor(1, 1, 1, 1), 7),
            "avg_pool2d: a window of 7 does not fit in 1",
        ),
        (
            lambda: nn.conv2d(tensor(1, 3, 5, 5), tensor(2, 4, 1, 1)),
            "nn.conv2d: weight .* does not fit",
        ),
        (
            lambda: nn.conv2d(tensor(1, 1, 5, 5), tensor(1, 1, 1, 1), strides=0),
            "strides .* not valid",
        ),
        (lambda: relay.exp(relay.Tuple([tensor()])), r"exp: needs a tensor, not \(float32,\)"),
        (lambda: relay.Call(relay.op.get("exp"), []), "exp: takes 1 operands, not 0"),
        (lambda: relay.If(i32(1), i32(1), i32(1)), "the condition is int32, but must be bool"),
        (lambda: relay.If(relay.const(True), tensor(3), tensor(4)), "a later branch is"),
        (lambda: relay.TupleGetItem(relay.Tuple([]), 0), "has no field 0"),
        (lambda: relay.RefWrite(relay.RefCreate(i32(1)), tensor()), "the value written is float32"),
        (lambda: relay.Function([], i32(1))(i32(2)), "takes 0 arguments, not 1"),
        (
            lambda: relay.Function([], i32(1), TensorType(())),
            "result is int32, but must be float32",
        ),
        (lambda: relay.GlobalVar("missing")(), "no function @missing"),
        (lambda: relay.Tuple([relay.op.get("exp")]), "exp can be called, but is not a value"),
        (lambda: list_module()[3](), "List, which the module does not define"),
        (lambda: relay.exp(relay.var("y")), "cannot infer the type of %y"),
        (occurs_in_itself, "what is called"),
    ],
)
def test_type_errors_name_the_cause(build, message):
    with pytest.raises(TypeError, match=message) as caught:
        inferred(build())
    assert isinstance(caught.value, relay.RelayError)


def test_an_error_is_headed_by_its_span():
    span = relay.Span(relay.SourceName("model.py"), 12, 12, 10, 20)
    with pytest.raises(TypeError, match=r"^model.py:12:10: add: "):
        inferred(relay.Call(relay.op.get("add"), [tensor(2), tensor(3)], span=span))
