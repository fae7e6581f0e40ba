import numpy as np
import pytest
from numpy.testing import assert_array_equal

import relay_lite as relay
from relay_lite.runtime import container
from tests.helpers import parse, random

DEFINITIONS = """
let %l = Cons(1, Cons(2, Cons(3, Nil)));
let %minus = fn (%a: int32, %b: int32) { %a - %b };
let %double = fn (%a: int32) { %a * 2 };
let %running = fn (%total: int32, %item: int32) { (%total + %item, %total) };
let %countdown = fn (%n: int32) { if (%n > 0) { Some((%n - 1, %n)) } else { None } };
let %tree = Rose(1, Cons(Rose(2, Cons(Rose(3, Nil), Nil)), Cons(Rose(4, Nil), Nil)));
let %two = succ(succ(zero));
"""
CASES = {
    "@id(5)": 5,
    "@compose(%double, fn (%a: int32) { %a + 1 })(3)": 8,
    "@flip(%minus)(1, 10)": 9,
    "(@iterate(%double, 4)(1), @iterate(%double, 0)(1))": (16, 1),
    "(@hd(%l), @tl(%l), @nth(%l, 2))": (1, [2, 3], 3),
    "@update(%l, 1, 9)": [1, 9, 3],
    "(@length(%l), @sum(%l), @sum(Nil))": (3, 6, 0),
    "@map(%double, %l)": [2, 4, 6],
    "@filter(fn (%a) { %a != 2 }, %l)": [1, 3],
    "(@foldl(%minus, 0, %l), @foldr(%minus, 10, %l), @foldr1(%minus, %l))": (-6, -8, 2),
    "@concat(%l, @rev(%l))": [1, 2, 3, 3, 2, 1],
    "@zip(%l, @tl(%l))": [(1, 2), (2, 3)],
    "@map_accumr(%running, 0, %l)": (6, [5, 3, 0]),
    "@map_accuml(%running, 0, %l)": (6, [3, 1, 0]),
    "(@unfoldr(%countdown, 3), @unfoldl(%countdown, 3))": ([3, 2, 1], [1, 2, 3]),
    "@size(%tree)": 4,
    "@tmap(%double, %tree)": (
        "Rose(2, Cons(Rose(4, Cons(Rose(6, Nil), Nil)), Cons(Rose(8, Nil), Nil)))"
    ),
    "(@nat_double(%two), @nat_add(%two, succ(zero)))": (
        "succ(succ(succ(succ(zero))))",
        "succ(succ(succ(zero)))",
    ),
    "(@nat_nth(%l, %two), @nat_update(%l, succ(zero), 9))": (3, [9, 3]),
    "@nat_iterate(%double, %two)(3)": 12,
}


def as_python(value):
    if isinstance(value, relay.NDArray):
        return value.item()
    if isinstance(value, container.ADT):
        return tuple(map(as_python, value))
    if value.constructor.belong_to.name_hint == "List":
        return list(map(as_python, relay.Prelude().from_list_value(value)))
    return repr(value)


@pytest.mark.parametrize("text", CASES)
def test_function(text):
    assert (
        as_python(relay.create_executor(mod=parse(DEFINITIONS + text)).evaluate()()) == CASES[text]
    )


def test_every_function_is_tested():
    assert [var for var in parse("").functions if f"{var}(" not in "".join(CASES)] == []


def test_values_pass_through_the_preludes_identity():
    mod = relay.IRModule()
    prelude = relay.prelude.Prelude(mod)
    _, cons, nil = prelude.mod.get_type("List")
    identity = relay.create_executor(mod=mod).evaluate(prelude.id)
    rows = [relay.nd.array(random(1, 10, seed=seed)) for seed in range(10)]
    empty = relay.ConstructorValue(nil.tag, [], nil)

    assert (identity(empty).tag, len(identity(empty).fields)) == (nil.tag, 0)
    one = identity(relay.ConstructorValue(cons.tag, [rows[0], empty], cons))
    assert (one.tag, one.fields[1].tag) == (cons.tag, nil.tag)
    assert isinstance(one.fields[1], relay.ConstructorValue)
    assert_array_equal(one.fields[0].numpy(), rows[0].numpy())
    assert_array_equal(identity(relay.RefValue(rows[1])).value.numpy(), rows[1].numpy())
    assert_array_equal(list(identity(container.tuple_object(rows))), rows)


def test_python_lists_go_in_and_out():
    p = relay.Prelude()
    x = relay.var("x", shape=(2,))
    doubled = relay.evaluate(p.map(relay.Function([x], x * 2), p.list_expr([[1.0, 2.0]])), p.mod)
    assert_array_equal(p.from_list_value(doubled), [[2, 4]])
    assert relay.evaluate(p.sum, p.mod)(p.to_list_value(np.arange(5))).item() == 10
    assert relay.evaluate(p.length, p.mod)(p.to_list_value([])).item() == 0
    with pytest.raises(TypeError, match="must be int32"):
        relay.evaluate(p.rev, p.mod)(p.to_list_value([1, 2.5]))
    with pytest.raises(ValueError, match=r"expected a List, got Some\(1\)"):
        p.from_list_value(relay.evaluate(p.Some(relay.const(1)), p.mod))


def test_the_prelude_can_be_added_twice_but_replaces_nothing():
    mod = relay.Prelude().mod
    assert relay.Prelude(relay.parse(mod.astext())).none.name_hint == "None"
    own = relay.parse("def @sum() { 0 }")
    with pytest.raises(ValueError, match="own @sum would be replaced"):
        relay.Prelude(own)
    assert len(own.functions) == 1
    with pytest.raises(AttributeError, match="did you mean foldl"):
        _ = relay.Prelude().foldll
