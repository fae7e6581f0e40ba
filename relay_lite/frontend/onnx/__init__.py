"""The ONNX importer, behind `relay.frontend.from_onnx`."""
