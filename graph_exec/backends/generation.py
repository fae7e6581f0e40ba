"""The half of a back end that compiles. It needs no device."""

import abc

from relay_lite.errors import ArgumentError
from relay_lite.graph_exec.backends.interface import Code
from relay_lite.graph_exec.kernels import KernelSource
from relay_lite.graph_exec.loops.program import Kernel, Machine, Phase
from relay_lite.graph_exec.plan.placement import Plan
from relay_lite.ir.dims import Size
from relay_lite.runtime.target import Target


class Generator(abc.ABC):
    machine: Machine
    """What to schedule for."""

    @abc.abstractmethod
    def __init__(self, target: Target) -> None:
        """Raises if the target's options are wrong."""

    def prepare(self, source: KernelSource) -> Kernel:
        """One kernel, as far compiled as it can be by itself."""
        return source.lowered()

    @abc.abstractmethod
    def code(self, plan: Plan) -> Code: ...

    @abc.abstractmethod
    def listing(self, plan: Plan, is_assembly: bool) -> str: ...


class GpuGenerator(Generator):
    """Each phase becomes a function that the host launches."""

    def __init__(self, target: Target) -> None:
        most = target.attrs.get("max_num_threads", "256")
        if not most.isdecimal() or not int(most):
            raise ArgumentError(f"-max_num_threads is a whole number from 1, not {most!r}")
        self.machine = Machine.gpu(min(1 << int(most).bit_length() - 1, 256))

    @staticmethod
    def functions(plan: Plan) -> dict[Phase, tuple[str, Kernel]]:
        kernels = {p: launch.kernel for launch in plan.launches for p in launch.kernel.phases}
        return {p: (f"phase{n}", kernel) for n, (p, kernel) in enumerate(kernels.items())}

    def grids(self, plan: Plan) -> list[list[tuple[str, Size, int]]]:
        """For each phase of each launch: its function, its groups, and the workers in one."""
        functions = self.functions(plan)
        phases = (launch.kernel.phases for launch in plan.launches)
        return [[(functions[p][0], p.extent, p.workers) for p in own] for own in phases]
