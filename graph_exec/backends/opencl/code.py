"""A plan as OpenCL C."""

from relay_lite.errors import UnsupportedError
from relay_lite.graph_exec.backends.generation import GpuGenerator
from relay_lite.graph_exec.backends.opencl.dialect import OFFSET_UNIT, Dialect
from relay_lite.graph_exec.backends.opencl.emit import emit_parallel_loop
from relay_lite.graph_exec.backends.opencl.program import OpenCLCode
from relay_lite.graph_exec.loops.program import Kernel, MemorySpace
from relay_lite.graph_exec.plan.placement import Plan
from relay_lite.ir.dims import typical
from relay_lite.runtime.target import Target

_MOST_BYTES = OFFSET_UNIT * 2**32
_SHARED_BYTES = 32 * 1024  # Every device has at least this much.
_MOST_ARGUMENTS = 94  # A device need take only 128, and pyopencl warns from 96.


class OpenCLGenerator(GpuGenerator):
    def __init__(self, target: Target) -> None:
        super().__init__(target, _MOST_ARGUMENTS, _SHARED_BYTES)

    def code(self, plan: Plan) -> OpenCLCode:
        if max(plan.arena.nbytes, plan.weight_bytes) > _MOST_BYTES:
            raise UnsupportedError("on OpenCL, the weights and the arena can each take 32 GiB")
        kernels = [launch.kernel for launch in plan.launches]
        gathered = [[(n, k.buffers[n].nbytes) for n in self._gathered(k)] for k in kernels]
        source, user = self._source(plan), _user_of_float64(plan)
        return OpenCLCode(plan.layout, self.weights(plan), source, self.grids(plan), gathered, user)

    def listing(self, plan: Plan, is_assembly: bool) -> str:
        return Dialect().source(self._source(plan))

    def _source(self, plan: Plan) -> str:
        return "".join(
            f"\n{emit_parallel_loop(name, loop, kernel.buffers, self._gathered(kernel))}\n"
            for loop, (name, kernel) in self.functions(plan).items()
        )

    def _gathered(self, kernel: Kernel) -> list[int]:
        """Each buffer takes two arguments, as does the status word. If that makes too many, the
        smallest operands are copied into one buffer before the launch."""
        excess = 2 * (len(kernel.buffers) + 1) - self._most_arguments
        if excess <= 0:
            return []
        operands = [n for n, b in enumerate(kernel.buffers) if b.space is MemorySpace.ARGUMENT]
        if len(operands) < (count := excess // 2 + 1):
            raise UnsupportedError(f"cannot honour -max_function_args={self._most_arguments}")
        return sorted(operands, key=lambda n: typical(kernel.buffers[n].nbytes))[:count]


def _user_of_float64(plan: Plan) -> str | None:
    given = {plan.addresses[storage] for storage in plan.given}
    for launch in plan.launches:
        for buffer, address in zip(launch.kernel.buffers, plan.addresses_of(launch), strict=True):
            if buffer.dtype == "float64" and address in given:
                return launch.name
    return None
