"""Defining and calling the functions that the IR keeps, as opposed to those that are inlined."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from relay_lite.errors import ArgumentError, TypeCheckError
from relay_lite.ir.adt import Constructor
from relay_lite.ir.expr import Call, Expr, GlobalVar, Tuple, Var
from relay_lite.ir.types import FuncType, IncompleteType, TupleType, Type, leaves
from relay_lite.script.annotations import forms_of, underlying
from relay_lite.script.arithmetic import is_number
from relay_lite.script.conforming import Sizes, conformed, with_sizes
from relay_lite.script.data import library
from relay_lite.script.forms import ANYTHING, NONE, is_complete, plain, shown, unblended
from relay_lite.script.translation import flow
from relay_lite.script.translation.blocks import Compound, OpenBlock, PendingLet, function_of
from relay_lite.script.translation.emitter import Emitter, Instance, OpenNumber, Unreachable
from relay_lite.script.translation.source import PythonFunction
from relay_lite.script.values import Opaque, Staged
from relay_lite.typecheck.generics import constructor_type, with_type_args

Body = Callable[[dict[str, Any]], Any]
"""From the parameters' values to the result."""


def define(t: Emitter, instance: Instance, body: Body) -> Compound:
    """If it calls itself, it is translated again until what it assumed of its own parameters and
    result holds. At first it assumes that such a call never returns."""
    what = f"the result of {instance.var.name_hint}"

    def assumptions() -> list[Type | None]:
        forms = *instance.params.values(), instance.result
        return [form and t.unifier.resolve(form) for form in forms]

    with t.changed(open_block=None):
        while True:
            assumed, known_globals = assumptions(), dict(t.globals)
            block = t.open_block = OpenBlock()
            params, values = flow.parameters(t, instance.params)
            try:
                returned = [body(values)]
            except Unreachable:
                returned = []
            if returned and not instance.is_declared:
                forms = filter(None, [instance.result, t.natural_form(returned[0])])
                instance.result = unblended(flow.required_form(t, forms, what))
            before = [form and t.unifier.resolve(form) for form in assumed]
            if not instance.is_called or before == assumptions():
                break
            t.globals = known_globals
        gives = instance.result = instance.result or NONE
        for value in returned:
            t.block.end = t.pack(value, gives, what)
        return function_of(params, block, t.unifier.resolve(plain(gives)), t.span)


def define_here(
    t: Emitter, name: str, params: dict[str, Type], gives: Type | None, body: Body, key: Any = None
) -> Instance:
    """A local function. While it is being translated, `t.recursive` has it under the key."""
    var = Var(name, span=t.span)
    instance = t.recursive[key or var] = Instance(var, params, gives, gives is not None)
    try:
        definition = define(t, instance, body)
    finally:
        del t.recursive[key or var]
    t.block.bindings.append(PendingLet(var, definition))
    return instance


def call_instance(
    t: Emitter, instance: Instance, given: Mapping[str, Any], sizes: Sizes | None = None
) -> Any:
    """With `sizes`, it is a global, whose dimensions' names are its own."""

    def here(form: Type) -> Type:
        return form if sizes is None else with_sizes(form, sizes)

    instance.is_called = True
    forms = {name: here(form) for name, form in instance.params.items() if flow.is_held(form)}
    args = [t.pack(given[name], form, f"argument {name!r}") for name, form in forms.items()]
    made = Call(instance.var, args, span=t.span)
    if instance.result is None:
        t.block.end, t.open_block = made, None
        raise Unreachable
    return t.unpack(t.bind(made, here(instance.result), "result"), here(instance.result))


def instantiated(t: Emitter, function: Opaque | Constructor | GlobalVar) -> tuple[Expr, FuncType]:
    """The callee, and its type with a hole for each type parameter."""
    if isinstance(function, Opaque):
        expr, form = function.expr, t.unifier.resolve(function.form)
    elif isinstance(function, Constructor):
        expr, form = function, constructor_type(library(), function)
    else:
        expr, form = t.prelude_function(function.name_hint), library()[function].checked_type
    if not isinstance(form, FuncType):
        raise TypeCheckError(f"{shown(form)} cannot be called")
    return expr, with_type_args(form, [IncompleteType() for _ in form.type_params])


def _left_open(t: Emitter, value: Any, form: Type) -> Expr | None:
    """A field with numbers in it, if nothing has said yet what their types are."""
    form = t.unifier.resolve(form)
    if isinstance(form, TupleType) and form.has_holes and isinstance(value, tuple | list):
        items = conformed(value, TupleType([IncompleteType() for _ in form.fields]), "a field")
        pairs = zip(items, form.fields, strict=True)
        return Tuple([_left_open(t, x, part) or t.pack(x, part, "a field") for x, part in pairs])
    if not isinstance(form, IncompleteType):
        return None
    if is_number(value):
        t.open_numbers.append(number := OpenNumber(value, form, OpenBlock(), t.span))
        return t.bind(Compound([number.block], lambda converted: converted), form, "field")
    if not isinstance(value, tuple | list):
        return None
    t.unifier.unify(form, TupleType([IncompleteType() for _ in value]))
    return _left_open(t, value, form)


def applied(t: Emitter, function: Opaque | Constructor | GlobalVar, args: Sequence[Any]) -> Any:
    callee, form = instantiated(t, function)
    if len(args) != len(form.arg_types):
        raise ArgumentError(f"this takes {len(form.arg_types)} argument(s), not {len(args)}")

    def lateness(position: int) -> int:
        """Those with a type of their own go first, and tell the others theirs."""
        arg = args[position]
        return (is_number(arg) or not isinstance(arg, Staged)) + callable(arg)

    packed = {}
    for n in sorted(range(len(args)), key=lateness):
        wanted, what = t.unifier.resolve(form.arg_types[n]), f"argument {n + 1}"
        given = _left_open(t, args[n], wanted) if isinstance(function, Constructor) else None
        packed[n] = given or t.pack(conformed(args[n], wanted, what), wanted, what)
    made = Call(callee, [packed[n] for n in range(len(args))], span=t.span)
    return t.unpack(t.bind(made, form.ret_type, "result"), form.ret_type)


def function_form(t: Emitter, function: Any) -> FuncType | None:
    """What its annotations say of a function's type, with holes for the rest."""
    if isinstance(function, Constructor | GlobalVar):
        return instantiated(t, function)[1]
    if isinstance(function, PythonFunction):
        signature, forms, sizes = function.signature, function.forms, dict(function.sizes)
    elif callable(function) and inspect.isfunction(underlying(function)):
        signature, forms, sizes = inspect.signature(function), forms_of(function), {}
    else:
        return None
    required = [name for name, p in signature.parameters.items() if p.default is p.empty]
    written = (forms.get(name, ANYTHING) for name in (*required, "return"))
    *takes, gives = (with_sizes(f, sizes) if is_complete(f) else IncompleteType() for f in written)
    return FuncType(takes, gives)


def function_value(t: Emitter, function: Any, form: FuncType, what: str) -> Expr:
    """It keeps the values that the variables around it have now."""
    if (own := function_form(t, function)) and len(own.arg_types) == len(form.arg_types):
        for wanted, written in zip(form.children(), own.children(), strict=True):
            t.unifier.unify(plain(wanted), plain(written))
    takes, gives = list(map(t.settled, form.arg_types)), t.unifier.resolve(form.ret_type)
    if any(isinstance(each, IncompleteType) for each in takes):
        raise TypeCheckError(f"{what} is a function that becomes a value; annotate its parameters")
    is_open = any(type(part) is IncompleteType for part in leaves(gives))
    role = f"the result of {what}"

    def body(values: dict[str, Any]) -> Any:
        result = t.call(function, list(values.values()), {})
        if is_open:
            return t.unpack(t.pack(result, gives, role), gives)
        return conformed(result, gives, role)

    name = function.name if isinstance(function, PythonFunction) else "function"
    params = {f"arg{n}": each for n, each in enumerate(takes)}
    with t.changed(outside=t.frames):
        return define_here(t, name, params, None if is_open else gives, body).var
