"""The graph executor against the interpreter, on random graphs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import relay_lite as relay
from relay_lite import ops
from relay_lite.graph_exec.backends.cpu.processor import host
from relay_lite.runtime import dtypes
from tests.differential.graphs import cases
from tests.differential.operators import POINTWISE, STRATEGIES, TRANSCENDENTAL, scaled_layer
from tests.helpers import run

TARGETS = ["llvm", "llvm -mcpu=haswell"] if "avx512f" in host().features else ["llvm"]
CONFIGURATIONS = st.tuples(
    st.sampled_from([3, 3, 1, 0]), st.sampled_from(TARGETS), st.integers(1, 3)
)

# Without the weights, nearly every step would be one of the many elementwise operators.
OTHERS = [strategy for name, strategy in STRATEGIES.items() if name not in POINTWISE]
NETWORK = "nn.conv2d nn.max_pool2d nn.avg_pool2d nn.batch_norm nn.relu add multiply concatenate"
ATTENTION = "nn.dense nn.batch_matmul nn.softmax nn.layer_norm reshape transpose add tanh"
MOVEMENT = "reshape transpose concatenate strided_slice take nn.pad broadcast_to add sum max"
FAMILIES = {
    "anything": [*STRATEGIES.values(), *OTHERS],
    "network": [scaled_layer, *map(STRATEGIES.get, f"{NETWORK} mean nn.pad strided_slice".split())],
    "attention": list(map(STRATEGIES.get, ATTENTION.split())),
    "movement": list(map(STRATEGIES.get, MOVEMENT.split())),
}


def assert_agree(case, opt_level, target, threads):
    before = [arg.copy() for arg in case.args]
    relay.set_num_threads(threads)
    with relay.PassContext(opt_level=opt_level):
        compiled = relay.compile(case.function, target=target)(*case.args)
    interpreted = relay.create_executor().evaluate(case.function)(*case.args)

    for node, got, wanted in zip(case.outputs, compiled, interpreted, strict=True):
        got, wanted = got.numpy(), wanted.numpy()
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape) == (node.dtype, node.shape)
        if node.bound is None:
            np.testing.assert_array_equal(got, wanted)
            np.testing.assert_array_equal(*(np.signbit(x[wanted == 0]) for x in (got, wanted)))
        else:
            finite = np.isfinite(wanted)
            np.testing.assert_array_equal(got[~finite], wanted[~finite])
            error = np.abs(got[finite].astype(np.float64) - wanted[finite])
            assert (error <= node.bound[finite]).all(), (got, wanted)
    for arg, original in zip(case.args, before, strict=True):
        assert arg.tobytes() == original.tobytes()


def test_every_operator_has_a_strategy():
    never_static = {"argwhere"}  # Its shape depends on values, so only the interpreter runs it.
    assert STRATEGIES.keys() == ops.REGISTRY.keys() - never_static


@pytest.mark.parametrize("family", FAMILIES)
@given(data=st.data(), configuration=CONFIGURATIONS)
def test_random_graphs_agree(family, data, configuration):
    assert_agree(data.draw(cases(FAMILIES[family])), *configuration)


@pytest.mark.parametrize("name", STRATEGIES)
@settings(max_examples=settings().max_examples // 15)
@given(data=st.data(), configuration=CONFIGURATIONS)
def test_each_operator_agrees(name, data, configuration):
    assert_agree(data.draw(cases([STRATEGIES[name]], most_steps=2)), *configuration)


@given(cases(FAMILIES["anything"]))
def test_printing_and_parsing_is_the_identity(case):
    mod = relay.IRModule.from_expr(case.function)
    relay.assert_structural_equal(relay.parse(mod.astext()), relay.transform.InferType()(mod))


@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_every_exact_elementwise_operator_agrees_on_arbitrary_bits(dtype):
    """Random graphs seldom draw a given operator with a given dtype."""
    bits = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, 16 * 4001, "uint8")
    arrays = bits.view(dtype)[: 2 * 4001].reshape(2, -1)
    names = [n for n in POINTWISE if dtype in relay.op.get(n).declaration.dtypes]
    exact = [relay.op.get(name) for name in names if name not in TRANSCENDENTAL]

    def build(*xs):
        return relay.Tuple([relay.Call(op, xs[: op.num_inputs]) for op in exact])

    results = zip(exact, run("graph", build, *arrays), run("debug", build, *arrays), strict=True)
    for op, got, wanted in results:
        np.testing.assert_array_equal(got, wanted, err_msg=op.name, strict=True)
