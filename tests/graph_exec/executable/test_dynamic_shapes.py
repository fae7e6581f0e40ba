"""Programs that are compiled once, and run at many sizes."""

import itertools
import pickle

import numpy as np
import pytest

import relay_lite as relay
from relay_lite import nn
from relay_lite.graph_exec.backends import interface
from relay_lite.graph_exec.backends.cpu import jit
from relay_lite.graph_exec.executable.graph import REMEMBERED_SHAPES
from relay_lite.graph_exec.plan.formulas import evaluator
from relay_lite.graph_exec.vm.native.layout import State
from relay_lite.ir import dims
from relay_lite.ops.slicing import sliced
from relay_lite.testing.oracle.reference import Reference
from tests.helpers import parse, random, type_of

W, KERNEL = relay.const(random(70, 24)), relay.const(random(20, 3, 3, 3))
EDGES = (0, 1, 2, 13, 64, 131)

# Each with the shapes of its parameters, and the sizes to try for each name.
PROGRAMS = {
    "broadcast": (lambda x, y: x * y + x, ["a b", "c d"], (0, 1, 67)),
    "dense": (lambda x: nn.relu(nn.dense(x, W)), ["a b 24"], EDGES),
    "product": (nn.matmul, ["a b", "b c"], (0, 1, 13, 131)),
    "long product": (nn.dense, ["7 a", "5 a"], (1024, 1025, 7000)),
    "batches": (nn.batch_matmul, ["a 5 b", "c 9 b"], (1, 3)),
    "softmax": (lambda x: nn.softmax(x * x), ["3 a"], (*EDGES, 2048, 2049)),
    "reductions": (
        lambda x: relay.Tuple([relay.sum(x, 0), relay.mean(x), relay.argmax(x, 1)]),
        ["a b"],
        (*EDGES, 2500),
    ),
    "convolution": (
        lambda x: nn.max_pool2d(nn.conv2d(x, KERNEL, strides=2), 2, padding=1),
        ["a 3 b 9"],
        (0, 1, 2, 3, 14),
    ),
    "depthwise multiplier": (
        lambda x: nn.conv2d(x, KERNEL, groups=20, channels=60),
        ["1 a 4 4"],
        (20, 60),
    ),
    "movement": (
        lambda x, y: relay.reshape(relay.concatenate([relay.transpose(x), y], 0), [-1, 2]),
        ["4 a", "b 4"],
        EDGES,
    ),
    "slices": (
        lambda x: nn.pad(
            relay.strided_slice(x, [-2, 1], [-99, -1], [-2, 1]), [(1, 0), (0, 2)], 0, "reflect"
        ),
        ["a b"],
        (0, 3, 4, 5, 70),
    ),
    "split": (lambda x: relay.split(x, 2, 1).astuple(), ["a b"], EDGES),
    "by name": (
        lambda x: relay.reshape(x, ["b", 2, "a"]) + relay.ones(["a"], "float32"),
        ["a 2 b"],
        (0, 1, 19),
    ),
}


def held_to_the_interpreter(run, mod, *args):
    assert Reference(mod, args).objection_to(run, may_drop_failures=False) is None


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("way", ["llvm", "opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_one_compile_serves_every_size(name, way, monkeypatch):
    build, shapes, sizes = PROGRAMS[name]
    shapes = [[int(n) if n.isdigit() else n for n in shape.split()] for shape in shapes]
    params = [relay.var(f"x{n}", shape=shape) for n, shape in enumerate(shapes)]
    mod = relay.IRModule.from_expr(relay.Function(params, build(*params)))
    run = relay.compile(mod, target=way, exec_mode="graph")
    relay.compile(parse("def @main() { 1 }"), exec_mode="compiled")()  # The runtime is now loaded.
    monkeypatch.delattr(jit, "compile_object")
    names = sorted({n for shape in shapes for n in shape if isinstance(n, str)})
    for values in itertools.product(sizes, repeat=len(names)):
        given = dict(zip(names, values, strict=True))
        args = [random(*(given.get(n, n) for n in shape)) for shape in shapes]
        if sum(arg.size for arg in args) < 400_000:
            held_to_the_interpreter(run, mod, *args)


@pytest.mark.parametrize("mode", [None, "bytecode", "compiled"])
@pytest.mark.parametrize(
    ("body", "x", "y"),
    [
        ("%x + %y", (2, 3), (2, 4)),
        ("nn.dense(%x, %y)", (2, 3), (2, 4)),
        ("concatenate((%x, %y))", (2, 3), (2, 4)),
        ("reshape(%x, newshape=[4, -1])", (2, 3), (0, 0)),
        ("max(%y, axis=[0])", (2, 3), (0, 4)),
        ("squeeze(%x, axis=[0])", (2, 3), (0, 0)),
        ("dyn.reshape(%x, shape_of(%y) - 1)", (2, 3), (0, 0)),
        ("dyn.broadcast_to(%x, shape_of(%y))", (2, 3), (2, 4)),
        ("let %z: Tensor[(2, 2), float32] = %x; %z", (2, 3), (0, 0)),
        (
            "fn (%a: Tensor[(n, m), float32], %b: Tensor[(n, m), float32]) { 1 }(%x, %y)",
            (2, 3),
            (2, 1),
        ),
    ],
)
def test_a_shape_error_reads_as_the_interpreters_does(mode, body, x, y):
    mod = parse(f"def @main(%x: Tensor[(?, ?), float32], %y: Tensor[(?, ?), float32]) {{ {body} }}")
    messages = []
    for run in (relay.create_executor(mod=mod).evaluate(), relay.compile(mod, exec_mode=mode)):
        with pytest.raises(TypeError) as caught:
            run(random(*x), random(*y))
        messages.append(str(caught.value))
    assert messages[0].startswith(messages[1])


@pytest.mark.parametrize("mode", ["bytecode", "compiled"])
def test_shapes_that_depend_on_values(mode):
    x, a, b, c = relay.var("x", shape=(relay.Any(), 4)), *(relay.var(n, "int64") for n in "abc")

    def vector(*scalars):
        return relay.concatenate([relay.reshape(n, [1]) for n in scalars], 0)

    for body in (
        relay.arange(a, b, c, "int64") * 2,
        relay.argwhere(x > a.astype("float32")),
        relay.reshape(x, vector(a, b)) * 2,
        relay.strided_slice(x, vector(a, c), vector(b, b), vector(c, a)) * 2,
        relay.broadcast_to(x, vector(a, b, relay.const(4, "int64"))),
    ):
        mod = relay.IRModule.from_expr(relay.Function([x, a, b, c], body))
        run = relay.compile(mod, exec_mode=mode)
        for values in itertools.product((-2, -1, 0, 1, 3), (-9, -1, 0, 3, 4), (-1, 0, 2)):
            held_to_the_interpreter(run, mod, random(3, 4), *values)


def test_shapes_that_cannot_fit_are_an_error_only_where_they_run():
    run = relay.compile(
        parse("""
      def @add(%x: Tensor[(?), int32]) { %x + [1, 2] }
      def @main(%x: Tensor[(3), int32], %c: bool) { if (%c) { sum(@add(%x)) } else { 7 } }""")
    )
    assert run([1, 2, 3], False).item() == 7
    with pytest.raises(TypeError, match=r"add: shapes \(3,\) and \(2,\) do not broadcast"):
        run([1, 2, 3], True)


@pytest.mark.parametrize("layer", ["nn.dense(%x, [[1f], [2f]])", "nn.softmax(%x)", "cumsum(%x)"])
def test_an_empty_result_may_be_reshaped_to_named_dimensions(layer):
    text = f"""def @main(%x: Tensor[(0, 1), float32], %like: Tensor[(n), float32]) {{
      reshape({layer}, newshape=[2, {{n - 3}}], allowzero=True) }}"""
    assert relay.compile(parse(text))(random(0, 1), random(3)).shape == (2, 0)


@pytest.mark.parametrize("mode", ["bytecode", "compiled"])
def test_a_constant_takes_a_shape_that_the_run_decides(mode):
    text = "def @main(%s: Tensor[(2), int64]) { dyn.reshape([1, 2, 3, 4], %s) }"
    assert relay.compile(parse(text), exec_mode=mode)([-1, 2]).numpy().tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("mode", [None, "bytecode", "compiled"])
def test_a_dimension_is_checked_where_no_expression_has_it_in_its_type(mode):
    def load(text):
        mod = relay.parse(text)
        kind = "vm" if mode else "debug"
        return mod, relay.create_executor(kind, mod, exec_mode=mode).evaluate()

    mod, run = load("""type T { C(Tensor[(?), float32]) }
      def @main(%t: T) { match (%t) { C(%x: Tensor[(100), float32]) => sum(%x) } }""")
    with pytest.raises(TypeError, match=r"%x has shape \(1,\) in this run"):
        run(relay.ConstructorValue(mod.get_type("T")[1].tag, [random(1)]))

    total, apply = load("""def @main() {
      (fn (%x: Tensor[(100), float32]) { sum(%x) },
       fn [A](%h: fn (A) -> A, %g: fn (A) -> float32, %x: A) { %g(%h(%x)) }) }""")[1]()
    _, any_size = load("def @main(%x: Tensor[(?), float32]) { %x }")
    assert apply(any_size, total, np.ones(100, "float32")).item() == 100
    with pytest.raises(TypeError, match=r"has shape \(1,\)"):
        apply(any_size, total, random(1))


def test_arithmetic_on_shapes_leaves_no_kernel():
    x = relay.var("x", shape=("batch", "seq", 8))
    sizes = relay.shape_of(x, "int64")
    rows = relay.take(sizes, relay.const([0])) * relay.take(sizes, relay.const([1]))
    flat = relay.reshape(
        relay.exp(x), relay.concatenate([rows, relay.const([8], "int64")], 0), True
    )
    run = relay.compile(relay.Function([x], nn.relu(flat)))
    assert run.kernel_count == 1 and run(random(2, 5, 8)).shape == (10, 8)


STRAIGHT = """
  def @twice(%v: Tensor[(k, 2), float32]) { %v + %v }
  def @main(%pair: (Tensor[(n, 2), float32], float32), %y: Tensor[(?, ?), float32],
            %unused: Tensor[(2 * n + 1), int8]) {
    (@twice(%y) * (%pair.1 + 1f), (%pair.0, %pair.0), [1, 2], shape_of(%y), %y + %pair.0)
  }"""


def test_a_straight_line_skips_the_vm_whatever_it_takes_and_gives():
    mod = parse(STRAIGHT)
    run = relay.compile(mod)
    assert run.exec_mode == "graph"
    for n, rows in (3, 3), (1, 4), (0, 0), (3, 3), (2, 3):
        args = (random(n, 2), 1.5), random(rows, 2), np.zeros(2 * n + 1, "int8")
        held_to_the_interpreter(run, mod, *args)
    for y, unused, problem in [
        (random(3, 3), [0] * 7, r"%v has shape \(3, 3\) in this run"),
        (random(3), [0] * 7, r"'y' must be Tensor\[\(\?, \?\), float32\], but has shape \(3,\)"),
        (random(3, 2), [0] * 6, r"'unused' must be .* with n = 3, but has shape \(6,\)"),
    ]:
        with pytest.raises(TypeError, match=problem):
            run((random(3, 2), 0), y, unused)


def test_a_dynamic_graph_writes_into_out_and_is_profiled():
    run = relay.create_executor("graph", -relay.var("x", shape=(relay.Any(),))).evaluate()
    for size in range(2 * REMEMBERED_SHAPES):
        assert run(x=np.ones(size), out=np.empty(size, "float32")).sum() == -size
    with pytest.raises(TypeError, match=r"out is Tensor\[\(2\).* result is Tensor\[\(3\)"):
        run([1, 2, 3], out=np.empty(2, "float32"))
    assert [(k.name, k.nbytes) for k in run.profile([1, 2, 3]).kernels] == [("negative", 24)]


def test_a_small_call_frees_what_a_very_large_one_needed(monkeypatch):
    monkeypatch.setattr(interface, "MOST_SPARE_BYTES", 1000)
    x = relay.var("x", shape=("n",))
    run = relay.compile(relay.cumsum(relay.cumsum(relay.cumsum(x))))
    held = []
    for size in 100, 50, 5000, 50:
        assert run(np.eye(1, size)[0]).numpy()[-1] == size * (size + 1) / 2
        held.append(sum(run.graphs[0].idle[0][0]._capacities))
    assert held[3] < held[0] == held[1] < held[2]


SIZE = 'take(shape_of(%{}, dtype="int64"), 0)'.format


@pytest.mark.parametrize(
    ("condition", "mode"),
    [
        (f"{SIZE('x')} == {SIZE('y')}", "graph"),
        (f"{SIZE('x')} * {SIZE('x')} * {SIZE('y')} == 27i64", "graph"),
        (f"{SIZE('x')} >= {SIZE('y')}", "graph"),
        (f"{SIZE('x')} >= 0i64", "graph"),
        (f'cast({SIZE("x")}, dtype="int32") * 1000000000 > 0', "graph"),
        (f'cast(cast({SIZE("x")} * 2147483648i64, dtype="int32"), dtype="bool")', "graph"),
        (f"logical_or({SIZE('x')} < 3i64, logical_not({SIZE('y')} / 2i64 == 1i64))", "graph"),
        (f"{SIZE('x')} / {SIZE('y')} == 1i64", "compiled"),
        (f'cast({SIZE("x")}, dtype="float32") > 2.5f', "compiled"),
        ("sum(%x) > 2.5f", "compiled"),
    ],
)
def test_an_assertion_on_sizes_is_a_guard_in_its_place_among_the_others(condition, mode):
    mod = parse(f"""def @main(%x: Tensor[(?), float32], %y: Tensor[(?), float32]) {{
      let %top = max(%y); let %checked = assert({condition}, message="no"); %x + %y + %top }}""")
    run = relay.compile(mod)
    assert run.exec_mode == mode
    for sizes in (3, 3), (3, 1), (2, 3), (3, 2), (2, 0):
        held_to_the_interpreter(run, mod, *(np.ones(size, "float32") for size in sizes))


@pytest.mark.compat
def test_a_pickled_graph_keeps_its_symbols_and_its_guards():
    mod = parse(f"""def @main(%x: Tensor[(?), float32], %y: Tensor[(?), float32]) {{
      let %checked = assert({SIZE("x")} >= {SIZE("y")}, message="no"); %x + %y }}""")
    run = pickle.loads(pickle.dumps(relay.compile(mod)))
    assert run.exec_mode == "graph" and not run.was_recompiled
    for sizes in (3, 3), (3, 1), (1, 3), (3, 2):
        held_to_the_interpreter(run, mod, *(np.ones(size, "float32") for size in sizes))
    with pytest.raises(NotImplementedError, match="pickle its executable"):
        pickle.dumps(run["main"])


def test_a_declared_result_is_checked_in_each_run():
    run = relay.compile(parse("def @main(%x: Tensor[(?), int32]) -> Tensor[(2), int32] { -%x }"))
    assert run.exec_mode == "graph" and run([1, 2]).numpy().tolist() == [-1, -2]
    with pytest.raises(TypeError, match=r"the result of this has shape \(3,\)"):
        run([1, 2, 3])


def test_formulas_as_python_give_what_evaluating_them_does():
    n, m = dims.as_shape(["n", "it's\n\udc80"])
    rows = [[function(n - 2, m, 3 - n * m)] for function in (dims.select, lambda *x: sum(x))]
    rows += [[dims.smaller(n, m) * -2, dims.larger(n, m - 1)], [], [(n - 3) // (m - 2), 7]]
    evaluate = evaluator([*rows, [dims.broadcast(n, dims.smaller(n, m))]])
    for sizes in ({n.name: a, m.name: b} for a in range(5) for b in range(5)):
        assert evaluate(sizes)[:-1] == [tuple(dims.evaluate(x, sizes) for x in row) for row in rows]
    assert [evaluate({n.name: 4, m.name: b})[-1] for b in (1, 9)] == [(4,), (4,)]


def test_a_long_chain_of_slices_keeps_its_formulas_short():
    y = x = relay.var("x", shape=("n",))
    for _ in range(12):
        y = relay.strided_slice(y, [-400], [300]) + relay.strided_slice(y, [-400], [300], [1])
        y = relay.concatenate([y, relay.strided_slice(y, [-3], [9])], 0)
    assert type_of(y).shape == (relay.Any(),)
    mod = relay.IRModule.from_expr(relay.Function([x], y))
    held_to_the_interpreter(relay.compile(mod, exec_mode="bytecode"), mod, random(5))


def test_quotients_of_quotients_become_one():
    n = dims.of_factor("n")
    assert ((n - 1) // 2 + 1 - 1) // 2 == (n - 1) // 4
    for a, b, shift in itertools.product((2, 3, -2), (2, 5, -3), (-7, 0, 1)):
        formula = ((n - 4) // a + shift) // b
        found = [dims.evaluate(formula, {"n": size}) for size in range(20)]
        assert found == [((size - 4) // a + shift) // b for size in range(20)]


def test_strides_whose_product_is_beyond_int64():
    y = x = relay.var("x", shape=("n",))
    for _ in range(4):
        y = relay.strided_slice(y, [0], [2**63 - 1], [2**16]) + 1.0
    mod = relay.IRModule.from_expr(relay.Function([x], relay.Tuple([y, relay.shape_of(y)])))
    executable = relay.compile(mod)
    for size in (0, 1, 5):
        values, shape = executable(np.zeros(size, "float32"))
        assert values.numpy().tolist() == [4] * min(size, 1)
        assert shape.numpy().tolist() == [min(size, 1)]


def test_the_formula_of_a_slice_is_pythons():
    n, bounds = dims.of_factor("n"), (None, -(2**63), -4, -1, 0, 1, 4, 2**63 - 1)
    for part in itertools.starmap(slice, itertools.product(bounds, bounds, (1, 2, -1, -3))):
        for size in range(6):
            start, step, count = (dims.evaluate(each, {"n": size}) for each in sliced(n, part))
            assert [start + step * i for i in range(count)] == list(range(size)[part])


def test_a_growing_loop_does_not_keep_its_earlier_tensors():
    run = relay.compile(
        parse("""
      def @main(%n: int32, %x: Tensor[(?), int32]) -> Tensor[(?), int32] {
        if (%n == 0) { %x }
        else { @main(%n - 1, concatenate((%x, reshape(%n, newshape=[1])))) } }""")
    )
    assert np.array_equal(run(20_000, []), np.arange(20_000, 0, -1))
    (heap,) = run["main"].engine._idle
    assert 0 < heap.state[State.HELD_BYTES] < 2**21
