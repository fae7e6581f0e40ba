"""A model's names stay text, on a terminal and in an archive."""

import io
import sys
import zipfile
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np
import onnx
import pytest
from onnx import helper

import relay_lite as relay
from relay_lite import cli
from tests.frontend.onnx.models import model_of

# It sets the window's title, clears the screen by an 8-bit code, and reverses the line.
HOSTILE = "a\x1b]0;x\x07\x9b2J\x7f\u202e\rb"
SHOWN = r"a\u001b]0;x\u0007\u009b2J\u007f\u202e\rb"


def is_text(text):
    return text.replace("\n", "").replace("\t", "").isprintable()


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line):
        status, printed = cli.main(line.split()), "".join(capsys.readouterr())
        assert is_text(printed), ascii(printed)
        return status, printed

    return run


def hostile_model(operator="Neg"):
    node = helper.make_node(operator, [f"x{HOSTILE}"], [f"y{HOSTILE}"], name=HOSTILE)
    return model_of([node], {f"x{HOSTILE}": ("float32", [HOSTILE])}, outputs=[f"y{HOSTILE}"])


@pytest.mark.parametrize(
    "line", ["run --shape 2 --check", "run --shape 2 -o y.npz", "run", "check", "show"]
)
def test_a_command_shows_a_models_names_as_escapes(command, line):
    onnx.save(hostile_model(), "m.onnx")
    assert SHOWN in command(f"{line} m.onnx")[1]


def test_an_error_shows_an_operators_name_as_escapes(command):
    onnx.save(model := hostile_model(HOSTILE), "m.onnx")
    assert SHOWN in command("run m.onnx --shape 2")[1]
    with pytest.raises(relay.RelayError) as caught:
        relay.frontend.from_onnx(model)
    assert SHOWN in str(caught.value)


def test_a_name_cannot_forge_a_line_of_results(command):
    Path("p.rly").write_text(r'def @main(output_names=["y\ncheck: y agrees"]) { 1 }')
    assert command("run p.rly") == (0, "y\\ncheck: y agrees: int32\n1\n")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("def @main() { NAME(1) }", ""),
        ("type T { NAME(int32) } def @main() { NAME(1, 2) }", ""),
        ('def @main() { cast(1, dtype="a\\nforged") }', ""),
        (
            "def @NAME(%x: int32) -> int32 { @NAME(%x) } def @main() { @NAME(1) }",
            "--executor graph",
        ),
        ("def @NAME() { match? (Cons(1, Nil)) { Nil => 1 } } def @main() { @NAME() + 1 }", ""),
        ('def @main(output_names=["a\\nforged"]) { ref(1) }', "-o y.npz"),
    ],
)
def test_a_name_cannot_forge_a_line_of_an_error(command, text, options):
    Path("p.rly").write_text(text.replace("NAME", r"`a\nforged`"))
    status, printed = command(f"run p.rly {options}")
    assert status == 2 and r"a\nforged" in printed and "\nforged" not in printed


def test_a_variables_name_cannot_forge_a_line_of_an_error():
    x = relay.Var("a\nforged")
    with pytest.raises(relay.RelayError, match=r"the type of %a\\nforged"):
        relay.transform.InferType()(relay.IRModule.from_expr(relay.Function([x], -x)))


@pytest.mark.compat
def test_a_file_cannot_forge_a_line_of_an_error():
    saved = relay.save_json(-relay.var("x", shape=(2,)))
    for word in "float32", "negative":
        with pytest.raises(relay.RelayError, match=r"\A.*a\\nforged.*\Z"):
            relay.load_json(saved.replace(word, r"a\nforged"))


def test_a_profile_shows_names_as_escapes():
    exe = relay.compile(*relay.frontend.from_onnx(hostile_model(), {f"x{HOSTILE}": (2,)}))
    assert is_text(table := str(exe.profile([1, 2]))) and "2J" in table


PROGRAM = f"""
type `T{SHOWN}` {{ `C{SHOWN}`(int32) }}
def @`f{SHOWN}`(%x: Tensor[(`n{SHOWN}`), int32], `k{SHOWN}`="{SHOWN}") {{ `C{SHOWN}`(sum(%x)) }}
def @main() {{ (@`f{SHOWN}`([1, 2]), @`f{SHOWN}`) }}
"""


@pytest.mark.compat
def test_a_programs_text_has_escapes_and_reads_back():
    mod = relay.parse(PROGRAM)
    assert f"f{HOSTILE}" in mod
    data_type = mod.get_global_type_var(f"T{HOSTILE}")
    parts = [mod, mod.get_global_var(f"f{HOSTILE}"), data_type, mod[data_type].constructors[0]]
    for text in mod.astext(), relay.save_json(mod), *map(str, parts), *map(repr, parts):
        assert is_text(text) and SHOWN in text
    relay.assert_structural_equal(relay.parse(mod.astext()), mod)


def test_the_repl_shows_names_as_escapes(command, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO(f"{PROGRAM}@main()\n:bytecode @main\n:list"))
    status, printed = command("repl")
    assert status == 0 and f"C{SHOWN}(3)" in printed


def test_the_caret_stays_under_its_place_after_an_escape():
    with pytest.raises(relay.RelayError) as caught:
        relay.parse("/* \x1b[2J */ 1 + True", "a\nb")
    first, *excerpt = str(caught.value).split("\n")
    assert first.startswith(r"a\nb:1:12: ")
    assert excerpt == [r"    /* \u001b[2J */ 1 + True", " " * 20 + "^" * 8]


PLAIN = ["y", "a/b", "onnx::Add_1", "größe", "50%", "..", "file", ""]
UNSAFE = ["../../y", "..%2F..%2Fy", "/y", "a/../../y", "a//b", "..\\y", "C:y", "y\0z", "y.npy"]


def test_each_result_is_a_member_of_its_own_inside_the_archive(command):
    names = [*PLAIN, *UNSAFE, HOSTILE, "\udc80"]
    body = relay.Tuple([relay.const(n) for n in range(len(names))])
    main = relay.Function([], body).with_attr("output_names", names)
    Path("p.rly").write_text(relay.IRModule.from_expr(main).astext(), "utf-8")
    assert "../../y: int32, saved as ..%2F..%2Fy\n" in command("run p.rly -o y.npz")[1]
    with zipfile.ZipFile("y.npz") as archive:
        for member in archive.namelist():
            for path in PurePosixPath(member), PureWindowsPath(member):
                assert member.isprintable() and not path.anchor and ".." not in path.parts
    with np.load("y.npz") as saved:
        assert [saved[key].item() for key in saved] == list(range(len(names)))
        assert list(saved)[: len(PLAIN)] == PLAIN
    loaded = relay.load_weights("y.npz")
    assert [(name, x.item()) for name, x in loaded.items()] == [
        (name, n) for n, name in enumerate(names)
    ]
