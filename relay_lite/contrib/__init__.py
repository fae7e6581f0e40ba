"""What Relay's scripts took from `tvm.contrib`."""

from relay_lite.contrib import graph_executor

__all__ = ["graph_executor", "graph_runtime"]

graph_runtime = graph_executor  # Its earlier name.
