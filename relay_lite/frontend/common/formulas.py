"""Formulas for the sizes that a model computes in arithmetic that could overflow or round.

`fold_sizes` replaces only what it can prove. Exporters also compute sizes in int32 and in floats,
and divide one by another. That arithmetic stays in the program as it is written, and beside it is
noted the formula that exact arithmetic would give. A converter that needs a size takes the formula,
and each run checks that the two agree.
"""

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import attrs
import numpy as np

from relay_lite import ops
from relay_lite.errors import RelayError
from relay_lite.ir import dims
from relay_lite.ir.dims import Dim, Size
from relay_lite.ir.expr import Call, Constant, Expr, Op, Tuple, tensor_type
from relay_lite.ir.types import MAX_RANK, TensorType
from relay_lite.ops.declaration import Operator
from relay_lite.runtime.dtypes import FLOATS, Array
from relay_lite.transform.fold_constant import fold_call
from relay_lite.transform.fold_sizes import (
    CHOICES,
    FORMULAS,
    LOGIC,
    REDUCERS,
    is_tame,
    moved,
    truncated_quotient,
)
from relay_lite.transform.rewrite import Rewriter

_EXACT_UP_TO = {
    "bool": 1,
    "int32": 2**31 - 1,
    "int64": 2**63 - 1,
    "float32": 2**24,
    "float64": 2**53,
}
_LARGEST_SCALE = 2**10  # Scaling by a longer fraction, such as 0.1, rounds even a small size.


@attrs.frozen
class Element:
    """One element of a small tensor that depends only on named dimensions."""

    scalar: Expr
    """The element as the model computes it, with scalars in place of the tensors."""
    formula: Size
    divisor: Size = 1
    """A float that is yet to be rounded is `formula / divisor`."""
    is_proved: bool = False
    """Whether `scalar` equals the formula in every run."""


@attrs.frozen
class Formulas:
    """A rewrite rule that notes formulas, and replaces only what is constant in every run."""

    measured: set[Dim] = attrs.Factory(set)
    """The dimensions that some tensor has, which are neither negative nor huge."""
    _noted: dict[Expr, Array] = attrs.Factory(dict)
    _numbers: dict[Hashable, Element] = attrs.Factory(dict)
    _scalars: dict[Hashable, Expr] = attrs.Factory(dict)

    def __call__(self, e: Expr) -> Expr | None:
        if not (isinstance(e, Call) and isinstance(e.op, Op)):
            return None
        operands = [x for arg in e.args for x in (arg.fields if isinstance(arg, Tuple) else [arg])]
        if not any(x in self._noted or _are_dimensions(x) for x in operands) or e.attrs.symbols:
            return None
        t, known = e.checked_type, [x for x in map(self.elements, operands) if x is not None]
        if len(known) < len(operands) or not isinstance(t, TensorType) or not t.is_static:
            return None
        if t.size > MAX_RANK or t.dtype not in _EXACT_UP_TO:
            return None
        try:
            found = self._computed(e, known)
        except RelayError:
            return None  # It is an error only if it runs.
        if found is None or None in found:
            return None
        if all(x.is_proved and isinstance(x.formula, int) and x.divisor == 1 for x in found):
            return Constant(np.array([x.formula for x in found], t.dtype).reshape(t.concrete_shape))
        if all(isinstance(x.scalar, Constant) for x in found):
            return Constant(np.array([x.scalar.data for x in found]).reshape(t.concrete_shape))
        self._noted[e] = np.array(found, object).reshape(t.concrete_shape)
        return None

    def elements(self, e: Expr) -> Array | None:
        """The elements of a typed tensor, if all of them have formulas."""
        match e:
            case Call(ops.Dimensions(values, shape)):
                found = [Element(self._size(value), value, is_proved=True) for value in values]
                return np.array(found, object).reshape(shape)
            case Constant(data) if math.prod(data.shape) <= MAX_RANK and data.dtype in _EXACT_UP_TO:
                numbers = list(map(self._number, np.asarray(data).flat))
                return None if None in numbers else np.array(numbers, object).reshape(data.shape)
        return self._noted.get(e)

    def is_size(self, value: Size) -> bool:
        return value in self.measured or dims.never_negative(value)

    def _size(self, value: Size) -> Expr:
        if value not in self._scalars:
            self._scalars[value] = ops.tensor_of([value], ())
        return self._scalars[value]

    def _number(self, value: Any) -> Element | None:
        if (key := (value.dtype, value.tobytes())) not in self._numbers and np.isfinite(value):
            above, below = value.item().as_integer_ratio()
            if below == 1 or max(abs(above), below) <= _LARGEST_SCALE:
                self._numbers[key] = Element(Constant(value), above, below, is_proved=True)
        return self._numbers.get(key)

    def _computed(self, call: Call, known: Sequence[Array]) -> list[Any] | None:
        op, dtypes = call.attrs, [tensor_type(call).dtype]
        if (picked := moved(call, known)) is not None:
            return picked
        dtypes += (tensor_type(x).dtype for x in call.args[-1:] if not isinstance(x, Tuple))
        if type(op) in REDUCERS and tensor_type(call).size == 1 and known[0].size:
            step = functools.partial(self._applied, REDUCERS[type(op)](), dtypes)
            return [functools.reduce(step, known[0].flat)]
        if not any(type(op) in table for table in (FORMULAS, LOGIC, (ops.Floor, ops.Ceil))):
            return None
        spread = (x.flat for x in np.broadcast_arrays(*known))
        return [self._applied(op, dtypes, *each) for each in zip(*spread, strict=True)]

    def _applied(self, op: Operator, dtypes: Sequence[str], *args: Any) -> Element | None:
        """`dtypes` are those of the result and of the operands."""
        if None in args:
            return None
        operands = [x.scalar for x in args]
        scalar = self._scalars.setdefault((op, *operands), op(*operands))
        if all(isinstance(x.scalar, Constant) for x in args):
            folded = Rewriter([fold_call])(scalar)
            assert isinstance(folded, Constant)
            return self._number(np.asarray(folded.data)[()])
        if (exact := self._exactly(op, dtypes[0], args)) is None or not all(map(is_tame, exact)):
            return None
        formula, divisor = exact
        fits = self._fits(formula, dtypes[0]) and all(
            self._fits(x.formula, dtypes[1]) for x in args
        )
        is_whole = divisor == 1 and all(x.is_proved and x.divisor == 1 for x in args)
        return Element(scalar, formula, divisor, fits and is_whole and type(op) is not ops.Divide)

    def _fits(self, value: Size, dtype: str) -> bool:
        low, high = (0, dims.MAX_ELEMENTS) if value in self.measured else dims.bounds(value)
        return max(-low, high) <= _EXACT_UP_TO[dtype]

    def _exactly(
        self, op: Operator, dtype: str, args: Sequence[Element]
    ) -> tuple[Size, Size] | None:
        """The result in exact arithmetic, as a dividend and a positive divisor."""
        first, last, values = args[0], args[-1], [x.formula for x in args]
        # A fraction that was computed has been rounded, so a second step could miss a whole number.
        are_simple = all(x.divisor == 1 or isinstance(x.scalar, Constant) for x in args)
        result: Size | None
        match op:
            case ops.Multiply() if are_simple:
                return first.formula * last.formula, first.divisor * last.divisor
            case ops.Divide() if are_simple and last.formula != 0 and self.is_size(last.formula):
                above, below = first.formula * last.divisor, first.divisor * last.formula
                return (above, below) if dtype in FLOATS else (self._truncated(above, below), 1)
            case ops.Floor():
                result = first.formula // first.divisor
            case ops.Ceil():
                result = dims.ceil_quotient(first.formula, first.divisor)
            case ops.Cast("int32" | "int64"):
                result = self._truncated(first.formula, first.divisor)
            case _ if isinstance(op, ops.Divide) or any(x.divisor != 1 for x in args):
                return None
            case ops.Cast("bool"):
                result = dims.if_equal(first.formula, 0, 0, 1)
            case ops.Equal() if dims.bounds(last.formula)[1] < 0 and self.is_size(first.formula):
                result = 0  # PyTorch exports `expand` with a test for -1.
            case _ if type(op) in CHOICES:
                result = CHOICES[type(op)](first.formula, last.formula, 1, 0)
            case _:
                result = (FORMULAS | LOGIC)[type(op)](*values)
        return None if result is None else (result, 1)

    def _truncated(self, above: Size, below: Size) -> Size:
        multiple = math.gcd(*(scale for _, scale in dims.terms(above)))
        is_size = self.is_size(above) or self.is_size(above // multiple)
        return above // below if is_size or below == 1 else truncated_quotient(above, below)


def _are_dimensions(e: Expr) -> bool:
    return isinstance(e, Call) and isinstance(e.attrs, ops.Dimensions)
