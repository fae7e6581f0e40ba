"""A compiled static program."""

from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from relay_lite._walk import Task, each, run_task
from relay_lite.errors import UnsupportedError
from relay_lite.graph_exec.backends.cpu.memory import allocate
from relay_lite.graph_exec.backends.cpu.processor import processor_for
from relay_lite.graph_exec.backends.cpu.program import NativeProgram
from relay_lite.graph_exec.plan.placement import Plan, plan_schedule
from relay_lite.graph_exec.plan.schedule import schedule_steps
from relay_lite.ir.expr import Function
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import TensorType, TupleType, Type, leaves
from relay_lite.runtime.container import ADT
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.ndarray import NDArray
from relay_lite.runtime.target import Target
from relay_lite.transform.pipeline import OPTIMIZE
from relay_lite.typecheck.arguments import as_fields, as_tensor, in_order

_ALIGNED_FROM = 4096  # Smaller results gain less from alignment than it costs to arrange.


def compile_graph(mod: IRModule, target: Target) -> "Executable":
    processor = processor_for(target)
    main = OPTIMIZE(mod)["main"]
    plan = plan_schedule(schedule_steps(main), processor.machine)
    return Executable(main, plan, NativeProgram(plan, processor))


class Executable:
    """A module's `main` as native code. Call it with arguments by position or by name.

    Each call gives results that the caller owns. Any number of threads may call it at once.
    """

    def __init__(self, main: Function, plan: Plan, program: NativeProgram) -> None:
        self._program = program
        self._names = [param.name_hint for param in main.params]
        self._param_types = [param.checked_type for param in main.params]
        self._result_type = main.body.checked_type
        self._outputs = [(t.concrete_shape, t.dtype, t.nbytes) for t in leaves(self._result_type)]

        self.kernel_count = len(plan.launches)
        """How many kernels one run launches."""
        self.arena_bytes = plan.arena.nbytes
        """The memory for intermediate tensors and kernel scratch, for each concurrent run."""
        self.peak_live_bytes = plan.arena.peak_live_bytes
        """The most of those that is live at once: the least that an arena could be."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        inputs = self._inputs(in_order(self._names, args, kwargs))
        outputs = self._new_outputs()
        self._program.run(inputs + outputs)
        if isinstance(self._result_type, TensorType):
            return NDArray(outputs[0])
        return run_task(_nested(self._result_type, iter(outputs)))

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError("an executable holds native code; copy or pickle its module instead")

    def __repr__(self) -> str:
        params = ", ".join(f"{n}: {t}" for n, t in zip(self._names, self._param_types, strict=True))
        return f"<Executable ({params}) -> {self._result_type}, {self.kernel_count} kernel(s)>"

    def _inputs(self, values: Sequence[Any]) -> list[Array]:
        inputs: list[Array] = []
        for value, wanted, name in zip(values, self._param_types, self._names, strict=True):
            inputs += self._flattened(value, wanted, name)
        return inputs

    @staticmethod
    def _flattened(argument: Any, param_type: Type, name: str) -> list[Array]:
        """The tensors of one argument, checked, and copied only if a kernel could not read them."""
        tensors, pending = [], [(argument, param_type)]
        while pending:
            value, wanted = pending.pop()
            if isinstance(wanted, TupleType):
                fields = as_fields(value, wanted, name)
                pending += zip(reversed(fields), reversed(wanted.fields), strict=True)
            else:
                assert isinstance(wanted, TensorType)
                array = as_tensor(value, wanted, name)
                flags = array.flags
                tensors.append(array if flags.c_contiguous and flags.aligned else array.copy())
        return tensors

    def _new_outputs(self) -> list[Array]:
        return [
            allocate(nbytes, "a result").view(dtype).reshape(shape)
            if nbytes >= _ALIGNED_FROM
            else np.empty(shape, dtype)
            for shape, dtype, nbytes in self._outputs
        ]


def _nested(t: Type, tensors: Iterator[Array]) -> Task[NDArray | ADT]:
    if isinstance(t, TensorType):
        return NDArray(next(tensors))
    return ADT(0, (yield each(_nested(field, tensors) for field in t.children())))
