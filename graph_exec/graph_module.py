"""Relay's stateful way to run a compiled graph: set the inputs, run, get the outputs."""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, Self

import numpy as np

from relay_lite.errors import ArgumentError, RelayError, UnknownNameError
from relay_lite.graph_exec.executable import Executable
from relay_lite.graph_exec.host_calls import flattened
from relay_lite.graph_exec.library import Library
from relay_lite.graph_exec.plan.graph_json import describe_graph
from relay_lite.ir.types import TensorType
from relay_lite.runtime import devices, ndarray
from relay_lite.runtime.devices import Device
from relay_lite.runtime.ndarray import NDArray
from relay_lite.typecheck.arguments import as_tensor, listed


class GraphExecutorFactory:
    """What `relay.build` gives. `GraphModule(lib["default"](*devices))` makes an executor of it.

    It also unpacks as `(graph_json, lib, params)`.
    """

    def __init__(self, library: Library, name: str, built_in: Collection[str]) -> None:
        for param in library.main.params:
            if not isinstance(t := param.checked_type, TensorType):
                what = f"the tuple {t}" if t.children() else t
                raise ArgumentError(f"parameter {param.name_hint!r} is {what}; use relay.compile")
        self._library, self._name, self._built_in = library, name, frozenset(built_in)
        self._loaded: dict[tuple[Device, ...], Executable] = {}

    def __getitem__(self, name: str) -> Callable[..., "_Instance"]:
        if name != self._name:
            raise UnknownNameError(f"the library has no module {name!r}, only {self._name!r}")

        def instantiate(*on: Device | Iterable[Device]) -> _Instance:
            assignment = self._library.assign([d for each in on for d in devices.listed(each)])
            if (key := tuple(assignment.values())) not in self._loaded:
                self._loaded[key] = Executable(self._library, assignment)
            return _Instance(self, self._loaded[key])

        return instantiate

    def __iter__(self) -> Iterator[Any]:
        return iter((self.graph_json, self, self.params))

    @functools.cached_property
    def _description(self) -> tuple[str, dict[str, NDArray]]:
        return describe_graph(self._library.main, self._library.default, self._name)

    def get_graph_json(self) -> str:
        return self._description[0]

    def get_lib(self) -> Self:
        return self

    def get_params(self) -> dict[str, NDArray]:
        """The graph's constants, by their names in its JSON. They are compiled in."""
        return dict(self._description[1])

    graph_json, lib, params = property(get_graph_json), property(get_lib), property(get_params)


class _Instance:
    """One executor's inputs, and the outputs of its last run."""

    def __init__(self, factory: GraphExecutorFactory, executable: Executable) -> None:
        self.factory, self.executable = factory, executable
        self.inputs: dict[int, NDArray] = {}
        self.outputs: list[NDArray] | None = None

    def is_built_in(self, name: str, value: Any) -> bool:
        """Whether a keyword names what is compiled in, and so needs no setting."""
        if name in self.executable._names:
            return False
        if name in self.factory._built_in:
            return True
        if (constant := self.factory._description[1].get(name)) is None:
            return False
        if value is not constant and not np.array_equal(value, constant, equal_nan=True):
            raise ArgumentError(
                f"{name!r} is compiled in; to change it, leave it out of build's params"
            )
        return True


class GraphModule:
    """Inputs stay set from one run to the next. Outputs are numbered with tuples flattened."""

    def __init__(self, module: _Instance) -> None:
        if not isinstance(module, _Instance):
            got = type(module).__name__
            raise ArgumentError(f"GraphModule takes lib['default'](device), not a {got}")
        self._state = module
        self._names, self._devices = module.executable._names, module.executable._input_devices
        self._types = [t for t in module.executable._param_types if isinstance(t, TensorType)]

    def set_input(self, key: str | int | None = None, value: Any = None, **params: Any) -> None:
        """Copies one input to its device, by name or number, or several by keyword.

        A keyword for a parameter that `build` was given is skipped: that one is compiled in.
        """
        given = [] if key is None else [(key, value)]
        given += [item for item in params.items() if not self._state.is_built_in(*item)]
        for name, tensor in given:
            position = self._position(name)
            t, device = self._types[position], self._devices[position]
            if not ndarray.is_on_accelerator(tensor, t.shape, t.dtype, device):
                tensor = as_tensor(tensor, t, f"argument {self._names[position]!r}")
            self._state.inputs[position] = ndarray.array(tensor, device)

    def run(self, /, **input_dict: Any) -> None:
        for name, value in input_dict.items():
            if not self._state.is_built_in(name, value):
                self.set_input(name, value)
        inputs = self._state.inputs
        if unset := [name for position, name in enumerate(self._names) if position not in inputs]:
            raise ArgumentError(f"input(s) {listed(unset)} have not been set")
        result = self._state.executable(*(inputs[i] for i in range(len(self._names))))
        self._state.outputs = flattened(result, self._state.executable._result_type)

    def get_output(self, index: int, out: NDArray | None = None) -> NDArray:
        """An output of the last run. No later run changes it."""
        if self._state.outputs is None:
            raise RelayError("there is no output before run()")
        if index not in range(self.get_num_outputs()):
            raise ArgumentError(f"there is no output {index!r}; there are {self.get_num_outputs()}")
        return _into(out, self._state.outputs[int(index)])

    def get_input(self, index: str | int, out: NDArray | None = None) -> NDArray:
        """The tensor that the next run will read. Writing to it sets the input."""
        position = self._position(index)
        if position not in self._state.inputs:
            t = self._types[position]
            self._state.inputs[position] = ndarray.empty(
                t.concrete_shape, t.dtype, self._devices[position]
            )
            self._state.inputs[position][:] = 0
        return _into(out, self._state.inputs[position])

    def get_num_inputs(self) -> int:
        return len(self._names)

    def get_num_outputs(self) -> int:
        return len(self._state.executable._result_types)

    def get_input_index(self, name: str) -> int:
        """The input's number, or -1 if there is none of that name."""
        return self._names.index(name) if name in self._names else -1

    def get_input_info(self) -> tuple[dict[str, tuple[int, ...]], dict[str, str]]:
        """Each input's shape, and each input's dtype, by name."""
        pairs = list(zip(self._names, self._types, strict=True))
        return {n: t.concrete_shape for n, t in pairs}, {n: t.dtype for n, t in pairs}

    def _position(self, key: str | int) -> int:
        position = self.get_input_index(key) if isinstance(key, str) else key
        if position not in range(len(self._names)):
            raise UnknownNameError(f"there is no input {key!r}; there are {listed(self._names)}")
        return int(position)


def _into(out: NDArray | None, tensor: NDArray) -> NDArray:
    if not isinstance(out, NDArray | None):
        raise ArgumentError(f"out must be an NDArray, not a {type(out).__name__}")
    return tensor if out is None else out.copyfrom(tensor)
