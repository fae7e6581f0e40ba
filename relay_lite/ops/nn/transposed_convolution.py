"""Transposed convolutions, in which each input element adds a copy of the weight to the result."""

from typing import Self

import numpy as np

from relay_lite.errors import TypeCheckError
from relay_lite.ir.dims import Dim
from relay_lite.ir.expr import Expr
from relay_lite.ir.types import TensorType
from relay_lite.ops.adjoints import exact_shape, in_dtype_of, laid_out, type_of
from relay_lite.ops.builders import builder
from relay_lite.ops.conditions import below, unequal
from relay_lite.ops.declaration import DType, Gradients, Ints, family, get
from relay_lite.ops.movement import reshape_to
from relay_lite.ops.nn.convolution import Convolving, correlated, cropped
from relay_lite.ops.nn.matmuls import product_dtype
from relay_lite.ops.windows import WindowAxis, in_layout, of_rank, per_axis, taps
from relay_lite.runtime.dtypes import Array


@family
class TransposedConvolution(Convolving):
    """Each element adds a multiple of the weight to the result, `strides` from the next one's.

    In layout IOHW the weight is (in channels, out channels / groups, height, width). `padding`
    crops the result, and `output_padding` crops that much less from its end.
    """

    kernel_layout: str = "IO"
    output_padding: Ints = (0,)
    out_dtype: DType = ""
    weight_channels = "IO"

    def extras(self) -> Ints:
        """The `output_padding` of each spatial axis."""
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
        lengths = map(_length, self.window(tuple(sizes)), extents, self.extras())
        shape = in_layout((batch, filters, *lengths), "NC" + self.spatial, self.result_layout)
        return TensorType(shape, product_dtype(x, weight, self.out_dtype))

    def weight_types(self, data: TensorType) -> list[TensorType]:
        sizes = self._given_sizes()
        if not (self.channels and self.groups > 0 and data.rank == len(sizes) + 2):
            return []
        depth = self.channels_first(data, self.data_layout)[1]
        shape = (depth, self.channels // self.groups, *sizes)
        return [TensorType(in_layout(shape, "IO" + self.spatial, self.kernel_layout), data.dtype)]

    def convolved(self, x: Array, weight: Array, shape: Ints) -> Array:
        axes, depth = self.window(weight.shape[2:]), x.shape[1] // self.groups
        grouped = x.reshape(len(x), self.groups, depth, int(np.prod(x.shape[2:])))
        weight = weight.reshape(self.groups, depth, *weight.shape[1:])
        pairs = list(zip(axes, shape[2:], strict=True))
        total = np.zeros((*shape[:2], *(a.before + n + a.after for a, n in pairs)), x.dtype)
        for place, reached in taps(total, axes, x.shape[2:]):
            reached += (weight[(..., *place)].mT.copy() @ grouped).reshape(reached.shape)
        kept = [slice(None)] * 2 + [slice(a.before, a.before + n) for a, n in pairs]
        return np.asarray(total[tuple(kept)])

    def gradient(self, y: Expr, dy: Expr, x: Expr, weight: Expr) -> Gradients:
        last, standard = f"N{self.spatial}C", f"IO{self.spatial}"
        weight = laid_out(in_dtype_of(weight, dy), self.kernel_layout, standard)
        given = type_of(weight).concrete_shape
        wide = laid_out(dy, self.result_layout, last)
        narrow = laid_out(in_dtype_of(x, dy), self.data_layout, last)
        of_weight = reshape_to(correlated(wide, narrow, self.window(given[2:]), self.groups), given)
        ordinary = get(self.op.name.removesuffix("_transpose")).declaration
        of_data = ordinary.from_names(self.geometry())(dy, weight)
        return cropped(of_data, exact_shape(x)), laid_out(of_weight, standard, self.kernel_layout)

    def in_full(self) -> Self:
        full, rank = super().in_full(), self.spatial_rank
        padding = full.padding if rank > 1 else self.padding  # Relay left that one short.
        return full.changed(padding=padding, output_padding=per_axis(self.output_padding, rank))


def _length(axis: WindowAxis, extent: Dim, extra: int) -> Dim:
    whole = (extent - 1) * axis.stride + ((axis.size - 1) * axis.dilation + 1 + extra)
    if below(length := whole - (axis.before + axis.after), 1):
        raise TypeCheckError(f"padding of {axis.before + axis.after} leaves nothing of {whole}")
    return length


Conv1dTranspose = of_rank(1, TransposedConvolution, "nn.conv1d_transpose")
Conv2dTranspose = of_rank(2, TransposedConvolution, "nn.conv2d_transpose")
Conv3dTranspose = of_rank(3, TransposedConvolution, "nn.conv3d_transpose")
conv1d_transpose = builder(Conv1dTranspose)
conv2d_transpose = builder(Conv2dTranspose)
conv3d_transpose = builder(Conv3dTranspose)
