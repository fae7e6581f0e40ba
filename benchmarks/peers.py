"""The other runtimes, each as a function from a model and a thread count to one run of it.

Both work in float32 with their default optimisations, and send no telemetry.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple


class Model(NamedTuple):
    path: str
    inputs: dict[str, Any]

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: value.shape for name, value in self.inputs.items()}


def session_of(runtime: Any, path: str, threads: int) -> Any:
    """`runtime` is the module onnxruntime, or another with its interface."""
    if hasattr(runtime, "disable_telemetry_events"):
        runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    return runtime.InferenceSession(path, options, ["CPUExecutionProvider"])


def onnx_runtime(model: Model, threads: int) -> Callable[[], Any]:
    import onnxruntime

    session = session_of(onnxruntime, model.path, threads)
    return lambda: session.run(None, model.inputs)[0]


def open_vino(model: Model, threads: int) -> Callable[[], Any]:
    sys.modules["openvino_telemetry"] = None  # Importing openvino would send an event through it.
    import openvino

    core = openvino.Core()
    network = core.read_model(model.path)
    network.reshape({name: list(shape) for name, shape in model.shapes.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # Its default is bfloat16 where the processor has it.
        "ENABLE_CPU_PINNING": False,  # It would leave this thread pinned for the others' turns.
    }
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda: request.infer(model.inputs, share_inputs=True, share_outputs=True)[0]


PEERS = {"ONNX Runtime": onnx_runtime, "OpenVINO": open_vino}
