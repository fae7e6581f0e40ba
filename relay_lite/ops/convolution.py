"""Convolutions, which are cross-correlations, over one to three spatial axes."""

import numpy as np

from relay_lite.errors import TypeCheckError
from relay_lite.ir.dims import Dim
from relay_lite.ir.types import TensorType
from relay_lite.ops import numerics
from relay_lite.ops.conditions import unequal
from relay_lite.ops.contraction import product_dtype
from relay_lite.ops.declaration import DType, Fusion, Ints, defop, family
from relay_lite.ops.windows import (
    Spatial,
    WindowAxis,
    in_layout,
    layout_order,
    pad_around,
    shape_in,
    taps,
    window_axes,
)
from relay_lite.runtime.dtypes import Array


@family
class Convolving(Spatial):
    """The attributes that convolutions share with transposed ones."""

    strides: Ints = (1,)
    padding: Ints = (0,)
    dilation: Ints = (1,)
    groups: int = 1
    channels: int | None = None
    kernel_size: Ints | None = None
    data_layout: str = ""
    kernel_layout: str = ""
    out_layout: str = ""
    out_dtype: DType = ""

    def window(self, sizes: Ints) -> list[WindowAxis]:
        return window_axes(sizes, self.strides, self.dilation, self.padding)

    def _weight_shape(self, weight: TensorType, channels: str) -> Ints:
        shape = shape_in(channels + self.spatial, weight, self.kernel_layout, "the weight")
        return TensorType(shape, weight.dtype).concrete_shape

    def _given_sizes(self) -> list[int]:
        sizes = list(self.kernel_size or ())
        return sizes * self.spatial_rank if len(sizes) == 1 else sizes


class Convolution(Convolving):
    """In layout OIHW the weight is (out channels, in channels / groups, height, width).

    A depthwise weight may also be (in channels, multiplier, height, width).
    """

    def infer(self, x: TensorType, weight: TensorType) -> TensorType:
        batch, channels, *extents = self.channels_first(x, self.data_layout)
        filters, depth, *sizes = self._weight_shape(weight, "OI")
        if self._is_multiplier(channels, filters, depth):
            filters, depth = filters * depth, 1
        if self.groups < 1 or filters % self.groups or unequal(channels, depth * self.groups):
            raise TypeCheckError(f"weight {weight} does not fit {x} in {self.groups} group(s)")
        if self.channels not in (None, filters) or self._given_sizes() not in ([], sizes):
            raise TypeCheckError(f"weight {weight} does not match channels and kernel_size")
        positions = map(WindowAxis.positions, self.window(tuple(sizes)), extents)
        shape = in_layout((batch, filters, *positions), "NC" + self.spatial, self.result_layout)
        return TensorType(shape, product_dtype(x, weight, self.out_dtype))

    def _is_multiplier(self, channels: Dim, filters: int, depth: int) -> bool:
        """Whether the weight's axis I holds a depthwise multiplier, and not a group's channels."""
        if isinstance(channels, int) or not 1 < self.groups == filters or depth == 1:
            return 1 < self.groups == channels == filters
        if self.channels is None:
            problem = (
                f"the weight is depthwise only if the data's {channels} channels are {filters}"
            )
            raise TypeCheckError(f"needs the attribute channels, since {problem}")
        return self.channels != filters

    def weight_types(self, data: TensorType) -> list[TensorType]:
        sizes = self._given_sizes()
        if not (self.channels and self.groups > 0 and data.rank == len(sizes) + 2):
            return []
        depth = self.channels_first(data, self.data_layout)[1] // self.groups
        shape = in_layout((self.channels, depth, *sizes), "OI" + self.spatial, self.kernel_layout)
        return [TensorType(shape, data.dtype)]

    def reference(self, x: Array, weight: Array) -> Array:
        result_type = self.infer(
            TensorType(x.shape, x.dtype), TensorType(weight.shape, weight.dtype)
        )
        standard = "NC" + self.spatial
        shape = in_layout(result_type.concrete_shape, self.result_layout, standard)
        x, weight = (numerics.widen(numerics.convert(a, result_type.dtype)) for a in (x, weight))
        x = x.transpose(layout_order(self.data_layout, standard))
        weight = weight.transpose(layout_order(self.kernel_layout, "OI" + self.spatial))

        axes = self.window(weight.shape[2:])
        batch, groups, depth = shape[0], self.groups, x.shape[1] // self.groups
        filters, positions = shape[1] // groups, int(np.prod(shape[2:]))
        weight = weight.reshape(groups, filters, depth, *weight.shape[2:])
        padded = pad_around(x, [(0, 0), (0, 0), *((axis.before, axis.after) for axis in axes)])
        total = np.zeros((batch, groups, filters, positions), x.dtype)
        for place, seen in taps(padded, axes, shape[2:]):
            total += weight[(..., *place)].copy() @ seen.reshape(batch, groups, depth, positions)
        result = total.reshape(shape).astype(result_type.dtype)
        return result.transpose(layout_order(standard, self.result_layout))


@defop("nn.conv1d", Fusion.ANCHOR)
class Conv1d(Convolution):
    padding: Ints = (0, 0)
    data_layout: str = "NCW"
    kernel_layout: str = "OIW"
    spatial_rank = 1


@defop("nn.conv2d", Fusion.ANCHOR)
class Conv2d(Convolution):
    strides: Ints = (1, 1)
    padding: Ints = (0, 0)
    dilation: Ints = (1, 1)
    data_layout: str = "NCHW"
    kernel_layout: str = "OIHW"
    spatial_rank = 2


@defop("nn.conv3d", Fusion.ANCHOR)
class Conv3d(Convolution):
    strides: Ints = (1, 1, 1)
    padding: Ints = (0, 0, 0)
    dilation: Ints = (1, 1, 1)
    data_layout: str = "NCDHW"
    kernel_layout: str = "OIDHW"
    spatial_rank = 3
