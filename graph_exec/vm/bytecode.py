"""The register bytecode.

A register holds a scalar of one dtype, unboxed, or else a *word*: any value at all. A word is
owned. An instruction that consumes it takes it over, and one that borrows it leaves it where it is.
Blocks only jump forwards, so every loop is a tail call.
"""

import enum
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from relay_lite._visible import visible
from relay_lite.errors import RelayError
from relay_lite.ir import dims
from relay_lite.ir.dims import Size
from relay_lite.ir.expr import Expr
from relay_lite.ir.span import Span, located
from relay_lite.ir.types import FuncType, TensorType
from relay_lite.typecheck.shapes import wrong_shape


class VMOp(enum.IntEnum):
    """Each with what its `detail` is."""

    CONST = enum.auto()
    """An `NDArray`."""
    MOVE = enum.auto()
    BOX = enum.auto()
    UNBOX = enum.auto()
    SCALAR = enum.auto()
    """An operator on scalars: its `Call`."""
    RUN = enum.auto()
    """A `Region`. The operands are its sizes, and then its inputs."""
    SIZE = enum.auto()
    """The axis of the tensor to measure."""
    DIM = enum.auto()
    """A `Formula` over the operands."""
    CHECK = enum.auto()
    """An `Expectation` of the operands, which are sizes."""
    PACK = enum.auto()
    """A `Constructor`, or None for a tuple."""
    UNPACK = enum.auto()
    """The position of each target among the fields, or the captures, and how many those are."""
    CLOSURE = enum.auto()
    """The `BytecodeFunction` that it enters."""
    PYFUNC = enum.auto()
    """A typed `call_py_func`. It gives the function, for APPLY to call."""
    ENTROPY = enum.auto()
    """The `DeferredError` for a system that gives no random bits."""
    REF = enum.auto()
    READ = enum.auto()
    WRITE = enum.auto()
    CALL = enum.auto()
    """The `BytecodeFunction`."""
    APPLY = enum.auto()
    """It calls the first operand, with that closure and the rest."""
    RETAIN = enum.auto()
    RELEASE = enum.auto()
    # Each of the rest ends its block.
    TAIL_CALL = enum.auto()
    TAIL_APPLY = enum.auto()
    RETURN = enum.auto()
    JUMP = enum.auto()
    BRANCH = enum.auto()
    TEST = enum.auto()
    """`Demand`s, outer ones first. The first successor runs if all are met."""
    FAIL = enum.auto()
    """A `DeferredError`."""


BORROWING = frozenset({VMOp.RUN, VMOp.SIZE, VMOp.READ, VMOp.TEST, VMOp.FAIL})
"""These borrow their operands, and WRITE its first. All others consume theirs."""

Demand = tuple[tuple[int, ...], Any]
"""A path, from an operand's number through fields, and the `Constructor` that must be there."""


@attrs.define(eq=False)
class Register:
    dtype: str | None = None
    number: int = -1

    def __str__(self) -> str:
        return f"${self.number}"


@attrs.define(eq=False)
class Instruction:
    opcode: VMOp
    targets: list[Register]
    operands: list[Register]
    detail: Any = None
    successors: Sequence["BasicBlock"] = ()
    span: Span | None = None
    moved: Sequence[Register] = ()
    """The words that it consumes for good."""

    @property
    def consumed(self) -> list[Register]:
        taken = [] if self.opcode in BORROWING else self.operands[self.opcode is VMOp.WRITE :]
        return [register for register in taken if register.dtype is None]


@attrs.define(eq=False)
class BasicBlock:
    instructions: list[Instruction] = attrs.Factory(list)


@attrs.define(eq=False)
class BytecodeFunction:
    """One function. It returns a word."""

    name: str
    params: list[Register]
    blocks: list[BasicBlock] = attrs.Factory(list)
    registers: int = 0
    signature: FuncType | None = None
    """Only a closure's entry has one. It takes the closure and then its arguments, all as words."""
    param_names: Sequence[str] = ()

    def instructions(self) -> Iterator[Instruction]:
        return (each for block in self.blocks for each in block.instructions)

    def __str__(self) -> str:
        return f"@{visible(self.name)}"


@attrs.frozen
class Formula:
    size: Size
    symbols: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.size} of ({', '.join(self.symbols)})"


@attrs.frozen(eq=False)
class Expectation:
    """That a node's value, which has the shape `actual`, fits its type."""

    node: Expr
    declared: TensorType
    named: Mapping[str, Size]
    """What the type's names stand for."""
    actual: tuple[Size, ...]

    @property
    def gaps(self) -> list[Size]:
        """All are 0 if it does."""
        wanted = (dims.substitute(dim, self.named) for dim in self.declared.shape)
        gaps = (size - dim for size, dim in zip(self.actual, wanted, strict=True))
        return [gap for gap in gaps if gap != 0 and not isinstance(gap, dims.AnyDim)]

    @property
    def symbols(self) -> tuple[str, ...]:
        return symbols_in([*self.actual, *self.named.values()])

    def error(self, values: Sequence[int]) -> RelayError:
        sizes = dict(zip(self.symbols, values, strict=True))
        named = {name: dims.evaluate(size, sizes) for name, size in self.named.items()}
        shape = [dims.evaluate(size, sizes) for size in self.actual]
        return wrong_shape(self.node, shape, self.declared, named)

    def __str__(self) -> str:
        return f"{', '.join(f'{gap} = 0' for gap in self.gaps)} of ({', '.join(self.symbols)})"


@attrs.frozen
class DeferredError:
    kind: type[RelayError]
    message: str
    span: Span | None = None

    def error(self, *operands: object) -> RelayError:
        return self.kind(located(" ".join([self.message, *map(repr, operands)]), self.span))

    def __str__(self) -> str:
        return self.message.partition("\n")[0]


def symbols_in(sizes: Sequence[dims.Dim]) -> tuple[str, ...]:
    return tuple(sorted(frozenset().union(*map(dims.names, sizes))))


@attrs.frozen(eq=False)
class Bytecode:
    codes: list[BytecodeFunction]
    entries: dict[str, BytecodeFunction]
    """For each global that Python may call, the entry of its closure."""
    has_dynamic_shapes: bool

    def details(self, opcode: VMOp) -> list[Any]:
        found = (each for code in self.codes for each in code.instructions())
        return [each.detail for each in found if each.opcode is opcode]
