"""A program for the VM as plain data, on no device yet."""

from collections.abc import Mapping, Sequence

import attrs

from relay_lite.graph_exec.backends.cpu.pool import pool_code
from relay_lite.graph_exec.backends.cpu.processor import Processor
from relay_lite.graph_exec.executable.compiled import GraphImage
from relay_lite.graph_exec.vm.bytecode import Bytecode, BytecodeFunction, Instruction
from relay_lite.graph_exec.vm.native.heap import heap_code
from relay_lite.graph_exec.vm.native.reader import reader_code
from relay_lite.graph_exec.vm.region import Region
from relay_lite.ir.adt import TypeData
from relay_lite.ir.expr import Call
from relay_lite.runtime.dtypes import Array


@attrs.frozen(eq=False)
class NativeCode:
    """The bytecode as object code, which holds no addresses and no mutable globals, and what
    Python must know to run it. `NativeProgramWriter` explains the fields."""

    object_code: bytes
    entries: Sequence[BytecodeFunction | None]
    pyfuncs: Mapping[int, Call]
    sites: Sequence[Instruction]
    constants: Sequence[Array]
    words: int
    frame_bytes: int


@attrs.frozen(eq=False)
class MachineImage:
    bytecode: Bytecode
    data_types: Sequence[TypeData]
    processor: Processor
    regions: Mapping[Region, GraphImage]
    """Those that have kernels."""
    native: NativeCode | None
    scalars: Mapping[Call, bytes]
    """For the dispatch loop, the object code of each operator on scalars."""

    def support(self, triple: str) -> dict[str, bytes]:
        """The code that it needs besides its own."""
        own = {"heap": heap_code(triple), "reader": reader_code(triple)} if self.native else {}
        return {"pool": pool_code(triple), **own}
