"""What an importer does when it needs a size or a value that only a run has.

It raises `NotKnownYet`, which says what it is waiting for. A caller that has the inputs, as a
session does, then imports the model again with that fixed, and compiles once for each case.
"""

from collections.abc import Iterable, Mapping

from relay_lite.errors import UnsupportedError
from relay_lite.frontend.common.extents import Extent
from relay_lite.frontend.questions import Question
from relay_lite.ir import dims
from relay_lite.ir.dims import Size, SymbolicDim
from relay_lite.ir.expr import Var
from relay_lite.ir.types import TensorType


def question_of(formula: Size, inputs: Mapping[str, Var]) -> Question | None:
    """The question whether `formula` is other than 0, if the inputs' shapes decide that."""
    names = dims.names(formula)
    found = {
        size.name: (size.name, name, axis)
        for name, var in inputs.items()
        if isinstance(var, Var) and isinstance(var.checked_type, TensorType)
        for axis, size in enumerate(var.checked_type.shape)
        if isinstance(size, SymbolicDim) and size.name is not None and size.name in names
    }
    return Question(formula, tuple(found.values())) if len(found) == len(names) else None


class NotKnownYet(UnsupportedError):
    """The model can be imported once these inputs have values, or the question an answer or, if
    there are neither, once all inputs have fixed shapes."""

    def __init__(
        self, message: str, inputs: Iterable[str] = (), question: Question | None = None
    ) -> None:
        super().__init__(message)
        self.inputs, self.question = frozenset(inputs), question


def needs_fixed_shapes(reason: str, question: Question | None = None) -> UnsupportedError:
    return NotKnownYet(f"{reason}; fix the inputs' dimensions with `shape=`", question=question)


def static_size(extent: Extent, role: str) -> int:
    if not isinstance(extent, int):
        raise needs_fixed_shapes(f"its {role} must be static")
    return extent
