"""What Relay's scripts took from `tvm.contrib`."""

from relay_lite.compat.tvm.contrib import download, graph_executor, utils

__all__ = ["download", "graph_executor", "utils"]
