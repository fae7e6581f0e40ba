"""Operators whose result's shape depends on their operands' values.

None has a kernel. Each names the integers that decide its shape, and says what it is once those are
dimensions. So a compiler either knows them, or computes them first and goes on from there.
"""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar, cast

import numpy as np

from relay_lite.errors import ArgumentError, RelayError, TypeCheckError
from relay_lite.ir import dims
from relay_lite.ir.dims import MAX_ELEMENTS, AnyDim, Size
from relay_lite.ir.expr import Constant, Expr, tensor_type
from relay_lite.ir.types import TensorType
from relay_lite.ops import creation, elementwise, movement
from relay_lite.ops.composite import as_int64
from relay_lite.ops.conditions import below
from relay_lite.ops.declaration import (
    DType,
    Fusion,
    Ints,
    Operator,
    Sizes,
    defop,
    family,
    require_memory_for,
)
from relay_lite.ops.elementwise import Cast, Where
from relay_lite.ops.reduction import Sum
from relay_lite.ops.rules import require_dtype, require_rank
from relay_lite.runtime.dtypes import FLOATS, INTEGERS, NUMBERS, Array

_NEGATIVE = -2
_Item = TypeVar("_Item")


class ValueDependent(Operator):
    refusal: ClassVar[tuple[type[RelayError], str] | None] = None
    """If there is one, it is what a negative decider means."""
    counts: ClassVar[bool] = True
    """Whether the deciders that it does not refuse are never negative."""

    @property
    def can_fail(self) -> bool:
        return True

    def deciders(self, *args: Any, **kwargs: Any) -> list[Expr]:
        """int64 vectors of static length."""
        raise NotImplementedError

    def decided(self, values: Sequence[Sequence[Size]], *args: Any, **kwargs: Any) -> Expr:
        """The same result by operators with exact shapes, given what the deciders hold."""
        raise NotImplementedError


@defop("arange", Fusion.INJECTIVE)
class Arange(ValueDependent):
    """`start + i * step`, up to but not including `stop`. Constants make its length static."""

    dtype: DType = "float32"
    ignored_attributes = ("start", "stop", "step")
    refusal = ArgumentError, "cannot count with a step of 0, or over a range that is not finite"

    def infer(self, start: TensorType, stop: TensorType, step: TensorType) -> TensorType:
        for operand in (start, stop, step):
            require_rank(operand, 0, "each operand")
            require_dtype(operand, NUMBERS)
            require_dtype(operand, (self.dtype,))
        return TensorType([AnyDim()], self.dtype)

    def refine(self, result: TensorType, *args: Expr) -> TensorType:
        values = [np.asarray(arg.data) for arg in args if isinstance(arg, Constant)]
        return TensorType([_count(*values)], self.dtype) if len(values) == len(args) else result

    def reference(self, start: Array, stop: Array, step: Array) -> Array:
        require_memory_for(positions := TensorType([_count(start, stop, step)], "int64"))
        return np.asarray(start + np.arange(positions.size).astype(self.dtype) * step)

    def deciders(self, start: Expr, stop: Expr, step: Expr) -> list[Expr]:
        if self.dtype in FLOATS:
            first, limit, stride = map(Cast("float64"), (start, stop, step))
            ratio = (limit - first) / stride
            is_sound = elementwise.Abs()(ratio) < math.inf
            count: Expr = elementwise.Ceil()(ratio)
        else:
            # Unsigned, since the distance between two int64s may not be one.
            first, limit, stride = map(Cast("uint64"), (start, stop, step))
            rises, is_sound = step > 0, Cast("bool")(step)
            gap = Where()(rises, limit - first, first - limit)
            steps = (gap - 1) / Where()(rises, stride, -stride) + 1
            count = Where()(Where()(rises, start < stop, stop < start), steps, gap * 0)
        clipped = Cast("int64")(elementwise.Clip(0, 2 * MAX_ELEMENTS)(count))
        return [movement.reshape_to(Where()(is_sound, clipped, Constant(np.int64(-1))), [1])]

    def decided(self, values: Sequence[Sequence[Size]], start: Expr, _: Expr, step: Expr) -> Expr:
        return start + creation.Iota(tuple(values[0]), self.dtype)() * step


def _count(start: Array, stop: Array, step: Array) -> int:
    first, limit, stride = start.item(), stop.item(), step.item()
    if not stride or not math.isfinite((limit - first) / stride):
        raise ArgumentError(f"cannot count from {first} to {limit} in steps of {stride}")
    is_float = isinstance(stride, float)
    return int(
        max(math.ceil((limit - first) / stride) if is_float else -((first - limit) // stride), 0)
    )


@defop("argwhere", Fusion.OPAQUE)
class Argwhere(ValueDependent):
    """The index of each element that is not zero, one to a row."""

    @property
    def can_fail(self) -> bool:
        return False

    def infer(self, condition: TensorType) -> TensorType:
        return TensorType([AnyDim(), condition.rank], "int32")

    def reference(self, condition: Array) -> Array:
        return np.argwhere(condition).astype(np.int32)

    def deciders(self, condition: Expr) -> list[Expr]:
        return [movement.reshape_to(Sum()(Cast("int64")(Cast("bool")(condition))), [1])]

    def decided(self, values: Sequence[Sequence[Size]], condition: Expr) -> Expr:
        return creation.SizedArgwhere(tuple(values[0]))(condition)


def vector_length(vector: TensorType, role: str) -> int:
    require_dtype(vector, INTEGERS)
    if vector.rank != 1 or not vector.is_static:
        raise TypeCheckError(f"{role} must be a vector of static length, but is {vector}")
    return vector.size


class Twin(ValueDependent):
    """An operator with numbers for attributes, but that takes them as its last operands."""

    lists: ClassVar[int] = 1
    counts = False

    def parted(self, args: Sequence[_Item]) -> tuple[Sequence[_Item], Sequence[_Item]]:
        """The operands that the static operator has too, and those that stand for attributes."""
        return args[: -self.lists], args[-self.lists :]

    def static(self, shapes: Sequence[Sequence[Size]], *values: Sequence[Size]) -> Operator:
        """That operator, given the shapes of the other operands."""
        raise NotImplementedError

    def checked(self, operands: Sequence[TensorType], values: Sequence[Sequence[Size]]) -> Operator:
        """That operator, or an error if it fits these operands in no run."""
        data, _ = self.parted(operands)
        twin = self.static([cast(Sizes, t.shape) for t in data], *values)
        try:
            twin.infer(*data)
        except ArgumentError as problem:  # A size that no type can have.
            raise TypeCheckError(str(problem)) from None
        return twin

    def reference(self, *args: Array) -> Any:
        data, lists = self.parted(args)
        types = [TensorType(x.shape, x.dtype) for x in args]
        twin = self.checked(types, [x.ravel().tolist() for x in lists])
        require_memory_for(twin.infer(*self.parted(types)[0]))
        return twin.reference(*data)

    def expand(self, *args: Expr) -> Expr | None:
        """The static operator, if the lists are constants."""
        data, lists = self.parted(args)
        values = [np.ravel(x.data).tolist() for x in lists if isinstance(x, Constant)]
        if len(values) < len(lists):
            return None
        try:
            return self.checked(list(map(tensor_type, args)), values)(*data)
        except TypeCheckError:
            return None  # It is an error only if it runs.

    def deciders(self, *args: Expr) -> list[Expr]:
        lists = ((as_int64(x), tensor_type(x)) for x in self.parted(args)[1])
        return [x if t.rank == 1 else movement.reshape_to(x, [t.size]) for x, t in lists]

    def decided(self, values: Sequence[Sequence[Size]], *args: Expr) -> Expr:
        data, _ = self.parted(args)
        return self.static([tensor_type(x).exact_shape for x in data], *values)(*data)


@defop("dyn.reshape", Fusion.OPAQUE)
class DynamicReshape(Twin):
    """Of the codes that `reshape` has, it takes 0 and -1."""

    allowzero: bool = False
    ignored_attributes = ("newshape",)

    def infer(self, x: TensorType, newshape: TensorType) -> TensorType:
        return TensorType([AnyDim()] * vector_length(newshape, "the new shape"), x.dtype)

    def static(self, shapes: Sequence[Sequence[Size]], *values: Sequence[Size]) -> Operator:
        (shape,), (codes,) = shapes, values
        if all(isinstance(code, int) for code in codes):
            if any(below(code, -1) for code in codes):
                raise TypeCheckError(f"cannot reshape {tuple(shape)} to {list(codes)}")
            return movement.Reshape(tuple(codes), self.allowzero)
        # What cannot be done comes out as a negative size, which is an error.
        kept = [*shape, *[_NEGATIVE] * len(codes)]
        given = [
            code if self.allowzero else dims.if_equal(code, 0, old, code)
            for code, old in zip(codes, kept, strict=False)
        ]
        if all(code == -1 or dims.never_negative(code) for code in codes):
            if any(isinstance(size, int) and size < -1 for size in given):
                raise TypeCheckError(f"cannot reshape {tuple(shape)} to {list(codes)}")
            return movement.Reshape(tuple(given), allowzero=True)
        pairs = list(zip(codes, given, strict=True))
        known = dims.product(dims.select(-code, 1, size) for code, size in pairs)
        asked = sum(dims.select(-code, -code, 0) for code in codes)
        rest = dims.select(known, dims.product(shape) // known, _NEGATIVE)
        rest = dims.select(asked - 1, _NEGATIVE, rest)
        sizes = [dims.select(-code, rest, size) for code, size in pairs]
        if any(isinstance(size, int) and size < 0 for size in sizes):
            raise TypeCheckError(f"cannot reshape {tuple(shape)} to {list(codes)}")
        return movement.Reshape(tuple(sizes), allowzero=True)


@defop("dyn.broadcast_to", Fusion.OPAQUE)
class DynamicBroadcastTo(Twin):
    dtype: DType = ""
    ignored_attributes = ("shape",)

    def infer(self, x: TensorType, shape: TensorType) -> TensorType:
        if (rank := vector_length(shape, "the shape")) < x.rank:
            raise TypeCheckError(f"cannot broadcast {x.shape} to rank {rank}")
        return TensorType([AnyDim()] * rank, x.dtype)

    def static(self, shapes: Sequence[Sequence[Size]], *values: Sequence[Size]) -> Operator:
        return movement.BroadcastTo(tuple(values[0]))


@defop("dyn.strided_slice", Fusion.OPAQUE)
class DynamicStridedSlice(Twin):
    slice_mode: str = "end"
    axes: Ints | None = None
    ignored_attributes = ("begin", "end", "strides")
    lists = 3

    def infer(
        self, x: TensorType, begin: TensorType, end: TensorType, strides: TensorType
    ) -> TensorType:
        lengths = map(vector_length, (begin, end, strides), ("begin", "end", "strides"))
        parts = self.static([], *([1] * length for length in lengths)).slices(x.rank)
        pairs = zip(x.shape, parts, strict=True)
        return TensorType([n if part == slice(None) else AnyDim() for n, part in pairs], x.dtype)

    def static(
        self, shapes: Sequence[Sequence[Size]], *values: Sequence[Size]
    ) -> movement.StridedSlice:
        begin, end, strides = map(tuple, values)
        return movement.StridedSlice(begin, end, strides, self.slice_mode, self.axes)


@defop("dyn.full", Fusion.OPAQUE)
class DynamicFull(Twin):
    dtype: DType = ""
    ignored_attributes = ("shape",)

    def infer(self, value: TensorType, shape: TensorType) -> TensorType:
        require_rank(value, 0, "the fill value")
        return TensorType([AnyDim()] * vector_length(shape, "the shape"), self.dtype or value.dtype)

    def static(self, shapes: Sequence[Sequence[Size]], *values: Sequence[Size]) -> Operator:
        return creation.Full(tuple(values[0]), self.dtype)


@family
class _DynamicFilled(Twin):
    dtype: DType
    ignored_attributes = ("shape",)
    filled: ClassVar[type[creation.Zeros | creation.Ones]]

    def infer(self, shape: TensorType) -> TensorType:
        return TensorType([AnyDim()] * vector_length(shape, "the shape"), self.dtype)

    def static(self, shapes: Sequence[Sequence[Size]], *values: Sequence[Size]) -> Operator:
        return self.filled(tuple(values[0]), self.dtype)


@defop("dyn.zeros", Fusion.OPAQUE)
class DynamicZeros(_DynamicFilled):
    filled = creation.Zeros


@defop("dyn.ones", Fusion.OPAQUE)
class DynamicOnes(_DynamicFilled):
    filled = creation.Ones
