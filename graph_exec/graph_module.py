"""Relay's stateful way to run a compiled graph: set the inputs, run, get the outputs."""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, Self

import attrs
import numpy as np

from relay_lite.errors import ArgumentError, RelayError, UnknownNameError
from relay_lite.graph_exec.compiler import graph_image
from relay_lite.graph_exec.executable import Executable
from relay_lite.graph_exec.image import GraphImage, assign
from relay_lite.graph_exec.plan.graph_json import describe_graph
from relay_lite.graph_exec.results import flattened
from relay_lite.graph_exec.saved.archive import Contents
from relay_lite.graph_exec.shipping import Shippable
from relay_lite.graph_exec.source import Source
from relay_lite.ir.analysis import nodes
from relay_lite.ir.builders import replaced
from relay_lite.ir.expr import Constant, Function
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import TensorType
from relay_lite.runtime import devices, ndarray
from relay_lite.runtime.devices import Device
from relay_lite.runtime.module import BenchmarkResult, Module, Timer
from relay_lite.runtime.ndarray import NDArray
from relay_lite.runtime.params import load_param_dict
from relay_lite.typecheck.arguments import as_tensor, listed
from relay_lite.typecheck.infer import infer_types

__all__ = ["GraphExecutorFactory", "GraphModule"]


class GraphExecutorFactory(Shippable):
    """What `relay.build` gives. `GraphModule(lib["default"](*devices))` makes an executor of it.

    It also unpacks as `(graph_json, lib, params)`.
    """

    ir_mod: IRModule | None = None
    """What it was built from. A file does not keep that."""

    def __init__(
        self,
        image: GraphImage,
        source: Source,
        name: str,
        built_in: Collection[str],
        graph_json: str | None = None,
    ) -> None:
        """The `source` is the fused module, so that the graph's constants keep their names in any
        release. `built_in` names the parameters that `build` made constants."""
        self._param_types: list[TensorType] = []
        for param, t in zip(image.names, image.param_types, strict=True):
            if not isinstance(t, TensorType):
                what = f"the tuple {t}" if t.children() else t
                raise ArgumentError(f"parameter {param!r} is {what}; use relay.compile")
            self._param_types.append(t)
        self._image, self._source, self._built_in = image, source, frozenset(built_in)
        self.libmod_name, self._saved_json = name, graph_json
        self._loaded: dict[tuple[Device, ...], Executable] = {}

    def __getitem__(self, name: str) -> Callable[..., "_Instance"]:
        if name != self.libmod_name:
            raise UnknownNameError(f"the library has no module {name!r}, only {self.libmod_name!r}")

        def instantiate(*on: Device | Iterable[Device]) -> _Instance:
            given = [device for each in on for device in devices.listed(each)]
            assignment = assign(self._image.code, self._source.targets, given)
            if (key := tuple(assignment.values())) not in self._loaded:
                self._loaded[key] = Executable(self._image, assignment, self._source)
            return _Instance(self, assignment, self._loaded[key])

        return instantiate

    def __iter__(self) -> Iterator[Any]:
        return iter((self.graph_json, self, self.params))

    @functools.cached_property
    def _main(self) -> Function:
        return infer_types(self._source.read())["main"]

    @functools.cached_property
    def _description(self) -> tuple[str, dict[str, NDArray]]:
        return describe_graph(self._main, self._source.default_device, self.libmod_name)

    def _with_constants(self, values: Mapping[str, NDArray]) -> Source:
        """With other values for some of the graph's constants."""
        by_data = {self._description[1][name]: value for name, value in values.items()}
        constants = (node for node in nodes(self._main) if isinstance(node, Constant))
        changes = {node: Constant(by_data[node.data]) for node in constants if node.data in by_data}
        mod = IRModule({"main": replaced(self._main, changes)})
        return attrs.evolve(self._source, read=mod.clone)

    def _contents(self) -> Contents:
        own = {"name": self.libmod_name, "built_in": sorted(self._built_in)}
        return Contents(self._source, self._image, own | {"graph_json": self.graph_json})

    def get_graph_json(self) -> str:
        return self._saved_json or self._description[0]

    def get_lib(self) -> Self:
        return self

    def get_params(self) -> dict[str, NDArray]:
        """The graph's constants, by their names in its JSON. They are loaded already."""
        return dict(self._description[1])

    get_executor_config = get_graph_json
    graph_json, lib, params = property(get_graph_json), property(get_lib), property(get_params)


class _Instance(Module):
    """One executor's inputs and constants, and the outputs of its last run."""

    def __init__(
        self,
        factory: GraphExecutorFactory,
        assignment: Mapping[Device, Device],
        executable: Executable,
    ) -> None:
        self.factory, self.assignment, self.executable = factory, assignment, executable
        self.types, self.needed = factory._param_types, factory._image.used_params
        self.inputs: dict[int, NDArray] = {}
        self.loaded_names: set[str] = set()
        self.changed_constants: dict[str, NDArray] = {}
        self.is_stale = False
        """Whether a constant has changed since the executable was made."""
        self.outputs: list[NDArray] | None = None
        self.destinations: dict[int, NDArray] = {}

    @functools.cached_property
    def constants(self) -> dict[str, NDArray]:
        return self.factory.get_params()

    def set_constant(self, name: str, value: Any) -> None:
        if value is (old := self.constants[name]):
            return
        new = as_tensor(value, TensorType(old.shape, old.dtype), f"parameter {name!r}")
        bits = f"u{new.itemsize}"  # So that NaN equals itself, and -0.0 differs from 0.0.
        if not np.array_equal(new.view(bits), np.asarray(old).view(bits)):
            self.constants[name] = self.changed_constants[name] = Constant(new).data
            self.is_stale = True

    def input(self, position: int) -> NDArray:
        """Zeros, if it has not been set."""
        if position not in self.inputs:
            t = self.types[position]
            zeros = np.zeros(t.concrete_shape, t.dtype)
            self.inputs[position] = ndarray.array(zeros, self.executable._input_devices[position])
        return self.inputs[position]

    def run(self) -> None:
        if self.is_stale:
            source = self.factory._with_constants(self.changed_constants)
            self.executable = Executable(graph_image(source), self.assignment, source)
            self.is_stale = False
        result = self.executable(*map(self.input, range(len(self.types))))
        self.outputs = flattened(result, self.executable._result_type)
        for index, destination in self.destinations.items():
            self.outputs[index] = destination.copyfrom(self.outputs[index])

    def _functions(self) -> dict[str, Callable[..., Any]]:
        front = GraphModule(self)
        return {name: getattr(front, name) for name in vars(GraphModule) if name[0] != "_"}

    def _for_timing(self, name: str) -> Callable[..., Any]:
        return self.run if name == "run" else self[name]


class GraphModule:
    """Inputs stay set from one run to the next. Outputs are numbered with tuples flattened.

    The inputs are `main`'s parameters, and then the graph's constants, which are set already.
    """

    def __init__(self, module: _Instance) -> None:
        if not isinstance(module, _Instance):
            got = type(module).__name__
            raise ArgumentError(f"GraphModule takes lib['default'](device), not a {got}")
        self.module = module
        self._names, self._devices = module.executable._names, module.executable._input_devices
        self._types = module.types

    def __getitem__(self, key: str) -> Callable[..., Any]:
        return self.module[key]

    def set_input(self, key: str | int | None = None, value: Any = None, **params: Any) -> None:
        """Copies one input to its device, by name or number, or several by keyword.

        A keyword that names no input is skipped, as is one for a parameter that `build` was given.
        """
        for position, tensor in self._by_position(key, value, params):
            self._set(position, tensor)

    def set_input_zero_copy(
        self, key: str | int | None = None, value: Any = None, **params: Any
    ) -> None:
        """Makes each run read these very tensors."""
        for position, tensor in self._by_position(key, value, params):
            if position >= len(self._names):
                self._set(position, tensor)
                continue
            what = f"input {self._names[position]!r}"
            wanted = self._types[position], self._devices[position]
            self.module.inputs[position] = _shared(tensor, *wanted, what)

    def set_output_zero_copy(self, key: int, value: Any) -> None:
        """Makes each run leave an output in this very tensor."""
        index, executable = self._output_position(key), self.module.executable
        wanted = executable._result_types[index], executable._output_devices[index]
        self.module.destinations[index] = _shared(value, *wanted, f"output {index}")

    def load_params(self, params_bytes: bytes | bytearray) -> None:
        """Sets the inputs that are named in what `save_param_dict` gave."""
        params = load_param_dict(params_bytes)
        for position, tensor in self._by_position(None, None, params):
            self._set(position, tensor)
        self.module.loaded_names.update(params)

    def share_params(self, other: "GraphModule", params_bytes: bytes | bytearray) -> None:
        """Uses the other's tensors for the inputs that are named in what `save_param_dict` gave."""
        names = [n for n in load_param_dict(params_bytes) if self.get_input_index(n) >= 0]
        for name in names:
            self.set_input_zero_copy(name, other.get_input(name))
        self.module.loaded_names.update(names)

    def run(self, /, **input_dict: Any) -> None:
        for position, tensor in self._by_position(None, None, input_dict):
            self._set(position, tensor)
        if unset := sorted(self.module.needed - self.module.inputs.keys()):
            raise ArgumentError(
                f"input(s) {listed([self._names[n] for n in unset])} have not been set"
            )
        self.module.run()

    def get_output(self, index: int, out: NDArray | None = None) -> NDArray:
        """An output of the last run. No later run changes it."""
        if self.module.outputs is None:
            raise RelayError("there is no output before run()")
        return _into(out, self.module.outputs[self._output_position(index)])

    def get_input(self, index: str | int, out: NDArray | None = None) -> NDArray:
        """The tensor that the next run will read. Writing to it sets the input, unless that is one
        of the graph's constants."""
        if (position := self._position(index)) < len(self._names):
            return _into(out, self.module.input(position))
        return _into(out, self.module.constants[self._all_names[position]])

    def get_num_inputs(self) -> int:
        return len(self._all_names)

    def get_num_outputs(self) -> int:
        return len(self.module.executable._result_types)

    def get_input_index(self, name: str) -> int:
        """The input's number, or -1 if there is none of that name."""
        names = self._names if name in self._names else self._all_names
        return names.index(name) if name in names else -1

    def get_input_info(self) -> tuple[dict[str, tuple[int, ...]], dict[str, str]]:
        """The shapes, and the dtypes, of the inputs that are not constants or loaded parameters."""
        pairs = zip(self._names, self._types, strict=True)
        types = {name: t for name, t in pairs if name not in self.module.loaded_names}
        shapes = {name: t.concrete_shape for name, t in types.items()}
        return shapes, {name: t.dtype for name, t in types.items()}

    def benchmark(
        self,
        device: Device,
        func_name: str = "run",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        limit_zero_time_iterations: int = 100,
        end_to_end: bool = False,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        **kwargs: Any,
    ) -> BenchmarkResult:
        """Times runs on the inputs that are set or given, and on zeros for the others.

        `end_to_end` also counts setting those that are given, and fetching the outputs.
        """
        function = self.module._for_timing(func_name)
        given = self._by_position(None, None, kwargs)

        def set_inputs() -> None:
            for position, tensor in given:
                self._set(position, tensor)

        def with_transfers() -> None:
            set_inputs()
            function()
            for output in self.module.outputs or ():
                np.asarray(output)

        set_inputs()
        pauses = cooldown_interval_ms, repeats_to_cooldown
        timer = Timer(device, number, repeat, min_repeat_ms, limit_zero_time_iterations, *pauses)
        return timer.measure(with_transfers if end_to_end else function)

    @functools.cached_property
    def _all_names(self) -> list[str]:
        return [*self._names, *self.module.constants]

    def _by_position(
        self, key: str | int | None, value: Any, keywords: Mapping[str, Any]
    ) -> list[tuple[int, Any]]:
        given = [] if key is None else [(self._position(key), value)]
        for name, tensor in keywords.items():
            is_built_in = name in self.module.factory._built_in and name not in self._names
            if not is_built_in and (position := self.get_input_index(name)) >= 0:
                given.append((position, tensor))
        return given

    def _set(self, position: int, tensor: Any) -> None:
        if position >= len(self._names):
            self.module.set_constant(self._all_names[position], tensor)
            return
        t, device = self._types[position], self._devices[position]
        if not ndarray.is_on_accelerator(tensor, t.shape, t.dtype, device):
            tensor = as_tensor(tensor, t, f"argument {self._names[position]!r}")
        self.module.inputs[position] = ndarray.array(tensor, device)

    def _position(self, key: str | int) -> int:
        position = self.get_input_index(key) if isinstance(key, str) else key
        if position not in range(len(self._names)) and position not in range(len(self._all_names)):
            raise UnknownNameError(f"there is no input {key!r}; there are {listed(self._names)}")
        return int(position)

    def _output_position(self, index: int) -> int:
        if index not in range(self.get_num_outputs()):
            raise ArgumentError(f"there is no output {index!r}; there are {self.get_num_outputs()}")
        return int(index)


def _shared(value: Any, wanted: TensorType, device: Device, what: str) -> NDArray:
    """`value` as a tensor in the same memory."""
    tensor = NDArray(value) if isinstance(value, np.ndarray) else value
    if not isinstance(tensor, NDArray):
        raise ArgumentError(f"{what} must be an NDArray, not a {type(value).__name__}")
    if (got := TensorType(tensor.shape, tensor.dtype)) != wanted or tensor.device != device:
        raise ArgumentError(f"{what} must be {wanted} on {device}, but is {got} on {tensor.device}")
    return tensor


def _into(out: NDArray | None, tensor: NDArray) -> NDArray:
    if not isinstance(out, NDArray | None):
        raise ArgumentError(f"out must be an NDArray, not a {type(out).__name__}")
    return tensor if out is None else out.copyfrom(tensor)
