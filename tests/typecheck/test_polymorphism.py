"""Inference for the whole language, on programs written as text."""

import pytest

import relay_lite as relay
from relay_lite.typecheck import checker
from tests.helpers import list_module, parse, shown


@pytest.mark.parametrize(
    ("text", "signature"),
    [
        ("def @f[A](%x: A) { (%x, @id(1), @id(%x)) }", "fn [A](A) -> (A, int32, A)"),
        ("def @f(%x) { @g(%x) } def @g(%y: int8) { %y }", "fn (int8) -> int8"),
        (
            "def @f[A](%l: List[A]) { match (%l) { Cons(_, %t) => 1 + @f(%t), Nil => 0 } }",
            "fn [A](List[A]) -> int32",
        ),
        (
            "def @f[T](%x: T) { @g(%x) } def @g[U](%y: U) { if (True) { %y } else { @f(%y) } }",
            "fn [T](T) -> T",
        ),
        ("def @f() { @map(@id, @map(Some, Cons(1f, Nil))) }", "fn () -> List[Option[float32]]"),
        (
            "def @f(%g: fn [T](T) -> T) { (%g(1), %g(True)) } def @h() { @f(@id) }",
            "fn (fn [T](T) -> T) -> (int32, bool)",
        ),
        (
            "def @f() { let %r = ref(Nil); ref_write(%r, Cons(1, Nil)); %r }",
            "fn () -> ref(List[int32])",
        ),
        (
            "type Even[A] { End, E(A, Odd[A]) } type Odd[A] { O(A, Even[A]) }"
            "def @f() { E(1, O(2, End)) }",
            "fn () -> Even[int32]",
        ),
        (
            "type Nest[A] { Flat(A), Deep(Nest[(A, A)]) }"
            "def @f[A](%n: Nest[A]) -> int32 {"
            "  match (%n) { Flat(_) => 0, Deep(%m) => 1 + @f(%m) } }",
            "fn [A](Nest[A]) -> int32",
        ),
        (
            "def @twice(%x: Tensor[(n), int32]) { concatenate((%x, %x)) }"
            "def @f(%y: Tensor[(m), int32]) { (@twice([1, 2]), @twice(@twice(%y))) }",
            "fn (Tensor[(m), int32]) -> (Tensor[(4), int32], Tensor[(4 * m), int32])",
        ),
    ],
)
def test_inferred_signatures(text, signature):
    assert str(parse(text)["f"].checked_type) == signature


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def @f[A](%x: A) -> int32 { %x }", "result is A, but must be int32"),
        ("def @f[A](%x: A) { %x + %x }", "add: needs a tensor, not A"),
        (
            "let %f = fn (%x) { %x }; (%f(1), %f(True))",
            "argument 1 of %f is bool, but must be int32",
        ),
        (
            "Cons(1, Cons(True, Nil))",
            r"argument 2 of Cons is List\[bool\], but must be List\[int32\]",
        ),
        ("Nil", r"cannot infer .*List\[_\]"),
        ("def @f(%l: List) { %l }", r"List takes 1 type argument\(s\), but has 0"),
        ("def @f[A](%x: A[int32]) { %x }", "A is not a data type"),
        ("type T { C(Option[int8, int8]) }", "constructor C of T: Option takes 1 type argument"),
        ("match (1) { Nil => 0, _ => 1 }", "the value matched is int32, but must be List"),
        ("match (Some(1)) { Some => 0, None => 1 }", "Some has 1 fields, but the pattern has 0"),
        (
            "def @f(%a: Tensor[(n), int32], %b: Tensor[(n), int32]) { %a } @f([1], [1, 2])",
            r"argument 2 of @f is Tensor\[\(2\), int32\], but must be Tensor\[\(1\), int32\]",
        ),
    ],
)
def test_type_errors(text, message):
    with pytest.raises(TypeError, match=rf"^test.rly:1:\d+: .*{message}"):
        parse(text)


@pytest.mark.parametrize(
    "text",
    [
        "let %r = ref(Nil); ref_write(%r, Cons(1, Nil)); @hd(ref_read(%r)) + 1f",
        "let %r = ref(@id); ref_write(%r, fn (%x: int32) { %x + 1 }); ref_read(%r)(True)",
        """let %last = ref(None);
           let %swap = fn [T](%x: T) {
             let %old = ref_read(%last); ref_write(%last, Some(%x)); %old
           };
           %swap(1); %swap(True)""",
        """def @f[A](%x, %y: A, %c: bool) -> A {
             if (%c) { @f(%y, (1, 2), False).1 } else { 0 }; %x
           }""",
        """def @f[A](%x: A, %c: bool) {
             let %g: fn (int32, bool) -> _ = @f; if (%c) { %g(1, False) } else { %x }
           }""",
        "def @keep(%x) { %x } def @f[T](%y: T) { @keep(%y) }",
        "def @f(%g: fn [T](T) -> T) { %g(True) } @f(fn (%x: int32) { %x })",
    ],
)
def test_a_value_cannot_be_smuggled_into_another_type(text):
    with pytest.raises(TypeError):
        parse(text)


@pytest.mark.parametrize(
    ("patterns", "missing"),
    [
        (["(Cons(_, _), _)"], ["(Nil, _)"]),
        (["(Nil, _)", "(Cons(_, Nil), _)"], ["(Cons(_, Cons(_, _)), _)"]),
        (["(Nil, _)", "(_, None)"], ["(Cons(_, _), Some(_))"]),
        (
            ["(Cons(%x, _), Some(Some(_)))"],
            ["(Cons(_, _), Some(None))", "(Cons(_, _), None)", "(Nil, _)"],
        ),
        (["(Nil, None)", "%anything"], []),
        ([], ["_"]),
    ],
)
def test_match_coverage(patterns, missing):
    clauses = ", ".join(f"{pattern} => 0" for pattern in patterns)
    text = (
        "def @f(%v: (List[int32], Option[Option[bool]])) -> int32 { match? (%v) { "
        + clauses
        + " } }"
    )
    mod = parse(text)
    assert list(map(str, relay.analysis.unmatched_cases(mod["f"].body, mod))) == missing
    if missing:
        with pytest.raises(TypeError) as caught:
            parse(text.replace("match?", "match"))
        assert f"this match has no clause for {missing[0]}\n" in str(caught.value)


def test_kinds():
    mod, name, *_ = list_module()
    assert relay.analysis.check_kind(name(relay.scalar_type("int8")), mod) == relay.TypeKind.Type
    assert relay.analysis.check_kind(name, mod) == relay.TypeKind.AdtHandle
    with pytest.raises(TypeError, match="has kind ShapeVar, not Type"):
        relay.analysis.check_kind(relay.TupleType([relay.TypeVar("s", relay.TypeKind.ShapeVar)]))


def test_only_what_changed_is_inferred_again(monkeypatch):
    mod = parse("def @one() { 1 } def @main() { let %unused = 2; @one() }")
    checked, check = [], checker.Checker.check
    monkeypatch.setattr(
        checker.Checker, "check", lambda self: checked.append(self.function) or check(self)
    )
    result = relay.transform.DeadCodeElimination()(mod)
    assert len(checked) == 1 and result["one"] is mod["one"]

    result["one"] = relay.Function([], relay.const(1.5))
    with pytest.raises(TypeError, match="result is float32, but must be int32"):
        relay.transform.InferType()(result)


def test_a_constructor_passed_to_a_function_survives_the_pipeline():
    text = (
        "def @apply(%make: fn (int32) -> Option[int32]) { %make(3) } def @main() { @apply(Some) }"
    )
    fused, _ = relay.optimize(parse(text))
    assert repr(relay.create_executor(mod=fused).evaluate()()) == shown(text) == "Some(3)"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("def @k[A](%x: A) { fn [B](%y: B) { (%x, %y) } } @k(@k(1))(2).0(True)", "(1, True)"),
        ("if (False) { @id } else { fn (%x: int32) { -%x } }(1)", "-1"),
        (
            """def @use(%g: fn (int32, bool) -> int32) { %g(1, False) }
               def @f[A](%x: A, %c: bool) { if (%c) { @use(@f); %x } else { %x } }
               @f(True, True)""",
            "True",
        ),
        (
            """def @same(%x: Tensor[(n), int32]) { %x }
               def @g(%z: Tensor[(n), int32]) { @hd(@map(@same, Cons([1, 2], Nil))) }
               @g([1, 2, 3]) + [1, 2]""",
            "[2, 4]",
        ),
        (
            """def @f(%x: Tensor[(n), int32]) {
                 let %g = fn (%y: Tensor[(m), int32]) { %x }; %g([1, 2, 3])
               }
               @f([1, 2]) + [1, 2]""",
            "[2, 4]",
        ),
        ("let %g = fn (%y: Tensor[(m), int32]) { %y }; %g([1]) + %g([1, 2])", "[2, 3]"),
    ],
)
def test_names_of_types_and_of_dimensions_are_never_captured(text, value):
    assert shown(text) == value
    assert relay.structural_equal(relay.parse(parse(text).astext()), parse(text))


@pytest.mark.parametrize(
    "body",
    [
        "let %y: Tensor[(3), int32] = %x; shape_of(%y)",
        "fn () -> Tensor[(3), int32] { %x }()",
        "@second([1, 2, 3], %x)",
        "let %r = ref([1, 2, 3]); ref_write(%r, %x); ref_read(%r)",
        "@nth(Cons([1, 2, 3], Cons(%x, Nil)), 1)",
    ],
)
def test_a_dynamic_size_that_passed_for_a_static_one_is_checked_in_the_run(body):
    mod = parse(f"""
        def @second(%a: Tensor[(n), int32], %b: Tensor[(n), int32]) {{ %b }}
        def @main(%x: Tensor[(?), int32]) {{ {body} }}""")
    run = relay.create_executor(mod=mod).evaluate()
    assert run([4, 5, 6]).shape in ((3,), (1,))
    with pytest.raises(
        TypeError, match=r"shape \(2,\) in this run, but must be Tensor\[\((3|n.*n = 3)"
    ):
        run([4, 5])
