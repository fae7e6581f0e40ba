"""The helpers and the workloads of `relay.testing`."""

import importlib
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import relay_lite as relay
from relay_lite import testing
from relay_lite.compat.tvm.workloads import init, layers
from relay_lite.testing.compare import relative_error
from tests.helpers import inferred, operator_names, random

IMAGE = (3, 224, 224)


def weight_count(function):
    """Without the statistics of batch norms, as papers count them."""
    learned = [p for p in function.params if not p.name_hint.endswith(("data", "_mean", "_var"))]
    return sum(math.prod(param.checked_type.shape) for param in learned)


@pytest.mark.parametrize(
    ("name", "args", "shape", "weights"),
    [
        ("mlp", (2,), (2, 10), 109_386),
        ("resnet", (2, 1000, 18), (2, 1000), 11_689_512),
        ("resnet", (2, 1000, 50, (224, 224, 3), "NHWC"), (2, 1000), 25_557_032),
        ("resnet", (2, 10, 20, (3, 32, 32)), (2, 10), 272_474),
        ("mobilenet", (2,), (2, 1000), 4_231_976),
        ("vgg", (2, IMAGE, 1000, "float32", 16), (2, 1000), 138_357_544),
        ("vgg", (2, IMAGE, 1000, "float16", 11, True), (2, 1000), 132_868_840),
        ("squeezenet", (2, IMAGE, 1000, "1.0", "float32"), (2, 1000), 1_248_424),
        ("squeezenet", (2, IMAGE, 1000, "1.1", "float32"), (2, 1000), 1_235_496),
        ("densenet", (), (4, 1000), 7_978_856),
        ("inception_v3", (2, 1000, (3, 299, 299), "float32"), (2, 1000), 23_834_568),
        ("dqn", (2,), (2, 18), 1_693_362),
        ("dcgan", (2,), (2, 3, 64, 64), 12_656_384),
        ("lstm", (3, 4, 2), (2, 4), 3 * 2 * (16 * 4 + 16)),
        ("synthetic", (), (1, 3, 24, 12), 2 * (144 + 81) + 9),
    ],
)
def test_a_network_has_its_shape_and_its_size(name, args, shape, weights):
    net = inferred(importlib.import_module(f"relay_lite.testing.{name}").get_net(*args))
    assert net.params[0].name_hint == "data"
    assert len({param.name_hint for param in net.params}) == len(net.params)
    assert (net.ret_type.shape, weight_count(net)) == (shape, weights)


def interpreted(mod, params):
    data = mod["main"].params[0].checked_type
    value = random(*data.shape).astype(data.dtype)
    return value, relay.create_executor(mod=mod, params=params).evaluate()(value).numpy()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mlp", {"batch_size": 2, "dtype": "float64"}),
        ("resnet", {"num_layers": 8, "image_shape": (8, 8, 3), "layout": "NHWC"}),
        ("squeezenet", {"num_classes": 5, "version": "1.1", "image_shape": (3, 33, 33)}),
        ("dqn", {"batch_size": 1, "image_shape": (36, 36, 4), "layout": "NHWC"}),
        ("dcgan", {"batch_size": 1, "ngf": 1, "layout": "NHWC"}),
        ("synthetic", {"wtype": "float16"}),
    ],
)
def test_a_small_workload_runs(name, options):
    mod, params = getattr(testing, name).get_workload(**options)
    assert ["data", *params] == [param.name_hint for param in mod["main"].params]
    _, result = interpreted(mod, params)
    assert result.shape == mod["main"].ret_type.shape
    assert np.isfinite(result).all() and result.std() > 0


def test_the_lstm_is_an_lstm():
    mod, params = testing.lstm.get_workload(2, 3)
    x, result = interpreted(mod, params)
    h = c = np.zeros((1, 3))
    for step in range(2):
        wx, wh = (params[f"{source}_{step}_weight"].numpy() for source in ("i2h", "h2h"))
        gates = np.split(x @ wx.T + h @ wh.T, 4, axis=1)
        admit, keep, _, emit = (1 / (1 + np.exp(-gate)) for gate in gates)
        c = keep * c + admit * np.tanh(gates[2])
        h = emit * np.tanh(c)
    assert_allclose(result, h, atol=1e-6)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mlp", {"batch_size": 2}),
        ("resnet", {"image_shape": (64, 64, 3), "layout": "NHWC"}),
        ("resnet", {"num_layers": 164, "image_shape": (3, 28, 28)}),
        ("mobilenet", {"image_shape": (3, 64, 64)}),
        ("mobilenet", {"image_shape": (64, 64, 3), "layout": "NHWC"}),
        ("vgg", {"batch_size": 1, "image_shape": (3, 32, 32), "batch_norm": True}),
        ("squeezenet", {"image_shape": (3, 64, 64)}),
        ("densenet", {"batch_size": 1, "image_shape": (3, 32, 32)}),
        ("inception_v3", {"image_shape": (3, 75, 75)}),
        ("dqn", {"batch_size": 2}),
        ("dcgan", {"batch_size": 2, "ngf": 8}),
        ("lstm", {"iterations": 3, "num_hidden": 8}),
        ("synthetic", {}),
    ],
)
def test_a_compiled_workload_agrees_with_the_interpreter(name, options):
    mod, params = getattr(testing, name).get_workload(**options)
    main = mod["main"]
    if operator_names(main)[-1] == "nn.softmax":  # It would flatten small scores, errors and all.
        mod["main"] = relay.Function(main.params, main.body.args[0])
    value, expected = interpreted(mod, params)
    assert expected.std() > 0
    assert relative_error(relay.compile(mod, params)(value), expected) < 1e-4


def test_parameters_are_filled_by_their_names():
    x = layers.conv2d(relay.var("data", shape=(1, 6, 4, 4)), name="c", channels=10, kernel_size=3)
    net = layers.dense_add_bias(layers.batch_norm_infer(x, name="n"), units=2, name="d")

    def values(*args, **options):
        _, params = testing.create_workload(net, *args, **options)
        return {name: value.numpy() for name, value in params.items()}

    first = values()
    levels = {"n_gamma": 1, "n_beta": 0, "n_moving_mean": 0, "n_moving_var": 1, "d_bias": 0}
    assert {name: set(first[name]) for name in levels} == {k: {v} for k, v in levels.items()}
    bound = math.sqrt(3 / (8 * 9))
    drawn = np.random.RandomState(0).uniform(-bound, bound, (10, 6, 3, 3))
    assert_array_equal(first["c_weight"], drawn.astype("float32"))
    assert not np.array_equal(first["c_weight"], values(seed=1)["c_weight"])
    assert values(init.Xavier("gaussian", "in", 54))["c_weight"].std() == pytest.approx(1, 0.1)
    assert values(init.Constant())["c_weight"].sum() == pytest.approx(1)


def test_shortcuts():
    x = relay.var("x", shape=(2,), dtype="int32")
    expr = x + relay.const(1) * relay.const(2)
    assert testing.run_infer_type(expr).checked_type == x.type_annotation
    folded = testing.run_opt_pass(relay.Function([x], expr), relay.transform.FoldConstant())
    assert folded.params == (x,) and operator_names(folded) == ["add"]
    p = relay.Prelude()
    head = testing.run_opt_pass(p.hd(p.list_expr([x])), relay.transform.InferType(), True)
    assert head.checked_type == x.type_annotation
    values = testing.rand("float16", 2, 3)
    assert (values.shape, values.dtype, testing.rand("float32").shape) == ((2, 3), "float16", ())


def test_naturals():
    p, n = relay.Prelude(), relay.var("n")
    with pytest.raises(relay.RelayError, match="import_from_std"):
        testing.make_nat_expr(p, 1)
    p.mod.import_from_std("nat.rly")
    plus_two = relay.Function([n], p.nat_add(n, testing.make_nat_expr(p, 2)))
    run = relay.create_executor(mod=p.mod).evaluate(plus_two)
    assert testing.count(p, run(testing.make_nat_value(p, 3000))) == 3002


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: testing.resnet.get_workload(num_layers=19), "num_layers is one of"),
        (lambda: testing.resnet.get_workload(layout="CHWN"), "layout is"),
        (lambda: testing.vgg.get_workload(1, num_layers=12), "num_layers is one of"),
        (lambda: testing.squeezenet.get_workload(version="2"), "version is one of"),
        (lambda: testing.dcgan.get_workload(1, (3, 32, 32)), "64, 64"),
        (lambda: testing.create_workload(relay.var("w", shape=(2, 2))), "how to initialise w"),
        (lambda: layers.conv2d(relay.var("x")), "needs its weight, or a name"),
        (lambda: testing.run_opt_pass(relay.const(1), relay.transform.InferType), "not a pass"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(relay.RelayError, match=message):
        mistake()
