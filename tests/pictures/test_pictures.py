"""The page of `show --html`, drawings in notebooks, and names that must stay text."""

import itertools
import platform
import random
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import pytest
from IPython.core.formatters import DisplayFormatter
from onnx import helper

import relay_lite as relay
from relay_lite import cli
from relay_lite._visible import visible
from relay_lite.cli import stages
from relay_lite.graph_exec.profiling import timing
from relay_lite.graph_exec.profiling.peaks import Peaks
from relay_lite.ir.names import quoted
from relay_lite.pictures import layout, notebook, page
from relay_lite.pictures.compiled import Compiled
from relay_lite.transform.fuse import FuseKernels
from tests.frontend.onnx.models import model_of
from tests.helpers import python

CHAIN = """
def @main(%x: Tensor[(8, 8), float32]) {
  let %a = nn.softmax(%x * 2f);
  cumsum(device_copy(nn.dense(%a, %a), src_virtual_device="cpu:0", dst_virtual_device="cpu:1"),
         axis=0) + 1f
}"""
BRANCHES = """
def @halve(%x: Tensor[(?), float32], %n: int32) -> Tensor[(?), float32] {
  if (%n == 0) { %x } else { @halve(nn.softmax(cumsum(%x, axis=0)), %n - 1) }
}
def @main(%x: Tensor[(?), float32], %n: int32) {
  if (%n < 0) { exp(%x) } else { @halve(%x, %n) }
}"""
FOREIGN = "aarch64" if platform.machine() == "x86_64" else "x86_64"
HOSTILE = "</script><img src=x onerror=\"a('&amp;')\">]]>\x00\x1b\n\u202e"


class Document(HTMLParser):
    """Its elements as dicts of their attributes, with `tag`, `text` and `inside` besides."""

    def __init__(self, source):
        super().__init__()
        self.elements, self.open = [], []
        self.feed(source)
        assert not self.open

    def handle_starttag(self, tag, attributes):
        element = {**dict(attributes), "tag": tag, "text": [], "inside": []}
        for outer in self.open:
            outer["inside"].append(element)
        self.elements.append(element)
        self.open += [element] * (tag != "meta")

    def handle_endtag(self, tag):
        assert self.open.pop()["tag"] == tag

    def handle_data(self, data):
        for element in self.open:
            element["text"].append(data)

    def all(self, kind):
        return [e for e in self.elements if kind in (e["tag"], *e.get("class", "").split())]

    def texts(self, kind):
        return ["".join(element["text"]) for element in self.all(kind)]

    def steps(self, kind):
        return [element["data-step"] for element in self.all(kind) if "data-step" in element]

    def box(self, step):
        (found,) = (box for box in self.all("box") if box.get("data-step") == step)
        return ["".join(e["text"]) for e in found["inside"] if e["tag"] == "text"]


@pytest.fixture(autouse=True)
def brief_profiles(tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        patch.setattr(timing, "_ENOUGH_SECONDS", 0)
        patch.setattr(timing, "measure_peaks", lambda threads: Peaks(100.0, 10.0))
        yield


def page_of(program, *options, name="p.rly"):
    if program:
        Path(name).write_text(program)
    assert cli.main(["show", name, "--html", "out.html", *options]) == 0
    return Document(Path("out.html").read_text("utf-8"))


def displayed(value):
    return DisplayFormatter().format(value)[0]


def drawing_of(value):
    return Document(displayed(value)["text/html"])


def test_a_kernel_has_one_key_in_the_graph_the_arena_and_the_profile():
    found = page_of(CHAIN)
    steps = found.steps("box")
    assert steps == sorted(found.steps("tr")) == sorted(set(found.steps("moment")))
    assert {"#0 cpu(0)", "multiply", "2", "nn.softmax"} <= set(found.box("0"))
    assert found.box("2")[0] == "#2 copy cpu(0) → cpu(1)"
    assert "f32[8,8]" in found.texts("text")
    rows = dict(zip(found.steps("tr"), found.texts("tr")[1:], strict=True))
    assert "nn.dense" in rows["1"] and "device_copy" in rows["2"] and "cumsum" in rows["3"]
    fills = [box["inside"][1]["fill"] for box in found.all("box") if "data-step" in box]
    assert fills[0] == fills[1] != fills[3]


def test_the_arena_shows_each_buffer_from_its_writer_to_its_last_reader():
    found = page_of(CHAIN)
    arenas = found.all("arena")
    assert len(arenas) == 2
    tensors = [e for e in found.all("buffer") if e["class"] == "buffer"]
    lives = [(e["data-step"], e["data-readers"]) for e in tensors]
    assert lives[:3] == [("0", "1"), ("1", "2"), ("2", "3")]
    for arena in arenas:
        buffers = (e for e in arena["inside"] if "buffer" in e.get("class", ""))
        places = [[float(e[key]) for key in ("x", "y", "width", "height")] for e in buffers]
        for a, b in itertools.combinations(places, 2):
            assert any(
                abs(a[n] + a[n + 2] / 2 - b[n] - b[n + 2] / 2) > (a[n + 2] + b[n + 2]) / 2 - 1.1
                for n in (0, 1)
            )


def test_the_page_needs_no_other_file():
    found = page_of(CHAIN)
    assert not [e for e in found.elements if {"src", "href", "xlink:href"} & e.keys()]
    assert not re.search(
        r"url\(|@import|fetch|//\w", "".join(found.texts("style") + found.texts("script"))
    )
    assert "prefers-color-scheme: dark" in found.texts("style")[0]


def test_a_program_for_the_vm_is_shown_by_region_with_its_bytecode():
    found = page_of(BRANCHES, "-i", "x=[1.0, 2.0]", "-i", "n=3")
    assert "tail_call @halve" in found.texts("pre")[0]
    regions = {f"#{figure['id']}" for figure in found.all("figure") if "id" in figure}
    assert {link["href"] for link in found.all("a")} == regions == {"#region0", "#region1"}
    assert found.box("0.0") == ["#0.0", "not run", "exp"]
    assert sorted(found.steps("tr")) == ["1.0", "1.1"]
    assert all("3 \N{MULTIPLICATION SIGN} " in row for row in found.texts("tr")[1:])
    assert "bin 0" in found.texts("text")


@pytest.mark.parametrize(
    ("program", "options", "reason"),
    [
        (BRANCHES, [], "give it a --shape"),
        ("def @main(%t: (float32, float32)) { %t.0 + %t.1 }", [], "only a tensor can be random"),
        (CHAIN.replace("cpu:1", "cuda:7"), ["--target", "llvm", "--target", "cuda"], "cuda"),
        (CHAIN, ["--target", f"llvm -mtriple={FOREIGN}-linux-gnu"], FOREIGN),
        (
            'def @main(%i: int32, %x: Tensor[(2), int32]) { take(%x, %i, axis=0, mode="fast") }',
            ["-i", "i=5", "-i", "x=[1, 2]"],
            "take",
        ),
    ],
    ids=["open shape", "tuple", "no device", "other processor", "run fails"],
)
def test_the_page_says_why_it_has_no_profile(program, options, reason, capsys):
    found = page_of(program, *options)
    assert re.search(f"There is no profile: .*{reason}", found.texts("notice")[-1])
    assert "no profile" in capsys.readouterr().err
    assert found.steps("box") and not found.all("table")


def test_interrupting_the_profile_still_gives_a_page(monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(Compiled, "timed", interrupt)
    assert "interrupted" in page_of("def @main(%x: float32) { %x }").texts("notice")[-1]


def test_a_program_with_no_kernels_has_a_page():
    found = page_of("def @main() { Cons(1, Nil) }")
    assert found.texts("notice")[-1] == "The run launched no kernel."


@pytest.mark.compat
def test_an_executable_is_shown_as_it_was_compiled():
    x = relay.var("x", shape=(4,))
    with relay.PassContext(0):
        relay.compile(relay.exp(-x)).save("p.rlx")
    assert page_of(None, name="p.rlx").steps("box") == ["0", "1"]
    assert page_of(None, "--opt-level", "2", name="p.rlx").steps("box") == ["0"]


def test_a_huge_graph_is_cut_short(monkeypatch):
    monkeypatch.setattr(page, "MOST_STEPS", 2)
    found = page_of(CHAIN)
    assert found.steps("box") == ["0", "1"] and len(found.steps("tr")) == 2
    assert "only the first 2 of" in found.texts("notice")[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--html p.rly", "would overwrite p.rly"),
        ("--html link.html", "would overwrite link.html"),
        ("--html missing/out.html", "a folder that exists"),
        ("--html out.html -i missing.npy", "no such file"),
        ("--html out.html --shape y=1", "no input 'y'"),
        ("--html out.html --diff", "not allowed with"),
        ("--seed 1", "for the profile that --html takes"),
    ],
)
def test_bad_options_write_nothing(options, message, capsys):
    Path("p.rly").write_text(CHAIN)
    Path("link.html").symlink_to("p.rly")
    with pytest.raises(SystemExit, match="2"):
        raise SystemExit(cli.main(["show", "p.rly", *options.split()]))
    assert message in capsys.readouterr().err
    assert Path("p.rly").read_text() == CHAIN and not Path("out.html").exists()


def assert_inert(found, scripts):
    assert len(found.all("script")) == scripts and not found.all("img")
    assert not [key for e in found.elements for key in e if key.startswith("on")]
    assert all(line.isprintable() for line in "".join(found.elements[0]["text"]).split("\n"))


@pytest.mark.parametrize("size", [2, f"n{HOSTILE}"], ids=["static", "vm"])
def test_a_models_names_stay_text_in_the_page(size):
    node = helper.make_node("Neg", [f"x{HOSTILE}"], [f"y{HOSTILE}"], name=f"node{HOSTILE}")
    model = model_of([node], {f"x{HOSTILE}": ("float32", [size])}, outputs=[f"y{HOSTILE}"])
    onnx.save(model, name := "<b>&\"'\udcff.onnx")
    found = page_of(None, name=name)
    assert_inert(found, scripts=1)
    assert found.texts("h1") == ["<b>&\"'\\udcff.onnx"]
    assert "node</script><img src=x" in "".join(found.texts("title"))
    if size == 2:
        assert f"x{visible(HOSTILE)}" in "".join(found.texts("title"))


def hostile_module(size):
    name = f"evil{HOSTILE}*/\\"
    span = relay.Span(relay.SourceName(name), 1, 1, 1, 1)
    x, index = relay.var(name, shape=(size, 4)), relay.var(f"i{name}", shape=(3,), dtype="int32")
    inner, callee = relay.var(name, shape=(size, 4)), relay.GlobalVar(name)
    body = relay.take(relay.Call(relay.op.get("exp"), [inner], span=span), index, 1, mode="fast")
    again = relay.If(relay.sum(index) < relay.const(0), callee(inner, index), body)
    result = relay.TensorType((size, 3))
    function = relay.Function([inner, index], body if size == 2 else again, result)
    main = relay.Function([x, other := relay.var("j", index.type_annotation)], callee(x, other))
    return relay.IRModule({callee: function, "main": main})


@pytest.mark.parametrize("target", ["llvm", "opencl", "cuda"])
@pytest.mark.parametrize("size", [2, f"evil{HOSTILE}"], ids=["static", "vm"])
def test_names_do_not_reach_generated_code(size, target):
    code = stages.stage_text(hostile_module(size), "llvm", target)
    assert re.search("define|kernel", code)
    assert "evil" not in code and "script" not in code


@pytest.mark.parametrize("stage", ["typed", "bytecode", "llvm"])
def test_names_of_types_and_functions_stay_text_on_the_vm(stage, capsys):
    name = quoted(f"evil{HOSTILE}")
    function = name.replace("evil", "evil\\ud800")
    Path("p.rly").write_text(
        f"type {name} {{ {name}({name}), End }}"
        f"def @{function}(%x: {name}) -> int32 {{"
        f"  match? (%x) {{ {name}(%y) => @{function}(%y) + 1 }} }}"
        f"def @main() {{ @{function}({name}(End)) }}",
        "utf-8",
    )
    assert cli.main(["show", "p.rly", "--stage", stage]) == 0
    out = capsys.readouterr().out
    assert ("evil" in out) == (stage != "llvm") and re.sub("[\n\t]", "", out).isprintable()
    if stage == "bytecode":
        assert_inert(found := page_of(None), scripts=1)
        assert "evil\\ud800</script>" in found.texts("pre")[0]


def test_names_stay_text_in_a_notebook():
    mod = hostile_module(f"n{HOSTILE}")
    mod["\ud800"] = relay.Function([x := relay.var("\udfff")], x)
    assert_inert(found := Document(mod._repr_html_()), scripts=0)
    assert "@\\ud800" in found.texts("summary") and "%\\udfff" in found.texts("text")


@pytest.mark.parametrize("stage", ["loops", "llvm", "asm"])
def test_a_stage_says_when_it_has_nothing_to_show(stage):
    assert (
        stages.stage_text(relay.parse("def @main() { () }"), stage) == "The program has no kernels."
    )


def test_a_module_draws_itself_with_nothing_that_could_clash():
    shown = displayed(mod := relay.parse(BRANCHES))
    assert shown["text/plain"] == repr(mod)
    found = Document(shown["text/html"])
    assert [text.partition(":")[0] for text in found.texts("summary")] == ["@main", "@halve"]
    assert {"if", "then", "else", "@halve", "↑ %x", "nn.softmax", "f32[?]"} <= set(
        found.texts("text")
    )
    assert not found.all("script") + found.all("style") + [e for e in found.elements if "id" in e]


def test_untyped_ill_typed_and_ill_scoped_expressions_are_drawn():
    x, y = relay.var("x", shape=(2,)), relay.var("y", shape=(3,))
    assert {"%x", "%y", "add", "f32[3]"} <= set(drawing_of(x + y).texts("text"))
    cyclic = relay.Tuple([relay.Let(x, x + y, relay.Let(x, -x, x)), x, relay.GlobalVar("lost")()])
    assert {"negative", "@lost"} <= set(drawing_of(relay.IRModule.from_expr(cyclic)).texts("text"))


def test_fused_operators_are_drawn_inside_their_kernel():
    x = relay.var("x", shape=(4, 8))
    mod = relay.IRModule.from_expr(
        relay.nn.relu(relay.nn.dense(x, relay.const(np.ones((2, 8), "f"))))
    )
    fused = FuseKernels()(mod)
    (kernel,) = (box for box in drawing_of(fused).all("box") if "kernel" in box["text"])
    assert {"nn.dense", "f32[2,8]", "nn.relu"} <= set(kernel["text"])


def test_closures_matches_and_references_are_drawn():
    mod = relay.parse(
        """type Box { Full(int32), Empty }
        def @main(%b: Box) {
          let %r = ref(1);
          let %f = fn (%n: int32) -> int32 { ref_write(%r, %n); %f(ref_read(%r)) };
          match (%b) { Full(%v) => %f(%v), Empty => 7 }
        }"""
    )
    wanted = {"fn", "↑ %r", "%f", "ref_write", "match", "Empty", "7", "call", "↑ %f"}
    assert wanted <= set(drawing_of(mod).texts("text"))


def test_what_is_huge_deep_or_trivial_is_shown_as_text(monkeypatch):
    monkeypatch.setattr(notebook, "MOST_NODES", 100)
    long = deep = x = relay.var("x", shape=())
    for _ in range(notebook.MOST_NODES):
        long = -long
    for _ in range(notebook.MOST_NESTING + 1):
        deep = relay.If(x, deep, x)
    for value in long, relay.IRModule.from_expr(long), deep, x, relay.IRModule():
        assert list(displayed(value)) == ["text/plain"]
    mod = relay.IRModule({"main": relay.Function([x], x), "big": relay.Function([x], long)})
    assert "Too large to draw: 1 more function" in displayed(mod)["text/html"]


def test_a_long_chain_of_lets_needs_no_stack():
    names = [relay.var(f"v{n}") for n in range(1100)]
    body = names[-1]
    for earlier, name in reversed(list(itertools.pairwise(names))):
        body = relay.Let(name, -earlier, body)
    assert body._repr_html_().count(">negative<") == len(names) - 1


def test_drawing_a_module_does_not_import_llvm():
    script = """
import sys, relay_lite as relay
assert "<svg" in relay.IRModule.from_expr(relay.exp(relay.var("x")))._repr_html_()
print([name for name in sys.modules if "llvm" in name or "graph_exec" in name])
"""
    assert python(script) == "[]"


@pytest.mark.parametrize("seed", range(8))
def test_nothing_in_a_layer_overlaps_and_edges_reach_their_sources(seed):
    rng = random.Random(seed)
    sources = [rng.choices(range(n), k=rng.randrange(4)) if n else [] for n in range(40)]
    extents = [(rng.uniform(5, 60), rng.uniform(5, 90)) for _ in sources]
    placed = layout.lay_out(sources, layout.levels_of(sources), extents)
    extents += [(0, 0)] * (len(placed.xs) - len(extents))
    order = sorted(range(len(extents)), key=lambda node: (placed.levels[node], placed.xs[node]))
    for a, b in itertools.pairwise(order):
        if placed.levels[a] == placed.levels[b]:
            assert placed.xs[a] + extents[a][1] < placed.xs[b] - extents[b][0]
    for node, own in enumerate(sources):
        for source, start in zip(own, placed.above[node], strict=True):
            assert placed.levels[start] == placed.levels[node] - 1
            while start >= len(sources):
                (start,) = placed.above[start]
            assert start == source


def test_long_edges_are_cut_so_that_a_drawing_grows_linearly():
    def drawing(depth):
        chain = list(itertools.accumulate(range(depth), lambda x, _: -x, initial=relay.var("x")))
        return sum(reversed(chain[:-1]), chain[-1])._repr_html_()

    short, long = drawing(60), drawing(120)
    assert "↑ negative" in short and len(long) < 2.2 * len(short)
