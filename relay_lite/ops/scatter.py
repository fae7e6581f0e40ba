"""Writing at computed positions."""

import numpy as np

from relay_lite.errors import OutOfRangeError, TypeCheckError
from relay_lite.ir.types import TensorType
from relay_lite.ops.conditions import below, none_is_zero, shortfall, unequal
from relay_lite.ops.declaration import Fusion, Operator, defop
from relay_lite.ops.rules import normalize_axis, require_dtype, require_rank, require_same_dtype
from relay_lite.runtime.dtypes import INTEGERS, Array

_COMBINERS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
REDUCTIONS = ("update", *_COMBINERS)


@defop("scatter_elements", Fusion.ANCHOR)
class ScatterElements(Operator):
    """The data, with each update written at its own place, but that its index stands in for `axis`.

    Updates apply in order, so of several at one place the last wins, or `reduction` combines each
    in turn. A negative index counts from the end. The indices are broadcast to the updates.
    """

    axis: int = 0
    reduction: str = "update"

    @property
    def can_fail(self) -> bool:
        return True

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        if self.reduction not in REDUCTIONS:
            raise TypeCheckError(f"reduction is one of {REDUCTIONS}, not {self.reduction!r}")
        axis = normalize_axis(self.axis, x.rank)
        require_dtype(indices, INTEGERS)
        require_same_dtype(x, updates)
        require_rank(indices, x.rank, "the indices")
        require_rank(updates, x.rank, "the updates")
        if any(unequal(a, b, 1) for a, b in zip(indices.shape, updates.shape, strict=True)):
            raise TypeCheckError(f"cannot broadcast the indices {indices} to the updates {updates}")
        if any(below(x.shape[a] - n, 0) for a, n in enumerate(updates.shape) if a != axis):
            raise TypeCheckError(f"{updates} is larger than {x} in an axis other than {axis}")
        if none_is_zero(shortfall(x.shape[axis], 1), *updates.shape):
            raise TypeCheckError(f"cannot write into the empty axis {axis} of {x}")
        return x

    def reference(self, x: Array, indices: Array, updates: Array) -> Array:
        extent, given = x.shape[self.axis], np.broadcast_to(indices, updates.shape)
        if np.any((given < -extent) | (given >= extent)):
            raise OutOfRangeError(f"an index is out of range for an axis of size {extent}")
        places: list[Array] = list(np.indices(updates.shape, sparse=True))
        places[self.axis] = given.astype(np.intp)
        result = x.copy()
        if self.reduction in _COMBINERS:
            _COMBINERS[self.reduction].at(result, tuple(places), updates)
            return result
        # numpy does not promise which of several assignments to one place stays.
        latest = np.full(x.shape, -1)
        np.maximum.at(latest, tuple(places), np.arange(updates.size).reshape(updates.shape))
        result[latest >= 0] = updates.ravel()[latest[latest >= 0]]
        return result
