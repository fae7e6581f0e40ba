"""Running one graph: as a step of the VM, or as a function that Python calls."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy import ndarray

from relay_lite.errors import UnsupportedError
from relay_lite.graph_exec.backends.cpu.memory import ALIGNED_FROM, HostQueue, allocate
from relay_lite.graph_exec.backends.interface import Workspace
from relay_lite.graph_exec.executable.actions import Launches
from relay_lite.graph_exec.executable.compiled import CompiledGraph, PythonFunctions
from relay_lite.graph_exec.executable.results import (
    Objects,
    destinations,
    memory_of,
    overlap,
    pop_out,
)
from relay_lite.graph_exec.plan.layout import Sizes
from relay_lite.ir.types import TensorType, leaves, nested
from relay_lite.runtime import devices
from relay_lite.runtime.devices import CPU, Device, Queue
from relay_lite.runtime.floats import in_default_mode
from relay_lite.runtime.ndarray import DeviceArray, NDArray, array
from relay_lite.typecheck.arguments import as_tensor, require_fit

Allocator: TypeAlias = Callable[[], NDArray]
"""Gives the tensor that a run writes one of its results to."""

REMEMBERED_SHAPES = 64
"""For how many different calls a graph remembers what their shapes imply."""
CONTIGUOUS_AND_ALIGNED = 0x101  # These are numpy's flags.


class LoadedGraph:
    """A compiled graph on its devices. Any number of threads may run it at once."""

    def __init__(
        self, graph: CompiledGraph, assignment: Mapping[Device, Device], pyfuncs: PythonFunctions
    ) -> None:
        self.compiled, self.devices = graph, [assignment[device] for device in graph.code]
        self.input_devices = [assignment[device] for device in graph.input_devices]
        self.outputs = [(t, assignment[device]) for t, device in graph.outputs]
        self.programs = [code.load(self.queue(assignment[d])) for d, code in graph.code.items()]
        self.actions = [action.bound(pyfuncs) for action in graph.actions]
        self._results = [(np.dtype(t.dtype), device) for t, device in self.outputs]
        self.idle: list[list[Workspace]] = []
        """For each run that has finished, a workspace on each device, for a later one to take."""

    def queue(self, device: Device) -> Queue:
        return HostQueue(device) if device.is_host else devices.queue_of(device)

    @staticmethod
    def new_output(
        shape: tuple[int, ...], dtype: np.dtype[Any], nbytes: int, device: Device
    ) -> NDArray:
        if device.device_type != CPU:
            return DeviceArray(shape, dtype.name, device, "a result")
        if nbytes < ALIGNED_FROM:
            return NDArray(np.empty(shape, dtype), device)
        return NDArray(allocate(nbytes, "a result").view(dtype).reshape(shape), device)

    def sized(self, *numbers: int) -> tuple[Sizes, list[Allocator]]:
        """What `run` needs if the symbols have these sizes. It raises if a guard fails."""
        graph = self.compiled
        allocators: list[Allocator] = []
        sizes = dict(zip(graph.symbols, numbers, strict=True))
        if graph.checks is not None and not graph.checks.hold(sizes):
            raise graph.checks.guards.error(sizes)
        for shape, (dtype, device) in zip(graph.output_shapes(sizes), self._results, strict=True):
            nbytes = math.prod(shape) * dtype.itemsize
            allocators.append(functools.partial(self.new_output, shape, dtype, nbytes, device))
        return sizes, allocators

    def run(
        self, memories: list[Any], sizes: Sizes, allocators: Sequence[Allocator], objects: Objects
    ) -> list[NDArray]:
        """Gives the output tensors. `memories` has each input's, and gets the outputs' too."""
        outputs = []
        for allocator in allocators:
            outputs.append(output := allocator())
            memories.append(output._memory if type(output) is DeviceArray else output._array)
        try:
            workspaces = self.idle.pop()
        except IndexError:
            workspaces = [program.workspace() for program in self.programs]
        if len(workspaces) == 1:
            workspaces[0].start(memories, sizes)
        else:
            for workspace, share in zip(workspaces, self.compiled.shares, strict=True):
                workspace.start(list(map(memories.__getitem__, share)), sizes)
        for action in self.actions:
            action.perform(workspaces, objects)
        for workspace in workspaces:
            workspace.finish()
        # Work may still be queued, but the next run's is queued after it.
        self.idle.append(workspaces)
        return outputs


class GraphFunction:
    """A `main` that is one graph, as Python calls it."""

    def __init__(self, graph: LoadedGraph) -> None:
        self.graph, self.signature = graph, graph.compiled.signature
        function = self.checked_type = self.signature.checked_type
        self._count, self._result_types = len(function.arg_types), list(leaves(function.ret_type))
        self._takes_tensors = all(type(t) is TensorType for t in function.arg_types)
        self._gives_a_tensor = type(function.ret_type) is TensorType
        # Python could write to the caller's arrays during a run, so the kernels then get copies.
        self._copies = any(action.calls_python for action in graph.actions)
        self._dtypes = [
            np.dtype(t.dtype) if device.is_host and not self._copies else None
            for (_, t), device in zip(self.signature.tensors, graph.input_devices, strict=True)
        ]
        """For each input, the dtype of an array that the kernels can read where it lies."""
        self._sized = functools.lru_cache(REMEMBERED_SHAPES)(functools.partial(_sized, graph))
        # Native code sets the floating-point mode for itself, but Python and drivers do not.
        is_on_host = all(device.is_host for device in graph.devices)
        is_native = is_on_host and all(type(action) is Launches for action in graph.actions)
        self._run = graph.run if is_native else in_default_mode(graph.run)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.call(args, kwargs)

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError("a compiled function holds native code; pickle its executable")

    def call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        # A small graph's time is all Python's, so the usual case makes as few calls as it can.
        out = None
        objects: Objects = {}
        if kwargs or len(args) != self._count:
            out = pop_out(self.signature.names, args, kwargs) if "out" in kwargs else None
            args = self.signature.ordered(args, kwargs)
        if not self._takes_tensors:
            args = self.tensors_among(args, objects)
        memories: list[Any] = []
        shapes: list[tuple[int, ...]] = []
        for value in args:
            if type(value) is NDArray:
                value = value._array
            if (
                type(value) is ndarray
                and (dtype := self._dtypes[len(shapes)]) is not None
                and value.dtype == dtype  # That of an unpickled array is equal, but not the same.
                and not ~value.flags.num & CONTIGUOUS_AND_ALIGNED
            ):
                memories.append(value)
            else:
                value = self.placed(len(shapes), value, self._copies)
                memories.append(memory_of(value))
            shapes.append(value.shape)
        sizes, allocators = self._sized(*shapes)
        if out is not None:
            return self._run_into(out, memories, sizes, allocators, objects)
        outputs = self._run(memories, sizes, allocators, objects)
        if self._gives_a_tensor:
            return outputs[0]
        tensors, others = iter(outputs), map(objects.get, self.graph.compiled.object_outputs)
        parts = (next(tensors if type(t) is TensorType else others) for t in self._result_types)
        return nested(self.checked_type.ret_type, parts)

    def tensors_among(self, args: Sequence[Any], objects: Objects) -> list[Any]:
        """The tensors of the ordered arguments, with tuples flattened. `objects` gets the rest."""
        tensors, slots = [], iter(self.graph.compiled.object_inputs)
        for value, t in self.signature.flattened(args):
            if type(t) is TensorType:
                tensors.append(value)
            else:
                objects[next(slots)] = value
        return tensors

    def placed(self, position: int, value: Any, copies: bool) -> NDArray:
        """A value for one of the input tensors, converted to its dtype and on its device."""
        (role, t), device = self.signature.tensors[position], self.graph.input_devices[position]
        if type(value) is DeviceArray and (value.dtype, value.device) == (t.dtype, device):
            require_fit(role, value.shape, t, {})
        else:
            value = NDArray(as_tensor(value, t, role))
        return array(value, device) if copies else on_device(value, device)

    def _run_into(
        self,
        out: Any,
        memories: list[Any],
        sizes: Sizes,
        allocators: Sequence[Allocator],
        objects: Objects,
    ) -> Any:
        """A buffer that a kernel cannot write where it lies gets a copy of its result."""
        shapes = iter(self.graph.compiled.output_shapes(sizes))
        types = [
            TensorType(next(shapes), t.dtype) if type(t) is TensorType else t
            for t in self._result_types
        ]
        buffers, chosen = destinations(out, types), list(allocators)
        for n, (buffer, (_, device)) in enumerate(zip(buffers, self.graph.outputs, strict=True)):
            others = [*memories, *map(memory_of, buffers[:n])]
            is_free = not any(overlap(memory_of(buffer), other) for other in others)
            if is_free and not self._copies and _is_usable(buffer, device):
                chosen[n] = functools.partial(on_device, buffer, device)
        outputs = self._run(memories, sizes, chosen, objects)
        for buffer, output in zip(buffers, outputs, strict=True):
            if output is not buffer:
                buffer.copyfrom(output)
        return out


def _sized(graph: LoadedGraph, *shapes: tuple[int, ...]) -> tuple[Sizes, list[Allocator]]:
    """As a method, this would put its cache in a cycle, which would keep the weights alive."""
    return graph.sized(*graph.compiled.signature.bind(shapes))


def on_device(tensor: NDArray, device: Device) -> NDArray:
    """The tensor itself, or a copy if that device's kernels could not read it where it lies."""
    return tensor if _is_usable(tensor, device) else array(tensor, device)


def _is_usable(tensor: NDArray, device: Device) -> bool:
    if not (device.is_host and tensor.device.is_host):
        return tensor.device == device
    return tensor._array.dtype.isnative and not ~tensor._array.flags.num & CONTIGUOUS_AND_ALIGNED
