"""The relatives of `nn.pad`."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from relay_lite.errors import TypeCheckError
from relay_lite.ir.dims import Size
from relay_lite.ir.expr import Constant, Expr
from relay_lite.ir.types import TensorType
from relay_lite.ops.declaration import Fusion, Ints, Operator, Sizes, defop
from relay_lite.ops.movement import Pad, Padding
from relay_lite.runtime.dtypes import Array

_ZERO = np.zeros((), np.int32)


@defop("pad_sized", Fusion.INJECTIVE)
class SizedPad(Padding):
    """`nn.pad` by amounts that may name dimensions. `widths` has its pairs one after another."""

    widths: Sizes
    pad_mode: str = "constant"

    @property
    def pairs(self) -> Sequence[Sizes]:
        return [self.widths[at : at + 2] for at in range(0, len(self.widths), 2)]


def pad_by(widths: Sequence[Size], mode: str = "constant") -> Padding:
    """`nn.pad` if the widths are numbers, and otherwise `pad_sized`."""
    sized = SizedPad(tuple(widths), mode)
    return sized if sized.symbols else Pad(cast(tuple[Ints, ...], sized.pairs), mode)


def padded(x: Expr, pairs: Sequence[Sizes]) -> Expr:
    """`x`, with (before, after) zeros on each axis."""
    widths = [width for pair in pairs for width in pair]
    return pad_by(widths)(x, Constant(_ZERO)) if any(widths) else x


@defop("nn.mirror_pad", Fusion.INJECTIVE)
class MirrorPad(Operator):
    """Mode `SYMMETRIC` repeats the element at the edge, and `REFLECT` does not."""

    pad_width: tuple[Ints, ...]
    mode: str = "SYMMETRIC"

    def _as_pad(self) -> Pad:
        if self.mode not in ("SYMMETRIC", "REFLECT"):
            raise TypeCheckError(f"mode is 'SYMMETRIC' or 'REFLECT', not {self.mode!r}")
        return Pad(self.pad_width, self.mode.lower())

    def infer(self, x: TensorType) -> TensorType:
        return self._as_pad().infer(x, TensorType(()))

    def reference(self, x: Array) -> Array:
        return self._as_pad().reference(x, _ZERO)

    def expand(self, x: Expr) -> Expr:
        return self._as_pad()(x, Constant(_ZERO))
