"""The values of scripted and of eager code, and the stage that decides what an operator does.

Both kinds of code use the same operators. Eagerly one runs its reference at once, and while
scripting it adds a node to the program.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import attrs
import numpy as np

from relay_lite.errors import TypeCheckError
from relay_lite.ir.analysis import nodes
from relay_lite.ir.builders import TupleWrapper
from relay_lite.ir.dims import Dim, Size
from relay_lite.ir.expr import Call, Constant, Expr, Tuple, TupleGetItem, Var, tensor_type, typed
from relay_lite.ir.types import TensorType, Type
from relay_lite.ops.declaration import evaluate_call
from relay_lite.ops.effects import Assert
from relay_lite.runtime.container import ADT
from relay_lite.runtime.dtypes import Array, dtype_name
from relay_lite.runtime.ndarray import NDArray
from relay_lite.script import forms
from relay_lite.script.forms import Number, shown
from relay_lite.typecheck.declarations import check_operands


@attrs.frozen(eq=False)
class Check:
    """What must be true, of every element, for a run to go on."""

    holds: Any
    raises: str
    message: str


class TensorValue:
    """A tensor with numpy's operators. `methods.py` gives it those."""

    is_number = is_array = False
    size_formula: Size | None = None
    """The formula for a number that the named dimensions decide."""
    owed: tuple[Check, ...] = ()
    """The checks that the formula does not overflow, made only if it serves as more than a size."""
    multiple_of = 1
    """A known factor of an int. It tells that `2 * n + 1` fits whenever `2 * n` does."""
    drawn_from: Array | None = None
    """For part of a numpy array, the whole array, which bounds its elements."""
    stands_for: "tuple[TensorValue, TensorValue] | None" = None
    """For a `Blend`, whether it stands for a number in this run, and that number."""
    __array_priority__ = 100  # So that `array + tensor` is ours.

    @property
    def type(self) -> TensorType:
        raise NotImplementedError

    @property
    def form(self) -> Type:
        if self.is_number:
            return Number(self.type.dtype)
        if self.stands_for:
            return forms.Blend(self.type)
        return forms.Array(self.type) if self.is_array else self.type

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class EagerTensor(NDArray, TensorValue):
    @property
    def type(self) -> TensorType:
        return TensorType(self._array.shape, self._array.dtype)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        return self._array.__index__()

    def __len__(self) -> int:
        return len(self._array)

    def __reduce__(self) -> tuple[Any, ...]:
        return EagerTensor, (self._array,), {"is_number": self.is_number}


class Staged:
    """A value that the program computes when it runs."""

    expr: Expr

    @property
    def form(self) -> Type:
        raise NotImplementedError

    def _unknown(self, *args: Any, **kwargs: Any) -> NoReturn:
        problem = f"this needs a value ({shown(self.form)}) that only a run has"
        raise TypeCheckError(f"{problem}; an @R.pyfunc can use it")

    __bool__ = __int__ = __float__ = __index__ = __iter__ = __array__ = __hash__ = _unknown


class StagedTensor(TensorValue, Staged):
    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    @property
    def type(self) -> TensorType:
        return tensor_type(self.expr)


class Opaque(Staged):
    """A data value, a function or an object."""

    def __init__(self, expr: Expr, form: Type) -> None:
        self.expr, self._form = expr, form

    @property
    def form(self) -> Type:
        return self._form

    __getitem__ = __len__ = Staged._unknown


@attrs.frozen(eq=False, repr=False)
class _Given(Var):
    """A tensor at hand. A constant would be a copy of it."""

    data: Any = None


Finish: TypeAlias = Callable[[Any], Any] | None
"""What to do to a call's result. Scripting does it at each `return`, before their paths meet."""


Attributes: TypeAlias = dict[int, tuple[Any, dict[str, Any]]]
"""Some objects by their `id`s, each with the attributes that it once had."""


class Scriptable:
    """What scripted code calls in a way of its own."""

    def _scripted_call(
        self, t: Any, args: Sequence[Any], kwargs: Mapping[str, Any], finish: Finish
    ) -> Any:
        raise TypeCheckError(f"{type(self).__name__} cannot be called")


class Stage:
    """Decides what an operator does. This base class is the eager stage, which runs it at once."""

    is_scripting = False

    def __init__(self, owner: Any = None) -> None:
        self.owner = owner
        """The module whose code is running. `call_py_func` looks there."""
        self.sizes: dict[str, Dim] = {}
        """What the names in that code's annotations stand for."""

    def attribute(self, whole: Any, name: str) -> Any:
        return getattr(whole, name)

    def tensor(self, array: Array) -> TensorValue:
        return EagerTensor(array.astype(dtype_name(array.dtype), copy=False))

    def operand(self, tensor: TensorValue) -> Expr:
        if not isinstance(tensor, EagerTensor):
            raise TypeCheckError("this tensor has escaped from a function that was being scripted")
        return typed(_Given("given", tensor.type, data=tensor), tensor.type)

    def result(self, expr: Expr) -> Any:
        """The value of operator calls on operands."""
        values: dict[Expr, Any] = {}
        for node in nodes(expr):
            match node:
                case _Given() | Constant():
                    values[node] = node.data
                case Tuple(fields):
                    values[node] = ADT(0, [values[field] for field in fields])
                case TupleGetItem(whole, index):
                    values[node] = values[whole][index]
                case Call(op, args):
                    t = check_operands(node, operands := [values[arg] for arg in args])
                    if not isinstance(op, Assert):
                        with np.errstate(all="ignore"):
                            values[node] = evaluate_call(node, operands, t)
                    elif operands[0].item():
                        values[node] = ADT(0, ())
                    else:
                        raise op.error(None)
        if isinstance(value := values[expr], ADT):
            return tuple(EagerTensor(field._array) for field in value)
        return EagerTensor(value._array)

    def checked(self, tensor: TensorValue, wanted: TensorType) -> TensorValue:
        """The tensor, once it has proved to have those dimensions that it may have."""
        return tensor

    def fitted(self, value: Any, form: Type, what: str) -> Any:
        """A function, once it has proved to have that form."""
        return value

    def call(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], finish: Finish = None
    ) -> Any:
        result = function(*args, **kwargs)
        return finish(result) if finish else result

    def call_python(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], gives: Type
    ) -> Any:
        """Calls an `@R.pyfunc`."""
        return function.eagerly(args, kwargs, gives)


_STAGE = contextvars.ContextVar("stage", default=Stage())  # noqa: B039
stage = _STAGE.get


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """Applies `change` to each leaf of nested tuples and lists."""
    if isinstance(value, ADT) or type(value) in (tuple, list):
        return (list if isinstance(value, list) else tuple)(mapped(change, x) for x in value)
    return change(value)


def apply(build: Callable[..., Expr | TupleWrapper], *args: Any, **kwargs: Any) -> Any:
    """A builder's result on the current stage. Tensors among its arguments become operands."""
    here = stage()

    def given(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(given, value))
        return here.operand(value) if isinstance(value, TensorValue) else value

    built = build(*map(given, args), **{key: given(value) for key, value in kwargs.items()})
    return here.result(built.astuple() if isinstance(built, TupleWrapper) else built)


def make_checks(*checks: Check) -> None:
    for check in checks:
        if check.holds is not True:
            holds = stage().tensor(np.array(False)) if check.holds is False else check.holds
            apply(Assert(check.message, check.raises), holds.all() if holds.type.shape else holds)


@contextlib.contextmanager
def entered(new: Stage) -> Iterator[None]:
    token = _STAGE.set(new)
    try:
        yield
    finally:
        _STAGE.reset(token)
