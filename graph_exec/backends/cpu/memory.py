"""Host memory for arenas, weights and results."""

import numpy as np

from relay_lite.errors import OutOfMemoryError
from relay_lite.graph_exec.plan.arena import ALIGNMENT
from relay_lite.runtime.dtypes import Array


def allocate(nbytes: int, purpose: str) -> Array:
    """Uninitialised bytes that start on a cache line. numpy asks for huge pages for large ones."""
    try:
        block = np.empty(nbytes + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise OutOfMemoryError(f"cannot allocate {nbytes:,} bytes for {purpose}") from None
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + nbytes]
