"""ONNX Runtime's `InferenceSession`, for code that was written against it."""

import copy
import enum
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from relay_lite import frontend
from relay_lite.errors import (
    ArgumentError,
    DeviceError,
    UnknownNameError,
    UnsupportedError,
    suggestion,
)
from relay_lite.runtime import devices
from relay_lite.runtime.threads import using_threads

if TYPE_CHECKING:
    import onnx

    from relay_lite.frontend.onnx.outline import Declared

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "SessionOptions",
    "get_available_providers",
]

_CPU = "CPUExecutionProvider"
_PROVIDERS = {"CUDAExecutionProvider": "cuda", "OpenCLExecutionProvider": "opencl", _CPU: "cpu"}


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@attrs.define
class SessionOptions:
    """Only the thread count has an effect. The rest tune ONNX Runtime, and are there to be set."""

    intra_op_num_threads: int = 0
    """0 is `relay.get_num_threads()`."""
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    def add_session_config_entry(self, key: str, value: str) -> None:
        """These tune ONNX Runtime, too."""


@attrs.frozen
class NodeArg:
    name: str
    type: str
    """Such as `tensor(float)` or `seq(tensor(int64))`."""
    shape: list[int | str | None]


@attrs.frozen
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def get_available_providers() -> list[str]:
    """The CUDA provider if there is such a device, and the CPU's. OpenCL has to be asked for."""
    return [name for name in ("CUDAExecutionProvider", _CPU) if _device(name, {}).exist]


def _device(provider: str, options: Mapping[str, Any]) -> devices.Device:
    return devices.device(_PROVIDERS[provider], int(options.get("device_id", 0)))


def _opens(device: devices.Device) -> bool:
    """`exist` would ask a new process, which is wasted on a device that is about to be used."""
    try:
        device.sync()
    except DeviceError:
        return False
    return True


def _chosen(providers: Any, options: Sequence[Mapping[str, Any]]) -> tuple[str, devices.Device]:
    """The first that is there. A list of several says that the later ones will do."""
    if isinstance(providers, str) or not isinstance(providers, Sequence):
        raise ArgumentError(f"providers must be a list, not {providers!r}")
    passed: list[str] = []
    for entry, given in zip(providers, [*options, *[{}] * len(providers)], strict=False):
        name, own = (entry, given) if isinstance(entry, str) else entry
        if name in _PROVIDERS and _opens(device := _device(name, own)):
            if passed:
                warnings.warn(f"using {name}, for want of {', '.join(passed)}", stacklevel=3)
            return name, device
        passed.append(name)
    available = ", ".join(get_available_providers())
    raise DeviceError(f"there is no {' or '.join(passed)} here; there is {available}")


class InferenceSession:
    """A compiled model. Any number of threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: "str | os.PathLike[str] | bytes | onnx.ModelProto",
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        frontend._require_onnx()
        from relay_lite.frontend.model_cache import ModelCompiler
        from relay_lite.frontend.onnx.runner import Runner

        self._options = SessionOptions() if sess_options is None else sess_options
        self._threads = self._options.intra_op_num_threads
        self._provider, device = _chosen(providers or [_CPU], provider_options or [])
        with using_threads(self._threads):
            self._runner = Runner(path_or_bytes, ModelCompiler(device))
        self._positions = {name: n for n, name in enumerate(self._runner.output_names)}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: None = None,
    ) -> list[Any]:
        """Those outputs, or all: arrays, lists for sequences, and None for an empty optional."""
        if isinstance(output_names, str) or not isinstance(input_feed, (dict, Mapping)):
            raise ArgumentError("run takes a list of output names or None, and a dict of inputs")
        for name in output_names or ():
            if name not in self._positions:
                hint = suggestion(str(name), self._positions)
                raise UnknownNameError(f"the model has no output {name!r}{hint}")
        if self._threads:
            with using_threads(self._threads):
                results = self._runner.run(input_feed)
        else:  # Entering a context would cost a small model a third of its time.
            results = self._runner.run(input_feed)
        return [results[self._positions[n]] for n in output_names] if output_names else results

    @property
    def executable(self) -> Any:
        """The model compiled for its inputs as it declares them, to save, export or profile."""
        if self._runner.declared_version is None:
            problem = "this model cannot be compiled until its feed is known"
            raise UnsupportedError(f"{problem}; give from_onnx the shapes, and compile its module")
        return self._runner.declared_version.function

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_described, self._runner.model.outline.required))

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have defaults. Feeding one compiles the model once more."""
        outline = self._runner.model.outline
        return [_described(value) for value in outline.inputs if value.name in outline.defaults]

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_described, self._runner.outputs))

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**copy.deepcopy(self._runner.model.outline.metadata))

    def get_providers(self) -> list[str]:
        return [self._provider]

    def get_session_options(self) -> SessionOptions:
        return self._options


def _described(value: "Declared") -> NodeArg:
    name = f"tensor({value.element})"
    for container in reversed(value.containers):
        name = f"{container}({name})"
    shape = () if value.containers else value.shape or ()
    return NodeArg(value.name, name, [None if size == "?" else size for size in shape])
