"""Running what `relay.build` gave as `(graph_json, lib, params)`."""

import json
from collections.abc import Iterable

from relay_lite.compat.tvm.graph_module import GraphExecutorFactory, GraphModule
from relay_lite.errors import ArgumentError
from relay_lite.runtime.devices import Device

__all__ = ["GraphModule", "create"]


def create(
    graph_json_str: str, libmod: GraphExecutorFactory, device: Device | Iterable[Device]
) -> GraphModule:
    """The JSON only describes the library's graph, so it must be that one."""
    if not isinstance(libmod, GraphExecutorFactory):
        raise ArgumentError(f"expected a library from relay.build, not a {type(libmod).__name__}")
    try:
        is_its_own = json.loads(graph_json_str) == json.loads(libmod.graph_json)
    except (TypeError, ValueError):
        is_its_own = False
    if not is_its_own:
        raise ArgumentError("this graph JSON is not the one that was built with this library")
    return GraphModule(libmod[libmod.libmod_name](device))
