"""Kernels linked into this process, as the table of phases that `run.ll` walks."""

from collections.abc import Sequence

import numpy as np

from relay_lite.graph_exec.backends.cpu import jit
from relay_lite.graph_exec.backends.cpu.emit import fixed_measure
from relay_lite.graph_exec.backends.cpu.kernel import NativeKernel, entry_points
from relay_lite.graph_exec.loops.program import Phase
from relay_lite.graph_exec.plan.placement import Address

_ROW = np.dtype([(field, np.int64) for field in ("task", "addresses", "fixed", "measure")])


class PhaseTable:
    """Weights, arena, inputs and outputs all arrive with a run, so any number of threads can run
    it at once."""

    def __init__(self, launches: Sequence[tuple[NativeKernel, Sequence[Address]]]) -> None:
        kernels = {kernel.name: kernel for kernel, _ in launches}
        entries = {name: list(entry_points(kernel, name)) for name, kernel in kernels.items()}
        exports = [f for each in entries.values() for _, *names in each for f in names if f]
        self._library = jit.Library([kernel.code for kernel in kernels.values()], exports)
        self._places = [np.array(addresses, np.int64) for _, addresses in launches]
        locate = self._library.address

        def measures(phase: Phase, kernel: NativeKernel, function: str | None) -> tuple[int, int]:
            return fixed_measure(phase, kernel.buffers) or 0, locate(function) if function else 0

        rows = [
            (locate(task), places.ctypes.data, *measures(phase, kernel, measure))
            for (kernel, _), places in zip(launches, self._places, strict=True)
            for phase, task, measure in entries[kernel.name]
        ]
        self.rows = np.array(rows, _ROW)
        self._start = self.rows.ctypes.data

    def address(self, phase: int = 0) -> int:
        return int(self._start + phase * _ROW.itemsize)
