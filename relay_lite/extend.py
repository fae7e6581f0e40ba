"""What it takes to add an operator from outside this package: its declaration, its lowering, its
gradient rule and its test strategy."""

from relay_lite.graph_exec.kernels.registry import compose, schedule
from relay_lite.graph_exec.kernels.tools.tensors import Tensor
from relay_lite.graph_exec.loops.values import select
from relay_lite.ops.adjoints import differentiate
from relay_lite.ops.builders import builder
from relay_lite.ops.conditions import unequal
from relay_lite.ops.declaration import Fusion, Operator, defop
from relay_lite.runtime.native_function import NativeFunction
from relay_lite.testing.generate.calls import generated_calls
from relay_lite.testing.oracle.bounds import around
from relay_lite.testing.registry import allow_rounding, recipe

__all__ = [
    "Fusion",
    "NativeFunction",
    "Operator",
    "Tensor",
    "allow_rounding",
    "around",
    "builder",
    "compose",
    "defop",
    "differentiate",
    "generated_calls",
    "recipe",
    "schedule",
    "select",
    "unequal",
]
