"""Loads position-independent x86-64 ELF objects into this process, with no help from LLVM.

Importing LLVM takes as long as all the rest of a warm start, and more memory than a small model.
Our objects ask little of a linker: they have no variables, constructors or unwind tables.
"""

import ctypes
import mmap
import struct
import weakref
from collections.abc import Iterable, Mapping

from relay_lite.errors import InternalError, OutOfMemoryError

_SECTION_TABLE = struct.Struct("<40xQ12xH")
_SECTION = struct.Struct("<4xIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<IBxHQ8x")
_RELOCATION = struct.Struct("<QIIq")
_PROGBITS, _SYMTAB, _RELA, _NOBITS = 1, 2, 4, 8
_ALLOCATED, _LOCAL = 2, 0
_ABSOLUTE, _RELATIVE, _THROUGH_A_SLOT = 1, (2, 4), (9, 41, 42)
"""R_X86_64_64; PC32 and PLT32; and the three forms of GOTPCREL."""
_STUB = struct.Struct("<8sQ")
_JUMP_THROUGH_THE_SLOT = b"\xff\x25\x02\x00\x00\x00\xcc\xcc"

_PROCESS = ctypes.CDLL(None, use_errno=True)
_WORD = ctypes.c_int64
_MMAP = ctypes.CFUNCTYPE(*[_WORD] * 7)(("mmap", _PROCESS))
_MPROTECT = ctypes.CFUNCTYPE(ctypes.c_int, *[_WORD] * 3, use_errno=True)(("mprotect", _PROCESS))
_MUNMAP = ctypes.CFUNCTYPE(ctypes.c_int, *[_WORD] * 2)(("munmap", _PROCESS))


class ElfImage:
    """Objects that are linked to each other, to `imports` and to this process's libraries."""

    def __init__(self, objects: Iterable[bytes], imports: Mapping[str, int]) -> None:
        self._image, self._imports = bytearray(), imports
        self._defined: dict[str, int] = {}
        self._relocations: list[tuple[int, int, int | str, int]] = []
        """Each has its place, its kind, its symbol's place or name, and its addend."""
        for code in objects:
            self._add(code)
        # A library may lie further off than 32 bits reach, so a call of it goes through a stub.
        far = {
            symbol: None
            for _, kind, symbol, _ in self._relocations
            if kind in _THROUGH_A_SLOT or (type(symbol) is str and symbol not in self._defined)
        }
        stubs = {symbol: self._place(bytes(_STUB.size), _STUB.size) for symbol in far}
        nbytes, flags = len(self._image) + 1, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        self._base: int = _MMAP(0, nbytes, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0)
        if self._base == -1:
            raise OutOfMemoryError(f"cannot allocate {nbytes:,} bytes for code")
        # Not at exit, when other threads may still be running it.
        weakref.finalize(self, _MUNMAP, self._base, nbytes).atexit = False
        self._relocate(stubs)
        ctypes.memmove(self._base, bytes(self._image), len(self._image))
        if _MPROTECT(self._base, nbytes, mmap.PROT_READ | mmap.PROT_EXEC):
            raise OSError(ctypes.get_errno(), "the system does not let this process load code")
        del self._image, self._relocations

    def address(self, name: str) -> int:
        return self._base + self._defined[name]

    def _place(self, data: bytes, alignment: int) -> int:
        self._image += bytes(-len(self._image) % max(alignment, 1))
        self._image += data
        return len(self._image) - len(data)

    def _add(self, code: bytes) -> None:
        table, count = _SECTION_TABLE.unpack_from(code)
        sections = list(_SECTION.iter_unpack(code[table : table + count * _SECTION.size]))
        contents = [code[start : start + size] for _, _, start, size, *_ in sections]
        starts: dict[int, int] = {}
        for number, (kind, flags, _, size, _, _, alignment) in enumerate(sections):
            if flags & _ALLOCATED and kind == _PROGBITS:
                starts[number] = self._place(contents[number], alignment)
            elif kind == _NOBITS and size:
                raise InternalError("compiled code has a variable")
        symbols: list[int | str] = []
        for (kind, _, _, _, link, _, _), data in zip(sections, contents, strict=True):
            for name, info, section, value in _SYMBOL.iter_unpack(data) if kind == _SYMTAB else ():
                if info >> 4 == _LOCAL:
                    symbols.append(starts.get(section, 0) + value)
                    continue
                names = contents[link]
                symbols.append(text := names[name : names.index(0, name)].decode())
                if section:
                    self._defined.setdefault(text, starts[section] + value)
        for (kind, _, _, _, _, target, _), data in zip(sections, contents, strict=True):
            if kind == _RELA and target in starts:
                self._relocations += [
                    (starts[target] + offset, how, symbols[symbol], addend)
                    for offset, how, symbol, addend in _RELOCATION.iter_unpack(data)
                ]

    def _resolved(self, symbol: int | str) -> int:
        if isinstance(symbol, int):
            return self._base + symbol
        if symbol in self._defined:
            return self.address(symbol)
        if symbol in self._imports:
            return self._imports[symbol]
        try:
            return ctypes.cast(_PROCESS[symbol], ctypes.c_void_p).value or 0
        except AttributeError:
            raise InternalError(f"compiled code needs {symbol}, which no library has") from None

    def _relocate(self, stubs: Mapping[int | str, int]) -> None:
        image, defined = self._image, self._defined
        for symbol, place in stubs.items():
            _STUB.pack_into(image, place, _JUMP_THROUGH_THE_SLOT, self._resolved(symbol))
        for place, kind, symbol, addend in self._relocations:
            if kind in _RELATIVE:
                target = symbol if isinstance(symbol, int) else defined.get(symbol)
                target = stubs[symbol] if target is None else target
                struct.pack_into("<i", image, place, target + addend - place)
            elif kind in _THROUGH_A_SLOT:
                slot = stubs[symbol] + len(_JUMP_THROUGH_THE_SLOT)
                struct.pack_into("<i", image, place, slot + addend - place)
            elif kind == _ABSOLUTE:
                struct.pack_into("<Q", image, place, self._resolved(symbol) + addend)
            else:
                raise InternalError(f"compiled code has a relocation of the unknown type {kind}")
