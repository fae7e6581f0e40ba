"""Lowering a `main` with dynamic shapes to one graph, if it needs no instruction of the VM.

This is the VM's own lowering, with a writer that refuses to write bytecode. Each dimension that
the caller chooses gets a symbol, calls are inlined, and all the operators join one region.
"""

import itertools
from typing import NoReturn

from relay_lite._walk import run_task
from relay_lite.graph_exec.executable.guards import Expectation, SizeAssertion
from relay_lite.graph_exec.vm.bytecode import BytecodeFunction, Instruction, Region, Register
from relay_lite.graph_exec.vm.lowering.functions import FunctionLowering
from relay_lite.graph_exec.vm.lowering.lifting import Lifter
from relay_lite.graph_exec.vm.lowering.regions import closed_region
from relay_lite.graph_exec.vm.lowering.values import KnownTuple
from relay_lite.graph_exec.vm.lowering.writer import BytecodeWriter
from relay_lite.ir.expr import Call, Expr, Function, GlobalVar, Tuple, tensor_type, typed
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import TensorType, TupleType, Type, flattened, leaves, nested
from relay_lite.ops.movement import Reshape
from relay_lite.transform.fold_sizes import formula_of
from relay_lite.transform.manager import Pass
from relay_lite.typecheck.signature import Signature

_MOST_TENSORS = 10_000
"""A graph flattens its tuples, and tuples that share their parts can hold exponentially many."""


class _NeedsTheVM(Exception):
    pass


class _GraphWriter(BytecodeWriter):
    has_instructions = False

    def emit(self, instruction: Instruction) -> NoReturn:
        raise _NeedsTheVM

    def checked(self, tensor: Expr, expected: Expectation, known: TensorType | None) -> Expr:
        """A check becomes one more guard, and a reshape tells the kernels what it has proved."""
        self.guards.expect(expected)
        if known is None or known == tensor_type(tensor):
            return tensor
        return self.defer(typed(Reshape(known.exact_shape, allowzero=True)(tensor), known))

    def assertion(self, call: Call, condition: Expr) -> None:
        """One that only computes with sizes becomes a guard. Any other needs the VM, which puts off
        the guards that follow it until it has held."""
        if (holds := formula_of(condition)) is None:
            raise _NeedsTheVM
        self.guards.expect(SizeAssertion(call.attrs, call.span, 1 - holds))


def lower_as_graph(mod: IRModule, pipeline: Pass) -> tuple[Region, Function] | None:
    """The region that is all of a typed module's `main`, and its fused function.

    The region's symbols are the sizes of the signature's `free_axes`, in that order.
    """
    lifter, signature = Lifter(mod), Signature.of(main := mod["main"])
    params, result_type = signature.checked_type.arg_types, signature.checked_type.ret_type
    if not (lifter.has_dynamic_shapes and _holds_only_tensors(TupleType([*params, result_type]))):
        return None
    writer = _GraphWriter(BytecodeFunction("main", []), lifter.numbers)
    lowering = FunctionLowering(lifter, writer, keeps_annotations=True)
    sizes = [writer.symbol(Register()) for _ in signature.free_axes]
    names = (name for name, t in zip(signature.names, params, strict=True) for _ in leaves(t))
    inputs = [writer.tensor(Register(), t, next(names)) for t in signature.exact_tensors(sizes)]
    args = nested(TupleType(params), inputs, KnownTuple).values
    try:
        result = run_task(lowering.body(lifter.global_value(GlobalVar("main")), args, False))
        assert result is not None  # Ending a block is an instruction.
        named = dict(zip(signature.named_axes, sizes, strict=False))
        lowering.forms.checked(result, Tuple([], main.span), result_type, named)
    except _NeedsTheVM:
        return None
    outputs, symbols = flattened(result, result_type), tuple(writer.symbols)
    region, fused = closed_region(outputs, writer.guards, pipeline, inputs, symbols)
    return (region, fused) if fused and region.symbols == symbols else None


def _holds_only_tensors(t: Type) -> bool:
    parts = list(itertools.islice(leaves(t), _MOST_TENSORS))
    return len(parts) < _MOST_TENSORS and all(isinstance(part, TensorType) for part in parts)
