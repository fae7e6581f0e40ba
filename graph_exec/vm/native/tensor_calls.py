"""Repeating a call whose arguments and results are all tensors, with little work in Python.

A small model, such as one that takes audio chunk by chunk, would spend half of each call having its
arguments checked and described to the heap. But all of that depends on their shapes alone, so it is
remembered from the first call that had those.
"""

import array
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from relay_lite.graph_exec.backends.cpu.memory import DATA_WORD, MEMORY
from relay_lite.graph_exec.executable.graph import CONTIGUOUS_AND_ALIGNED, REMEMBERED_SHAPES
from relay_lite.graph_exec.vm.native import layout
from relay_lite.graph_exec.vm.native.heap import NativeHeap
from relay_lite.graph_exec.vm.native.transfer import lent_row, out_of_memory
from relay_lite.ir.types import FuncType, TensorType, TupleType
from relay_lite.runtime.ndarray import NDArray

_SCALARS = range(-(2**55), 2**55)
"""Those that fit in a word."""


class KnownCall(NamedTuple):
    sizes: Mapping[str, int]
    rows: "array.array[int]"
    """What `vm_import` takes, but for the addresses."""
    starts: Sequence[int]
    """Where each argument's row starts. A scalar has none, and has the complement of its kind."""
    result_shapes: list[tuple[int, ...]]
    """The latest that were found to fit the declared type."""


class TensorCalls:
    """The calls of one function that have been checked."""

    def __init__(self, function: FuncType) -> None:
        self._dtypes = [np.dtype(t.dtype) for t in function.arg_types if isinstance(t, TensorType)]
        self.field_count = len(function.ret_type.children())
        """That of its result, or 0 if that is a lone tensor."""
        self._known: dict[tuple[tuple[int, ...], ...], KnownCall] = {}

    @staticmethod
    def of(function: FuncType) -> "TensorCalls | None":
        result = function.ret_type
        results = result.fields if isinstance(result, TupleType) and result.fields else [result]
        is_suited = all(type(t) is TensorType for t in (*function.arg_types, *results))
        return TensorCalls(function) if is_suited and not function.type_params else None

    def arrays(self, args: Sequence[Any]) -> list[Any] | None:
        """The arguments' arrays, if a run can read them all where they lie."""
        if len(args) != len(self._dtypes):
            return None
        found = []
        for value, dtype in zip(args, self._dtypes, strict=True):
            if type(value) is NDArray:
                value = value._array
            elif isinstance(value, np.generic):
                value = np.asarray(value)
            if type(value) is not ndarray or value.dtype != dtype:
                return None
            if ~value.flags.num & CONTIGUOUS_AND_ALIGNED:
                return None
            if not value.ndim and dtype.itemsize == 8 and _bits(value) not in _SCALARS:
                return None
            found.append(value)
        return found

    def find(self, arrays: Sequence[Any]) -> KnownCall | None:
        return self._known.get(tuple([value.shape for value in arrays]))

    def remember(self, arrays: Sequence[Any], sizes: Mapping[str, int]) -> None:
        rows, starts = array.array("q"), []
        for value in arrays:
            starts.append(len(rows) if value.ndim else ~layout.DTYPES[value.dtype.name])
            rows.extend(lent_row(value) if value.ndim else ())
        if len(self._known) >= REMEMBERED_SHAPES:
            self._known = {}
        self._known[tuple(value.shape for value in arrays)] = KnownCall(sizes, rows, starts, [])


def _bits(scalar: Any) -> int:
    return int.from_bytes(scalar.tobytes(), "little", signed=scalar.itemsize == 8)


def lent_words(call: KnownCall, arrays: Sequence[Any], heap: NativeHeap) -> list[int]:
    """An owned word for each argument."""
    rows, pairs = call.rows[:], list(zip(call.starts, arrays, strict=True))
    for start, value in pairs:
        if start >= 0:
            rows[start + 3] = MEMORY[(id(value) >> 3) + DATA_WORD]  # This is `address_of`.
    first, count = rows.buffer_info()
    if count and not heap.load(first, first + 8 * count, b"") & 1:
        raise out_of_memory(heap)
    words = []
    for start, value in pairs:
        if start < 0:
            words.append(_bits(value) << 8 | ~start << 1 | 1)
        else:
            words.append(word := rows[start])
            MEMORY[(word >> 3) - 1] += 1
    return words
