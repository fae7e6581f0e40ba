"""The compiler's lower half, and the graph executor that runs what it makes."""

from relay_lite.graph_exec.executable import Executable
from relay_lite.graph_exec.graph_module import GraphExecutorFactory, GraphModule

__all__ = ["Executable", "GraphExecutorFactory", "GraphModule"]
