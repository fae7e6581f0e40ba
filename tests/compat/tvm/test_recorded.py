"""Programs whose results were recorded from Apache TVM. The folder is not part of the project."""

import numpy as np
import pytest

import relay_lite as relay
from relay_lite.api import targets_for
from relay_lite.graph_exec.compiler import static_graph
from relay_lite.ir.analysis import nodes
from relay_lite.ir.expr import Op
from relay_lite.ir.types import is_dynamic
from relay_lite.runtime.container import ADT
from tests.helpers import SHARED

CASES = SHARED / "relay" / "cases"
DATAFLOW = relay.Var, relay.Constant, relay.Call, relay.Tuple, relay.TupleGetItem, relay.Let

pytestmark = pytest.mark.skipif(not CASES.is_dir(), reason="there are no recorded cases")


def is_plainly_static(mod):
    """Decided apart from the compiler, which could otherwise refuse a case unnoticed."""
    return all(
        isinstance(node, Op) or (isinstance(node, DATAFLOW) and not is_dynamic(node.checked_type))
        for node in nodes(mod["main"].body)
    )


def flattened(value):
    if isinstance(value, ADT | list | tuple):
        return [array for field in value for array in flattened(field)]
    return [value.numpy()]


@pytest.mark.parametrize("path", sorted(CASES.glob("*.rly")), ids=lambda path: path.stem)
def test_a_program_gives_its_recorded_result(path):
    mod = relay.parse(path.read_text("utf-8"), path.name)
    with np.load(path.with_suffix(".npz")) as saved:
        args, wanted = (
            [saved[f"{stem}{n}"] for n in range(sum(name.startswith(stem) for name in saved))]
            for stem in ("in", "out")
        )
    is_static = is_plainly_static(mod) or static_graph(mod, targets_for("llvm", [])) is not None
    for kind in ["debug", "vm", *["graph"] * is_static]:
        results = flattened(relay.create_executor(kind, mod).evaluate()(*args))
        for result, recorded in zip(results, wanted, strict=True):
            if recorded.dtype.kind == "f":
                np.testing.assert_allclose(result, recorded, 1e-4, 1e-4, err_msg=kind, strict=True)
            else:
                np.testing.assert_array_equal(result, recorded, kind, strict=True)
