"""A plan as OpenCL C."""

import re
from collections.abc import Sequence

import attrs

from relay_lite.errors import UnsupportedError
from relay_lite.graph_exec.backends.generation import GpuGenerator
from relay_lite.graph_exec.backends.interface import Code, Program
from relay_lite.graph_exec.backends.opencl.emit import OFFSET_UNIT, PREAMBLE, emit_phase
from relay_lite.graph_exec.backends.weights import pack_weights
from relay_lite.graph_exec.loops.program import Phase
from relay_lite.graph_exec.plan.placement import Plan
from relay_lite.ir.dims import Size
from relay_lite.runtime.devices import Queue
from relay_lite.runtime.paging import pageable

_MOST_BYTES = OFFSET_UNIT * 2**32


@attrs.frozen(eq=False)
class OpenCLCode(Code):
    source: str
    grids: Sequence[Sequence[tuple[str, Size, int]]]
    user_of_float64: str | None

    def load(self, queue: Queue) -> Program:
        from relay_lite.graph_exec.backends.opencl.program import OpenCLProgram

        return OpenCLProgram(self, queue)


class OpenCLGenerator(GpuGenerator):
    def code(self, plan: Plan) -> OpenCLCode:
        if max(plan.arena.nbytes, plan.weight_bytes) > _MOST_BYTES:
            raise UnsupportedError("on OpenCL, the weights and the arena can each take 32 GiB")
        texts = self._texts(plan)
        wide = {phase for phase, text in texts.items() if re.search(r"double\b", text)}
        users = (each.name for each in plan.launches if not wide.isdisjoint(each.kernel.phases))
        source, (weights,) = _joined(texts), pageable([pack_weights(plan)])
        return OpenCLCode(plan.layout, weights, source, self.grids(plan), next(users, None))

    def listing(self, plan: Plan, is_assembly: bool) -> str:
        return _joined(self._texts(plan))

    def _texts(self, plan: Plan) -> dict[Phase, str]:
        functions = self.functions(plan).items()
        return {p: emit_phase(name, p, kernel.buffers) for p, (name, kernel) in functions}


def _joined(texts: dict[Phase, str]) -> str:
    return "\n\n".join([PREAMBLE, *texts.values()])
