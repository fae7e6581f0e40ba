"""The gradient of any function: make duals of the arguments, run it on them, and run the tape."""

from collections.abc import Callable, Mapping

from relay_lite._walk import Task, each, run_task
from relay_lite.errors import UnsupportedError
from relay_lite.ir import adt, expr, types
from relay_lite.ir.builders import ScopeBuilder
from relay_lite.ir.expr import Call, Expr, Function, GlobalVar, Tuple, TupleGetItem, Var
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import GlobalTypeVar, Type, TypeVar
from relay_lite.ops.creation import OnesLike, ZerosLike
from relay_lite.transform.autodiff import duals
from relay_lite.transform.autodiff.first_order import result_type
from relay_lite.transform.autodiff.recording import Recording
from relay_lite.transform.autodiff.tuples import is_float
from relay_lite.typecheck.generics import constructor_type


def differentiated(function: Function, mod: IRModule) -> Function:
    """The gradient function. The globals that it needs are added to `mod`, which is typed."""
    recording, scope = Recording(mod), ScopeBuilder()
    enter = _Conversion(recording, "enter", _entered, is_inward=True)
    seed = _Conversion(recording, "seed", _seeded)
    collect = _Conversion(recording, "collect", _collected)

    *takes, gives = function.checked_type.children()
    params = [Var(p.name_hint, p.type_annotation, p.span) for p in function.params]
    args = [scope.let(p.name_hint, enter(p, t)) for p, t in zip(params, takes, strict=True)]
    tape = scope.let("tape", duals.new_tape())
    result = scope.let("result", recording.translated(function)(*args, tape))
    value = scope.let("value", seed(result, gives))
    scope.let("_", expr.RefRead(tape)())
    scope.ret(Tuple([value, Tuple(list(map(collect, args, takes)))]))
    return Function(params, scope.get(), result_type(function), span=function.span)


def _entered(tensor: Expr, t: Type) -> Expr:
    return Tuple([tensor, duals.new_cell(tensor)]) if is_float(t) else tensor


def _seeded(dual: Expr, t: Type) -> Expr:
    value, cell = TupleGetItem(dual, 0), TupleGetItem(dual, 1)
    return expr.Let(Var("_"), duals.add_to(cell, OnesLike()(value)), value) if is_float(t) else dual


def _collected(dual: Expr, t: Type) -> Expr:
    if not is_float(t):
        return ZerosLike()(dual)
    return duals.adjoint_or_zeros(expr.RefRead(TupleGetItem(dual, 1)))


_Parameters = Mapping[TypeVar, tuple[TypeVar, Var]]
"""For each of a data type's parameters, the one that stands for its dual, and what converts it."""


class _Conversion:
    """Takes values to their duals or back, given how to take a tensor. Each data type gets a global
    function, which is generic as the type is."""

    def __init__(
        self,
        recording: Recording,
        name: str,
        on_tensor: Callable[[Expr, Type], Expr],
        is_inward: bool = False,
    ) -> None:
        self._recording, self._name, self._on_tensor = recording, name, on_tensor
        self._direction = 1 if is_inward else -1
        self._globals: dict[GlobalTypeVar, GlobalVar] = {}

    def __call__(self, value: Expr, t: Type) -> Expr:
        return run_task(self._converted(value, t, {}))

    def _ends(self, t: Type, parameters: _Parameters) -> tuple[Type, ...]:
        """The types before and after the conversion."""
        dual_vars = [translated for translated, _ in parameters.values()]
        dual = types.instantiate(self._recording.dual_type(t), list(parameters), dual_vars)
        return (t, dual)[:: self._direction]

    def _converted(self, value: Expr, t: Type, parameters: _Parameters) -> Task[Expr]:
        match t:
            case types.TensorType():
                return self._on_tensor(value, t)
            case TypeVar():
                return parameters[t][1](value)
            case types.TupleType(fields):
                parts = (TupleGetItem(value, index) for index in range(len(fields)))
                tasks = map(self._converted, parts, fields, [parameters] * len(fields))
                return Tuple((yield each(tasks)))
            case types.TypeCall(GlobalTypeVar() as header, args):
                if header not in self._globals:
                    yield self._define(header)
                converters = []
                for arg in args:
                    before, after = self._ends(arg, parameters)
                    body = yield self._converted(item := Var("item", before), arg, parameters)
                    converters.append(Function([item], body, after))
                return Call(self._globals[header], [value, *converters])
        wanted = "tensors, tuples and data types"
        raise UnsupportedError(
            f"a function's parameters and result must be {wanted} to have gradients, not {t}"
        )

    def _define(self, header: GlobalTypeVar) -> Task[None]:
        mod, name = self._recording.mod, f"{self._name}_{header.name_hint}"
        self._globals[header] = self._recording.new_global(name)
        own = mod[header].type_vars
        dual_vars = [TypeVar(f"{var.name_hint}_dual") for var in own]
        ends = (pair[:: self._direction] for pair in zip(own, dual_vars, strict=True))
        converters = [Var("convert", types.FuncType([before], after)) for before, after in ends]
        parameters = dict(zip(own, zip(dual_vars, converters, strict=True), strict=True))

        clauses = []
        for made in mod[header].constructors:
            old, new = (made, self._recording.dual_type.constructor(made))[:: self._direction]
            fields = [(Var("field"), t) for t in constructor_type(mod, made).arg_types]
            parts = yield each(self._converted(field, t, parameters) for field, t in fields)
            pattern = adt.PatternConstructor(old, [adt.PatternVar(field) for field, _ in fields])
            clauses.append(adt.Clause(pattern, new(*parts)))
        before, after = self._ends(header(*own), parameters)
        data = Var("data", before)
        body = adt.Match(data, clauses)
        mod[self._globals[header]] = Function([data, *converters], body, after, [*own, *dual_vars])
