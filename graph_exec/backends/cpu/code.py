"""A plan as object files, one for each distinct kernel."""

import hashlib
from typing import cast

import attrs

from relay_lite.errors import ArgumentError
from relay_lite.graph_exec.backends.cache import cached
from relay_lite.graph_exec.backends.cpu import jit
from relay_lite.graph_exec.backends.cpu.emit import emit_measure, emit_parallel_loop, fixed_measure
from relay_lite.graph_exec.backends.cpu.launch_table import EntryPoint
from relay_lite.graph_exec.backends.cpu.processor import Processor, processor_for
from relay_lite.graph_exec.backends.cpu.program import CpuCode
from relay_lite.graph_exec.backends.generation import Generator
from relay_lite.graph_exec.backends.weights import pack_weights
from relay_lite.graph_exec.kernels import KernelSource
from relay_lite.graph_exec.loops.program import Kernel
from relay_lite.graph_exec.plan.placement import Plan
from relay_lite.runtime.floats import in_default_mode
from relay_lite.runtime.target import Target


@attrs.frozen(eq=False)
class NativeKernel(Kernel):
    """A compiled kernel. Its loops have no bodies, and its code holds no address or variable."""

    name: str
    code: bytes

    @staticmethod
    def of(kernel: Kernel, name: str, processor: Processor) -> "NativeKernel":
        code = jit.compile_object(kernel_source(kernel, name), processor)
        outlines = [attrs.evolve(loop, body=[]) for loop in kernel.loops]
        return NativeKernel(outlines, kernel.buffers, kernel.failures, name, code)


class CpuGenerator(Generator):
    def __init__(self, target: Target) -> None:
        if (setting := target.attrs.get("fast-convolution", "on")) not in ("on", "off"):
            raise ArgumentError(f"-fast-convolution is on or off, not {setting!r}")
        self.processor = processor_for(target)
        self.machine = attrs.evolve(self.processor.machine, fast_convolution=setting == "on")

    def prepare(self, source: KernelSource) -> NativeKernel:
        key = f"{self.processor.identity} {source.identity}"
        name = f"kernel_{hashlib.sha256(key.encode(errors='surrogatepass')).hexdigest()[:24]}"

        def build() -> NativeKernel:
            return NativeKernel.of(source.lowered(), name, self.processor)

        # The key does not cover code from outside this package.
        return cached(key, build) if source.is_built_in else build()

    def code(self, plan: Plan) -> CpuCode:
        kernels = [cast(NativeKernel, launch.kernel) for launch in plan.launches]
        objects = list({kernel.name: kernel.code for kernel in kernels}.values())
        entries = [entry_points(kernel, kernel.name) for kernel in kernels]
        return CpuCode(plan.layout, pack_weights(plan), self.processor, objects, entries)

    def listing(self, plan: Plan, is_assembly: bool) -> str:
        sources = enumerate(dict.fromkeys(launch.source for launch in plan.launches))
        texts = (kernel_source(source.lowered(), f"k{number}") for number, source in sources)
        return "\n".join(jit.listing(text, self.processor, is_assembly) for text in texts)


def entry_points(kernel: Kernel, name: str) -> list[EntryPoint]:
    measures = enumerate(fixed_measure(loop, kernel.buffers) for loop in kernel.loops)
    return [(f"{name}.{n}", f"{name}.{n}.measure" if m is None else m) for n, m in measures]


@in_default_mode
def kernel_source(kernel: Kernel, name: str) -> str:
    declarations: dict[str, None] = {}
    definitions = []
    for loop, (task, measure) in zip(kernel.loops, entry_points(kernel, name), strict=True):
        definitions.append(emit_parallel_loop(task, loop, kernel.buffers, declarations))
        if isinstance(measure, str):
            definitions.append(emit_measure(measure, loop, kernel.buffers, declarations))
    return "\n".join([*definitions, *declarations])
