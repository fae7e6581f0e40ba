"""Passes over functions as values: making local ones global, and wrapping global ones in local."""

import itertools
from collections.abc import Iterator, Mapping

from relay_lite.compat.tvm.transform.basic_blocks import in_basic_blocks
from relay_lite.ir.adt import Constructor
from relay_lite.ir.analysis import free_vars, nodes
from relay_lite.ir.builders import replaced
from relay_lite.ir.expr import Call, Expr, Function, GlobalVar, Let, Op, Var, typed
from relay_lite.ir.module import IRModule
from relay_lite.ir.scopes import Block, Scopes
from relay_lite.ir.type_variables import free_type_vars, written_types
from relay_lite.ir.types import FuncType, TypeVar, bound_dim_names, dim_names, forgetting
from relay_lite.transform.manager import FunctionPass, Pass, PassInfo, is_primitive
from relay_lite.transform.rewrite import Rewriter
from relay_lite.typecheck.generics import with_type_args
from relay_lite.typecheck.infer import infer_types


def EtaExpand(expand_constructor: bool = False, expand_global_var: bool = False) -> Pass:
    """Wraps constructors, or globals, that are used as values in functions that call them."""
    kinds = (Constructor,) * expand_constructor + (GlobalVar,) * expand_global_var

    def wrap_operands(e: Expr) -> Expr | None:
        children = list(e.children())
        for position, child in enumerate(children[: -1 if isinstance(e, Call) else None]):
            children[position] = _calling(child) if isinstance(child, kinds) else child
        is_same = children == list(e.children())
        return None if is_same else typed(e.with_children(children), e.checked_type)

    def run(function: Function, mod: IRModule, context: object) -> Function:
        result = Rewriter([wrap_operands])(function)
        assert isinstance(result, Function)
        return result

    return FunctionPass(PassInfo("EtaExpand", 1), run)


def _calling(callee: Expr) -> Function:
    generic = forgetting(dim_names(callee.checked_type), callee.checked_type)
    assert isinstance(generic, FuncType)
    own = [TypeVar(param.name_hint, param.kind) for param in generic.type_params]
    plain = with_type_args(generic, own)
    params = [typed(Var("x", t), t) for t in plain.arg_types]
    body = typed(Call(callee, params, type_args=own), plain.ret_type)
    signature = FuncType(plain.arg_types, plain.ret_type, own)
    return typed(Function(params, body, plain.ret_type, own), signature)


def LambdaLift() -> Pass:
    """Makes each local function global. One that captures anything becomes a global with
    `Closure=1`, which takes what it captures and returns it."""

    def run(mod: IRModule, context: object) -> IRModule:
        # From here on a function captures only variables.
        mod.update({var: in_basic_blocks(function) for var, function in mod.functions.items()})
        mod = infer_types(mod)
        names = (GlobalVar(f"lifted_{number}") for number in itertools.count())
        for var, function in mod.functions.items():
            mod[var] = _lifted(function, mod, (name for name in names if name not in mod))
        return mod

    return Pass(PassInfo("LambdaLift", 1), run)


def _lifted(outer: Function, mod: IRModule, names: Iterator[GlobalVar]) -> Function:
    """`outer` without its local functions, which are added to `mod`."""
    order = list(nodes(outer, lambda node: () if is_primitive(node) else node.children()))
    own_names = {node.value: node.var for node in order if isinstance(node, Let)}
    sizes = _giving_sizes(outer)
    built: dict[Expr, Expr] = {}
    for node in order:
        children = [built.get(child, child) for child in node.children()]
        built[node] = node if children == list(node.children()) else node.with_children(children)
        if isinstance(local := built[node], Function) and not (node is outer or is_primitive(node)):
            name, itself = next(names), own_names.get(node)
            mod[name], built[node] = _as_global(local, name, itself, sizes[node])
    result = built[outer]
    assert isinstance(result, Function)
    return result


def _giving_sizes(outer: Function) -> dict[Expr, Mapping[str, Var]]:
    """For each function, the parameters around it that bind the names of dimensions."""
    scopes = Scopes(outer)
    within: dict[Block, Mapping[str, Var]] = {scopes.top: {}}
    for node, blocks in scopes.blocks.items():  # Outer ones come first.
        params = node.params if isinstance(node, Function) else ()
        own = {name: param for param in params for name in bound_dim_names([param.checked_type])}
        around = within[scopes.home[node]]
        within.update(dict.fromkeys(blocks, {**own, **around} if own else around))
    return {node: within[scopes.home[node]] for node in scopes.blocks}


def _as_global(
    local: Function, name: GlobalVar, itself: Var | None, sizes: Mapping[str, Var]
) -> tuple[Function, Expr]:
    """The global's definition, and what takes the place of the local function."""
    mentioned = set().union(*map(dim_names, written_types(local)))
    for node in nodes(local):
        if isinstance(node, Call) and isinstance(node.op, Op):
            mentioned |= node.attrs.symbols
    witnesses = [var for symbol, var in sizes.items() if symbol in mentioned]
    captured = [var for var in dict.fromkeys(witnesses + free_vars(local)) if var is not itself]
    params = [Var(var.name_hint, var.checked_type, var.span) for var in captured]
    renamed: dict[Expr, Expr] = dict(zip(captured, params, strict=True))
    type_params = free_type_vars(Function(params, local))
    if not (params or type_params):
        return replaced(local, {itself: name} if itself else {}), name
    if itself is not None:
        renamed[itself] = Call(name, params, type_args=type_params)
    gives = itself.checked_type if itself else None
    body = replaced(local, renamed)
    maker = Function(params, body, gives, type_params, {"Closure": 1}, local.span)
    return maker, Call(name, captured, None, type_params, local.span)
