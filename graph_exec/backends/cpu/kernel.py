"""One kernel as an object file."""

import hashlib
from collections.abc import Iterator

import attrs

from relay_lite.graph_exec.backends.cache import cached
from relay_lite.graph_exec.backends.cpu import jit
from relay_lite.graph_exec.backends.cpu.emit import emit_measure, emit_phase, fixed_measure
from relay_lite.graph_exec.backends.cpu.processor import Processor
from relay_lite.graph_exec.kernels import KernelSource
from relay_lite.graph_exec.loops.program import Kernel, Phase


@attrs.frozen(eq=False)
class NativeKernel(Kernel):
    """Its phases have no bodies: those are in the code, which holds no address and no variable."""

    name: str
    code: bytes

    @staticmethod
    def of(kernel: Kernel, name: str, processor: Processor) -> "NativeKernel":
        code = jit.compile_object(kernel_source(kernel, name), processor)
        outlines = [attrs.evolve(phase, body=[]) for phase in kernel.phases]
        return NativeKernel(outlines, kernel.buffers, kernel.failures, name, code)


def compile_kernel(source: KernelSource, processor: Processor) -> NativeKernel:
    key = f"{processor.identity} {source.identity}"
    name = f"kernel_{hashlib.sha256(key.encode(errors='surrogatepass')).hexdigest()[:24]}"

    def build() -> NativeKernel:
        return NativeKernel.of(source.lowered(), name, processor)

    # The key does not cover code from outside this package.
    return cached(key, build) if source.is_built_in else build()


def entry_points(kernel: Kernel, name: str) -> Iterator[tuple[Phase, str, str | None]]:
    """Each phase, its function, and that of its measure if that depends on the run."""
    for number, phase in enumerate(kernel.phases):
        task = f"{name}.{number}"
        yield (
            phase,
            task,
            f"{task}.measure" if fixed_measure(phase, kernel.buffers) is None else None,
        )


def kernel_source(kernel: Kernel, name: str) -> str:
    declarations: dict[str, None] = {}
    definitions = []
    for phase, task, measure in entry_points(kernel, name):
        definitions.append(emit_phase(task, phase, kernel.buffers, declarations))
        if measure:
            definitions.append(emit_measure(measure, phase, kernel.buffers, declarations))
    return "\n".join([*definitions, *declarations])
