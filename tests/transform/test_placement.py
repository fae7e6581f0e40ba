"""Device annotations, and the copies that they turn into."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import relay_lite as relay
from relay_lite import nn, transform
from tests.helpers import inferred, parse, random

HOST, OTHER, CUDA, OPENCL = relay.cpu(), relay.cpu(1), relay.cuda(), relay.opencl()
on, copy = relay.annotation.on_device, relay.device_copy
X, Y, Z = (relay.var(name, shape=(3,)) for name in "xyz")


def through(expr, *passes):
    with relay.PassContext(3):
        return relay.Sequential(passes)(relay.IRModule.from_expr(expr))["main"]


def copies(function):
    found = []
    relay.analysis.post_order_visit(
        function,
        lambda n: (
            isinstance(n, relay.Call)
            and n.op == relay.op.get("device_copy")
            and found.append((n.attrs.src_virtual_device, n.attrs.dst_virtual_device))
        ),
    )
    return found


def test_an_annotation_spreads_to_what_feeds_it_but_not_past_its_result():
    annotated = relay.exp(on(-relay.abs(X), CUDA))
    expected = relay.exp(copy(-relay.abs(X), CUDA, HOST))
    relay.assert_structural_equal(through(annotated, transform.PlanDevices()), inferred(expected))


@pytest.mark.parametrize(
    "annotated",
    [
        relay.exp(on(-X, CUDA, constrain_result=True)),
        relay.Let(v := relay.Var("v"), on(-X, CUDA), relay.exp(v)),
        on(relay.exp(-X), CUDA),
    ],
)
def test_an_annotation_whose_result_is_fixed_takes_its_users_along(annotated):
    assert copies(through(annotated, transform.PlanDevices())) == []
    assert copies(relay.optimize(annotated, ["llvm", "cuda"])[0]["main"]) == []


def test_planning_again_changes_nothing():
    mod = parse("""
        def @double(%v: Tensor[(3), float32]) { on_device(%v + %v, virtual_device="cpu:1") }
        def @main(%x: Tensor[(3), float32], %c: bool) {
          let %y = @double(on_device(exp(%x), virtual_device="cpu"));
          if (%c) { device_copy(%y, src_virtual_device="cpu:1", dst_virtual_device="opencl") }
          else { %x }
        }""")
    once = transform.PlanDevices(["llvm", "opencl"])(mod)
    assert (HOST, OTHER) in copies(once["main"])
    relay.assert_structural_equal(transform.PlanDevices()(once), once)
    assert relay.testing.assert_agree(mod, random(3), True).executors == ("interpreter", "vm")


@pytest.mark.parametrize("fallback", [None, HOST])
@pytest.mark.parametrize("second", [OTHER, OPENCL])
def test_an_input_that_two_devices_use_is_copied(second, fallback):
    a, b, c = (relay.var(name, shape=(5, 7)) for name in "abc")
    function = relay.Function([a, b, c], on(a + b, HOST) - on(b + c, second))
    with relay.PassContext(fallback_device=fallback):
        assert copies(relay.optimize(function)[0]["main"]) == [(HOST, second), (second, HOST)]
        exe = relay.compile(function, target=["llvm", "opencl"])
    x, y, z = random(3, 5, 7)
    assert_array_equal(exe(x, y, z), (x + y) - (y + z))


def test_a_weight_is_on_each_device_that_uses_it_and_is_never_copied_in_a_run():
    x, w = relay.var("x", shape=(4, 4)), relay.const(weight := np.round(random(4, 4)))
    exe = relay.compile(nn.dense(on(nn.dense(x, w), OPENCL), w), target=["llvm", "opencl"])
    assert (exe.devices, exe.copy_count) == ([HOST, OPENCL], 1)
    assert_array_equal(exe(np.eye(4)), weight.T @ weight.T)


def test_fusion_stops_at_a_device_and_nowhere_else():
    chain = relay.exp(-on(relay.abs(on(X + Y, OTHER)), OTHER))
    assert relay.compile(chain).kernel_count == 2
    assert relay.compile(relay.exp(relay.annotation.stop_fusion(-X))).kernel_count == 2


@pytest.mark.parametrize("fallback", [None, HOST])
def test_an_annotated_tuple_or_field_places_what_computes_it(fallback):
    vectors = [relay.const(np.ones(3))] * 4
    normalized = on(nn.batch_norm(relay.var("x", shape=(2, 3)), *vectors)[0], OTHER)
    with relay.PassContext(fallback_device=fallback):
        assert relay.compile(normalized).devices == [OTHER]
        pair = relay.compile(on(relay.Tuple([-X, relay.split(X, 3)[1]]), OTHER))([1, 2, 3])
    assert [(part.device, part.numpy().tolist()) for part in pair] == [
        (OTHER, [-1, -2, -3]),
        (OTHER, [2]),
    ]


@pytest.mark.parametrize("fallback", [None, HOST])
def test_no_annotation_is_silently_overruled(fallback):
    e, halves = relay.exp(X), relay.split(X, 3)
    a, b = relay.Var("a"), relay.Var("b")
    for conflicting in (
        on(halves[0], HOST) + on(halves[1], OTHER),
        on(e, HOST, True) + on(e, OTHER, True),
        relay.Let(a, on(e, HOST), relay.Let(b, on(e, OTHER), a + b)),
    ):
        with (
            relay.PassContext(fallback_device=fallback),
            pytest.raises(TypeError, match="for both"),
        ):
            relay.compile(conflicting)


@pytest.mark.parametrize("fallback", [None, HOST])
def test_each_field_of_a_result_stays_where_it_was_computed(fallback):
    with relay.PassContext(fallback_device=fallback):
        exe = relay.compile(relay.Tuple([on(-X, OTHER), on(relay.abs(Y), HOST), -Z]))
    assert ([part.device for part in exe(*random(3, 3))], exe.copy_count) == (
        [OTHER, HOST, HOST],
        0,
    )


def test_equal_calls_on_two_devices_stay_on_both():
    with relay.PassContext(fallback_device=HOST):
        exe = relay.compile(
            relay.Tuple([on(relay.ones((9999,), "int8"), d) for d in (HOST, OTHER)])
        )
    assert [(part.device, int(part.numpy().sum())) for part in exe()] == [
        (HOST, 9999),
        (OTHER, 9999),
    ]


def test_the_interpreter_passes_any_value_through_an_annotation():
    mod = parse("""def @main() {
        let %f = on_device(fn (%n: int32) { Cons(%n, Nil) }, virtual_device="cuda");
        device_copy((@hd(%f(4)), ((),)), src_virtual_device="cuda", dst_virtual_device="opencl:3").0
    }""")
    assert relay.create_executor(mod=mod).evaluate()().item() == 4
    relay.assert_structural_equal(relay.parse(mod.astext()), mod)


@pytest.mark.compat
def test_relays_own_spelling_of_a_device_is_read():
    device = {
        "type_key": "VirtualDevice",
        "attrs": {"device_type_int": "4", "virtual_device_id": "1"},
    }
    table = [
        {"type_key": "Map", "keys": ["VirtualDevice"], "data": [1]},
        {"type_key": "Array", "data": [2]},
    ]
    text = "def @main(%x: int32) { on_device(%x, virtual_device=meta[VirtualDevice][0]) }"
    mod = relay.parse(f"{text}\n#[metadata]\n{json.dumps({'root': 0, 'nodes': [*table, device]})}")
    assert mod["main"].body.attrs.virtual_device == relay.opencl(1)
