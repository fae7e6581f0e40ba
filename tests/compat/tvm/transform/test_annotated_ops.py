"""Relay's first rule for device annotations, and the storage ids and graph JSON that follow."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import relay_lite as relay
from relay_lite import nn, transform
from tests.helpers import inferred, random
from tests.transform.test_placement import (
    CUDA,
    HOST,
    OPENCL,
    OTHER,
    X,
    Y,
    Z,
    copy,
    on,
    through,
)


def assert_rewrites(annotated, fallback, expected):
    result = through(annotated, transform.RewriteAnnotatedOps(fallback.device_type))
    relay.assert_structural_equal(result, inferred(expected))


def devices_of(lib):
    return json.loads(lib.graph_json)["attrs"].get("device_index", [None, None])[1]


def test_each_edge_out_of_an_annotated_call_gets_its_own_copy():
    total = X + Y
    assert_rewrites(
        relay.Tuple([on(total, CUDA) - Z, on(total, CUDA) - Z]),
        HOST,
        relay.Tuple([copy(total, CUDA, HOST) - Z, copy(total, CUDA, HOST) - Z]),
    )


def test_a_copy_goes_between_two_annotations_and_none_after_the_result():
    assert_rewrites(on(on(X + Y, HOST) - Z, CUDA), HOST, copy(X + Y, HOST, CUDA) - Z)


@pytest.mark.parametrize("annotated", [on(on(X + Y, CUDA) - Z, CUDA), X + Y - Z])
def test_one_device_throughout_leaves_no_trace(annotated):
    assert_rewrites(annotated, HOST, X + Y - Z)


def test_the_parts_of_an_annotated_split_are_copied_one_by_one():
    parts = relay.split(relay.var("x", shape=(3, 3, 4)), 3)
    annotated = relay.TupleWrapper(on(parts.astuple(), CUDA), 3)
    assert_rewrites(
        annotated[0] - annotated[1], HOST, copy(parts[0], CUDA, HOST) - copy(parts[1], CUDA, HOST)
    )


def test_two_annotations_on_one_call_are_an_error():
    total = X + Y
    both = on(total, CUDA) - on(total, OPENCL)
    for step in (transform.RewriteAnnotatedOps(1), transform.PlanDevices()):
        with pytest.raises(TypeError, match=r"annotated for both cuda\(0\) and opencl\(0\)"):
            through(both, step)


IMAGES = [relay.var(name, shape=(1, 64, 56, 56)) for name in ("first", "second")]
FILTERS = relay.var("filters", shape=(64, 64, 3, 3))


def convolutions(after_each, after_sum, after_last):
    def layer(x):
        return nn.conv2d(x, FILTERS, channels=64, kernel_size=(3, 3), padding=(1, 1))

    total = after_each(layer(IMAGES[0])) + after_each(layer(IMAGES[1]))
    return relay.Function([*IMAGES, FILTERS], after_last(layer(after_sum(total))))


ANNOTATED = convolutions(lambda e: on(e, CUDA), lambda e: on(e, HOST), lambda e: on(e, CUDA))
COPIED = convolutions(lambda e: copy(e, CUDA, HOST), lambda e: copy(e, HOST, CUDA), lambda e: e)


def test_convolutions_annotated_one_by_one():
    assert_rewrites(ANNOTATED, relay.device(3), COPIED)


def test_convolutions_annotated_by_a_visitor():
    class AnnotateConvolutions(relay.ExprMutator):
        def visit_call(self, call):
            rebuilt = super().visit_call(call)
            return on(rebuilt, CUDA) if call.op == relay.op.get("nn.conv2d") else rebuilt

    plain = through(convolutions(*[lambda e: e] * 3), transform.RewriteAnnotatedOps(3))
    assert_rewrites(AnnotateConvolutions().visit(plain), HOST, COPIED)


def test_ten_tensors_share_eight_storage_ids():
    twice = transform.RewriteAnnotatedOps(3), transform.RewriteAnnotatedOps(3)
    plan = relay.backend.GraphPlanMemory(through(ANNOTATED, *twice, transform.FuseOps(2)))
    ids, types = ([n.value for entry in plan.values() for n in entry[side]] for side in (0, 1))
    assert ids == [0, 1, 2, 3, 4, 3, 5, 6, 3, 7]
    assert types == [2, 2, 2, 2, 1, 2, 1, 1, 2, 2]


def test_storage_is_reused_only_within_a_factor_of_16():
    def ids(size):
        small = relay.sum(-relay.var("x", shape=(size,)))
        plan = relay.backend.GraphPlanMemory(through(-small, transform.FuseOps(0)))
        return [entry[0][0] for entry in plan.values()], {entry[1][0] for entry in plan.values()}

    assert (ids(16), ids(17)) == (([0, 1, 2, 1], {0}), ([0, 1, 2, 3], {0}))
    with pytest.raises(ValueError, match="only a fused function"):
        relay.backend.GraphPlanMemory(inferred(X + Y))


ROW, SQUARE = relay.var("row", shape=(1, 10)), relay.var("square", shape=(10, 10))


def diamond(**wraps):
    def step(name, e):
        return wraps.get(name, lambda same: same)(e)

    total = step("add", ROW + SQUARE)
    root = step("sqrt", relay.sqrt(step("before_sqrt", total)))
    difference = step("subtract", root - step("log", relay.log(total)))
    return relay.Function([ROW, SQUARE], step("exp", relay.exp(difference)))


def diamond_cases(d):
    """The annotated graph, the fallback that rewrites it, the result, and each entry's device."""
    n = d.device_type

    def there(e):
        return on(e, d)

    def up(e):
        return copy(e, HOST, d)

    def down(e):
        return copy(e, d, HOST)

    everywhere = dict.fromkeys(["add", "sqrt", "log", "subtract", "exp"], there)
    return {
        "two calls": (
            diamond(sqrt=there, exp=there),
            HOST,
            diamond(before_sqrt=up, sqrt=down, subtract=up),
            [1, 1, 1, n, n, 1, 1, n, n],
        ),
        "all": (diamond(**everywhere), HOST, diamond(), None),
        "all but one": (
            diamond(exp=lambda e: on(e, HOST)),
            d,
            diamond(subtract=down),
            [n, n, n, 1, 1],
        ),
        "none": (diamond(), HOST, diamond(), None),
    }


def check_build(function, target, opt_level, fallback, expected_devices, values):
    """Checks the graph, and runs it unless it needs a GPU."""
    device = relay.device(target)
    with relay.build_config(opt_level=opt_level, fallback_device=fallback):
        graph, lib, params = relay.build(
            function, {"cpu": "llvm", target.split()[0]: target}, params=values
        )
    assert devices_of(lib) == expected_devices
    assert json.loads(graph) == json.loads(lib.get_graph_json())
    if device != CUDA:
        module = relay.contrib.graph_executor.create(graph, lib, [HOST, device])
        module.set_input(**params)
        module.run()
        assert_allclose(
            module.get_output(0).asnumpy(), relay.evaluate(function)(**values), rtol=1e-5, atol=1e-5
        )


TARGETS = ["cuda", "opencl", "opencl -device=intel_graphics -max_num_threads=256 -model=unknown"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", diamond_cases(CUDA))
def test_a_diamond_across_two_devices(name, target):
    annotated, fallback, expected, devices = diamond_cases(relay.device(target))[name]
    assert_rewrites(annotated, fallback, expected)
    values = {"row": np.abs(random(1, 10)) + 0.1, "square": np.abs(random(10, 10))}
    check_build(inferred(expected), target, 1, None if name == "none" else HOST, devices, values)
    check_build(annotated, target, 1, fallback, devices, values)


@pytest.mark.parametrize("target", TARGETS)
def test_a_branch_that_no_copy_follows_is_on_its_users_device(target):
    d, (a, b, c, e) = relay.device(target), (relay.var(name, shape=(10, 10)) for name in "abce")
    expected = relay.Function([a, b, c, e], a + b - copy(c * e, HOST, d))
    assert_rewrites(on(on(a + b, d) - on(c * e, HOST), d), d, expected)
    n, values = d.device_type, dict(zip("abce", random(4, 10, 10), strict=True))
    check_build(expected, target, 0, HOST, [n, n, n, 1, 1, 1, n, n], values)


def test_an_annotation_spreads_unless_there_is_a_fallback():
    annotated = relay.exp(on(-relay.abs(X), CUDA))
    assert devices_of(relay.build(annotated, ["llvm", "cuda"])) == [2, 2, 1, 1]
    with relay.PassContext(fallback_device="cpu"):
        assert devices_of(relay.build(annotated, ["llvm", "cuda"])) == [1, 1, 2, 2, 1, 1]


def test_with_a_fallback_an_annotated_call_takes_its_whole_body_and_no_argument():
    v = relay.var("v", shape=(3,))
    call = relay.Function([v], nn.softmax(relay.sum(v) * v))(relay.exp(X))
    with relay.PassContext(0, fallback_device=HOST):
        assert devices_of(relay.build(-on(call, CUDA), ["llvm", "cuda"])) == [
            1,
            1,
            2,
            2,
            2,
            2,
            1,
            1,
        ]
        assert relay.compile(on(relay.annotation.stop_fusion(-X), OTHER)).devices == [OTHER]


def test_the_graph_json_has_a_constant_for_each_device_that_uses_it():
    w = relay.const(random(3))
    lib = relay.build(on(X * w, CUDA) + w, ["llvm", "cuda"])
    assert [node["name"] for node in json.loads(lib.graph_json)["nodes"]][1::3] == ["p0", "p1"]
    assert devices_of(lib) == [2, 2, 2, 1, 1, 1]


def test_the_graph_json_of_one_device():
    v, weight = relay.var("v", shape=(1, 6)), random(4, 6)
    with relay.PassContext(0):
        lib = relay.build(-relay.reshape(-nn.dense(v, relay.const(weight)), (2, 2)))
    graph = json.loads(lib.graph_json)
    prefix = "tvmgen_default_fused_"
    names = [
        "v",
        "p0",
        f"{prefix}nn_dense",
        f"{prefix}negative",
        "reshape_nop",
        f"{prefix}negative_1",
    ]
    assert [node["name"] for node in graph["nodes"]] == names
    assert graph["nodes"][2]["inputs"] == [[0, 0, 0], [1, 0, 0]]
    assert graph["nodes"][4]["attrs"] == {
        "func_name": "__nop",
        "num_inputs": "1",
        "num_outputs": "1",
        "flatten_data": "0",
    }
    assert (graph["arg_nodes"], graph["heads"], graph["node_row_ptr"]) == (
        [0, 1],
        [[5, 0, 0]],
        [*range(7)],
    )
    assert graph["attrs"] == {
        "shape": ["list_shape", [[1, 6], [4, 6], [1, 4], [1, 4], [2, 2], [2, 2]]],
        "dltype": ["list_str", ["float32"] * 6],
        "storage_id": ["list_int", [0, 1, 2, 3, 3, 2]],
    }
    assert_array_equal(lib.params["p0"], weight)
    with pytest.raises(ValueError, match=r"'p0' must be Tensor\[\(4, 6\)"):
        relay.GraphModule(lib["default"](HOST)).set_input(p0=weight.T)
    with pytest.raises(ValueError, match="not the one that was built"):
        relay.contrib.graph_executor.create("{}", lib, HOST)
