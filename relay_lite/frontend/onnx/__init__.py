"""The ONNX importer, behind `relay.frontend.from_onnx`."""

from relay_lite.frontend import _require_onnx

_require_onnx()
