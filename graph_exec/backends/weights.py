"""Packing a plan's weights into one block."""

from relay_lite.graph_exec.backends.cpu.memory import allocate
from relay_lite.graph_exec.plan.arena import aligned
from relay_lite.graph_exec.plan.placement import Plan
from relay_lite.graph_exec.plan.schedule import Storage
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.floats import in_default_mode
from relay_lite.runtime.paging import page_out
from relay_lite.runtime.threads import get_num_threads, in_threads

_BYTES_FOR_A_THREAD = 2**24
_MOST_THREADS = 4  # Each may hold a copy of a weight on its way.


@in_default_mode
def pack_weights(plan: Plan) -> Array:
    block = allocate(plan.weight_bytes, "the weights")

    def place(weight: Storage) -> None:
        assert weight.constant is not None
        (_, offset), nbytes = plan.addresses[weight], weight.static_bytes
        weight.pack.write(weight.constant, block[offset : offset + nbytes])
        block[offset + nbytes : offset + aligned(nbytes)] = 0
        page_out(weight.constant)

    threads = min(get_num_threads(), plan.weight_bytes // _BYTES_FOR_A_THREAD, _MOST_THREADS)
    in_threads(place, plan.weights, threads)
    return block
