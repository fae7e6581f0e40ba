"""One ELF object file, from LLVM modules and weights. The weights never pass through LLVM."""

import itertools
import struct
from collections.abc import Collection, Iterable, Sequence
from typing import Any, BinaryIO

import llvmlite.binding as llvm

from relay_lite.errors import UnsupportedError
from relay_lite.graph_exec.backends.cpu import jit
from relay_lite.graph_exec.backends.cpu.processor import Processor
from relay_lite.graph_exec.backends.llvm_ir.optimize import Effort
from relay_lite.graph_exec.plan.arena import ALIGNMENT, aligned
from relay_lite.runtime.dtypes import Array

MOST_WEIGHT_BYTES = 2_000_000_000  # Code reaches past them with offsets of 32 bits.

_TABLE = struct.Struct("<Q12xHH")
_TABLE_AT = 0x28
"""In the file's header: where the table of sections is, its length, and which has their names."""
_SECTION = struct.Struct("<IIQQQQIIQQ")
"""Name, type, flags, address, offset, size, link, info, alignment, and the size of an entry."""
_SYMBOL = struct.Struct("<IBBHQQ")
"""Name, binding and type, visibility, section, value and size."""
_PROGBITS, _SYMTAB, _ALLOC, _GLOBAL_OBJECT = 1, 2, 2, 0x11


def link(
    sources: Iterable[str], kernels: Iterable[str], exports: Collection[str], processor: Processor
) -> bytes:
    """Each module is optimised alone, as it is for the JIT. Only `exports` stay visible."""
    if "linux" not in processor.triple:
        raise UnsupportedError(f"export_c writes code for Linux, not for {processor.triple}")
    context = llvm.create_context()
    modules = itertools.chain(
        (jit.optimized_module(source, processor, context=context) for source in sources),
        (jit.optimized_module(source, processor, Effort.LIGHT, context) for source in kernels),
    )
    whole = next(modules)
    for module in modules:
        whole.link_in(module)
    values: list[Any] = [*whole.functions, *whole.global_variables]
    for value in values:
        if not value.is_declaration and value.name not in exports:
            value.linkage = "internal"
    return bytes(jit.target_machine(processor).emit_object(whole))


def write_object(file: BinaryIO, code: bytes, symbol: str, weights: Sequence[Array]) -> None:
    """Adds a read-only section with the weights, and defines `symbol` as its start."""
    if (size := sum(aligned(block.nbytes) for block in weights)) > MOST_WEIGHT_BYTES:
        limit = f"at most {MOST_WEIGHT_BYTES:,} bytes of weights"
        raise UnsupportedError(f"an exported program can have {limit}, and this has {size:,}")
    data = bytearray(code).ljust(aligned(len(code)), b"\0")
    table_at, count, names = _TABLE.unpack_from(data, _TABLE_AT)
    table = data[table_at : table_at + count * _SECTION.size]
    sections = list(_SECTION.iter_unpack(table))
    _define(data, sections, symbol, count, size)
    name = data.index(b".rodata\0", sections[names][4]) - sections[names][4]
    table += _SECTION.pack(name, _PROGBITS, _ALLOC, 0, len(data), size, 0, 0, ALIGNMENT, 0)
    struct.pack_into("<Q", data, _TABLE_AT, len(data) + size)
    struct.pack_into("<H", data, _TABLE_AT + _TABLE.size - 4, count + 1)
    file.write(data)
    for block in weights:
        file.writelines([block.reshape(-1).view("uint8").data, bytes(-block.nbytes % ALIGNMENT)])
    file.write(table)


def _define(
    data: bytearray, sections: Sequence[tuple[int, ...]], symbol: str, section: int, size: int
) -> None:
    _, _, _, _, start, length, strings, *_ = next(s for s in sections if s[1] == _SYMTAB)
    for at in range(start, start + length, _SYMBOL.size):
        name, _, visibility, *_ = _SYMBOL.unpack_from(data, at)
        if data.startswith(symbol.encode() + b"\0", sections[strings][4] + name):
            _SYMBOL.pack_into(data, at, name, _GLOBAL_OBJECT, visibility, section, 0, size)
