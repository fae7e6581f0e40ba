"""A compiled graph, on its devices."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from relay_lite._visible import visible
from relay_lite._walk import run_task
from relay_lite.graph_exec.backends.cpu.memory import ALIGNED_FROM, HostQueue, allocate
from relay_lite.graph_exec.backends.cpu.program import NativeProgram
from relay_lite.graph_exec.backends.interface import Workspace
from relay_lite.graph_exec.executable.actions import Action, CopyAction, Launches
from relay_lite.graph_exec.executable.archive import Contents
from relay_lite.graph_exec.executable.compiled import GraphImage
from relay_lite.graph_exec.executable.direct import DirectCall, direct_call
from relay_lite.graph_exec.executable.results import (
    Objects,
    destinations,
    nested,
    overlap,
    split_out,
)
from relay_lite.graph_exec.executable.shipping import Shippable
from relay_lite.graph_exec.executable.source import ModuleSource
from relay_lite.graph_exec.plan.layout import Sizes
from relay_lite.ir.types import TensorType, TupleType, leaves
from relay_lite.runtime import devices, ndarray
from relay_lite.runtime.devices import CPU, Device, Queue
from relay_lite.runtime.floats import in_default_mode
from relay_lite.runtime.ndarray import DeviceArray, NDArray
from relay_lite.typecheck.arguments import as_fields, as_tensor, in_order

if TYPE_CHECKING:
    from relay_lite.graph_exec.profiling.report import Profile

_HOST = devices.cpu()

_Output: TypeAlias = tuple[tuple[int, ...], str, int, Device]


class Executable(Shippable):
    """A module's `main` as native code. Call it with arguments by position or by name.

    Each call gives results that the caller owns, on the devices that computed them, or writes them
    into the buffers given as `out`. Any number of threads may call it at once.
    """

    def __init__(
        self,
        image: GraphImage,
        assignment: Mapping[Device, Device],
        source: ModuleSource | None = None,
    ) -> None:
        """One that is a part of a larger program has no `source`."""
        self._image, self._source = image, source
        self._programs = [code.load(self._queue(assignment[d])) for d, code in image.code.items()]
        self._actions = [action.bound(source.pyfuncs if source else {}) for action in image.actions]
        # Python can write to the caller's arrays during a run, so the kernels then work on copies.
        self._calls_python = any(action.calls_python for action in self._actions)
        self._idle: list[list[Workspace]] = []
        self._names, self._param_types = image.names, image.param_types
        self._roles = [f"argument {name!r}" for name in self._names]
        self._result_type = image.result_type
        self._input_devices = [assignment[device] for device in image.input_devices]
        self._output_devices = [assignment[device] for device in image.output_devices]
        self._result_types = list(leaves(self._result_type))
        tensors = (t for t in self._result_types if isinstance(t, TensorType))
        self._outputs = self._described(tensors) if image.is_static else []
        self._direct = self._direct_call() if image.is_static else None

        layouts = [code.layout for code in image.code.values()]
        self.devices = [assignment[device] for device in image.code]
        self.kernel_count = sum(len(layout.addresses) for layout in layouts)
        """How many kernels one run launches."""
        self.copy_count = sum(isinstance(action, CopyAction) for action in self._actions)
        """How many tensors one run copies between devices, apart from its arguments."""
        self.arena_bytes = sum(layout.arena_bytes for layout in layouts)
        """The memory for intermediate tensors and kernel scratch, for each concurrent run."""
        self.peak_live_bytes = sum(layout.peak_live_bytes for layout in layouts)
        """The most of those that is live at once: the least that the arenas could be."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        objects: Objects = {}
        if not self._direct or (outputs := self._direct(args, kwargs)) is None:
            out, named = split_out(self._names, args, kwargs)
            inputs = self._inputs(in_order(self._names, args, named), objects)
            if out is not None:
                self._run_into(inputs, destinations(out, self._result_types), objects)
                return out
            outputs = self._run(inputs, self._new_outputs(self._outputs), {}, objects)
        if type(self._result_type) is TensorType:
            return outputs[0]
        tensors, others = iter(outputs), map(objects.get, self._image.object_outputs)
        parts = (next(tensors if type(t) is TensorType else others) for t in self._result_types)
        return run_task(nested(self._result_type, parts))

    def profile(self, /, *args: Any, **kwargs: Any) -> "Profile":
        """Calls it on these arguments for about a second, and times each kernel."""
        from relay_lite.graph_exec.profiling.timing import profile, timed_steps

        objects: Objects = {}
        inputs = self._inputs(in_order(self._names, args, kwargs), objects)
        steps = timed_steps(self._actions, self.devices)
        outputs = self._new_outputs(self._outputs)
        return profile(lambda: self._run(inputs, outputs, {}, objects, steps), steps)

    def _run_into(self, inputs: list[NDArray], buffers: list[NDArray], objects: Objects) -> None:
        """A buffer that a kernel cannot write where it lies gets a copy."""
        outputs: list[NDArray] = []
        for buffer, wanted in zip(buffers, self._outputs, strict=True):
            others = [*inputs, *outputs]
            fits = not self._calls_python and _is_usable(buffer, wanted[-1])
            fits = fits and not any(overlap(buffer, x) for x in others)
            outputs.append(buffer if fits else self._new_output(*wanted))
        for buffer, output in zip(buffers, self._run(inputs, outputs, {}, objects), strict=True):
            if output is not buffer:
                buffer.copyfrom(output)

    def _new_outputs(self, wanted: Sequence[_Output]) -> list[NDArray]:
        return [self._new_output(*output) for output in wanted]

    def _direct_call(self) -> DirectCall | None:
        params = zip(self._names, self._param_types, strict=True)
        tensors = [(name, t) for name, t in params if isinstance(t, TensorType)]
        match self._programs, self._actions:
            case [NativeProgram() as program], [Launches()] if len(tensors) == len(self._names):
                results = [functools.partial(self._new_output, *each) for each in self._outputs]
                return direct_call(program, self._idle, tensors, results)
        return None

    def _described(self, types: Iterable[TensorType]) -> list[_Output]:
        pairs = zip(types, self._output_devices, strict=True)
        return [(t.concrete_shape, t.dtype, t.nbytes, device) for t, device in pairs]

    @in_default_mode
    def _run(
        self,
        inputs: list[NDArray],
        outputs: list[NDArray],
        sizes: Sizes,
        objects: Objects,
        actions: Sequence[Action] = (),
    ) -> list[NDArray]:
        """The tensors are checked, and where the kernels can reach them."""
        memories = [x._memory if isinstance(x, DeviceArray) else x._array for x in inputs + outputs]
        try:
            workspaces = self._idle.pop()
        except IndexError:
            workspaces = [program.workspace() for program in self._programs]
        for workspace, share in zip(workspaces, self._image.shares, strict=True):
            workspace.start([memories[n] for n in share], sizes)
        for action in actions or self._actions:
            action.perform(workspaces, objects)
        for workspace in workspaces:
            workspace.finish()
        # Work may still be queued, but the next run's is queued after it.
        self._idle.append(workspaces)
        return outputs

    def _contents(self) -> Contents:
        assert self._source is not None
        return Contents(self._source, self._image)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._pickled(self.devices)

    def __repr__(self) -> str:
        pairs = zip(self._names, self._param_types, strict=True)
        params = ", ".join(f"{visible(name)}: {t}" for name, t in pairs)
        where = f" on {', '.join(map(str, self.devices))}" * (self.devices not in ([], [_HOST]))
        return (
            f"<Executable ({params}) -> {self._result_type}, {self.kernel_count} kernel(s){where}>"
        )

    def _queue(self, device: Device) -> Queue:
        return HostQueue(device) if device.is_host else devices.queue_of(device)

    def _inputs(self, values: Sequence[Any], objects: Objects) -> list[NDArray]:
        """The arguments' tensors, checked, and each on its device. `objects` gets the rest."""
        tensors: list[NDArray] = []
        placed = ndarray.array if self._calls_python else on_device
        pending = list(zip(values, self._param_types, self._roles, strict=True))[::-1]
        while pending:
            value, wanted, name = pending.pop()
            if isinstance(wanted, TupleType):
                fields = zip(as_fields(value, wanted, name), wanted.fields, strict=True)
                pending += [(field, t, name) for field, t in fields][::-1]
            elif isinstance(wanted, TensorType):
                device = self._input_devices[len(tensors)]
                tensors.append(placed(_checked(value, wanted, name, device), device))
            else:
                objects[self._image.object_inputs[len(objects)]] = value
        return tensors

    @staticmethod
    def _new_output(shape: tuple[int, ...], dtype: str, nbytes: int, device: Device) -> NDArray:
        if device.device_type != CPU:
            return DeviceArray(shape, dtype, device, "a result")
        if nbytes < ALIGNED_FROM:
            return NDArray(np.empty(shape, dtype), device)
        block = allocate(nbytes, "a result")
        return NDArray(block.view(dtype).reshape(shape), device)


def _checked(value: Any, wanted: TensorType, name: str, device: Device) -> NDArray:
    if ndarray.is_on_accelerator(value, wanted.shape, wanted.dtype, device):
        return cast(NDArray, value)
    here = value.device if type(value) is NDArray else _HOST
    return NDArray(as_tensor(value, wanted, name), here)


def on_device(tensor: NDArray, device: Device) -> NDArray:
    """It is copied only if a kernel could not read it where it lies."""
    return tensor if _is_usable(tensor, device) else ndarray.array(tensor, device)


def _is_usable(tensor: NDArray, device: Device) -> bool:
    if tensor.device != device:
        return False
    if not device.is_host:
        return True
    return (
        (flags := tensor._array.flags).c_contiguous
        and flags.aligned
        and tensor._array.dtype.isnative
    )
