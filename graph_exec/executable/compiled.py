"""A compiled graph as plain data, on no device yet."""

from collections.abc import Collection, Mapping, Sequence

import attrs

from relay_lite.errors import ArgumentError
from relay_lite.graph_exec.backends.cpu.pool import pool_code
from relay_lite.graph_exec.backends.cpu.processor import Processor
from relay_lite.graph_exec.backends.cpu.program import CpuCode
from relay_lite.graph_exec.backends.interface import DeviceCode
from relay_lite.graph_exec.executable.actions import Action
from relay_lite.ir.types import Type
from relay_lite.runtime.devices import Device, queue_of
from relay_lite.runtime.target import Targets


@attrs.frozen(eq=False)
class GraphImage:
    names: Sequence[str]
    param_types: Sequence[Type]
    used_params: frozenset[int]
    result_type: Type
    is_static: bool
    input_devices: Sequence[Device]
    """For each tensor among the parameters, with tuples flattened."""
    output_devices: Sequence[Device]
    object_inputs: Sequence[object]
    """The slot of each `Object` among them."""
    object_outputs: Sequence[object]
    code: Mapping[Device, DeviceCode]
    shares: Sequence[Sequence[int]]
    """For each device, the positions of its own among the inputs and then the outputs."""
    actions: Sequence[Action]

    @property
    def processor(self) -> Processor | None:
        return next((c.processor for c in self.code.values() if isinstance(c, CpuCode)), None)

    def support(self, triple: str) -> dict[str, bytes]:
        """The code that it needs besides its own."""
        return {"pool": pool_code(triple)}


def assign(
    used: Collection[Device], targets: Targets, given: Sequence[Device]
) -> dict[Device, Device]:
    """The real device for each of the program's. It is that very one, but for a program that
    has only device 0 of a type, which runs on the first of that type that is given."""
    for device in given:
        if device.device_type not in targets.by_type:
            raise ArgumentError(f"{device} was given, but the target is {targets}")
        if not device.is_host:
            queue_of(device)
    chosen = {device: device for device in used}
    for kind in {device.device_type for device in given}:
        own = [device for device in used if device.device_type == kind]
        if own == [Device(kind)] and Device(kind) not in given:
            chosen[own[0]] = next(device for device in given if device.device_type == kind)
    # The CPU need not be listed, so long as something that is listed has work.
    is_used = any(device.is_host or device in chosen.values() for device in given)
    for device in chosen.values():
        if given and device not in given and not (device.is_host and is_used):
            problem = f"a part of the program is on {device}"
            raise ArgumentError(f"{problem}, which is not among {list(given)}")
    return chosen
