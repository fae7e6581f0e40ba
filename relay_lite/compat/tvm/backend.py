"""What Relay kept in `relay.backend`: a memory plan, and names for what lies elsewhere."""

from relay_lite.compat.tvm import vm
from relay_lite.compat.tvm.options import Executor, Runtime
from relay_lite.compat.tvm.storage_ids import plan_storage
from relay_lite.compat.tvm.transform.annotated_ops import is_copy
from relay_lite.errors import ArgumentError
from relay_lite.ir.expr import Expr, Function
from relay_lite.ir.integers import IntImm
from relay_lite.runtime import container as interpreter
from relay_lite.runtime.devices import cpu

__all__ = ["Executor", "GraphPlanMemory", "Runtime", "interpreter", "vm"]


def GraphPlanMemory(func: Function) -> dict[Expr, list[list[IntImm]]]:
    """For each node of a fused, typed function: the storage ids of its tensors, and their device
    types, which are 0 if the function has no copy. Each number also has a `value`."""
    if not isinstance(func, Function):
        got = type(func).__name__
        raise ArgumentError(f"expected a function, such as mod['main'], not a {got}")
    entries = plan_storage(func, cpu(), has_views=False)
    has_copy = any(map(is_copy, entries))
    return {
        node: [
            [IntImm("int64", entry.storage_id) for entry in own],
            [IntImm("int64", entry.device.device_type * has_copy) for entry in own],
        ]
        for node, own in entries.items()
    }
