"""The manual's examples run, and its lists are whole."""

import contextlib
import importlib
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest

import relay_lite as relay
from relay_lite import _lazy, cli, ops
from relay_lite.cli.session import Session
from tests.frontend.onnx.nodes import CONVERTERS
from tests.helpers import marked_compat

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
}


def needs_compat(example):
    """Whether it saves an executable, or mentions a name that lives in `relay_lite.compat`."""
    homes = {path.rpartition(".")[2]: home for path, home in _lazy._MODULES.items()}
    homes |= {name: home for names in _lazy._NAMES.values() for name, home in names.items()}
    names = ["compat", "save", "dumps", *(name for name in homes if ".compat." in homes[name])]
    return re.search(rf"(\.|import .*)\b({'|'.join(names)})\b", EXAMPLES[example])


@pytest.mark.parametrize("name", marked_compat(EXAMPLES, *filter(needs_compat, EXAMPLES)))
def test_example_runs(name, tmp_path, without_alias_afterwards):
    assert "assert " in EXAMPLES[name]
    (path := tmp_path / "example.py").write_text(EXAMPLES[name], "utf-8")
    runpy.run_path(str(path))


@pytest.mark.parametrize(
    ("page", "names"), [("language.md", ops.REGISTRY), ("onnx.md", CONVERTERS)]
)
def test_every_operator_is_listed(page, names):
    text = (ROOT / "docs" / page).read_text("utf-8")
    assert [n for n in names if f"`{n.removeprefix('com.microsoft.')}`" not in text] == []


@pytest.mark.compat
def test_the_api_reference_is_that_of_the_package():
    """`make api` writes it again. No release may drop or change what an earlier one listed."""
    from tests import api_reference  # It lists the names in compat too.

    assert api_reference.PAGE.read_text("utf-8") == api_reference.text()


ARCHITECTURE = (ROOT / "docs" / "architecture.md").read_text("utf-8")
STAGES = re.findall(r"```console\n\$ relay-lite (.*?)\n(.*?)```", ARCHITECTURE, re.S)


@pytest.mark.parametrize(("command", "shown"), STAGES, ids=range(len(STAGES)))
def test_the_architecture_shows_the_real_ir(command, shown, capsys):
    with contextlib.chdir(ROOT):
        cli.main(shlex.split(command))
    parts = map(re.escape, re.split(r" *\.\.\.\n", shown))
    assert re.fullmatch(".*".join(parts), capsys.readouterr().out, re.S)


def test_the_contributors_guide_adds_an_operator_and_a_pass(monkeypatch):
    blocks = re.findall(r"```py\n(.*?)```", PAGES[1].read_text("utf-8"), re.S)
    homes = "ops", "graph_exec.kernels", "testing.recipes"
    for home, block in zip(homes, blocks[:3], strict=True):
        names = {**vars(importlib.import_module(f"relay_lite.{home}.nn.activations"))}
        exec(block, names)
        for module in (ops.nn, ops.nn.activations):
            declared = ops.get("nn.softsign").declaration
            monkeypatch.setattr(module, "Softsign", declared, raising=False)
    exec(blocks[3], names := {})
    x, data = relay.var("x", shape=(3,), dtype="float64"), np.array([-3, 0, 0.5])
    mod = names["CancelNegations"]()(relay.IRModule.from_expr(declared()(-relay.negative(x))))
    assert "negative" not in str(mod)
    relay.testing.check_grad(mod["main"], [data + 1])
    assert relay.testing.assert_agree(mod, data, opt_levels=2, targets="llvm").undecided == 0


def test_each_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
        for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                page,
                path,
                anchor,
            )


@pytest.mark.compat
def test_the_demo(capsys):
    runpy.run_path(str(ROOT / "examples" / "demo.py"), run_name="__main__")
    assert "The executors agree" in capsys.readouterr().out


@pytest.mark.compat
@pytest.mark.long
def test_the_split_example(capsys):
    runpy.run_path(str(ROOT / "examples" / "split.py"))["main"]()
    assert capsys.readouterr().out.count("agrees with the interpreter") == 2


def test_the_tree_lstm_example(capsys):
    runpy.run_path(str(ROOT / "examples" / "tree_lstm.py"), run_name="__main__")
    errors = re.findall(r"within (\S+) of", capsys.readouterr().out)
    assert len(errors) == 4 and max(map(float, errors)) < 1e-5


def transcripts():
    """Each entry of the tour, with what the REPL is shown to answer."""
    for block in re.findall(r"```rly\n(.*?)```", (ROOT / "docs/tour.md").read_text("utf-8"), re.S):
        for exchange in block.split("rly> ")[1:]:
            first, *rest = exchange.splitlines()
            entry = [first, *(line[5:] for line in rest if line.startswith("...  "))]
            yield "\n".join(entry), "\n".join(rest[len(entry) - 1 :])


def test_the_tour():
    session, exchanges = Session(), list(transcripts())
    assert len(exchanges) > 20
    for entry, expected in exchanges:
        try:
            answer = "\n".join(session.enter(entry))
        except relay.RelayError as problem:
            answer = f"error: {problem}"
        assert answer == expected
