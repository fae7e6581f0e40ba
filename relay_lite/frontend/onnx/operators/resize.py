"""Resize and Upsample, one axis at a time.

Coordinates are computed in float32 in ONNX Runtime's order, so that ties fall as they do there.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from relay_lite import op
from relay_lite.errors import TypeCheckError, UnsupportedError
from relay_lite.frontend.onnx import extents
from relay_lite.frontend.onnx.extents import Extent, as_scalar
from relay_lite.frontend.onnx.grids import (
    along,
    counted,
    cubic_weight,
    measured,
    narrowed,
    number,
    widened,
    working_dtype,
)
from relay_lite.frontend.onnx.node import Node, NotKnownYet, converts
from relay_lite.ir.expr import Call, Constant, Expr, Tuple, Var, tensor_type
from relay_lite.ops.movement import Concatenate, along_axis
from relay_lite.ops.rules import normalize_axes

_Scale: TypeAlias = float | Expr
_RADII = {"linear": 1, "cubic": 2}
_LARGEST_EXACT_SCALE = 2**10
_MOST_UNROLLED_TAPS = 4


@attrs.frozen
class _Axis:
    position: int
    old: Extent
    new: Extent
    scale: _Scale
    """If it is an expression, a float32 scalar."""
    region: tuple[Expr, Expr] | None = None


@converts("Resize", "Upsample")
def _resize(node: Node) -> Expr:
    listed = normalize_axes(node.attribute("axes") or range(node.rank()), node.rank())
    method, axes = _Method(node), _axes(node, listed)
    if method.transformation == "tf_crop_and_resize":
        roi = _floats(node, 1, "roi") or [0.0] * len(axes) + [1.0] * len(axes)
        ends = zip(axes, roi[: len(axes)], roi[len(axes) :], strict=True)
        axes = [
            axis
            if (a, b) == (0, 1)
            else attrs.evolve(axis, region=(method.real(a), method.real(b)))
            for axis, a, b in ends
        ]
    x = node[0] if method.mode == "nearest" else widened(node[0])
    is_outside: list[Expr] = []
    # The last axis is the dearest to pick from, so it goes while the tensor is smallest.
    for axis in sorted(axes, key=lambda a: a.position * (1 if _shrinks(a) else -1)):
        if axis.new == axis.old and axis.scale == 1 and axis.region is None:
            continue
        places = method.coordinates(axis)
        x = method.resampled(x, axis, places)
        if axis.region is not None:
            last = measured(extents.minus(axis.old, 1), method.dtype)
            misses = op.logical_or(places < method.real(0), places > last)
            is_outside.append(along_axis(misses, axis.position, node.rank()))
    x, fill = narrowed(node, x), node.scalar(node.attribute("extrapolation_value", 0))
    return op.where(functools.reduce(op.logical_or, is_outside), fill, x) if is_outside else x


def _shrinks(axis: _Axis) -> bool:
    return isinstance(axis.scale, float) and axis.scale < 1


def _is_given(node: Node, position: int) -> bool:
    """Whether an operand is one of the model's inputs, which a run can be compiled for."""
    if not isinstance(node.optional(position), Var):
        return False
    try:
        node.known(position, "sizes")
    except UnsupportedError as problem:
        return isinstance(problem, NotKnownYet)
    return True


def _floats(node: Node, position: int, name: str) -> list[_Scale]:
    """A list that is compiled for if the caller gives it, and computed if the model does."""

    def entries(x: Expr) -> list[_Scale]:
        match x:
            case Constant(data):
                return list(np.ravel(np.asarray(data)).tolist())
            case Call(Concatenate(), [Tuple(parts)]):
                return [entry for part in parts for entry in entries(part)]
        return [extents.element(x, n) for n in range(tensor_type(x).size)]

    if (operand := node.optional(position)) is None or _is_given(node, position):
        return node.numbers(position, name)
    node.static_shape(position, name)
    return entries(operand)


def _axes(node: Node, listed: Sequence[int]) -> list[_Axis]:
    olds = [node.shape()[axis] for axis in listed]
    policy = node.attribute("keep_aspect_ratio_policy", "stretch")
    scales = _floats(node, 1 if node.opset < 11 else 2, "scales")
    news = node.numbers(3, "sizes") if _is_given(node, 3) else node.sizes(3, "sizes")
    if bool(scales) == bool(news) or len(scales or news) != len(listed):
        raise TypeCheckError(f"it needs either {len(listed)} scales or {len(listed)} sizes")
    if any(isinstance(scale, float) and not 0 < scale < math.inf for scale in scales):
        raise TypeCheckError(f"scales {scales} are not all positive and finite")
    if scales:
        news = list(map(_scaled, olds, scales))
    else:
        scales = list(map(_ratio, news, olds))
        if policy not in ("stretch", "not_larger", "not_smaller"):
            raise UnsupportedError(f"keep_aspect_ratio_policy={policy!r} is not supported")
        if policy != "stretch":
            pick = op.minimum if policy == "not_larger" else op.maximum
            common = node.typed(functools.reduce(pick, map(_float32, scales)))
            rounded = (op.round(common * measured(n, "float32")).astype("int64") for n in olds)
            scales, news = (
                [_settled(common)] * len(olds),
                [_settled(node.typed(n)) for n in rounded],
            )
    return list(map(_Axis, listed, olds, news, scales))


def _settled(scalar: Expr) -> Any:
    return np.asarray(scalar.data).item() if isinstance(scalar, Constant) else scalar


def _float32(scale: _Scale) -> Expr:
    return scale if isinstance(scale, Expr) else number(scale, "float32")


def _scaled(extent: Extent, scale: _Scale) -> Extent:
    if isinstance(scale, float):
        above, below = scale.as_integer_ratio()
        if scale == 1:
            return extent
        if max(above, below) <= _LARGEST_EXACT_SCALE:
            return extents.quotient(extents.times(extent, above), below)
        if isinstance(extent, int):
            return int(np.float32(extent) * np.float32(scale))
    return (measured(extent, "float32") * _float32(scale)).astype("int64")


def _ratio(new: Extent, old: Extent) -> _Scale:
    if new == old:
        return 1.0
    if isinstance(new, int) and isinstance(old, int):
        return float(np.float32(new) / np.float32(old)) if new and old else 1.0
    return measured(new, "float32") / measured(old, "float32")


class _Method:
    """How a node resamples an axis."""

    def __init__(self, node: Node) -> None:
        self._node, self._is_old = node, node.opset < 11
        self.mode = node.attribute("mode", "nearest").replace("bilinear", "linear")
        if self.mode not in ("nearest", *_RADII):
            raise UnsupportedError(f"mode={self.mode!r} is not supported")
        self.dtype = "float32" if self.mode == "nearest" else working_dtype(node.dtype())
        usual = "asymmetric" if self._is_old else "half_pixel"
        self.transformation = node.attribute("coordinate_transformation_mode", usual)
        self._rounding = node.attribute("nearest_mode", "round_prefer_floor")
        self._cubic_coefficient = node.attribute("cubic_coeff_a", -0.75)
        self._antialiases = node.attribute("antialias", 0)
        self._excludes_outside = node.attribute("exclude_outside", 0)

    def real(self, value: _Scale) -> Expr:
        return value.astype(self.dtype) if isinstance(value, Expr) else number(value, self.dtype)

    def coordinates(self, axis: _Axis) -> Expr:
        """Where in the input each result lies."""
        at, scale = counted(axis.new, self.dtype), self.real(axis.scale)
        old, new = measured(axis.old, self.dtype), measured(axis.new, self.dtype)
        zero, half, one = map(self.real, (0, 0.5, 1))
        centered = (at + half) / scale - half
        match self.transformation:
            case "asymmetric":
                return at / scale
            case "half_pixel":
                return centered
            case "half_pixel_symmetric":
                return old * half * (one - new / (scale * old)) + (at + half) / scale - half
            case "pytorch_half_pixel":
                return op.where(new > one, centered, zero)
            case "tf_half_pixel_for_nn":
                return (at + half) / scale
            case "align_corners":
                return op.where(new > one, at * (old - one) / (new - one), zero)
            case "tf_crop_and_resize":
                start, end = axis.region or (zero, one)
                spread = start * (old - one) + at * (end - start) * (old - one) / (new - one)
                return op.where(new > one, spread, half * (start + end) * (old - one))
        problem = f"coordinate_transformation_mode={self.transformation!r} is not supported"
        raise UnsupportedError(problem)

    def resampled(self, x: Expr, axis: _Axis, places: Expr) -> Expr:
        if self.mode == "nearest":
            return op.take(x, self._nearest(axis, places).astype("int64"), axis.position)
        picks, weights, taps = self._filter(axis, places)
        trailing = self._node.rank() - 1 - axis.position
        if not isinstance(taps, int) or taps > _MOST_UNROLLED_TAPS:
            terms = op.take(x, picks, axis.position) * along(weights, trailing)
            return op.sum(terms, axis.position + 1)

        def term(tap: int) -> Expr:
            pick, weight = (op.take(table, as_scalar(tap), 1) for table in (picks, weights))
            return op.take(x, pick, axis.position) * along(weight, trailing)

        return functools.reduce(op.add, map(term, range(taps)))

    def _nearest(self, axis: _Axis, places: Expr) -> Expr:
        down, up = op.floor(places), op.ceil(places)
        if self._is_old:
            return op.where(self.real(axis.scale) < self.real(1), up, down)
        match self._rounding:
            case "floor" | "ceil":
                return down if self._rounding == "floor" else up
            case "round_prefer_floor":
                return op.where(places - down > self.real(0.5), up, down)
            case "round_prefer_ceil":
                return op.where(places - down < self.real(0.5), down, up)
        raise UnsupportedError(f"nearest_mode={self._rounding!r} is not supported")

    def _filter(self, axis: _Axis, places: Expr) -> tuple[Expr, Expr, Extent]:
        """Positions and weights with a row for each result, and the length of the rows."""
        zero, one = self.real(0), self.real(1)
        narrowing = op.minimum(self.real(axis.scale), one) if self._antialiases else one
        reach = op.ceil(self.real(_RADII[self.mode]) / narrowing)
        taps = extents.times(_settled(self._node.typed(reach.astype("int64"))), 2)
        picks = along(op.floor(places), 1) + (counted(taps, self.dtype) - reach + one)
        distances = op.abs(picks - along(places, 1)) * narrowing
        weights: Expr = op.maximum(one - distances, zero)
        if self.mode == "cubic":
            weights = cubic_weight(distances, self._cubic_coefficient, self.dtype)
        if self._excludes_outside:
            is_inside = op.logical_and(picks >= zero, picks < measured(axis.old, self.dtype))
            weights = op.where(is_inside, weights, zero)
        if self._excludes_outside or self._antialiases:
            total = op.sum(weights, 1, keepdims=True)
            weights = weights / op.where(total, total, one)
        return picks.astype("int64"), weights, taps
