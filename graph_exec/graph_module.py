"""Relay's stateful way to run a compiled graph: set the inputs, run, get the outputs."""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NoReturn, Self

import numpy as np

from relay_lite.errors import ArgumentError, RelayError, UnknownNameError
from relay_lite.graph_exec.executable import Executable
from relay_lite.graph_exec.host_calls import flattened
from relay_lite.graph_exec.library import Library
from relay_lite.graph_exec.plan.graph_json import describe_graph
from relay_lite.ir.analysis import free_vars, nodes
from relay_lite.ir.builders import replaced
from relay_lite.ir.expr import Constant, tensor_type
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import TensorType
from relay_lite.runtime import devices, ndarray
from relay_lite.runtime.devices import Device
from relay_lite.runtime.module import BenchmarkResult, Module, Timer, no_saved_code
from relay_lite.runtime.ndarray import NDArray
from relay_lite.runtime.params import load_param_dict
from relay_lite.typecheck.arguments import as_tensor, listed
from relay_lite.typecheck.infer import infer_types


class GraphExecutorFactory:
    """What `relay.build` gives. `GraphModule(lib["default"](*devices))` makes an executor of it.

    It also unpacks as `(graph_json, lib, params)`.
    """

    def __init__(
        self, library: Library, name: str, built_in: Collection[str], ir_mod: IRModule | None = None
    ) -> None:
        """`built_in` names the parameters that `build` made constants."""
        for param in library.main.params:
            if not isinstance(t := param.checked_type, TensorType):
                what = f"the tuple {t}" if t.children() else t
                raise ArgumentError(f"parameter {param.name_hint!r} is {what}; use relay.compile")
        self._library, self._built_in = library, frozenset(built_in)
        self.libmod_name, self.ir_mod = name, ir_mod
        self._loaded: dict[tuple[Device, ...], Executable] = {}

    def __getitem__(self, name: str) -> Callable[..., "_Instance"]:
        if name != self.libmod_name:
            raise UnknownNameError(f"the library has no module {name!r}, only {self.libmod_name!r}")

        def instantiate(*on: Device | Iterable[Device]) -> _Instance:
            assignment = self._library.assign([d for each in on for d in devices.listed(each)])
            if (key := tuple(assignment.values())) not in self._loaded:
                self._loaded[key] = Executable(self._library, assignment)
            return _Instance(self, assignment, self._loaded[key])

        return instantiate

    def __iter__(self) -> Iterator[Any]:
        return iter((self.graph_json, self, self.params))

    @functools.cached_property
    def _description(self) -> tuple[str, dict[str, NDArray]]:
        return describe_graph(self._library.main, self._library.default, self.libmod_name)

    def _with_constants(self, values: Mapping[str, NDArray]) -> Library:
        """The same kernels, with other values for some of the graph's constants."""
        old, by_data = self._library, {self._description[1][n]: v for n, v in values.items()}
        constants = (node for node in nodes(old.main) if isinstance(node, Constant))
        changes = {node: Constant(by_data[node.data]) for node in constants if node.data in by_data}
        mod = IRModule({"main": replaced(old.main, changes)}, pyfuncs=old.pyfuncs)
        return Library(infer_types(mod)["main"], old.targets, old.default, pyfuncs=old.pyfuncs)

    def get_graph_json(self) -> str:
        return self._description[0]

    def get_lib(self) -> Self:
        return self

    def get_params(self) -> dict[str, NDArray]:
        """The graph's constants, by their names in its JSON. They are loaded already."""
        return dict(self._description[1])

    def export_library(
        self, file_name: object, fcompile: object = None, addons: object = None, **kwargs: Any
    ) -> NoReturn:
        no_saved_code("export_library")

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
        self.params = factory._library.main.params
        used = set(free_vars(factory._library.main.body))
        self.needed = {position for position, param in enumerate(self.params) if param in used}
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
            t = tensor_type(self.params[position])
            zeros = np.zeros(t.concrete_shape, t.dtype)
            self.inputs[position] = ndarray.array(zeros, self.executable._input_devices[position])
        return self.inputs[position]

    def run(self) -> None:
        if self.is_stale:
            library = self.factory._with_constants(self.changed_constants)
            self.executable, self.is_stale = Executable(library, self.assignment), False
        result = self.executable(*map(self.input, range(len(self.params))))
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
        self._types = list(map(tensor_type, module.params))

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
