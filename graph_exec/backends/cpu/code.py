"""A plan as object files: one for each distinct parallel loop, and one for each microkernel.

Preparing a kernel only hands its text to LLVM, which works on other cores. The code is awaited
when the whole program has been planned.
"""

import functools
import weakref
from collections.abc import Sequence
from typing import cast

import attrs

from relay_lite._progress import tracked
from relay_lite.errors import ArgumentError
from relay_lite.graph_exec.backends import cache
from relay_lite.graph_exec.backends.cpu import jit
from relay_lite.graph_exec.backends.cpu.arguments import argument_table
from relay_lite.graph_exec.backends.cpu.emit import emit_microkernel, emit_task
from relay_lite.graph_exec.backends.cpu.launch_table import EntryPoint
from relay_lite.graph_exec.backends.cpu.processor import Processor, processor_for
from relay_lite.graph_exec.backends.cpu.program import CpuCode
from relay_lite.graph_exec.backends.cpu.workers import Job
from relay_lite.graph_exec.backends.generation import Generator
from relay_lite.graph_exec.backends.llvm_ir.optimize import Effort
from relay_lite.graph_exec.backends.weights import pack_weights
from relay_lite.graph_exec.kernels import KernelSource
from relay_lite.graph_exec.loops.program import Kernel, Microkernel, microkernels_of
from relay_lite.graph_exec.plan.placement import Plan
from relay_lite.ir.dims import bounds
from relay_lite.runtime.floats import in_default_mode
from relay_lite.runtime.target import Target


@attrs.define(eq=False)
class _ObjectFile:
    """It defines one function, and holds no address or variable."""

    code: bytes | Job
    key: str | None = None
    """What the cache is to keep it under, once it is there."""

    def awaited(self) -> bytes:
        if isinstance(job := self.code, Job):
            self.code = job.result()
            if self.key:
                cache.put(self.key, self.code)
        return cast(bytes, self.code)


@attrs.frozen(eq=False)
class NativeKernel(Kernel):
    """A kernel that LLVM has been given. Its loops have no bodies, and only a bound on work."""

    entries: list[EntryPoint]
    files: dict[str, _ObjectFile]
    """Those of its loops and of their microkernels, each by the name of its function."""

    @staticmethod
    @in_default_mode
    def of(kernel: Kernel, processor: Processor) -> "NativeKernel":
        files = {m.name: _microkernel(m, processor) for m in microkernels_of(kernel.loops)}
        entries = []
        for loop in kernel.loops:
            task = emit_task(loop, kernel.buffers)
            entries.append((task.name, argument_table(loop, kernel.buffers, task.arguments)))
            if not (file := _LOOPS.get((task.name, processor))):
                file = _LOOPS[task.name, processor] = _ObjectFile(_job(task.source, processor))
            files[task.name] = file
        outlines = [attrs.evolve(p, body=[], work=bounds(p.work)[1]) for p in kernel.loops]
        return NativeKernel(outlines, kernel.buffers, kernel.failures, entries, files)

    def objects(self) -> dict[str, bytes]:
        return {name: file.awaited() for name, file in self.files.items()}


_LOOPS = weakref.WeakValueDictionary[tuple[str, Processor], _ObjectFile]()
"""Loops with the same text are compiled once for all the graphs of a program."""


@functools.lru_cache(256)
def _microkernel(microkernel: Microkernel, processor: Processor) -> _ObjectFile:
    key = f"{processor.identity} {microkernel.name}"
    return _ObjectFile(cache.lookup(key) or _job(emit_microkernel(microkernel), processor), key)


def _job(source: str, processor: Processor) -> Job:
    return Job(source, processor, Effort.LIGHT)


class CpuGenerator(Generator):
    def __init__(self, target: Target) -> None:
        if (setting := target.attrs.get("fast-convolution", "on")) not in ("on", "off"):
            raise ArgumentError(f"-fast-convolution is on or off, not {setting!r}")
        self.processor = processor_for(target)
        self.machine = attrs.evolve(self.processor.machine, fast_convolution=setting == "on")
        self._uncached: dict[NativeKernel, str] = {}

    def prepare(self, source: KernelSource) -> NativeKernel:
        key = f"{self.processor.identity} {source.identity}"
        # The key does not cover code from outside this package.
        if source.is_built_in and (found := cache.lookup(key)):
            return cast(NativeKernel, found)
        kernel = NativeKernel.of(source.lowered(), self.processor)
        if source.is_built_in:
            self._uncached[kernel] = key
        return kernel

    def code(self, plan: Plan) -> CpuCode:
        weights, objects = pack_weights(plan), dict[str, bytes]()
        kernels = [cast(NativeKernel, launch.kernel) for launch in plan.launches]
        for kernel in tracked(dict.fromkeys(kernels), "generating machine code"):
            objects |= kernel.objects()
            if key := self._uncached.pop(kernel, None):
                cache.put(key, kernel)
        entries = [kernel.entries for kernel in kernels]
        return CpuCode(plan.layout, weights, self.processor, list(objects.values()), entries)

    def listing(self, plan: Plan, is_assembly: bool) -> str:
        sources = dict.fromkeys(launch.source for launch in plan.launches)
        kernels = [source.lowered() for source in sources]
        texts = modules_of(kernels, is_numbered=True)
        return "\n".join(
            jit.listing(text, self.processor, is_assembly, Effort.LIGHT) for text in texts
        )


@in_default_mode
def modules_of(kernels: Sequence[Kernel], is_numbered: bool = False) -> list[str]:
    """LLVM's text for the distinct loops of these kernels, and then for their microkernels.

    With `is_numbered`, loop 1 of kernel 0 is named `k0.1`, for a reader.
    """
    texts = []
    for number, kernel in enumerate(kernels):
        for position, loop in enumerate(kernel.loops):
            task = emit_task(loop, kernel.buffers)
            name = f"k{number}.{position}" if is_numbered else task.name
            texts.append(task.source.replace(task.name, name))
    called = microkernels_of(loop for kernel in kernels for loop in kernel.loops)
    return [*dict.fromkeys(texts), *map(emit_microkernel, called)]
