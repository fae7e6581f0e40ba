"""Operators on scalars. They are lowered as kernels are, and run inline on the host."""

import functools
from collections.abc import Sequence

from relay_lite.graph_exec.backends.cpu import jit
from relay_lite.graph_exec.backends.cpu.processor import Processor
from relay_lite.graph_exec.backends.llvm_ir.emit import LLVMEmitter
from relay_lite.graph_exec.kernels import KernelSource
from relay_lite.graph_exec.loops.program import Kernel, MemorySpace
from relay_lite.ir.expr import Call, Function, Var, tensor_type, typed
from relay_lite.ir.types import TensorType
from relay_lite.ops.declaration import Operator, infer_call
from relay_lite.runtime.machine import Machine

_MOST_KEPT = 1024


def scalar_kernel(call: Call, machine: Machine) -> Kernel:
    return _kernel(*_signature(call), machine)


def _signature(call: Call) -> tuple[Operator, str, tuple[str, ...]]:
    # With the text, since attributes of 0.0 and -0.0 are equal.
    return call.attrs, repr(call.attrs), tuple(tensor_type(arg).dtype for arg in call.args)


@functools.lru_cache(_MOST_KEPT)
def _kernel(op: Operator, text: str, dtypes: tuple[str, ...], machine: Machine) -> Kernel:
    types = [TensorType((), dtype) for dtype in dtypes]
    call = op(*(params := [typed(Var("p", t), t) for t in types]))
    function = Function(params, typed(call, infer_call(call, types)))
    return KernelSource(function, (), machine).lowered()


def emit_inline(emitter: LLVMEmitter, kernel: Kernel, args: Sequence[str], result: str) -> None:
    """The pointers are to the scalars."""
    for buffer in kernel.buffers:
        emitter.pointers[buffer] = (
            result if buffer.space is MemorySpace.RESULT else args[buffer.position]
        )
    for loop in kernel.loops:
        emitter.block(loop.body)


def scalar_code(call: Call, processor: Processor) -> bytes:
    """For the dispatch loop: `void scalar(result, operands...)`, all by address."""
    return _code(scalar_kernel(call, processor.machine), len(call.args), processor)


@functools.lru_cache(_MOST_KEPT)
def _code(kernel: Kernel, count: int, processor: Processor) -> bytes:
    declarations: dict[str, None] = {}
    emitter, args = LLVMEmitter(declarations), [f"%arg{n}" for n in range(count)]
    emit_inline(emitter, kernel, args, "%result")
    heading = f"define void @scalar({', '.join(f'ptr {p}' for p in ['%result', *args])})"
    return jit.object_code("\n".join([emitter.definition(heading), *declarations]), processor)
