"""What a converter sees of one ONNX node, and the registry of converters."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx

from relay_lite.errors import UnsupportedError
from relay_lite.frontend.onnx.extents import Extent, element, extents_of
from relay_lite.frontend.onnx.folding import whole_numbers
from relay_lite.ir.expr import Call, Constant, Expr, Tuple, tensor_type
from relay_lite.ops.movement import Concatenate, reshape_to
from relay_lite.ops.numerics import convert
from relay_lite.runtime.dtypes import Array


class Node:
    """Operands are typed, and are constants or `dimensions` wherever they can be computed."""

    def __init__(
        self,
        proto: onnx.NodeProto,
        opset: int,
        inputs: Sequence[Expr | None],
        typed: Callable[[Expr], Expr],
    ) -> None:
        self.op_type, self.opset, self.output_count = proto.op_type, opset, len(proto.output)
        self.unread = {a.name: onnx.helper.get_attribute_value(a) for a in proto.attribute}
        """The attributes not yet asked for. One that is left over is refused, never ignored."""
        self.typed = typed
        """Types and folds an expression, as part of this node."""
        self._inputs = inputs

    def __getitem__(self, position: int) -> Expr:
        operand = self.optional(position)
        assert operand is not None, "ONNX's checker has seen to the required inputs"
        return operand

    def optional(self, position: int) -> Expr | None:
        return self._inputs[position] if position < len(self._inputs) else None

    @property
    def inputs(self) -> list[Expr]:
        return [operand for operand in self._inputs if operand is not None]

    def shape(self, position: int = 0) -> tuple[Extent, ...]:
        return extents_of(self[position])

    def static_shape(self, position: int, role: str) -> tuple[int, ...]:
        if not (t := tensor_type(self[position])).is_static:
            raise needs_fixed_shapes(f"the shape of its {role} must be static, but is {t.shape}")
        return t.concrete_shape

    def rank(self, position: int = 0) -> int:
        return tensor_type(self[position]).rank

    def dtype(self, position: int = 0) -> str:
        return tensor_type(self[position]).dtype

    def attribute(self, name: str, default: Any = None) -> Any:
        value = self.unread.pop(name, default)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def known(self, position: int, role: str) -> Array | None:
        """The value of an input that must be known at import, or None if it is left out."""
        operand = self.optional(position)
        if operand is None:
            return None
        if not isinstance(operand, Constant):
            if whole_numbers(operand) is not None:
                raise needs_fixed_shapes(f"its {role} cannot depend on a dynamic dimension")
            raise UnsupportedError(f"its {role} must be known at import, and is not a constant")
        return np.asarray(operand.data)

    def numbers(self, position: int, name: str) -> list[Any]:
        """A list that older opsets give as an attribute, and newer ones as an input."""
        given = self.known(position, name)
        return list(np.ravel(self.attribute(name, []) if given is None else given).tolist())

    def sizes(self, position: int, name: str) -> list[Extent]:
        """`numbers`, for a list that may hold named dimensions or be computed at run time."""
        operand = self.optional(position)
        if operand is None or isinstance(operand, Constant):
            return self.numbers(position, name)
        self.static_shape(position, name)
        return _entries(operand)

    def scalar(self, value: float) -> Constant:
        """A number in the dtype of the first input."""
        return Constant(convert(np.array(value), self.dtype()))


def _entries(x: Expr) -> list[Extent]:
    if (known := whole_numbers(x)) is not None:
        return list(known.flat)
    match x:
        case Call(Concatenate(), [Tuple(parts)]) if tensor_type(x).rank == 1:
            return [entry for part in parts for entry in _entries(part)]
    count = tensor_type(x).size
    vector = reshape_to(x, [count]).astype("int64")
    return [element(vector, position) for position in range(count)]


def needs_fixed_shapes(reason: str) -> UnsupportedError:
    return UnsupportedError(f"{reason}; fix the inputs' dimensions with `shape=`")


Converter: TypeAlias = Callable[[Node], Expr | list[Expr]]
CONVERTERS: dict[str, Converter] = {}


def converts(*op_types: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        return converter

    return register
