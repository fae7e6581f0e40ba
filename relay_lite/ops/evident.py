"""Numbers and arrays beside expressions, as in `x * 2`. They take the expression's dtype."""

import weakref
from collections.abc import Sequence
from typing import Any

from relay_lite import ops
from relay_lite.errors import ArgumentError, TypeCheckError
from relay_lite.ir.analysis import nodes
from relay_lite.ir.builders import const
from relay_lite.ir.expr import Call, Constant, Expr, Op, Tuple, TupleGetItem, Var, type_if_known
from relay_lite.ir.types import TensorType, TupleType, Type
from relay_lite.ops.declaration import infer_call
from relay_lite.runtime.dtypes import convert_exactly, dtype_name, narrowed
from relay_lite.runtime.ndarray import as_numpy

# Beside the nodes rather than on them, since `checked_type` is inference's to write.
_EVIDENT: weakref.WeakKeyDictionary[Expr, Type | None] = weakref.WeakKeyDictionary()


def _dataflow(node: Expr) -> Sequence[Expr]:
    if isinstance(node, Call):
        return node.args if isinstance(node.op, Op) else ()
    return node.children() if isinstance(node, Tuple | TupleGetItem) else ()


def _from_operands(node: Expr, operands: Sequence[Type]) -> Type | None:
    match node:
        case Var():
            return node.type_annotation
        case Tuple():
            return TupleType(operands)
        case TupleGetItem(_, index) if isinstance(operands[0], TupleType):
            return next(iter(operands[0].fields[index:]), None)
        case Call(op=Op()):
            try:
                return infer_call(node, operands)
            except TypeCheckError:
                return None  # Inference will report it.
    return None


def evident_type(expr: Expr) -> Type | None:
    """The type that annotations and operators give `expr` without solving anything, if they do."""
    for node in nodes(expr, _dataflow, skip=_EVIDENT):
        operands = [t for part in _dataflow(node) if (t := _EVIDENT[part]) is not None]
        is_ready = len(operands) == len(_dataflow(node))
        known = type_if_known(node)
        _EVIDENT[node] = known or (_from_operands(node, operands) if is_ready else None)
    return _EVIDENT[expr]


def operand_beside(value: Any, partner: Any) -> Any:
    """`value` as an expression with the dtype of `partner`. Anything else is left as it is."""
    is_data = isinstance(value, int | float | list) or hasattr(value, "dtype")
    if not is_data or not isinstance(partner, Expr):
        return value
    known = evident_type(partner)
    if not isinstance(known, TensorType):
        return ops.CastLike(same_kind=True)(Constant(as_numpy(value)), partner)
    try:
        return Constant(convert_exactly(as_numpy(value), known.dtype, value))
    except ArgumentError as problem:
        raise ArgumentError(f"an operand beside {known} {problem}") from None


def evident_dtype(x: Any) -> str | None:
    known = evident_type(x) if isinstance(x, Expr) else None
    return known.dtype if isinstance(known, TensorType) else None


def filling(value: Any, dtype: str | None, what: str) -> Expr:
    """An operand for a result of this dtype, or of the operand's own if there is none."""
    if not dtype or (isinstance(value, Expr) and not isinstance(value, Constant)):
        return value if isinstance(value, Expr) else const(value)
    source, wanted = value.data if isinstance(value, Constant) else value, dtype_name(dtype)
    try:
        converted = narrowed(as_numpy(source), wanted, source)
    except ArgumentError as problem:
        raise ArgumentError(f"{what} {problem}") from None
    return value if isinstance(value, Constant) else Constant(converted)


def filling_for(data: Expr, value: Any, what: str) -> Expr:
    """An operand that takes the dtype of `data`."""
    if type(value) in (int, float) and value in (0, 1):
        return const(value)  # Every dtype holds these, and Relay writes them in 32 bits.
    if (dtype := evident_dtype(data)) or isinstance(value, Expr):
        return filling(value, dtype, what)
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**63
    checked_by_inference: Expr = operand_beside(int(value) if is_whole else value, data)
    return checked_by_inference
