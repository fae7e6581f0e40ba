"""A plan as OpenCL C."""

from relay_lite.errors import UnsupportedError
from relay_lite.graph_exec.backends.interface import Code, Program, gpu_machine
from relay_lite.graph_exec.backends.opencl.emit import OFFSET_UNIT, PREAMBLE, emit_phase
from relay_lite.graph_exec.loops.program import Phase
from relay_lite.graph_exec.plan.placement import Plan
from relay_lite.runtime.devices import Queue
from relay_lite.runtime.target import Target

_MOST_BYTES = OFFSET_UNIT * 2**32


class OpenCLCode(Code):
    machine = staticmethod(gpu_machine)

    def __init__(self, plan: Plan, target: Target) -> None:
        super().__init__(plan, target)
        if max(plan.arena.nbytes, plan.weight_bytes) > _MOST_BYTES:
            raise UnsupportedError("on OpenCL, the weights and the arena can each take 32 GiB")
        self.names: dict[Phase, str] = {}
        self.sources: dict[Phase, str] = {}
        for launch in plan.launches:
            for phase in launch.kernel.phases:
                if phase not in self.names:
                    self.names[phase] = name = f"phase{len(self.names)}"
                    self.sources[phase] = emit_phase(name, phase, launch.kernel.buffers)

    def listing(self, is_assembly: bool = False) -> str:
        return "\n\n".join([PREAMBLE, *self.sources.values()])

    def load(self, queue: Queue) -> Program:
        from relay_lite.graph_exec.backends.opencl.program import OpenCLProgram

        return OpenCLProgram(self.plan, queue, self.listing(), self.names, self.sources)
