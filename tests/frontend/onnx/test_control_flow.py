"""If, Loop, Scan, sequences, optionals and functions, against ONNX Runtime."""

import numpy as np
import pytest

import relay_lite as relay
from relay_lite.frontend import from_onnx
from relay_lite.frontend.onnx import backend
from relay_lite.frontend.onnx.files import load_model
from relay_lite.frontend.onnx.runner import Runner
from tests.frontend.onnx.models import assert_matches_runtime, parsed
from tests.helpers import operator_names, random

LONG = pytest.mark.long
NO = np.array(False)


def feeds(*lengths, **others):
    return [{"x": random(n, 3), "count": np.array(n), **others} for n in lengths]


MODELS = {
    "branches of two shapes that capture": """
        (float[n, 3] x, int64 count) => (float[?, 3] y) <int64 two = {2}> {
          outer = Exp(x)
          is_long = Greater(count, two)
          chosen = If(is_long) <
            then_branch = a () => (t) { t = Concat<axis = 0>(outer, x) },
            else_branch = b () => (e) <float[1, 3] own = {1, 2, 3}> { e = Identity(own) }>
          y = Neg(chosen)
        }""",
    "a loop that grows its state, yields and stops early": """
        (float[n, 3] x, int64 count) => (grown, sums) <bool yes = {1}, int64 two = {2}> {
          outer = Tanh(x)
          grown, sums = Loop(count, yes, x) <body = body (int64 i, bool on, s) => (bool go, t, u) {
            go = Less(i, two)
            t = Concat<axis = 0>(s, outer)
            u = ReduceSum<keepdims = 0>(t)
          }>
        }""",
    "nested loops that capture from both levels": """
        (float[n, 3] x, int64 count) => (y, rows) {
          outer = Abs(x)
          y, rows = Loop(count, "", x) <body = a (int64 i, bool on, s) => (bool go, t, row) {
            go = Identity(on)
            row = Gather(outer, i)
            t = Loop(i, on, s) <body = b (int64 j, bool on2, v) => (bool go2, w) {
              go2 = Identity(on2)
              scaled = Mul(row, outer)
              w = Add(v, scaled)
            }>
          }>
        }""",
    "a while loop": """
        (float[n, 3] x, int64 count) => (left, y) <int64 zero = {0}, int64 one = {1}> {
          first = Greater(count, zero)
          left, y = Loop("", first, count, x) <
            body = a (int64 i, bool on, k, s) => (bool go, l, t) {
            l = Sub(k, one)
            go = Greater(l, zero)
            t = Sin(s)
          }>
        }""",
    "a sequence that a loop builds and others edit": """
        (float[n, 3] x, int64 count) => (joined, stacked, last, length, edited)
        <int64 back = {-1}, int64 zero = {0}, float[3] first = {1, 2, 3}> {
          empty = SequenceEmpty()
          rows = Loop(count, "", empty) <body = a (int64 i, bool on, s) => (bool go, t) {
            go = Identity(on)
            row = Gather(x, i)
            t = SequenceInsert(s, row)
          }>
          all = SequenceInsert(rows, first, zero)
          joined = ConcatFromSequence<axis = 0>(all)
          stacked = ConcatFromSequence<axis = -1, new_axis = 1>(all)
          last = SequenceAt(all, back)
          length = SequenceLength(all)
          edited = SequenceErase(all, zero)
        }""",
    "sizes that depend on values, within a loop and around it": """
        (float[n, 3] x, int64 count) => (y, total) <float zero = {0}, int64 none = {0}> {
          is_positive = Greater(x, zero)
          places = NonZero(is_positive)
          flipped = Transpose(places)
          picked = GatherND(x, flipped)
          y, total = Loop(count, "", picked, none) <
            body = a (int64 i, bool on, s, k) => (bool go, t, l) {
            go = Identity(on)
            mean = ReduceMean<keepdims = 0>(picked)
            is_low = Less(s, mean)
            low = Compress(s, is_low)
            size = Size(low)
            l = Add(k, size)
            t = Concat<axis = 0>(low, picked)
          }>
        }""",
    "splitting and mapping": """
        (float[n, 3] x, int64 count) => (rows, pairs, columns) <int64 two = {2}> {
          cut = SplitToSequence<keepdims = 0>(x)
          pairs = SplitToSequence(x, two)
          columns = SplitToSequence<axis = -1>(x)
          rows = SequenceMap(cut, x) <body = f (float[3] row, float[n, 3] all) => (float[n, 3] r) {
            r = Add(row, all)
          }>
        }""",
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[LONG] * (n % 3 != 1)) for n, name in enumerate(MODELS)]
)
def test_control_flow_matches_onnx_runtime(name):
    assert_matches_runtime(parsed(MODELS[name]), *feeds(1, 2, 7))


@pytest.mark.parametrize("name", MODELS)
def test_a_module_with_control_flow_survives_the_text_format(name):
    mod = relay.transform.InferType()(from_onnx(parsed(MODELS[name]))[0])
    relay.assert_structural_equal(relay.parse(mod.astext())["main"], mod["main"])


def test_sizes_that_depend_on_values_fold_like_named_ones():
    model = parsed("""
        (bool[n] mask) => (y) <int64 zero = {0}, int64 one = {1}> {
          first = NonZero(mask)
          again = NonZero(mask)
          shape = Shape(again)
          count = Gather(shape, one)
          ranks = Range(zero, count, one)
          y = Sub(first, ranks)
        }""")
    names = operator_names(from_onnx(model)[0]["main"])
    assert (names.count("argwhere"), {"shape_of", "arange"} & set(names)) == (1, set())
    assert_matches_runtime(model, {"mask": np.array([0, 1, 0, 1], bool)}, {"mask": NO[None]})


def test_a_loop_that_takes_no_turn_yields_empty_tensors():
    model = parsed(MODELS["nested loops that capture from both levels"])
    y, rows = backend.prepare(model).run({"x": (x := random(2, 3)), "count": np.array(-1)})
    assert (y == x).all() and rows.shape == (0, 3)


def test_what_a_loop_captures_is_computed_once():
    mod, _ = from_onnx(parsed(MODELS["a loop that grows its state, yields and stops early"]))
    functions = [x for x in relay.ir.analysis.nodes(mod["main"].body) if type(x) is relay.Function]
    assert "tanh" in operator_names(mod["main"])
    assert functions and not any("tanh" in operator_names(f) for f in functions)


@LONG
@pytest.mark.parametrize("directions", ["[0, 1]", "[1, 0]"])
def test_scan_along_any_axis_in_either_direction(directions):
    model = parsed(f"""
        (float[n, 3] x, float[3, m] z, float[3] start) => (total, a, b) {{
          total, a, b = Scan(start, x, z) <num_scan_inputs = 2, scan_input_axes = [0, -1],
            scan_input_directions = {directions}, scan_output_directions = {directions},
            scan_output_axes = [1, 0], body = f (s, p, q) => (t, u, v) {{
              v = Mul(p, q)
              t = Add(s, v)
              u = Neg(t)
            }}>
        }}""")
    given = [{"x": random(n, 3), "z": random(3, n, seed=1), "start": random(3)} for n in (1, 6)]
    assert_matches_runtime(model, *given)
    with pytest.raises(relay.RelayError, match="Scan node"):
        backend.prepare(model).run(given[1] | {"z": random(3, 7)})


def test_branches_of_two_ranks_need_a_session_or_a_shape():
    model = parsed("""
        (float[n, 3] x, int64 count) => (y) <int64 zero = {0}, int64 one = {1}> {
          shape = Shape(x)
          n = Gather(shape, zero)
          is_one = Equal(n, one)
          y = If(is_one) <
            then_branch = a () => (t) <int64[1] axes = {0}> { t = Squeeze(x, axes) },
            else_branch = b () => (e) { e = Identity(x) }>
        }""")
    assert_matches_runtime(model, *feeds(1, 2))
    with pytest.raises(NotImplementedError, match=r"If node 3: .*`shape=`.*ranks of both"):
        from_onnx(model)


def test_a_known_condition_and_a_known_length_leave_a_static_graph():
    model = parsed("""
        (float[4, 3] x) => (y) <bool yes = {1}, int64 back = {-2}> {
          rows = SplitToSequence(x)
          maybe = Optional(rows)
          has = OptionalHasElement(maybe)
          y = If(has) <
            then_branch = a () => (t) { all = OptionalGetElement(maybe) t = SequenceAt(all, back) },
            else_branch = b () => (e) { e = Identity(yes) }>
        }""")
    run = relay.compile(*from_onnx(model))
    assert run.exec_mode == "graph"
    assert (run(x := random(4, 3)).numpy() == x[2:3]).all()


@pytest.mark.parametrize("interpret", [True, False])
def test_sequences_and_optionals_go_in_and_out(interpret):
    model = parsed("""
        (seq(float[?]) items, optional(int64) at) => (seq(float[?]) same, optional(float[?]) item) {
          same = Identity(items)
          has = OptionalHasElement(at)
          item = If(has) <
            then_branch = a () => (t) {
              position = OptionalGetElement(at) picked = SequenceAt(items, position)
              t = Optional(picked)
            },
            else_branch = b () => (e) { e = Optional<type = float[?]>() }>
        }""")
    run, items = backend.prepare(model, interpret=interpret).run, [random(2), random(5)]
    same, item = run({"items": items, "at": np.array(-1)})
    assert [x.tolist() for x in same] == [x.tolist() for x in items]
    assert item.tolist() == items[1].tolist()
    assert tuple(run({"items": []})) == ([], None)
    with pytest.raises(IndexError, match="SequenceAt node"):
        run({"items": items, "at": np.array(2)})


FUNCTIONS = """
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Twice <slope> (a, low) => (c) {
      b = local.Once<alpha: float = @slope>(a, low)
      c = local.Once(b)
    }
    <domain: "local", opset_import: ["": 21]>
    Once <alpha: float = 0.5> (a, low) => (x) {
      b = LeakyRelu<alpha: float = @alpha>(a)
      x = Clip(b, low)
    }"""


def test_local_functions_take_attributes_defaults_and_missing_inputs():
    graph = "(float[3] x) => (y) <float low = {-0.5}> { y = local.Twice<slope = 0.25>(x, low) }"
    (y,) = backend.prepare(parsed(graph, FUNCTIONS)).run([np.float32([-8, -1, 2])])
    assert y.tolist() == [-0.25, -0.125, 2]


def test_a_function_that_calls_itself_is_refused():
    endless = '<domain: "local", opset_import: ["local": 1]> F (a) => (b) { b = local.F(a) }'
    with pytest.raises(NotImplementedError, match="nested more than"):
        from_onnx(parsed("(float[3] x) => (y) { y = local.F(x) }", endless))


def test_nodes_may_come_in_any_order():
    model = parsed(MODELS["branches of two shapes that capture"])
    wanted = from_onnx(model)[0]
    model.graph.node.reverse()
    relay.assert_structural_equal(from_onnx(model)[0], wanted)


def test_an_attribute_that_changes_within_a_run_is_refused():
    model = parsed("""
        (float[2, 3] x, int64 count) => (y) <int64[1] one = {1}> {
          y = Loop(count, "") <body = a (int64 i, bool on) => (bool go, t) {
            go = Identity(on)
            axes = Reshape(i, one)
            t = ReduceSum(x, axes)
          }>
        }""")
    with pytest.raises(NotImplementedError, match=r"ReduceSum node 2: its axes .* within a run"):
        backend.prepare(model)


def test_a_split_of_one_drops_the_axis_as_pytorch_expects():
    model = parsed("""
        (float[n, 3] x) => (rows, columns) <int64 one = {1}> {
          rows = SplitToSequence<keepdims = 0>(x, one)
          columns = SplitToSequence<keepdims = 0, axis = 1>(x, one)
        }""")
    assert_matches_runtime(model, {"x": random(2, 3)})


def test_any_number_of_lengths_splits_a_tensor_in_one_module():
    model = parsed("(float[n, 3] x, int64[k] sizes) => (y) { y = SplitToSequence(x, sizes) }")
    from_onnx(model)
    cuts = [{"x": random(6, 3), "sizes": np.int64(sizes)} for sizes in ([6], [1, 3, 0, 2])]
    assert_matches_runtime(model, *cuts)
    for sizes in ([1, 2], [7, -1]):
        with pytest.raises(relay.RelayError, match="SplitToSequence"):
            backend.prepare(model).run({"x": random(6, 3), "sizes": np.int64(sizes)})


def test_equal_parts_keep_their_length_so_repeat_interleave_is_one_module():
    model = parsed("""
        (int64[n] counts) => (y) {
          n = Shape(counts)
          ones = ConstantOfShape<value = int64[1] {1}>(n)
          parts = SplitToSequence(counts, ones)
          y = SequenceMap(parts) <body = f (int64[?] count) => (int64[?] r) {
            r = Expand(count, count)
          }>
        }""")
    (parts,) = backend.prepare(model, interpret=True).run({"counts": np.int64([2, 0, 1])})
    assert [part.tolist() for part in parts] == [[2, 2], [], [1]]
    from_onnx(model)


@pytest.mark.parametrize(
    "squeeze",
    [
        "y = Squeeze(x)",
        """n = Shape<end = 1>(x)
           is_one = Equal(n, one)
           y = If(is_one) <then_branch = a () => (t) { t = Squeeze(x, zero) },
                           else_branch = b () => (e) { e = Identity(x) }>""",
    ],
    ids=["no axes", "if"],
)
def test_a_rank_that_depends_on_a_size_compiles_for_each_rank(squeeze):
    constants = "<int64[1] zero = {0}, int64[1] one = {1}>"
    model, compiled = parsed(f"(float[n, 3] x) => (y) {constants} {{ {squeeze} }}"), []

    def prepare(mod):
        compiled.append(mod)
        return relay.create_executor(mod=mod).evaluate()

    runner = Runner(load_model(model), prepare)
    for x in (random(n, 3) for n in (4, 1, 0, 7, 1)):
        np.testing.assert_array_equal(runner.run({"x": x})[0], x.squeeze(), strict=True)
    assert len(compiled) == 2


UNSET = """
    total = ReduceSum<keepdims = 0>(%s)
    is_small = Less(total, limit)
    maybe = If(is_small) <then_branch = a () => (t) { t = Add(%s, x) },
                          else_branch = b () => (e) { e = Constant<value = float {0}>() }>"""


def test_a_tensor_may_be_left_unset_as_at_a_break():
    model = parsed(f"""
        (float[n] x) => (y) <int64 most = {{9}}, float limit = {{10}}> {{
          y = Loop(most, , x) <body = f (int64 i, bool go, float[n] s) => (is_small, next) {{
            {UNSET % ("s", "s")}
            next = If(is_small) <then_branch = c () => (u) {{ u = Abs(maybe) }},
                                 else_branch = d () => (v) {{ v = Identity(s) }}>
          }}>
        }}""")
    assert_matches_runtime(model, {"x": np.float32([1, 2])}, {"x": np.float32([20])})


def test_reading_a_tensor_that_was_left_unset_is_an_error():
    model = parsed(
        f"(float[n] x) => (y) <float limit = {{10}}> {{ {UNSET % ('x', 'x')} y = Neg(maybe) }}"
    )
    prepared = backend.prepare(model, interpret=True)
    assert prepared.run({"x": np.float32([1, 2])})[0].tolist() == [-2, -4]
    with pytest.raises(relay.RelayError, match="Neg node 3 needs a value that an If left unset"):
        prepared.run({"x": np.float32([20])})
