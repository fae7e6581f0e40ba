"""The room that a fast convolution gets: it mixes all the inputs under a patch of its result."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from relay_lite.ops.convolution import Conv2d
from relay_lite.ops.declaration import Operator
from relay_lite.ops.transposed_convolution import Conv2dTranspose
from relay_lite.ops.windows import WindowAxis, layout_order
from relay_lite.runtime.dtypes import Array

_SIDE = 4  # Smaller patches lie within these.
_FEWEST_CHANNELS = 16
_TINY = float(np.finfo(np.float32).tiny)  # Below it, an error no longer shrinks with the value.
GROWTH = 64
"""The most that a transform magnifies a value, and so the rounding of one, in effect."""


def patch_mass(op: Operator, result: Array, data: Array, weight: Array) -> Array | None:
    """For each result, the sum of the weights' magnitudes, each times the largest of its channel
    under the patch. It is infinite if one of those is, or could become so on the way. There is
    none for an operator that must be computed directly."""
    is_planar = isinstance(op, Conv2d | Conv2dTranspose) and op.groups == 1
    if not is_planar or result.dtype != np.float32 or not result.size:
        return None
    if isinstance(op, Conv2dTranspose):
        return _transposed_mass(op, result, data, weight)
    assert isinstance(op, Conv2d)
    weight = weight.transpose(layout_order(op.kernel_layout, "HWIO"))
    axes = op.window(weight.shape[:2])
    if not all(map(_is_plain, axes)) or min(weight.shape[2:]) < _FEWEST_CHANNELS:
        return None

    margins = [(0, 0), *((axis.before, axis.after + _SIDE) for axis in axes), (0, 0)]
    data = _magnitudes(np.pad(data.transpose(layout_order(op.data_layout, "NHWC")), margins))
    patches = sliding_window_view(data, (_SIDE + 2,) * 2, (1, 2))[:, ::_SIDE, ::_SIDE]
    mass = patches.max((-2, -1)) @ _magnitudes(weight).sum((0, 1))
    _, height, width, _ = result.transpose(layout_order(op.result_layout, "NHWC")).shape
    spread = mass.repeat(_SIDE, 1).repeat(_SIDE, 2)[:, :height, :width]
    return np.asarray(spread.transpose(layout_order("NHWC", op.result_layout)))


def _transposed_mass(
    op: Conv2dTranspose, result: Array, data: Array, weight: Array
) -> Array | None:
    """Its phases may make such a convolution. The largest input stands for that of each patch."""
    is_plain = all(_is_plain(axis.window) for axis in op.phases(weight.shape))
    weight = weight.transpose(layout_order(op.kernel_layout, "IHWO"))
    if not is_plain or len(weight) < _FEWEST_CHANNELS:
        return None
    mass = _magnitudes(data).max(initial=0) * _magnitudes(weight).sum((0, 1, 2))
    spread = mass.reshape([-1 if letter == "C" else 1 for letter in op.result_layout])
    return np.broadcast_to(spread, result.shape)


def _is_plain(axis: WindowAxis) -> bool:
    return (axis.size, axis.stride, axis.dilation) == (3, 1, 1)


def _magnitudes(x: Array) -> Array:
    sizes = np.abs(x.astype(np.float64))
    return np.where(sizes * GROWTH < np.finfo(np.float32).max, sizes + _TINY, np.inf)
