"""The half of a back end that compiles. It needs no device."""

import abc

import attrs

from relay_lite.errors import UnsupportedError
from relay_lite.graph_exec.backends.interface import DeviceCode
from relay_lite.graph_exec.backends.packed import PackedWeight
from relay_lite.graph_exec.backends.weights import pack_weights
from relay_lite.graph_exec.kernels import KernelSource
from relay_lite.graph_exec.loops.program import Kernel, MemorySpace, ParallelLoop, Store, walk
from relay_lite.graph_exec.plan.placement import Plan
from relay_lite.ir.dims import Size, bounds
from relay_lite.runtime.machine import Machine
from relay_lite.runtime.paging import pageable
from relay_lite.runtime.target import Target


class Generator(abc.ABC):
    machine: Machine
    """The machine that kernels are scheduled for."""

    @abc.abstractmethod
    def __init__(self, target: Target) -> None:
        """Raises if the target's options are wrong."""

    @abc.abstractmethod
    def prepare(self, source: KernelSource) -> Kernel:
        """Compiles one kernel, as far as that can be done without the others."""

    @abc.abstractmethod
    def code(self, plan: Plan) -> DeviceCode: ...

    @abc.abstractmethod
    def listing(self, plan: Plan, is_assembly: bool) -> str: ...


class GpuGenerator(Generator):
    """Each parallel loop becomes a function that the host launches."""

    def __init__(
        self, target: Target, most_arguments: int, shared_bytes: int, features: tuple[str, ...] = ()
    ) -> None:
        """Every such device lets a function take `most_arguments`, and a group `shared_bytes`."""
        most = min(target._limit("max_num_threads"), target._limit("max_threads_per_block"), 256)
        shared_bytes = min(target._limit("max_shared_memory_per_block"), shared_bytes)
        self.machine = Machine.gpu(1 << most.bit_length() - 1, shared_bytes, features)
        self._most_arguments = min(target._limit("max_function_args", least=2), most_arguments)

    def prepare(self, source: KernelSource) -> Kernel:
        kernel = source.lowered()
        for loop in kernel.loops:
            stored = {each.buffer for each in walk(loop.body) if isinstance(each, Store)}
            needed = sum(bounds(b.nbytes)[1] for b in stored if b.space is MemorySpace.SHARED)
            if needed > self.machine.shared_bytes:
                option = f"-max_shared_memory_per_block={self.machine.shared_bytes}"
                advice = "a lower -max_num_threads needs less"
                raise UnsupportedError(f"cannot honour {option}: a kernel needs {needed}; {advice}")
        return kernel

    @staticmethod
    def functions(plan: Plan) -> dict[ParallelLoop, tuple[str, Kernel]]:
        kernels = {p: launch.kernel for launch in plan.launches for p in launch.kernel.loops}
        return {p: (f"loop{n}", kernel) for n, (p, kernel) in enumerate(kernels.items())}

    def grids(self, plan: Plan) -> list[list[tuple[str, Size, int]]]:
        functions, loops = self.functions(plan), (launch.kernel.loops for launch in plan.launches)
        return [[(functions[p][0], p.extent, p.workers) for p in own] for own in loops]

    @staticmethod
    def weights(plan: Plan) -> list[PackedWeight]:
        """They may be paged out, since the device will have its own copy."""
        parts = pack_weights(plan)
        pairs = zip(parts, pageable(part.data for part in parts), strict=True)
        return [attrs.evolve(part, data=data) for part, data in pairs]
