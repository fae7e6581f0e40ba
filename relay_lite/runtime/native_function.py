"""Functions in C, or with its calling convention, that a program can call."""

import ctypes
from collections.abc import Sequence
from typing import Any

from relay_lite.errors import ArgumentError, RelayError
from relay_lite.runtime.dtypes import Array

_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)


class NativeFunction:
    """A ctypes function, `int32_t f(void **buffers, const int64_t *sizes)`, for `mod.pyfuncs`.

    `call_py_func` then calls it on tensors, and a compiled graph copies none of them for it.
    `buffers` has the address of each operand and then of each result, all row-major and on the
    host. `sizes` has the dimensions of each of those in turn. The function must only read the
    operands, and must fill the results. It returns 0, or else a status that becomes an error.
    """

    def __init__(self, function: Any) -> None:
        if not isinstance(function, ctypes._CFuncPtr) or not function:  # type: ignore[attr-defined]
            raise ArgumentError(
                f"a NativeFunction is made from a ctypes function, not {function!r}"
            )
        self._function = ctypes.cast(function, _PROTOTYPE)
        self._name = getattr(function, "__name__", "a native function")

    def __call__(self, operands: Sequence[Array], results: Sequence[Array]) -> None:
        arrays = [*operands, *results]
        sizes = [size for array in arrays for size in array.shape]
        buffers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
        if status := self._function(buffers, (ctypes.c_int64 * len(sizes))(*sizes)):
            raise RelayError(f"{self._name} failed with status {status}")
