"""The importer does not run onnx's `__init__`, and a user's own `import onnx` is none the worse."""

import numpy as np
import pytest
from onnx import helper

from tests.frontend.onnx.models import model_of
from tests.helpers import python

OURS = """
def ours():
    mod, _ = relay.frontend.from_onnx(PATH)
    assert "nn.relu" in mod.astext()
"""
THEIRS = """
def theirs():
    import onnx, pickle
    model = pickle.loads(pickle.dumps(onnx.load(PATH)))
    onnx.checker.check_model(model)
    assert onnx.defs.get_schema("Elu").attributes["alpha"].default_value.f == 1
    assert onnx.onnx_cpp2py_export.defs.OpSchema is onnx.defs.OpSchema
    assert onnx.onnx_ml_pb2.ModelProto is type(model)
    relay.frontend.from_onnx(model)
"""
TOGETHER = """
sys.setswitchinterval(1e-5)
with concurrent.futures.ThreadPoolExecutor() as pool:
    for each in [pool.submit(ours), pool.submit(theirs)]:
        each.result()
"""


@pytest.mark.parametrize(
    "order",
    [
        "ours(); assert 'onnx' not in sys.modules; theirs()",
        "import onnx; ours(); theirs()",
        TOGETHER,
    ],
    ids=["after", "before", "together"],
)
def test_a_user_imports_onnx(order, tmp_path):
    nodes = [helper.make_node("Relu", ["x"], ["r"]), helper.make_node("Add", ["r", "w"], ["y"])]
    model = model_of(nodes, {"x": ("float32", [3])}, {"w": np.ones(3, "float32")})
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    model.ir_version, model.opset_import[0].version = 10, 17
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    start = f"import concurrent.futures, sys, relay_lite as relay\nPATH = {str(path)!r}"
    assert python(f"{start}{OURS}{THEIRS}{order}\nprint('done')").strip() == "done"
