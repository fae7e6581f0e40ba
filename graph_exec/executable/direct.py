"""The short way through a call, for a graph that is all kernels on one CPU context.

A small graph's time is all Python's, so this asks only whether the arguments can be read exactly as
they are. If any cannot, the general way converts it or says what is wrong.
"""

from collections.abc import Callable, Mapping, Sequence
from ctypes import addressof
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray

from relay_lite.graph_exec.backends.cpu.memory import DATA_WORD, MEMORY
from relay_lite.graph_exec.backends.cpu.pool import current_pool
from relay_lite.graph_exec.backends.cpu.program import NativeProgram
from relay_lite.graph_exec.plan.layout import FIRST_INPUT
from relay_lite.ir.types import TensorType
from relay_lite.runtime.ndarray import NDArray

DirectCall: TypeAlias = Callable[[Sequence[Any], Mapping[str, Any]], list[NDArray] | None]

_USABLE = 0x101  # numpy's flags for C order and for alignment.


def direct_call(
    program: NativeProgram,
    idle: list[list[Any]],
    params: Sequence[tuple[str, TensorType]],
    results: Sequence[Callable[[], NDArray]],
) -> DirectCall:
    """`idle` is the executable's spare workspaces, and each of `results` makes room for one."""
    by_position = [
        (n, FIRST_INPUT + n, np.dtype(t.dtype), t.shape) for n, (_, t) in enumerate(params)
    ]
    by_name = [(params[n][0], *wanted) for n, *wanted in by_position]
    made = list(enumerate(results, FIRST_INPUT + len(params)))
    rows, loops, device = program.table.address(), program.first_loops[-1], program.queue.device
    count, has_own_names = len(params), len(dict(params)) == len(params)

    # `address_of` is written out below, since two more calls would cost a tenth of the time.
    def call(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[NDArray] | None:
        given: Any = kwargs or args
        if len(given) != count or (kwargs and (args or not has_own_names)):
            return None
        try:
            workspaces = idle.pop()
        except IndexError:
            return None
        addresses = workspaces[0].addresses
        try:
            for key, slot, dtype, shape in by_name if kwargs else by_position:
                if type(array := given[key]) is not ndarray:
                    if type(array) is not NDArray or array.device != device:
                        return None
                    array = array._array
                if array.dtype != dtype or array.shape != shape or ~array.flags.num & _USABLE:
                    return None
                addresses[slot] = MEMORY[(id(array) >> 3) + DATA_WORD]
            outputs = []
            for slot, make in made:
                outputs.append(output := make())
                addresses[slot] = MEMORY[(id(output._array) >> 3) + DATA_WORD]
            pool = current_pool()
            status = pool.run_awhile(rows, loops, pool.address, addressof(addresses))
        except KeyError:
            return None
        else:
            if status:
                program.carry_on(status, 0, loops, addresses, {})
        finally:
            idle.append(workspaces)
        return outputs

    return call
