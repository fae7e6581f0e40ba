"""A function that asks for another compiler is never compiled by ours."""

import pytest

import relay_lite as relay
from relay_lite.errors import UnsupportedError
from tests.helpers import parse

PROGRAMS = {
    "global": """
        def @f(%x: int32, Compiler="mine", Inline=1) { %x + 1 }
        def @main(%x: int32) { @f(%x) }""",
    "local": """
        def @main(%x: int32) { (fn(%y: int32, Compiler="mine", Primitive=1) { %y + 1 })(%x) }""",
    "bound": """
        def @main(%x: int32) { let %f = fn(%y: int32, Compiler="mine") { %y + 1 }; %f(%x) }""",
}


@pytest.mark.parametrize("text", PROGRAMS.values(), ids=PROGRAMS)
def test_a_function_for_another_compiler_is_interpreted_but_not_compiled(text):
    mod = relay.transform.DefuseOps()(relay.transform.Inline()(parse(text)))
    assert relay.create_executor("debug", mod).evaluate()(1).item() == 2
    for compile in (
        *(relay.compile, relay.build, relay.optimize, relay.vm.compile),
        lambda mod: relay.compile(relay.transform.PartialEvaluate()(mod)),
        lambda mod: relay.create_executor("graph", mod).evaluate(),
        lambda mod: relay.create_executor("vm", mod).evaluate(),
    ):
        with pytest.raises(UnsupportedError, match="Compiler='mine', but there is no such"):
            compile(mod)


def test_one_that_is_not_reached_or_asks_for_the_default_is_no_obstacle():
    mod = parse("""
        def @unused(%x: int32, Compiler="mine") { %x }
        def @main(%x: int32, Compiler="default") { %x + 1 }""")
    assert relay.compile(mod)(1).item() == 2
