"""Transposed convolutions, in which each input element adds a copy of the weight to the result."""

from collections.abc import Sequence
from typing import ClassVar

import attrs
import numpy as np

from relay_lite.errors import TypeCheckError
from relay_lite.ir.dims import Dim
from relay_lite.ir.expr import Constant, Expr, Tuple, tensor_type
from relay_lite.ir.types import TensorType
from relay_lite.ops import numerics
from relay_lite.ops.conditions import below, unequal
from relay_lite.ops.contraction import product_dtype
from relay_lite.ops.convolution import Conv1d, Conv2d, Conv3d, Convolving
from relay_lite.ops.declaration import Fusion, Ints, defop, family
from relay_lite.ops.movement import Concatenate, Pad, Reshape, StridedSlice, Transpose, reshape_to
from relay_lite.ops.windows import (
    KEEP,
    MERGE,
    SPLIT,
    WindowAxis,
    from_channels_last,
    in_layout,
    layout_order,
    taps,
)
from relay_lite.runtime.dtypes import Array


@attrs.frozen
class Phases:
    """One spatial axis as a convolution of stride 1, with a filter for each of `count` neighbouring
    results. Filter r holds every `count`th element of the weight from r on."""

    count: int
    spacing: int
    """How far apart the weight's elements are put, with zeros between them."""
    lead: int
    """How many zeros are put before them."""
    window: WindowAxis
    surplus: tuple[int, int]
    """How many results at either end are not wanted."""

    @staticmethod
    def of(axis: WindowAxis, extra: int) -> "Phases":
        count = axis.stride
        spacing, dilation = (1, axis.dilation) if count == 1 else (axis.dilation, 1)
        length = (axis.size - 1) * spacing + 1
        size = -(-length // count)
        # Where the filters have room, a shift spares the crop at the start.
        shift = -axis.before % count
        lead = shift if length + shift <= size * count else 0
        first = axis.before + lead
        last = lead + (axis.size - 1) * axis.dilation + extra - axis.after
        overlap = (size - 1) * dilation
        before, after = max(overlap - first // count, 0), max(last // count, 0)
        surplus = first - (overlap - before) * count, (after + 1) * count - 1 - last
        return Phases(count, spacing, lead, WindowAxis(size, 1, dilation, before, after), surplus)


@family
class TransposedConvolution(Convolving):
    """In layout IOHW the weight is (in channels, out channels / groups, height, width).

    `padding` crops the result, and `output_padding` crops that much less from its end.
    """

    output_padding: Ints = (0,)
    ordinary: ClassVar[type[Conv1d | Conv2d | Conv3d]]

    def _extras(self) -> Ints:
        extras, rank = self.output_padding, self.spatial_rank
        if len(extras) not in (1, rank) or min(extras) < 0:
            problem = f"output_padding {list(extras)} is not valid for {rank} spatial axes"
            raise TypeCheckError(problem)
        return extras * (rank // len(extras))

    def infer(self, x: TensorType, weight: TensorType) -> TensorType:
        batch, channels, *extents = self.channels_first(x, self.data_layout)
        depth, filters, *sizes = self._weight_shape(weight, "IO")
        if self.groups < 1 or depth % self.groups or unequal(channels, depth):
            raise TypeCheckError(f"weight {weight} does not fit {x} in {self.groups} group(s)")
        filters *= self.groups
        if self.channels not in (None, filters) or self._given_sizes() not in ([], sizes):
            raise TypeCheckError(f"weight {weight} does not match channels and kernel_size")
        lengths = map(_length, self.window(tuple(sizes)), extents, self._extras())
        shape = in_layout((batch, filters, *lengths), "NC" + self.spatial, self.result_layout)
        return TensorType(shape, product_dtype(x, weight, self.out_dtype))

    def weight_types(self, data: TensorType) -> list[TensorType]:
        sizes = self._given_sizes()
        if not (self.channels and self.groups > 0 and data.rank == len(sizes) + 2):
            return []
        depth = self.channels_first(data, self.data_layout)[1]
        shape = (depth, self.channels // self.groups, *sizes)
        return [TensorType(in_layout(shape, "IO" + self.spatial, self.kernel_layout), data.dtype)]

    def reference(self, x: Array, weight: Array) -> Array:
        result_type = self.infer(
            TensorType(x.shape, x.dtype), TensorType(weight.shape, weight.dtype)
        )
        standard = "NC" + self.spatial
        shape = in_layout(result_type.concrete_shape, self.result_layout, standard)
        x, weight = (numerics.widen(numerics.convert(a, result_type.dtype)) for a in (x, weight))
        x = x.transpose(layout_order(self.data_layout, standard))
        weight = weight.transpose(layout_order(self.kernel_layout, "IO" + self.spatial))

        axes, depth = self.window(weight.shape[2:]), x.shape[1] // self.groups
        grouped = x.reshape(len(x), self.groups, depth, int(np.prod(x.shape[2:])))
        weight = weight.reshape(self.groups, depth, *weight.shape[1:])
        pairs = list(zip(axes, shape[2:], strict=True))
        total = np.zeros((*shape[:2], *(a.before + n + a.after for a, n in pairs)), x.dtype)
        for place, reached in taps(total, axes, x.shape[2:]):
            reached += (weight[(..., *place)].mT.copy() @ grouped).reshape(reached.shape)
        kept = [slice(None)] * 2 + [slice(a.before, a.before + n) for a, n in pairs]
        result: Array = total[tuple(kept)]
        return result.astype(result_type.dtype).transpose(
            layout_order(standard, self.result_layout)
        )

    def phases(self, weight_shape: Ints) -> list[Phases]:
        sizes = in_layout(weight_shape, self.kernel_layout, "IO" + self.spatial)[2:]
        return list(map(Phases.of, self.window(sizes), self._extras()))

    def expand(self, x: Expr, weight: Expr) -> Expr:
        """With channels last, where interleaving the phases moves whole rows."""
        shape, last = tensor_type(weight).concrete_shape, f"N{self.spatial}C"
        axes, filters = self.phases(shape), shape[self.kernel_layout.index("O")]
        rank, counts = len(axes), [axis.count for axis in axes]
        windows = [axis.window for axis in axes]
        convolve = self.ordinary(
            padding=(*(w.before for w in windows), *(w.after for w in windows)),
            dilation=tuple(w.dilation for w in windows),
            groups=self.groups,
            channels=self.groups * int(np.prod(counts)) * filters,
            data_layout=last,
            out_dtype=self.out_dtype,
        )
        x = Transpose(layout_order(self.data_layout, last))(x)
        result: Expr = convolve(x, self._phase_filters(weight, axes))
        for done, count in enumerate((self.groups, *counts)):
            result = Reshape((KEEP,) * (1 + rank + done) + (SPLIT, count, -1))(result)
        paired = (axis for i in range(1, 1 + rank) for axis in (i, i + rank + 1))
        result = Transpose((0, *paired, rank + 1, 2 * rank + 2))(result)
        result = Reshape((KEEP,) + (MERGE,) * (rank + 1))(result)
        if any(any(axis.surplus) for axis in axes):
            # Unlike a slice, it gives a length whose formula has no `min` or `max`.
            crops = ((0, 0), *((-a.surplus[0], -a.surplus[1]) for a in axes), (0, 0))
            result = Pad(crops, "edge")(result, Constant(np.int32(0)))
        return from_channels_last(result, self.result_layout)

    def _phase_filters(self, weight: Expr, axes: Sequence[Phases]) -> Expr:
        """In layout OIHW, with the filters ordered by group, then phase, then channel."""
        t, standard = tensor_type(weight), "IO" + self.spatial
        depth, filters, *sizes = in_layout(t.concrete_shape, self.kernel_layout, standard)
        weight = Transpose(layout_order(self.kernel_layout, standard))(weight)
        shape = [self.groups, depth // self.groups, filters, *sizes]
        for at, axis in zip(range(3, 3 + 2 * len(axes), 2), axes, strict=True):
            weight = _dealt_out(weight, t.dtype, shape[:at], shape[at], shape[at + 1 :], axis)
            shape[at : at + 1] = axis.window.size, axis.count
        places, phases = range(3, len(shape), 2), range(4, len(shape), 2)
        weight = Transpose((0, *phases, 2, 1, *places))(weight)
        total = self.groups * int(np.prod(shape[4::2])) * filters
        return reshape_to(weight, (total, shape[1], *shape[3::2]))


def _length(axis: WindowAxis, extent: Dim, extra: int) -> Dim:
    whole = (extent - 1) * axis.stride + ((axis.size - 1) * axis.dilation + 1 + extra)
    if below(length := whole - (axis.before + axis.after), 1):
        raise TypeCheckError(f"padding of {axis.before + axis.after} leaves nothing of {whole}")
    return length


def _dealt_out(
    weight: Expr, dtype: str, outer: list[int], size: int, inner: list[int], axis: Phases
) -> Expr:
    """Splits the axis between `outer` and `inner` into a reversed window and the phases."""
    at, length = len(outer), axis.window.size * axis.count

    def zeros(*shape: int) -> Expr:
        """Joining these on folds to a constant, which padding would not, since it enlarges."""
        return Constant(np.zeros((*outer, *shape, *inner), dtype))

    if axis.spacing > 1:
        columns = reshape_to(weight, (*outer, size, 1, *inner))
        weight = Concatenate(at + 1)(Tuple([columns, zeros(size, axis.spacing - 1)]))
    weight = reshape_to(weight, (*outer, size * axis.spacing, *inner))
    if length != size or axis.spacing > 1:
        tail = max(length - axis.lead - size * axis.spacing, 0)
        weight = Concatenate(at)(Tuple([zeros(axis.lead), weight, zeros(tail)]))
        weight = StridedSlice((0,), (length,), axes=(at,))(weight)
    weight = reshape_to(weight, (*outer, axis.window.size, axis.count, *inner))
    return StridedSlice((-1,), (-axis.window.size - 1,), (-1,), axes=(at,))(weight)


@defop("nn.conv1d_transpose", Fusion.ANCHOR)
class Conv1dTranspose(TransposedConvolution):
    data_layout: str = "NCW"
    kernel_layout: str = "IOW"
    spatial_rank = 1
    ordinary = Conv1d


@defop("nn.conv2d_transpose", Fusion.ANCHOR)
class Conv2dTranspose(TransposedConvolution):
    strides: Ints = (1, 1)
    padding: Ints = (0, 0)
    dilation: Ints = (1, 1)
    output_padding: Ints = (0, 0)
    data_layout: str = "NCHW"
    kernel_layout: str = "IOHW"
    spatial_rank = 2
    ordinary = Conv2d


@defop("nn.conv3d_transpose", Fusion.ANCHOR)
class Conv3dTranspose(TransposedConvolution):
    strides: Ints = (1, 1, 1)
    padding: Ints = (0, 0, 0)
    dilation: Ints = (1, 1, 1)
    output_padding: Ints = (0, 0, 0)
    data_layout: str = "NCDHW"
    kernel_layout: str = "IODHW"
    spatial_rank = 3
    ordinary = Conv3d
