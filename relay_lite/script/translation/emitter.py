"""The state of a translation, and the stage on which operators add nodes to the program."""

import abc
import ast
import contextlib
import hashlib
import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import attrs

from relay_lite.errors import RelayError, TypeCheckError, UnknownNameError
from relay_lite.ir import types
from relay_lite.ir.analysis import ATOMS
from relay_lite.ir.dims import AnyDim, Dim
from relay_lite.ir.expr import (
    Call,
    Constant,
    Expr,
    GlobalVar,
    TupleGetItem,
    Var,
    type_if_known,
    typed,
)
from relay_lite.ir.span import Span, located
from relay_lite.ir.types import TensorType, TupleType, Type
from relay_lite.runtime.dtypes import Array
from relay_lite.script import forms
from relay_lite.script.arithmetic import kind_of
from relay_lite.script.forms import Fixed, Listed, Number, number_dtype, plain
from relay_lite.script.translation.blocks import Compound, OpenBlock, PendingLet, Piece
from relay_lite.script.translation.source import PythonFunction, assigned_names
from relay_lite.script.values import (
    Attributes,
    EagerTensor,
    Opaque,
    Stage,
    Staged,
    StagedTensor,
    TensorValue,
    make_checks,
)
from relay_lite.transform.rewrite import completed
from relay_lite.typecheck.unify import Unifier


class Unreachable(BaseException):
    """No run gets past the expression that is being evaluated."""


@attrs.frozen
class Unusable:
    """What a variable holds where paths that disagree about it have met. Only a use is an error."""

    reason: str


@attrs.frozen(eq=False)
class Path:
    """A place in the program, and the variables' values there."""

    block: OpenBlock
    variables: dict[str, Any]
    statement: ast.stmt | None = None
    """The `return`, `break` or `continue` at which the path has stopped, if it has."""
    value: Any = None


def _holds_a_function(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(map(_holds_a_function, value))
    return isinstance(value, Opaque) and any(
        type(t) is types.FuncType for t in types.subtypes(value.form)
    )


@attrs.define(eq=False)
class PythonFrame:
    """One call of a Python function."""

    function: PythonFunction
    variables: dict[str, Any]
    sizes: dict[str, Dim]
    owner: Any
    start: OpenBlock | None
    key: object
    """Equal for calls that one recursive function could serve."""
    finish: Callable[[Any], Any]
    """What each `return` does to its value."""
    declared: dict[str, Type]
    """The annotations of its variables. Paths that disagree can meet in one."""
    exits: list[Path] = attrs.Factory(list)
    """The paths that wait for a construct around them to end."""
    captured: set[str] = attrs.Factory(set)
    """The variables that a function has read in becoming a value. It keeps what they held then."""

    def write(self, name: str, value: Any) -> None:
        """In Python, a function that has read the variable would see the change."""
        self.variables[name] = value
        if name in self.captured:
            problem = f"may hold a function that keeps an earlier value of {name}"
            advice = f"give that function a default, as in `{name}={name}`"
            for each in assigned_names(self.function.body):
                if _holds_a_function(self.variables.get(each)):
                    self.variables[each] = Unusable(f"{problem}; {advice}")

    def read(self, name: str) -> Any:
        if name not in self.function.own_names:
            return self.function.lookup(name)
        if name not in self.variables:
            raise UnknownNameError(f"{name} is used before it is assigned")
        if isinstance(value := self.variables[name], Unusable):
            raise TypeCheckError(f"{name} {value.reason}")
        return value


@attrs.define(eq=False)
class Instance:
    """A function of the IR, with the forms that are assumed of it so far."""

    var: Var | GlobalVar
    params: dict[str, Type]
    result: Type | None
    is_declared: bool
    """Whether an annotation has settled the result."""
    is_called: bool = False
    definition: Compound | None = None


@attrs.frozen(eq=False)
class OpenNumber:
    """A number in a constructor's field, whose dtype later code may yet decide."""

    value: Any
    hole: Type
    block: OpenBlock
    """Where it will be converted."""
    span: Span | None


class HeldTuple(tuple[Any, ...]):
    """A tuple that the program holds whole."""

    whole: Expr
    form: Type


class Emitter(Stage, abc.ABC):
    is_scripting = True

    def __init__(self) -> None:
        super().__init__()
        self.open_block: OpenBlock | None = OpenBlock()
        """The block that is being filled. It is None in code that no run can reach."""
        self.frames: list[PythonFrame] = []
        self.span: Span | None = None
        self.unifier = Unifier()
        self.open_vars: list[Var] = []
        """The variables whose types had holes when they were made."""
        self.copies = 1
        """How many times the loops around it repeat the statement that is being translated."""
        self.globals: dict[object, Instance] = {}
        self.recursive: dict[Hashable, Instance] = {}
        """The local functions that are being translated, by their frames' keys."""
        self.outside: Sequence[PythonFrame] = ()
        """The frames around the function that is becoming a value, if it is in one."""
        self.open_numbers: list[OpenNumber] = []
        self.holds_0d_array = False
        """Whether a staged array with no axes may be a numpy array, and not a numpy scalar."""
        self.bound_dims: set[str] = set()
        self.pyfuncs: dict[str, Callable[..., Any] | None] = {}
        self.uses_prelude = False
        self.called_modules: set[int] = set()
        self.attributes: Attributes = {}
        self._constants: dict[Hashable, Constant] = {}

    # The parts of a translator that call each other.

    @abc.abstractmethod
    def run(self, statements: Sequence[ast.stmt]) -> None: ...

    @abc.abstractmethod
    def pack(self, value: Any, form: Type, what: str) -> Expr:
        """The value as one expression, whose type is the form's."""

    @abc.abstractmethod
    def join(self, a: Type, b: Type) -> Type | None:
        """The form that covers both, if there is one."""

    @abc.abstractmethod
    def natural_form(self, value: Any) -> Type:
        """For a value that the program must hold whole, where nothing says what type it has."""

    @abc.abstractmethod
    def prelude_function(self, name: str) -> GlobalVar: ...

    # The current place in the program.

    @property
    def block(self) -> OpenBlock:
        assert self.open_block is not None
        return self.open_block

    @property
    def frame(self) -> PythonFrame:
        return self.frames[-1]

    @contextlib.contextmanager
    def changed(self, **state: Any) -> Iterator[None]:
        """Gives some of its attributes other values, until the end of the block."""
        outer = {name: getattr(self, name) for name in state}
        vars(self).update(state)
        try:
            yield
        finally:
            vars(self).update(outer)

    def entering(self, frame: PythonFrame) -> contextlib.AbstractContextManager[None]:
        return self.changed(frames=[*self.frames, frame], sizes=frame.sizes, owner=frame.owner)

    @contextlib.contextmanager
    def at(self, node: ast.AST) -> Iterator[None]:
        """New nodes get this place, and so does an error that has none."""
        outer, self.span = self.span, self.frame.function.source.span(node)
        try:
            yield
        except RecursionError:
            raise
        except Exception as problem:
            if hasattr(problem, "is_located"):
                raise
            is_ours = isinstance(problem, RelayError)
            text = str(problem) if is_ours else f"{type(problem).__name__}: {problem}"
            text = text if text.startswith(f"{self.span}: ") else located(text, self.span)
            error = (type(problem) if is_ours else TypeCheckError)(text)
            vars(error)["is_located"] = True
            raise error from None
        finally:
            self.span = outer

    # Values.

    def attribute(self, whole: Any, name: str) -> Any:
        if name.startswith("__") and not name.endswith("__"):  # Python gives it its class's name.
            private = (f"_{cls.__name__.lstrip('_')}{name}" for cls in type(whole).__mro__)
            name = next((each for each in private if hasattr(whole, each)), name)
        if name in (then := self.attributes.get(id(whole), (whole, {}))[1]):
            return then[name]
        member = inspect.getattr_static(whole, name, None)
        if id(whole) in self.attributes and isinstance(member, property):
            return self.call(member.fget, [whole], {})
        return getattr(whole, name)

    def tensor(self, array: Array) -> TensorValue:
        """Constants are shared by content, so a weight is stored once however it is computed."""
        key = array.shape, array.dtype, hashlib.sha256(array.tobytes()).digest()
        if key not in self._constants:
            self._constants[key] = Constant(array, self.span)
        return StagedTensor(self._constants[key])

    def operand(self, tensor: TensorValue) -> Expr:
        make_checks(*tensor.owed)
        staged = self.tensor(tensor._array) if isinstance(tensor, EagerTensor) else tensor
        assert isinstance(staged, StagedTensor)
        return staged.expr

    def result(self, expr: Expr) -> Any:
        form = self.completed(expr).checked_type
        if isinstance(expr, Call) and expr.attrs.is_effect:
            expr = self.bind(expr, form, "_")
        elif isinstance(form, TupleType):
            expr = self.bind(expr, form, "parts")
        return self.unpack(expr, form)

    def completed(self, expr: Expr) -> Expr:
        return completed(expr, self.span)

    def checked(self, tensor: TensorValue, wanted: TensorType) -> TensorValue:
        pairs = zip(wanted.shape, tensor.type.shape, strict=True)
        known = TensorType([b if isinstance(a, AnyDim) else a for a, b in pairs], wanted.dtype)
        return StagedTensor(self.ascribed(self.operand(tensor), known))

    def ascribed(self, expr: Expr, t: Type) -> Expr:
        if expr.checked_type == t:
            return expr
        self.block.bindings.append(PendingLet(var := self.var("sized", t), expr, is_check=True))
        return var

    def var(self, name: str, form: Type) -> Var:
        t = self.unifier.resolve(plain(form))
        self.uses_prelude |= any(isinstance(part, types.TypeCall) for part in types.subtypes(t))
        var = typed(Var(name, t, self.span), t)
        self.open_vars += [var] * t.has_holes
        return var

    def bind(self, value: Piece, form: Type, name: str) -> Var:
        self.block.bindings.append(PendingLet(var := self.var(name, form), value))
        return var

    def settled(self, form: Type, is_wide: bool = False) -> Type:
        """The form, once the open numbers that it is made of have a dtype of 32 bits, or of 64."""
        form = self.unifier.resolve(form)
        if isinstance(form, TupleType) and form.has_holes:
            return form.with_children([self.settled(part, is_wide) for part in form.fields])
        if isinstance(form, types.IncompleteType):
            found = [x.value for x in self.open_numbers if self.unifier.find(x.hole) is form]
            if found:
                dtype = number_dtype(max(map(kind_of, found)), is_wide)
                self.unifier.unify(form, TensorType((), dtype))
        return self.unifier.resolve(form)

    def unpack(self, expr: Expr, form: Type) -> Any:
        match form := self.settled(form):
            case Fixed(value=value):
                return value
            case TupleType(fields=parts):
                items = (
                    typed(TupleGetItem(expr, n, self.span), plain(t)) for n, t in enumerate(parts)
                )
                values = list(map(self.unpack, items, parts))
                if isinstance(form, Listed):
                    return values
                fields = HeldTuple(values)
                fields.whole, fields.form = expr, form
                return fields
            case forms.Blend(parts=held):
                blend, is_number, number = self.unpack(expr, held)
                blend.stands_for = is_number, number
                return blend
            case Number() | TensorType() | forms.Array():
                is_typed = type_if_known(expr) == plain(form)
                tensor = StagedTensor(expr if is_typed else self.bind(expr, form, "item"))
                tensor.is_number, tensor.is_array = type(form) is Number, type(form) is forms.Array
                return tensor
        return Opaque(expr, form)

    def named(self, value: Any, name: str) -> Any:
        """Binds the value here. Otherwise it would be computed where it is used, as in a loop."""
        if type(value) in (tuple, list):
            return type(value)(self.named(part, name) for part in value)
        if isinstance(value, Opaque) and value.form.has_holes:
            value = self.unpack(value.expr, value.form)
        if not isinstance(value, Staged) or getattr(value, "size_formula", None) is not None:
            return value
        whole = value.expr
        while isinstance(whole, TupleGetItem):
            whole = whole.tuple_value
        if isinstance(whole, ATOMS):
            return value
        form = value.form.type if isinstance(value.form, forms.Blend) else value.form
        result = self.unpack(self.bind(value.expr, form, name), form)
        if isinstance(value, TensorValue):
            result.drawn_from, result.stands_for = value.drawn_from, value.stands_for
        return result
