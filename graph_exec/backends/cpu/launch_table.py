"""Kernels linked into this process, as the table of parallel loops that `run.ll` walks."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from relay_lite.graph_exec.backends.cpu import jit
from relay_lite.graph_exec.plan.layout import Address

EntryPoint: TypeAlias = tuple[str, int | str]
"""A parallel loop's function, and its measure, or the function that gives that for a run."""

_ROW = np.dtype([(field, np.int64) for field in ("task", "addresses", "fixed", "measure")])


class LaunchTable:
    """One row for each parallel loop. It holds no tensor's address, since those arrive with each
    run, so any number of threads can walk it at once."""

    def __init__(
        self,
        objects: Iterable[bytes],
        entries: Sequence[Sequence[EntryPoint]],
        addresses: Sequence[Sequence[Address]],
    ) -> None:
        """`entries` and `addresses` have a list for each launch."""
        names = (name for own in entries for entry in own for name in entry)
        self._library = jit.LinkedCode(objects, {name for name in names if isinstance(name, str)})
        self._places = [np.array(own, np.int64) for own in addresses]
        locate = self._library.address

        def measures(measure: int | str) -> tuple[int, int]:
            return (0, locate(measure)) if isinstance(measure, str) else (measure, 0)

        rows = [
            (locate(task), places.ctypes.data, *measures(measure))
            for own, places in zip(entries, self._places, strict=True)
            for task, measure in own
        ]
        self.rows = np.array(rows, _ROW)
        self._start = self.rows.ctypes.data

    def address(self, loop: int = 0) -> int:
        return int(self._start + loop * _ROW.itemsize)
