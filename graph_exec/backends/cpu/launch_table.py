"""Kernels linked into this process, as the table of parallel loops that `run.ll` walks."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from relay_lite.graph_exec.backends.cpu.linking import LinkedCode
from relay_lite.graph_exec.backends.cpu.memory import address_of
from relay_lite.graph_exec.plan.layout import Address

EntryPoint: TypeAlias = tuple[str, bytes]
"""A parallel loop's function, and its argument table."""

_ROW_BYTES = 24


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
        distinct = {entry for own in entries for entry in own}
        self._library = LinkedCode(objects, {task for task, _ in distinct})
        self._places = [np.array(own, np.int64) for own in addresses]
        self._steps = {words: np.frombuffer(words, np.int64).copy() for _, words in distinct}
        rows = [
            (self._library.address(task), address_of(places), address_of(self._steps[words]))
            for own, places in zip(entries, self._places, strict=True)
            for task, words in own
        ]
        self.rows = np.array(rows, np.int64)
        """Each has the loop's function, its buffers' addresses and its argument table."""
        self._start = address_of(self.rows)

    def address(self, loop: int = 0) -> int:
        return self._start + loop * _ROW_BYTES
