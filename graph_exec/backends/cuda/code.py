"""A plan as PTX, which the driver compiles for whatever GPU it has."""

from collections.abc import Sequence

from relay_lite.errors import UnsupportedError
from relay_lite.graph_exec.backends.cuda.program import MOST_GROUPS, CudaCode
from relay_lite.graph_exec.backends.generation import GpuGenerator
from relay_lite.graph_exec.backends.llvm_ir.emit import LLVMEmitter, stored_type
from relay_lite.graph_exec.backends.llvm_ir.optimize import Options, generator_of, optimized
from relay_lite.graph_exec.loops.program import Buffer, Kernel, MemorySpace, ParallelLoop
from relay_lite.graph_exec.plan.placement import Plan
from relay_lite.ir.dims import bounds
from relay_lite.runtime.target import Target

_ARCHITECTURES = [f"sm_{n}" for n in (60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 120)]
_FEATURES = {"bf16": 80, "dp4a": 61, "fp16": 60}  # Each came with this architecture.
_SHARED_BYTES = 48 * 1024
_MOST_ARGUMENTS = 4096 // 8  # A kernel's parameters can take 4 KiB.


class CudaGenerator(GpuGenerator):
    def __init__(self, target: Target) -> None:
        if (name := target.arch or _ARCHITECTURES[0]) not in _ARCHITECTURES:
            known = ", ".join(_ARCHITECTURES)
            raise UnsupportedError(f"unknown GPU -arch={name}; try one of {known}")
        self._architecture = name
        features = (each for each, first in _FEATURES.items() if int(name[3:]) >= first)
        super().__init__(target, _MOST_ARGUMENTS, _SHARED_BYTES, tuple(features))

    def code(self, plan: Plan) -> CudaCode:
        for launch in plan.launches:
            if any(bounds(loop.extent)[0] > MOST_GROUPS for loop in launch.kernel.loops):
                raise UnsupportedError(f"{launch.name} is too large for a CUDA grid")
        indirect = [self._is_indirect(launch.kernel) for launch in plan.launches]
        ptx = self.listing(plan, is_assembly=True)
        return CudaCode(plan.layout, self.weights(plan), ptx, self.grids(plan), indirect)

    def _is_indirect(self, kernel: Kernel) -> bool:
        return 1 + 2 * (len(kernel.buffers) + 1) > self._most_arguments

    def source(self, plan: Plan) -> str:
        declarations: dict[str, None] = {}
        definitions = [
            _emit_parallel_loop(name, loop, kernel.buffers, self._is_indirect(kernel), declarations)
            for loop, (name, kernel) in self.functions(plan).items()
        ]
        return "\n".join([*definitions, *declarations])

    def listing(self, plan: Plan, is_assembly: bool) -> str:
        options = Options("nvptx64-nvidia-cuda", self._architecture, "", "convergent", unrolls=True)
        module = optimized(self.source(plan), options)
        return str(generator_of(options).emit_assembly(module) if is_assembly else module)


def _emit_parallel_loop(
    name: str,
    loop: ParallelLoop,
    buffers: Sequence[Buffer],
    is_indirect: bool,
    declarations: dict[str, None],
) -> str:
    """The kernel takes the run's table of addresses, then a slot and an offset for each buffer and
    for the status word, or the address of those if it `is_indirect`. Nothing in a launch changes
    from run to run, so it can be replayed."""
    emitter = LLVMEmitter(declarations, buffers)
    for counter, register, limit in (
        (loop.counter, "ctaid", min(bounds(loop.extent)[1], MOST_GROUPS)),
        (loop.worker, "tid", loop.workers),
    ):
        number = emitter.code.call("i32", f"llvm.nvvm.read.ptx.sreg.{register}.x", [])
        # Knowing the range lets LLVM divide indices in 32 bits.
        is_in_range = emitter.code.let(f"icmp ult i32 {number}, {limit}")
        emitter.code.call("void", "llvm.assume", [("i1", is_in_range)])
        emitter.names[counter] = emitter.code.let(f"zext i32 {number} to i64")
    emitter.block(loop.body)

    kernel, pointers = LLVMEmitter(declarations), []
    entry = kernel.code
    used = [n for n, buffer in enumerate(buffers) if buffer in emitter.pointers]
    for n in (len(buffers), *used):
        for word, part in enumerate(("slot", "offset") if is_indirect else (), 2 * n):
            at = entry.let(f"getelementptr i64, ptr addrspace(1) %places, i64 {word}")
            entry.do(f"%{part}{n} = load i64, ptr addrspace(1) {at}")
        at = entry.let(f"getelementptr ptr addrspace(1), ptr addrspace(1) %table, i64 %slot{n}")
        base = entry.let(f"load ptr addrspace(1), ptr addrspace(1) {at}")
        start = entry.let(f"getelementptr i8, ptr addrspace(1) {base}, i64 %offset{n}")
        pointers.append("ptr " + entry.let(f"addrspacecast ptr addrspace(1) {start} to ptr"))

    shared, preamble = [], []
    for buffer, pointer in emitter.pointers.items():
        if buffer.space is MemorySpace.SHARED:
            symbol, array = f"@{name}_{pointer[1:]}", f"[{buffer.size} x {stored_type(buffer)}]"
            shared.append(f"{symbol} = internal addrspace(3) global {array} undef, align 16")
            preamble.append(f"{pointer} = addrspacecast ptr addrspace(3) {symbol} to ptr")

    params = "".join(f", ptr noalias {emitter.pointers[buffers[n]]}" for n in used)
    places = "".join(f", i64 %slot{n}, i64 %offset{n}" for n in range(len(buffers) + 1))
    places = ", ptr addrspace(1) %places" if is_indirect else places
    entry.do(f"call void @{name}_body({', '.join(pointers)})")
    body = f"define internal void @{name}_body(ptr %status{params}) alwaysinline"
    heading = f"define ptx_kernel void @{name}(ptr addrspace(1) %table{places})"
    heading += f' "nvvm.maxntid"="{loop.workers}"'
    return "\n".join([*shared, emitter.definition(body, preamble), kernel.definition(heading)])
