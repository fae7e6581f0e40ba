"""The two forms of lowering. An operator registers one of them, or `expand`s into others."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from relay_lite.errors import UnsupportedError
from relay_lite.graph_exec.kernels.tools.builder import KernelBuilder
from relay_lite.graph_exec.kernels.tools.tensors import Sink, Stored, Tensor
from relay_lite.graph_exec.loops.program import MemorySpace
from relay_lite.ir.types import TensorType
from relay_lite.ops.declaration import Operator

_Lowering = TypeVar("_Lowering", bound=Callable[..., None])
_ALIASES: dict[Callable[..., None], Mapping[int, int]] = {}


@functools.singledispatch
def compose(op: Operator, k: KernelBuilder, result: TensorType, *operands: Any) -> Tensor:
    """An elementwise or injective operator, as a function from an index to a value."""
    raise _no_kernel(op)


@functools.singledispatch
def schedule(op: Operator, k: KernelBuilder, out: Sink | tuple[Sink, ...], *operands: Any) -> None:
    """Builds the loops of an operator that owns them. If its type is a tuple, so is `out`."""
    raise _no_kernel(op)


def in_place(result: int, operand: int) -> Callable[[_Lowering], _Lowering]:
    """Declares that a schedule is still right when a result lies in the memory of an operand.

    The two have one shape and dtype. Once the schedule has written an element of the result, the
    operand has that value too, so a schedule that computes any element twice cannot promise this.
    """

    def declare(lowering: _Lowering) -> _Lowering:
        _ALIASES[lowering] = {**_ALIASES.get(lowering, {}), result: operand}
        return lowering

    return declare


def declared_aliases(op: Operator) -> Mapping[int, int]:
    return _ALIASES.get(schedule.dispatch(type(op)), {})


def is_in_place(operand: Tensor) -> bool:
    """Whether the planner has put a result in the memory of this operand."""
    return isinstance(operand, Stored) and operand.buffer.space is MemorySpace.RESULT


def _no_kernel(op: Operator) -> UnsupportedError:
    return UnsupportedError(f"operator {op.op.name} has no kernel; the interpreter can run it")
