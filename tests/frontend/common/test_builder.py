"""The builder that the importers share, used with no model format at all."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import relay_lite as relay
from relay_lite.errors import RelayError, TypeCheckError
from relay_lite.frontend.common import GraphBuilder, extents, loops
from relay_lite.frontend.common.containers import either
from relay_lite.frontend.common.matmul import matmul


def built(build, *shapes):
    """The module of `build(builder, *inputs)`, which gives one result."""
    params = [relay.var(f"x{n}", shape=shape) for n, shape in enumerate(shapes)]
    builder = GraphBuilder.for_inputs(params)
    (result,) = builder.scoped(lambda: [build(builder, *params)])
    return builder.module(relay.Function(params, result))


def run(mod, *args):
    return relay.create_executor("interpreter", mod).evaluate()(*args).numpy()


def test_a_node_has_its_type_at_once_and_constants_fold():
    builder = GraphBuilder.for_inputs([x := relay.var("x", shape=("n", 3))])
    assert builder.typed(relay.transpose(x)).checked_type == relay.TensorType((3, "n"))
    assert builder.typed(relay.const(2) * relay.const(3)).data.item() == 6


def test_an_error_has_the_place_that_the_importer_gave():
    builder = GraphBuilder.for_inputs([x := relay.var("x", shape=(2, 3))])
    builder.span = relay.Span(relay.SourceName("layer 7"))
    with pytest.raises(TypeCheckError, match=r"^layer 7: "):
        builder.typed(matmul(x, x))


def test_arithmetic_on_a_shape_gives_formulas():
    builder = GraphBuilder.for_inputs([x := relay.var("x", shape=("n", 3))])
    doubled = builder.typed(relay.shape_of(x, "int64") * 2)
    assert builder.extents_in(doubled) == [2 * extents.extents_of(x)[0], 6]


def test_what_the_importer_assumed_is_checked_in_each_run():
    def build(builder, x):
        builder.require(extents.extents_of(x)[0], 2, "it needs a pair")
        return -x

    mod = built(build, ["n"])
    assert run(mod, [1, 2]).tolist() == [-1, -2]
    with pytest.raises(RelayError, match="it needs a pair"):
        run(mod, [1, 2, 3])


def test_a_size_that_only_a_run_knows_can_be_named():
    def build(builder, x):
        found = builder.named(builder.typed(relay.argwhere(x)))
        shape = extents.extents_of(found)
        assert extents.are_known(shape)
        assert builder.sources(found) == [x]
        return extents.reshaped(found, [extents.product(shape)])

    assert run(built(build, [4]), [0, 5, 0, 7]).tolist() == [1, 3]


def test_branches_meet_in_a_type_that_covers_both():
    def build(builder, x):
        twice = builder.scoped(lambda: [relay.concatenate([x, x], 0)])
        (result,) = either(builder, builder.typed(relay.sum(x) > 0), twice, [x])
        assert not result.checked_type.is_static
        return result

    mod = built(build, [1])
    assert (run(mod, [1]).tolist(), run(mod, [-1]).tolist()) == ([1, 1], [-1])


def test_a_loop_is_built_again_until_its_state_has_one_type():
    seen = []

    def step(turn, state):
        seen.append(state[0].checked_type.is_static)
        return [relay.concatenate([state[0], state[0]], 0)]

    mod = built(lambda builder, x: loops.repeat(builder, 3, [x], step)[0], [1])
    assert seen == [True, False]
    assert_array_equal(run(mod, [4]), [4] * 8)


def test_the_module_has_the_prelude_only_if_it_needs_it():
    def powers(builder, x):
        done = loops.counted(builder, 3, [x], lambda _, state: ([state[0] * x], state))
        return done.stacked(0, 3)

    assert not built(lambda _, x: -x, [1]).type_definitions
    assert (mod := built(powers, [1])).type_definitions
    assert run(mod, [2]).tolist() == [[2], [4], [8]]


@pytest.mark.parametrize("shapes", [((3,), (3,)), ((3,), (2, 3, 4)), ((2, 1, 2, 3), (5, 3, 4))])
def test_matmul_follows_numpy(shapes):
    a, b = (np.random.default_rng(0).random(shape, "float32") for shape in shapes)
    assert_allclose(run(built(lambda _, x, y: matmul(x, y), *shapes), a, b), a @ b, rtol=1e-6)
