"""No module reaches a higher layer in a way that `lint-imports` cannot see."""

import ast
import graphlib
import re
import tomllib
from pathlib import Path

import pytest

from relay_lite import _lazy
from tests.helpers import python

ROOT = Path(__file__).parent.parent
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
LAYERS = SETTINGS["tool"]["importlinter"]["contracts"][0]["layers"]
HEIGHTS = {name: -row for row, names in enumerate(LAYERS) for name in names.split(" | ")}
DOTTED_NAME = re.compile(r"relay_lite\.(\w+)[\w.]*")


@pytest.fixture(scope="module")
def modules():
    """The layer, the path and the nodes of each module but the package's `__init__`."""
    package = ROOT / "relay_lite"
    paths = [
        (layer, path)
        for layer in HEIGHTS
        for path in [*package.glob(f"{layer}.py"), *(package / layer).rglob("*.py")]
    ]
    assert len(paths) > 200
    return [(layer, path, list(ast.walk(ast.parse(path.read_bytes())))) for layer, path in paths]


def named_by(node):
    """The dotted names in an import or a string. A name that loads on first use gives its home."""
    match node:
        case ast.Import(aliases):
            yield from (_lazy._MODULES.get(alias.name, alias.name) for alias in aliases)
        case ast.ImportFrom(str(module), aliases) if module != "relay_lite._hooks":
            module = _lazy._MODULES.get(module, module)
            for alias in aliases:
                path, homes = f"{module}.{alias.name}", _lazy._NAMES.get(module, {})
                yield homes.get(alias.name) or _lazy._MODULES.get(path, path)
        case ast.Constant(str(text)):
            yield text


def layers_named(nodes):
    names = (DOTTED_NAME.fullmatch(name) for node in nodes for name in named_by(node))
    return {found[1] for found in names if found and found[1] in HEIGHTS}


def test_no_module_names_a_higher_layer_and_the_layers_form_no_cycle(modules):
    needs = {layer: set() for layer in HEIGHTS}
    for layer, path, nodes in modules:
        named = layers_named(nodes) - {layer}
        assert {other for other in named if HEIGHTS[other] >= HEIGHTS[layer]} == set(), path
        needs[layer] |= named
    graphlib.TopologicalSorter(needs).prepare()
    assert "ir" in needs["transform"]


def test_a_module_that_is_imported_by_a_computed_name_lies_below_the_importer(modules):
    """`_lazy` serves the package's table, and `plain_data` finds the classes that a file names."""
    for layer, path, nodes in modules:
        if layer != "compat" and path.stem not in ("_lazy", "plain_data"):
            for node in nodes:
                match node:
                    case ast.Call(ast.Attribute(attr="import_module"), [ast.Constant()]):
                        pass
                    case ast.Call(ast.Attribute(attr="import_module") | ast.Name("__import__")):
                        name = ast.unparse(node.args[0])
                        assert re.match(r"f'{(__name__|_*package_*)}\.", name), path


def test_a_program_is_printed_parsed_and_compiled_without_compat():
    script = """
import sys
sys.modules["relay_lite.compat"] = None
import relay_lite as relay
text = (relay.var("x", shape=(2,)) + relay.const([1.0, 2.0])).astext()
print(relay.compile(relay.parse(text))([3, 4]))"""
    assert python(script) == "[4., 6.]"
