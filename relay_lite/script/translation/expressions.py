"""Translating Python's expressions."""

import ast
import functools
import inspect
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from typing import Any

from relay_lite.errors import TypeCheckError, UnsupportedError, suggestion
from relay_lite.ir.integers import IntImm
from relay_lite.ir.types import ObjectType
from relay_lite.script import methods
from relay_lite.script.annotations import form_for
from relay_lite.script.arithmetic import array_of, as_array, binary, is_data
from relay_lite.script.conforming import form_of, loosened
from relay_lite.script.data import wrapped
from relay_lite.script.forms import Number, shown
from relay_lite.script.translation import speculation
from relay_lite.script.translation.blocks import OpenBlock
from relay_lite.script.translation.emitter import Emitter, Unreachable
from relay_lite.script.translation.flow import choose, is_held, truth
from relay_lite.script.translation.source import FunctionNode, PythonFunction
from relay_lite.script.values import Opaque, Staged, StagedTensor, TensorValue

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.MatMult: operator.matmul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
}

_NAMES = {
    ast.AsyncFor: "`async for`",
    ast.AsyncFunctionDef: "`async def`",
    ast.AsyncWith: "`async with`",
    ast.ClassDef: "`class`",
    ast.Delete: "`del`",
    ast.Dict: "a dict",
    ast.DictComp: "a dict comprehension",
    ast.GeneratorExp: "a generator expression",
    ast.ImportFrom: "`import`",
    ast.JoinedStr: "an f-string",
    ast.ListComp: "a list comprehension",
    ast.MatchMapping: "a dict pattern",
    ast.NamedExpr: "`:=`",
    ast.Set: "a set",
    ast.SetComp: "a set comprehension",
    ast.TryStar: "`try`",
    ast.YieldFrom: "`yield from`",
}
_ADVICE = {
    ast.ListComp: "; build the list in a loop, with `items = [*items, item]`",
    ast.Raise: "; use `assert`",
}


def refusal(node: ast.AST) -> UnsupportedError:
    what = _NAMES.get(type(node), f"`{type(node).__name__.lower()}`")
    return UnsupportedError(f"{what} cannot be scripted{_ADVICE.get(type(node), '')}")


def evaluate(t: Emitter, node: ast.expr) -> Any:
    with t.at(node):
        return _value(t, node)


def _value(t: Emitter, node: ast.expr) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return t.frame.read(name)
        case ast.Attribute(whole, name):
            return _attribute(t, evaluate(t, whole), name)
        case ast.Tuple(items):
            return tuple(_spread(t, items))
        case ast.List(items):
            return _spread(t, items)
        case ast.Subscript(whole, key):
            return _item(evaluate(t, whole), evaluate(t, key))
        case ast.Slice(start, stop, step):
            return slice(*(part and evaluate(t, part) for part in (start, stop, step)))
        case ast.BinOp():
            return _arithmetic(t, node)
        case ast.UnaryOp(ast.Not()):
            return condition(t, node)
        case ast.UnaryOp(sign, operand):
            return OPERATORS[type(sign)](evaluate(t, operand))
        case ast.BoolOp(sign, operands):
            thunks = [functools.partial(evaluate, t, operand) for operand in operands]
            return short_circuit(t, isinstance(sign, ast.And), thunks)
        case ast.Compare():
            return _comparisons(t, node)
        case ast.IfExp(test, yes, no):
            return choose(t, condition(t, test), lambda: evaluate(t, yes), lambda: evaluate(t, no))
        case ast.Lambda():
            return closure(t, node)
        case ast.Call(callee, args, keywords):
            function, given = evaluate(t, callee), _spread(t, args)
            kwargs: dict[str, Any] = {}
            for keyword in keywords:
                value = evaluate(t, keyword.value)
                kwargs = dict(**kwargs, **(value if keyword.arg is None else {keyword.arg: value}))
            return t.call(function, given, kwargs)
    raise refusal(node)


def items_of(value: Any) -> Sequence[Any]:
    is_excluded = isinstance(value, Staged | Iterator | TensorValue) or is_data(value)
    if is_excluded or not isinstance(value, Iterable):
        got = shown(loosened(form_of(value)))
        raise TypeCheckError(f"expected a tuple, a list or a range, got {got}")
    return value if isinstance(value, Sequence) else list(value)


def spread_over(values: Sequence[Any], stars: Sequence[bool]) -> list[Any] | None:
    """One item for each target, if they fit. That for a starred one is a list."""
    items = list(values)
    if any(stars) and len(items) + 1 >= len(stars):
        rest = slice(first := stars.index(True), first + len(items) - len(stars) + 1)
        items[rest] = [items[rest]]
    return items if len(items) == len(stars) else None


def _spread(t: Emitter, items: Sequence[ast.expr]) -> list[Any]:
    values: list[Any] = []
    for item in items:
        if isinstance(item, ast.Starred):
            values += items_of(evaluate(t, item.value))
        else:
            values.append(evaluate(t, item))
    return values


def _attribute(t: Emitter, whole: Any, name: str) -> Any:
    is_tensor = isinstance(whole, StagedTensor)
    if isinstance(whole, Staged) and not (is_tensor and name in methods.NAMES):
        hint = suggestion(name, methods.NAMES) if is_tensor else ""
        raise TypeCheckError(f"{shown(whole.form)} has no attribute {name}{hint}")
    return t.attribute(whole, name)


def _is_staged(key: Any) -> bool:
    parts = (key.start, key.stop, key.step) if isinstance(key, slice) else key
    return any(map(_is_staged, parts)) if isinstance(parts, tuple) else isinstance(key, Staged)


def _item(whole: Any, key: Any) -> Any:
    if isinstance(whole, Sequence) and _is_staged(key):
        problem = f"an index of a {'list' if isinstance(whole, list) else 'tuple'}"
        raise TypeCheckError(f"{problem} must be known while scripting; loop over its items")
    if isinstance(whole, Sequence) and isinstance(key, int) and not -len(whole) <= key < len(whole):
        raise TypeCheckError(f"index {key} is out of range for {shown(loosened(form_of(whole)))}")
    if is_data(whole) and _is_staged(key):
        return as_array(wrapped(whole), drawn_from=array_of(whole))[key]
    return whole[key]


def operate(sign: ast.operator | ast.cmpop, a: Any, b: Any) -> Any:
    if isinstance(sign, ast.Is | ast.IsNot):
        same = _identity(a, b)
        return same if isinstance(sign, ast.Is) else negation(same)
    for operand in (a, b):
        if isinstance(operand, Opaque):
            problem = f"scripted code can only pass along {shown(operand.form)}"
            raise TypeCheckError(f"{problem}; an @R.pyfunc can look inside it")
    if isinstance(a, str) and isinstance(sign, ast.Mod) and is_held(form_of(b)):
        raise UnsupportedError("a string can hold only what is known while scripting")
    return OPERATORS[type(sign)](a, b)


def _identity(a: Any, b: Any) -> Any:
    staged, other = (a, b) if isinstance(a, Staged) else (b, a)
    if not isinstance(staged, Staged):
        return a is b
    if isinstance(other, bool) and staged.form == Number("bool"):
        return operator.eq(staged, other)
    is_numeric = type(other) in (int, IntImm, float)
    if is_numeric or isinstance(other, Staged) or staged.form == ObjectType():
        raise UnsupportedError("what a run computes has no identity for `is` to compare")
    return False


def _arithmetic(t: Emitter, node: ast.expr) -> Any:
    """A long sum is a deep tree, but only on its left."""
    steps = []
    while isinstance(node, ast.BinOp):
        steps.append(node)
        node = node.left
    value = evaluate(t, node)
    for step in reversed(steps):
        with t.at(step):
            value = operate(step.op, value, evaluate(t, step.right))
    return value


# Conditions.


def negation(value: Any) -> Any:
    return binary("xor", value, True) if isinstance(value, Staged) else not value


def condition(t: Emitter, node: ast.expr) -> Any:
    """The truth of an expression. Here the operands of `and` and `or` need not be alike."""
    with t.at(node):
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return negation(condition(t, operand))
            case ast.BoolOp(sign, operands):
                thunks = [functools.partial(condition, t, operand) for operand in operands]
                return truth(short_circuit(t, isinstance(sign, ast.And), thunks))
        return truth(evaluate(t, node))


def short_circuit(t: Emitter, is_and: bool, thunks: Sequence[Callable[[], Any]]) -> Any:
    value = thunks[0]()
    for thunk in thunks[1:]:
        if isinstance(test := truth(value), Staged):
            value = _either(t, is_and, value, test, thunk)
        elif test == is_and:
            value = thunk()
        else:
            break
    return value


def _is_bool(value: Any) -> bool:
    if isinstance(value, StagedTensor):
        return (value.type.shape, value.type.dtype) == ((), "bool")
    return isinstance(value, bool)


def _either(t: Emitter, is_and: bool, first: Any, test: Any, second: Callable[[], Any]) -> Any:
    """If it cannot matter whether the second runs, there is no branch, and a graph stays one."""
    outer, t.open_block = t.block, (inner := OpenBlock())
    try:
        value = second()
    except Unreachable:
        value = None
    last, t.open_block = t.open_block, outer
    if last is inner and _is_bool(first) and _is_bool(value):
        if speculation.is_harmless(inner, value.expr if isinstance(value, Staged) else None):
            speculation.hoist(t, inner, t.operand(negation(test) if is_and else test))
            return binary("and" if is_and else "or", first, value)

    def evaluated() -> Any:
        t.block.bindings, t.block.end = inner.bindings, inner.end
        t.open_block = t.block if last is inner else last
        if last is None:
            raise Unreachable
        return value

    return choose(t, test, *(evaluated, lambda: first)[:: 1 if is_and else -1])


def equality(t: Emitter, a: Any, b: Any) -> Any:
    if not (isinstance(a, tuple | list) and isinstance(b, tuple | list)):
        return operate(ast.Eq(), a, b)
    is_alike = len(a) == len(b) and isinstance(a, list) == isinstance(b, list)
    pairs = (lambda x=x, y=y: truth(equality(t, x, y)) for x, y in zip(a, b, strict=False))
    return short_circuit(t, True, [lambda: is_alike, *pairs])


def _compared(t: Emitter, sign: ast.cmpop, a: Any, b: Any) -> Any:
    if isinstance(sign, ast.In | ast.NotIn):
        if isinstance(b, tuple | list) or (isinstance(b, Set | dict) and is_held(form_of(a))):
            tests = (lambda x=x: truth(equality(t, a, x)) for x in b)
            found = short_circuit(t, False, [lambda: False, *tests])
        else:
            found = a in b
        return found if isinstance(sign, ast.In) else negation(found)
    if isinstance(sign, ast.Eq | ast.NotEq) and isinstance(a, tuple | list):
        same = equality(t, a, b)
        return same if isinstance(sign, ast.Eq) else negation(same)
    return operate(sign, a, b)


def _comparisons(t: Emitter, node: ast.Compare) -> Any:
    def onward(position: int, left: Any) -> Any:
        right = evaluate(t, node.comparators[position])
        result = _compared(t, node.ops[position], left, right)
        if position + 1 == len(node.ops):
            return result
        return short_circuit(t, True, [lambda: result, lambda: onward(position + 1, right)])

    return onward(0, evaluate(t, node.left))


# Functions.


def closure(t: Emitter, node: FunctionNode) -> PythonFunction:
    """As in Python, it reads the variables around it when it is called."""
    args, frame, kind = node.args, t.frame, inspect.Parameter
    groups = {
        kind.POSITIONAL_ONLY: args.posonlyargs,
        kind.POSITIONAL_OR_KEYWORD: args.args,
        kind.VAR_POSITIONAL: [args.vararg] if args.vararg else [],
        kind.KEYWORD_ONLY: args.kwonlyargs,
        kind.VAR_KEYWORD: [args.kwarg] if args.kwarg else [],
    }
    defaults = [*zip((args.posonlyargs + args.args)[::-1], args.defaults[::-1], strict=False)][::-1]
    written = (*defaults, *zip(args.kwonlyargs, args.kw_defaults, strict=True))
    values = {arg: t.named(evaluate(t, default), arg.arg) for arg, default in written if default}
    listed = [(arg, how) for how, group in groups.items() for arg in group]
    params = [kind(arg.arg, how, default=values.get(arg, kind.empty)) for arg, how in listed]
    signature = inspect.Signature(params)
    annotated = {arg.arg: arg.annotation for arg, _ in listed}
    annotated["return"] = getattr(node, "returns", None)
    forms = {name: annotation(t, each) for name, each in annotated.items() if each}

    def lookup(name: str) -> Any:
        if frame in t.outside:
            frame.captured.add(name)
        return frame.read(name)

    return PythonFunction(
        frame.function.source, node, signature, forms, lookup, object(), frame.owner, frame.sizes
    )


def annotation(t: Emitter, node: ast.expr) -> Any:
    """Its dimensions keep the names that they are written with."""
    with t.changed(sizes={}), t.at(node):
        return form_for(evaluate(t, node))
