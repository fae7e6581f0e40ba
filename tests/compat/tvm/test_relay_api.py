"""Our names and defaults, against the table of Relay's that may lie beside the checkout."""

import ast
import inspect
import operator
import re

import numpy as np
import pytest

import relay_lite as relay
from tests.helpers import SHARED

TABLE = SHARED / "relay" / "api.tsv"
ROWS = (
    [line.split("\t") for line in TABLE.read_text("utf-8").splitlines()[1:]]
    if SHARED.exists()
    else []
)

# docs/migrating.md says why.
LEFT_OUT = {"relay.TypeRelation"}
OTHER_DEFAULTS = {("relay.create_executor", "target"): None}


def find(tvm, name):
    roots = {
        "relay.create_executor(...)": relay.create_executor,
        "relay.build(...)": lambda: relay.build(relay.exp(relay.var("x", "float32"))),
    }
    for start, make in roots.items():
        if name.startswith(start):
            return getattr(make(), name[len(start) + 1 :]) if name != start else make()
    return operator.attrgetter(name.removeprefix("tvm."))(tvm)


def listed_parameters(tvm, signature):
    """Each positional parameter, with its default."""
    args = ast.parse(f"def f{signature}: pass").body[0].args
    names = vars(relay.backend) | {"tvm": tvm, "TypeKind": relay.TypeKind, "np": np}
    defaults = [eval(ast.unparse(default), names) for default in args.defaults]
    defaults = [inspect.Parameter.empty] * (len(args.args) - len(defaults)) + defaults
    return dict(zip((arg.arg for arg in args.args), defaults, strict=True))


@pytest.mark.parametrize(("tier", "name", "entry"), ROWS, ids=[row[1] for row in ROWS])
def test_name_and_defaults(tvm, tier, name, entry):
    found = find(tvm, name)
    if name in LEFT_OUT:
        with pytest.raises(relay.errors.UnsupportedError, match=name):
            found()
        return
    assert not inspect.ismodule(found)
    # Where one function takes two versions' arguments, test_compat.py calls it with the older.
    is_superseded = tier.endswith("v0.6") and sum(row[1] == name for row in ROWS) > 1
    if is_superseded or not entry.startswith("("):
        return
    listed = listed_parameters(tvm, re.split(r"\s+#", entry)[0])
    ours = dict(inspect.signature(found).parameters)
    ours.pop("self", None)
    assert list(ours)[: len(listed)] == list(listed)
    for parameter, default in listed.items():
        expected = OTHER_DEFAULTS.get((name, parameter), default)
        if callable(expected) and expected is not inspect.Parameter.empty:
            assert ours[parameter].default(None) == expected(None)
        elif expected is not inspect.Parameter.empty:
            assert ours[parameter].default == expected, parameter
    for extra in list(ours.values())[len(listed) :]:
        assert extra.default is not extra.empty or "VAR" in extra.kind.name
