"""Packing a plan's weights into one block of a device's memory."""

import concurrent.futures
import contextlib
from typing import Any

import numpy as np

from relay_lite.graph_exec.backends.cpu.memory import bytes_of
from relay_lite.graph_exec.plan.placement import Plan, Weight
from relay_lite.runtime.devices import Queue
from relay_lite.runtime.paging import page_out
from relay_lite.runtime.threads import get_num_threads

_BYTES_FOR_A_THREAD = 2**24
_MOST_THREADS = 4  # Each may hold a copy of a weight on its way.


def load_weights(plan: Plan, queue: Queue) -> Any:
    memory = queue.allocate(plan.weight_bytes, "the weights")

    def place(weight: Weight) -> None:
        packed = weight.pack(weight.constant)
        if queue.device.is_host:
            room = bytes_of(memory, weight.offset, packed.nbytes)
            room.view(packed.dtype).reshape(packed.shape)[...] = packed
        else:
            queue.write(memory, weight.offset, np.ascontiguousarray(packed))
        page_out(weight.constant)

    threads = min(get_num_threads(), plan.weight_bytes // _BYTES_FOR_A_THREAD, _MOST_THREADS)
    if threads > 1 and queue.device.is_host:
        # Once the main thread has ended, Python makes no more executors.
        with (
            contextlib.suppress(RuntimeError),
            concurrent.futures.ThreadPoolExecutor(threads) as pool,
        ):
            list(pool.map(place, plan.weights))
            return memory
    for weight in plan.weights:
        place(weight)
    return memory
