"""The `dyn.` operators that take counts, axes or widths as an operand.

Those that take a shape, and what all have in common, are in `dynamic.py`.
"""

from collections.abc import Sequence
from typing import Any, TypeVar, cast

from relay_lite.errors import TypeCheckError
from relay_lite.ir import dims
from relay_lite.ir.dims import AnyDim, Size, select
from relay_lite.ir.expr import Expr, tensor_type
from relay_lite.ir.types import TensorType, TupleType, Type, leaves
from relay_lite.ops.arrangement import Tile
from relay_lite.ops.declaration import DType, Fusion, Ints, Operator, defop
from relay_lite.ops.dynamic import Twin, vector_length
from relay_lite.ops.indexing import OneHot
from relay_lite.ops.movement import ExpandDims, Pad, Squeeze, reshape_to
from relay_lite.ops.ordering import TopK
from relay_lite.ops.padding import pad_by
from relay_lite.ops.rules import require_dtype, require_integer
from relay_lite.runtime.dtypes import INTEGERS

_Item = TypeVar("_Item")


def _with_unknown_axis(t: TensorType, axis: int) -> TensorType:
    shape = [AnyDim() if a == axis % t.rank else dim for a, dim in enumerate(t.shape)]
    return TensorType(shape, t.dtype)


@defop("dyn.tile", Fusion.OPAQUE)
class DynamicTile(Twin):
    ignored_attributes = ("reps",)

    def infer(self, x: TensorType, reps: TensorType) -> TensorType:
        count = vector_length(reps, "reps")
        return TensorType([*x.shape[: max(x.rank - count, 0)], *[AnyDim()] * count], x.dtype)

    def static(self, shapes: Sequence[Sequence[Size]], *values: Sequence[Size]) -> Operator:
        return Tile(tuple(values[0]))


@defop("dyn.one_hot", Fusion.OPAQUE)
class DynamicOneHot(Twin):
    axis: int = -1
    dtype: DType = ""
    ignored_attributes = ("depth",)

    def infer(self, x: TensorType, on: TensorType, off: TensorType, depth: TensorType) -> Type:
        require_integer(depth, "the depth")
        return _with_unknown_axis(self.static([], [1]).infer(x, on, off), self.axis)

    def static(self, shapes: Sequence[Sequence[Size]], *values: Sequence[Size]) -> OneHot:
        return OneHot(cast(int, values[0][0]), self.axis, self.dtype)

    def decided(self, values: Sequence[Sequence[Size]], *args: Expr) -> Expr:
        return self.static([], [1]).with_depth(values[0][0], *args[:-1])


@defop("dyn.topk", Fusion.OPAQUE)
class DynamicTopK(Twin):
    axis: int = -1
    ret_type: str = "both"
    is_ascend: bool = False
    dtype: DType = "int32"
    ignored_attributes = ("k",)

    def infer(self, x: TensorType, k: TensorType) -> Type:
        require_integer(k, "k")
        results = [_with_unknown_axis(t, self.axis) for t in leaves(self.static([], [0]).infer(x))]
        return TupleType(results) if self.ret_type == "both" else results[0]

    def static(self, shapes: Sequence[Sequence[Size]], *values: Sequence[Size]) -> TopK:
        return TopK(cast(int, values[0][0]), self.axis, self.ret_type, self.is_ascend, self.dtype)

    def decided(self, values: Sequence[Sequence[Size]], *args: Expr) -> Expr:
        return self.static([], [0]).with_count(values[0][0], args[0])


@defop("dyn.nn.pad", Fusion.OPAQUE)
class DynamicPad(Twin):
    pad_mode: str = "constant"
    ignored_attributes = ("pad_width",)

    def parted(self, args: Sequence[_Item]) -> tuple[Sequence[_Item], Sequence[_Item]]:
        return args[::2], args[1:2]

    def infer(self, x: TensorType, widths: TensorType, value: TensorType) -> TensorType:
        require_dtype(widths, INTEGERS)
        if widths.shape != (x.rank, 2):
            raise TypeCheckError(f"{x} needs widths of shape ({x.rank}, 2), not {widths}")
        Pad(((0, 0),) * x.rank, self.pad_mode).infer(x, value)
        return TensorType([AnyDim()] * x.rank, x.dtype)

    def static(self, shapes: Sequence[Sequence[Size]], *values: Sequence[Size]) -> Operator:
        return pad_by(values[0], self.pad_mode)


def _from_start(axis: Size, rank: int) -> Size:
    return select(-axis, axis + rank, axis)


def _at(position: Size, sizes: Sequence[Size]) -> Size:
    """`sizes[position]`, or -1 if that is out of range."""
    found: Size = -1
    for number, size in enumerate(sizes):
        found = select(position - number + 1, size, found)
    return select(position - len(sizes) + 1, -1, found)


def _reshaped_if_ones(x: Expr, checked: Sequence[Size], shape: Sequence[Size]) -> Expr:
    """The first reshape fails unless each of `checked` is 1, and the second takes its place."""
    flags = [dims.if_equal(size, 1, 1, -2) for size in checked]
    return reshape_to(reshape_to(x, [*flags, *shape]), shape)


@defop("dyn.squeeze", Fusion.OPAQUE)
class DynamicSqueeze(Twin):
    ignored_attributes = ("axis",)

    def infer(self, x: TensorType, axes: TensorType) -> TensorType:
        if (count := vector_length(axes, "the axes")) > x.rank:
            raise TypeCheckError(f"{x} does not have {count} axes")
        return TensorType([AnyDim()] * (x.rank - count), x.dtype)

    def static(self, shapes: Sequence[Sequence[Size]], *values: Sequence[Size]) -> Operator:
        return Squeeze(cast(Ints, values[0]))

    def decided(self, values: Sequence[Sequence[Size]], *args: Any) -> Expr:
        if all(isinstance(axis, int) for axis in values[0]):
            return super().decided(values, *args)
        shape = tensor_type(args[0]).exact_shape
        axes = [_from_start(axis, len(shape)) for axis in values[0]]
        # How many of the axes that stay come before each that goes.
        gaps = [a - sum(select(a - other, 1, 0) for other in axes) for a in axes]
        sources = (
            kept + sum(select(gap - kept, 0, 1) for gap in gaps)
            for kept in range(len(shape) - len(axes))
        )
        mentions = [sum(dims.if_equal(a, other, 1, 0) for other in axes) for a in axes]
        checked = [*mentions, *(_at(axis, shape) for axis in axes)]
        return _reshaped_if_ones(args[0], checked, [_at(source, shape) for source in sources])


@defop("dyn.expand_dims", Fusion.OPAQUE)
class DynamicExpandDims(Twin):
    num_newaxis: int = 1

    def infer(self, x: TensorType, axis: TensorType) -> TensorType:
        require_integer(axis, "the axis")
        return TensorType([AnyDim()] * self.static([], [0]).infer(x).rank, x.dtype)

    def static(self, shapes: Sequence[Sequence[Size]], *values: Sequence[Size]) -> ExpandDims:
        return ExpandDims(cast(int, values[0][0]), self.num_newaxis)

    def decided(self, values: Sequence[Sequence[Size]], *args: Any) -> Expr:
        if isinstance(values[0][0], int):
            return super().decided(values, *args)
        shape, ones = tensor_type(args[0]).exact_shape, (1,) * self.num_newaxis
        axis = _from_start(values[0][0], len(shape) + 1)
        sizes = [
            select(axis - at, if_before, select(axis + len(ones) - at, 1, if_after))
            for at, (if_before, if_after) in enumerate(zip(shape + ones, ones + shape, strict=True))
        ]
        return _reshaped_if_ones(args[0], [_at(axis, [1] * (len(shape) + 1))], sizes)
