"""Tests of the inputs' sizes on which a rank depends. A model is compiled for each answer."""

from collections.abc import Callable, Mapping, Sequence

import attrs

from relay_lite.frontend.onnx.folding import whole_numbers
from relay_lite.ir import dims
from relay_lite.ir.dims import Size, SymbolicDim
from relay_lite.ir.expr import Call, Expr, Op, Var
from relay_lite.ir.types import TensorType
from relay_lite.ops.elementwise import Cast
from relay_lite.ops.movement import Reshaping

_DEEPEST = 8
_TESTS: dict[str, Callable[..., Size]] = {
    "equal": lambda a, b: dims.if_equal(a, b, 1, 0),
    "not_equal": lambda a, b: dims.if_equal(a, b, 0, 1),
    "less": lambda a, b: dims.select(b - a, 1, 0),
    "less_equal": lambda a, b: dims.select(a - b, 0, 1),
    "greater": lambda a, b: dims.select(a - b, 1, 0),
    "greater_equal": lambda a, b: dims.select(b - a, 0, 1),
    "logical_not": lambda a: 1 - a,
    "logical_and": dims.smaller,
    "logical_or": dims.larger,
}


@attrs.frozen
class Question:
    """Whether a formula is other than 0."""

    formula: Size
    places: tuple[tuple[str, str, int], ...]
    """Each of its symbols, with an input and an axis that has that size."""

    def answer(self, shape_of: Callable[[str], Sequence[int]]) -> bool:
        # An input of too low a rank is refused when the model is run.
        sizes = {name: [*shape_of(x)[axis:], 0][0] for name, x, axis in self.places}
        return dims.evaluate(self.formula, sizes) != 0


def question_of(formula: Size, inputs: Mapping[str, Var]) -> Question | None:
    """None if the inputs' shapes do not decide it."""
    names = dims.names(formula)
    found = {
        size.name: (size.name, name, axis)
        for name, var in inputs.items()
        if isinstance(var, Var) and isinstance(var.checked_type, TensorType)
        for axis, size in enumerate(var.checked_type.shape)
        if isinstance(size, SymbolicDim) and size.name is not None and size.name in names
    }
    return Question(formula, tuple(found.values())) if len(found) == len(names) else None


def formula_of(test: Expr, depth: int = 0) -> Size | None:
    """For a typed tensor of one element that compares sizes: 1 where it holds, and otherwise 0."""
    if (known := whole_numbers(test)) is not None:
        value: Size = known.item()
        return value
    if not (isinstance(test, Call) and isinstance(test.op, Op)) or depth == _DEEPEST:
        return None
    is_copy = isinstance(test.attrs, Reshaping) and len(test.args) == 1
    if not (is_copy or test.attrs == Cast("bool") or test.op.name in _TESTS):
        return None
    args = [size for x in test.args if (size := formula_of(x, depth + 1)) is not None]
    if len(args) < len(test.args):
        return None
    if test.op.name in _TESTS:
        return _TESTS[test.op.name](*args)
    return args[0] if is_copy else dims.if_equal(args[0], 0, 0, 1)
