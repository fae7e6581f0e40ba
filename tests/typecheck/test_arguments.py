"""What both executors accept from Python, what they refuse, and who owns what comes back."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import relay_lite as relay

VALUES = np.arange(6, dtype="float32").reshape(2, 3)


@pytest.fixture
def scale(kind):
    x, n = relay.var("x", shape=(2, 3)), relay.var("n", "int8")
    return relay.create_executor(kind).evaluate(relay.Function([x, n], x * n.astype("float32")))


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def test_any_form_of_array_is_read(scale):
    forms = [
        VALUES.tolist(),
        VALUES.astype("float64"),
        VALUES.astype("int64"),
        VALUES.astype(">f4"),
        np.asfortranarray(VALUES),
        np.repeat(VALUES, 2, axis=1)[:, ::2],
        VALUES[::-1].copy()[::-1],
        read_only(VALUES),
        np.frombuffer(b"\0" + VALUES.tobytes(), "float32", offset=1).reshape(2, 3),
        relay.nd.array(VALUES),
        relay.const(VALUES),
    ]
    for form in forms:
        assert_array_equal(scale(form, np.int64(2)), VALUES * 2)


def test_bad_arguments_get_one_line_naming_the_cause(scale):
    calls = {
        r"missing argument\(s\) \('n'\)": lambda: scale(VALUES),
        r"expected 2 argument\(s\) \('x', 'n'\), got 3": lambda: scale(VALUES, 1, 1),
        "no parameter is named 'm'": lambda: scale(VALUES, m=1),
        "'x' was given twice": lambda: scale(VALUES, x=VALUES),
        r"'x' must be Tensor\[\(2, 3\), float32\], but has shape \(3, 2\)": lambda: scale(
            VALUES.T, 1
        ),
        "'n' must be int8, but has dtype float32": lambda: scale(VALUES, np.float32(1)),
        "'n' must be int8, but holds 300": lambda: scale(VALUES, 300),
        "'n' must be int8, but holds 1.5": lambda: scale(VALUES, 1.5),
        "'n' must be int8, but holds 128": lambda: scale(VALUES, np.int64(128)),
        "holds 16777217": lambda: scale(np.full((2, 3), 2**24 + 1), 1),
        "has dtype complex64": lambda: scale(VALUES.astype("complex64"), 1),
        "is a NoneType": lambda: scale(None, 1),
        "is a str": lambda: scale(VALUES, "1"),
        "is not a tensor": lambda: scale([[1, 2, 3], [4]], 1),
    }
    for message, call in calls.items():
        with pytest.raises(relay.RelayError, match=message) as caught:
            call()
        assert isinstance(caught.value, TypeError) and isinstance(caught.value, ValueError)
        assert "\n" not in str(caught.value)


def test_python_integers_are_never_changed_on_the_way_in(kind):
    def echo(values, dtype):
        x = relay.var("x", shape=(2,), dtype=dtype)
        return relay.create_executor(kind).evaluate(relay.Function([x], x))(values).numpy().tolist()

    assert echo([2**63 + 1, 1], "uint64") == [2**63 + 1, 1]
    assert echo([2**53 + 1, 1.0], "int64") == [2**53 + 1, 1]
    with pytest.raises(ValueError, match="holds 100000, which float16 cannot"):
        echo([100_000, 1], "float16")


def test_a_parameter_may_be_called_self(kind):
    x = relay.var("self", "int32")
    assert relay.create_executor(kind).evaluate(relay.Function([x], -x))(self=1).numpy() == -1


def test_results_belong_to_the_caller(kind):
    x, one = relay.var("x", shape=(2, 3)), relay.const(np.ones((2, 3)))
    total = x + one
    body = relay.Tuple([x, relay.reshape(x, (6,)), one, total, relay.Tuple([total])])
    run = relay.create_executor(kind).evaluate(relay.Function([x], body))
    argument = VALUES.copy()
    *first, (last,) = run(argument)
    for result in first:
        result[:] = -1
    *second, _ = run(argument + 1)

    assert_array_equal(argument, VALUES)
    assert_array_equal(last, VALUES + 1)
    assert all((result.numpy() == -1).all() for result in first)
    assert [result.numpy().sum() for result in second] == [21, 21, 6, 27]


def test_a_result_is_shared_with_numpy_or_copied_as_asked():
    tensor = relay.nd.array(VALUES)
    assert np.shares_memory(np.asarray(tensor), np.from_dlpack(tensor))
    assert not np.shares_memory(np.asarray(tensor), tensor.numpy())
    assert (tensor.shape, tensor.dtype, tensor.device) == ((2, 3), "float32", relay.cpu())


def test_params_are_bound_by_name_and_checked(kind):
    x, w = relay.var("x", shape=(2, 3)), relay.var("w", shape=(3,))
    mod = relay.IRModule.from_expr(x * w)
    run = relay.create_executor(kind, mod, params={"w": [1, 0, 2], "unrelated": 1}).evaluate()
    assert_array_equal(run(VALUES), VALUES * [1, 0, 2])
    with pytest.raises(ValueError, match=r"'w' must be .* but has shape \(2,\)"):
        relay.create_executor(kind, mod, params={"w": [1, 2]})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: relay.create_executor("aot"), "no executor 'aot'"),
        (lambda: relay.create_executor(target="metal"), "target 'metal' is not supported"),
        (lambda: relay.create_executor(device="tpu"), "device 'tpu' is not supported"),
        (lambda: relay.create_executor().evaluate(), "no function @main"),
        (lambda: relay.compile("model.onnx"), "expected an IRModule or a function, got str"),
        (lambda: relay.compile(relay.const(1), target="llvm -mcpu=i386"), "unknown processor"),
        (lambda: relay.compile(relay.const(1), target="llvm -mfpu=+x"), "option '-mfpu=.x'"),
        (lambda: relay.IRModule(relay.const(1)), "try IRModule.from_expr"),
        (lambda: relay.evaluate(relay.const(1), binds=[1]), "binds must map"),
        (lambda: relay.Sequential(3), "3 is not a pass"),
        (lambda: relay.nd.empty((-1,)), "is not a shape"),
        (lambda: relay.set_num_threads(0), "from 1 to 1024, not 0"),
    ],
)
def test_bad_settings_are_named(call, message):
    with pytest.raises(relay.RelayError, match=message):
        call()
