"""The normal forms, dead code and partial evaluation, which users run themselves."""

import pytest

import relay_lite as relay
from relay_lite import transform
from relay_lite.transform import analysis
from tests.helpers import parse, plain

TIDY = transform.Sequential([transform.PartialEvaluate(), transform.DeadCodeElimination(True)])


def assert_becomes(step, before, expected):
    """Compares the `main`s of two programs in text."""
    relay.assert_structural_equal(step(parse(before))["main"], parse(expected)["main"])


def test_a_normal_form_binds_everything_where_it_runs():
    assert_becomes(
        transform.ToANormalForm(),
        "def @main(%c: bool, %x: int32) { %0 = %x * 2; if (%c) { %0 } else { -%0 } }",
        """def @main(%c: bool, %x: int32) {
          let %two = 2; let %y = %x * %two;
          let %z = if (%c) { %y } else { let %w = -%y; %w }; %z }""",
    )


@pytest.mark.parametrize("kind", ["debug", "vm"])
def test_a_loop_in_normal_form_still_takes_no_stack(kind):
    mod = parse("def @main(%n: int32) -> int32 { if (%n == 0) { 7 } else { @main(%n - 1) } }")
    relay.set_recursion_limit(50)
    run = relay.create_executor(kind, transform.ToANormalForm()(mod))
    assert run.evaluate()(200).item() == 7


def test_graph_normal_form_keeps_effects():
    text = "def @main() { let %r = ref(1); let %u = ref_write(%r, 2); ref_read(%r) }"
    assert_becomes(transform.ToGraphNormalForm(), text, text)


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("(%x: int32) { let %a = @length(Cons(%x, Nil)); %x }", "(%x: int32) { %x }"),
        ("() { let %r = ref(1); let %u = ref_write(%r, 2); 3 }", "() { 3 }"),
        ("(%r: ref(int32)) { let %u = ref_write(%r, 2); 3 }", None),
        ("(%f: fn () -> int32) { let %a = %f(); 3 }", None),
        ("() { let %r = ref(1); let %s = (%r,); let %u = ref_write(%s.0, 2); ref_read(%r) }", None),
    ],
)
def test_dead_code_sees_through_calls_and_references(before, expected):
    expected = expected or before
    assert_becomes(transform.DeadCodeElimination(), f"def @main{before}", f"def @main{expected}")


def test_impurity_can_be_ignored():
    before = "def @main(%f: fn () -> int32) { let %a = %f(); 3 }"
    step = transform.DeadCodeElimination(ignore_impurity=True)
    assert_becomes(step, before, "def @main(%f: fn () -> int32) { 3 }")


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("let %r = ref(%x); ref_write(%r, ref_read(%r) + %x); ref_read(%r)", "%x + %x"),
        ("@foldl(fn (%a, %b) { %a * %b }, %x, Cons(2, Cons(1 + 2, Nil)))", "%x * 2 * 3"),
        ("@nth(@map(fn (%a: int32) { %a - %x }, Cons(5, Cons(6, Nil))), 1)", "6 - %x"),
        ("@compose(fn (%a: int32) { -%a }, fn (%a: int32) { %a + 1 })(%x)", "-(%x + 1)"),
        ("match (Some((%x, 2))) { Some((%a, %b)) => %a + %b, None => 0 }", "%x + 2"),
        ("if (1 < 2) { %x } else { -%x }", "%x"),
        ("@nth(Cons(1, Nil), %x)", None),
    ],
)
def test_partial_evaluation(before, expected):
    program = "def @main(%x: int32) {{ {} }}".format
    assert_becomes(TIDY, program(before), program(expected or before))


def test_partial_evaluation_forgets_what_a_branch_or_a_call_may_write():
    mod = parse("""
        def @bump(%r: ref(int32), %n: int32) -> () {
          if (%n > 0) { ref_write(%r, ref_read(%r) + 1); @bump(%r, %n - 1) } else { () } }
        def @main(%n: int32) {
          let %r = ref(0); let %s = ref(0);
          if (%n > 2) { ref_write(%s, 5) } else { () };
          let %a = ref_read(%s); ref_write(%r, 10); @bump(%r, %n); (%a, ref_read(%r)) }""")
    run = relay.create_executor(mod=TIDY(mod)).evaluate()
    assert (plain(run(3)), plain(run(1))) == ((5, 13), (0, 11))


def test_partial_evaluation_ends_where_the_program_does_not(monkeypatch):
    monkeypatch.setattr("relay_lite.transform.partial_eval._MOST_STEPS", 2000)
    text = """def @spin(%a: int32, %b: int32) -> int32 { @spin(%b, %a) }
        def @wrap(%f: fn () -> int32) -> int32 { @wrap(fn () { %f() + %f() }) }
        def @main() { @spin(1, 2) }"""
    mod = relay.parse(text)
    relay.assert_structural_equal(TIDY(mod)["main"], mod["main"])


def test_type_variables():
    a, b = relay.TypeVar("a"), relay.TypeVar("b")
    x = relay.Var("x", relay.TupleType([a, b]))
    for generic in relay.Function([x], x, None, [a]), relay.FuncType([a], b, [a]):
        assert analysis.all_type_vars(generic) == [a, b]
        assert analysis.bound_type_vars(generic) == [a]
        assert analysis.free_type_vars(generic) == [b]


def test_a_normal_form_binds_constants_from_left_to_right():
    bound = "let %a = 5; let %b = 6; let %c = negative(%b); let %d = %a - %c; %d"
    before = "def @main() { 5 - negative(6) }"
    assert_becomes(transform.ToANormalForm(), before, f"def @main() {{ {bound} }}")


def test_a_recursive_function_whose_variable_has_a_looser_type_is_partially_evaluated():
    mod = parse("""
    def @main(%count: int32) {
      let %f: fn (int32, Tensor[(?), int32]) -> Tensor[(?), int32] =
        fn (%k: int32, %x: Tensor[(n), int32]) -> Tensor[(n), int32] {
          if (%k > 0) { %f(%k - 1, %x + %x) } else { %x }
        };
      %f(%count, [1, 2])
    }""")
    run = relay.create_executor(mod=transform.PartialEvaluate()(mod)).evaluate()
    assert run(3).numpy().tolist() == [8, 16]


def test_such_a_function_may_share_a_node_with_the_code_after_it():
    mod = parse("""
    def @main(%count: int32) {
      %0 = %count + 1;
      let %f: fn (int32, Tensor[(?), int32]) -> Tensor[(?), int32] =
        fn (%k: int32, %x: Tensor[(n), int32]) -> Tensor[(n), int32] {
          if (%k > 0) { %f(%k - 1, %x + %0) } else { %x }
        };
      %f(%0, [1, 2])
    }""")
    run = relay.create_executor(mod=transform.PartialEvaluate()(mod)).evaluate()
    assert run(2).numpy().tolist() == [10, 11]
