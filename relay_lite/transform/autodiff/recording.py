"""Translating functions into ones that work on duals, and record their backward steps on the tape.

Each node is bound by a `let` at the point where it ran, so effects keep their order. A call in tail
position stays there.
"""

import functools

from relay_lite._walk import Task, each, run_task
from relay_lite.errors import UnsupportedError
from relay_lite.ir import adt, expr
from relay_lite.ir.builders import ScopeBuilder
from relay_lite.ir.expr import Call, Constant, Expr, Function, GlobalVar, Op, Tuple, Var
from relay_lite.ir.module import IRModule
from relay_lite.ir.scopes import Block, Scopes
from relay_lite.ir.span import located
from relay_lite.ir.types import Type
from relay_lite.ops.elementwise import LogicalOr
from relay_lite.transform.autodiff import duals, tuples
from relay_lite.transform.autodiff.sweep import Adjoints, Sweep, variable
from relay_lite.transform.autodiff.tape_segments import TapeSegments, is_operator_call
from relay_lite.transform.autodiff.tuples import Path, assembled, is_float, leaf
from relay_lite.transform.rewrite import completed
from relay_lite.typecheck.generics import constructor_type


class Recording:
    """Gives each global that a translated function reaches a dual version in the module."""

    def __init__(self, mod: IRModule) -> None:
        self.mod, self.dual_type = mod, duals.DualTypes(mod)
        self._duals_by_name: dict[GlobalVar, GlobalVar] = {}
        self._undefined: list[GlobalVar] = []

    def translated(self, function: Function) -> Function:
        result = _FunctionTranslation(self, function).result()
        while self._undefined:
            var = self._undefined.pop()
            self.mod[self._duals_by_name[var]] = _FunctionTranslation(self, self.mod[var]).result()
        return result

    def dual_of(self, var: GlobalVar) -> GlobalVar:
        if var not in self._duals_by_name:
            self._duals_by_name[var] = self.new_global(f"{var.name_hint}_dual")
            self._undefined.append(var)
        return self._duals_by_name[var]

    def new_global(self, wanted: str) -> GlobalVar:
        """Reserves a name, with an empty function, until the caller defines it."""
        var = GlobalVar(duals.fresh_name(wanted, self.mod))
        self.mod[var] = Function([], Tuple([]))
        return var


class _FunctionTranslation:
    """The translation of one function, and of the functions within it."""

    def __init__(self, recording: Recording, function: Function) -> None:
        self._recording, self._type, self._function = recording, recording.dual_type, function
        self._scopes = Scopes(function)
        self._segments, self._sweep = TapeSegments(function, self._scopes), Sweep(function)
        self._duals: dict[Expr, Expr] = {}
        self._plain: dict[Expr, Expr] = {}
        """What operators take in place of a node: its value, of its own type."""
        self._cells: dict[Expr, Expr] = {}
        """For the floats in those values."""
        self._function_names = {
            let.value: let.var
            for let, blocks in self._scopes.blocks.items()
            if isinstance(let, expr.Let) and isinstance(let.value, Function)
            if self._scopes.home[let.value] is blocks[0]
        }

    def result(self) -> Function:
        return run_task(self._closure(self._function))

    # Values.

    def _new_var(self, node: Expr) -> Var:
        name = node.name_hint if isinstance(node, Var) else "dual"
        self._duals[node] = var = variable(name, self._type(node.checked_type))
        return var

    def _dual(self, node: Expr) -> Expr:
        match node := self._segments.source(node):
            case Constant():
                return self._paired(node)
            case GlobalVar():
                return self._recording.dual_of(node)
            case adt.Constructor():
                made = self._type.constructor(node)
                t = constructor_type(self._recording.mod, made)
                fields = [Var("field", field) for field in t.arg_types]
                params = [*fields, Var("tape", duals.TAPE)]
                return Function(params, made(*fields), t.ret_type, t.type_params)
        return self._duals[node]

    def _paired(self, value: Expr) -> Expr:
        """The dual of a plain value. A float that has no cell gets one that nothing reads."""

        def pair(path: Path, t: Type) -> Expr:
            part = leaf(value, path)
            if not is_float(t):
                return part
            return Tuple([part, self._cells.get(part) or duals.new_cell(part)])

        return assembled(value.checked_type, pair)

    def _value(self, node: Expr) -> Expr:
        def unpaired(path: Path, t: Type) -> Expr:
            part = leaf(self._duals[node], path)
            if not is_float(t):
                return part
            self._cells[value := leaf(part, (0,))] = leaf(part, (1,))
            return value

        if isinstance(node := self._segments.source(node), Constant):
            return node
        if node not in self._plain:
            self._plain[node] = assembled(node.checked_type, unpaired)
        return self._plain[node]

    # Control.

    def _closure(self, function: Function) -> Task[Function]:
        params, tape = list(map(self._new_var, function.params)), Var("tape", duals.TAPE)
        body = yield self._body(self._scopes.blocks[function][0], tape)
        result = self._type(function.checked_type.children()[-1])
        return Function([*params, tape], body, result, function.type_params, span=function.span)

    def _body(self, block: Block, tape: Var) -> Task[Expr]:
        scope = ScopeBuilder()
        scope.ret((yield self._block(block, tape, scope)))
        return scope.get()

    def _block(self, block: Block, tape: Var, scope: ScopeBuilder) -> Task[Expr]:
        """Binds its steps, but for the last, which is left to the caller."""
        for node in block.steps:
            if node is block.result and not is_operator_call(node):
                return (yield self._expression(node, tape, scope))  # type: ignore[no-any-return]
            yield self._step(node, tape, scope)
        return self._dual(block.result)

    def _step(self, node: Expr, tape: Var, scope: ScopeBuilder) -> Task[None]:
        if is_operator_call(node):
            self._operator(node, tape, scope)
        elif isinstance(node, Function):
            # The literal's own type may name dimensions that mean nothing outside it.
            name = self._function_names.get(node)
            self._duals[node] = var = self._new_var(name) if name else Var("closure")
            scope.let(var, (yield self._closure(node)))
        elif node in self._segments.passed_on or not isinstance(node, Tuple):
            value = yield self._expression(node, tape, scope)
            scope.let(self._new_var(node), value)

    def _expression(self, node: Expr, tape: Var, scope: ScopeBuilder) -> Task[Expr]:
        blocks, result = self._scopes.blocks.get(node, ()), node
        match node:
            case Function():
                result = yield self._closure(node)
            case expr.Let(var, value):
                yield each(self._step(step, tape, scope) for step in blocks[0].steps)
                if var not in self._duals and var not in self._segments.aliases:
                    scope.let(self._new_var(var), self._dual(value))
                result = yield self._block(blocks[1], tape, scope)
            case expr.If(cond):
                branches = yield each(self._body(block, tape) for block in blocks)
                result = node.with_children([self._dual(cond), *branches])
            case adt.Match(data, clauses):
                patterns = yield each(self._pattern(clause.lhs) for clause in clauses)
                bodies = yield each(self._body(block, tape) for block in blocks)
                new_clauses = map(adt.Clause, patterns, bodies)
                result = adt.Match(self._dual(data), new_clauses, node.complete, node.span)
            case Call(op=callee):
                args, type_args = list(map(self._dual, node.args)), map(self._type, node.type_args)
                if isinstance(callee, adt.Constructor):
                    callee = self._type.constructor(callee)
                elif not isinstance(callee, Op):
                    callee, args = self._dual(callee), [*args, tape]
                result = Call(callee, args, node.attrs, list(type_args), node.span)
            case _:
                result = node.with_children(list(map(self._dual, node.children())))
        return result

    def _pattern(self, pattern: adt.Pattern) -> Task[adt.Pattern]:
        inner = yield each(map(self._pattern, pattern.patterns))
        match pattern:
            case adt.PatternVar(var):
                return adt.PatternVar(self._new_var(var))
            case adt.PatternConstructor(made):
                return adt.PatternConstructor(self._type.constructor(made), inner)
            case adt.PatternTuple():
                return adt.PatternTuple(inner)
        return pattern

    # Operators.

    def _operator(self, node: Call, tape: Var, scope: ScopeBuilder) -> None:
        for t in (t for part in (node, *node.args) for t in tuples.leaf_types(part.checked_type)):
            if not is_float(t) and self._type(t) != t:
                problem = f"gradient cannot take a value of type {t} through {node.op}"
                raise UnsupportedError(located(problem, node.span))
        args = [
            Tuple(list(map(self._value, arg.fields)))
            if isinstance(arg, Tuple)
            else self._value(arg)
            for arg in node.args
        ]
        call = completed(node.with_children([*args, node.op]))
        root = self._segments.root_of.get(node)
        if root not in (None, node):
            self._plain[node] = call
            return
        var = scope.let(variable("value", node.checked_type), call)
        self._plain[node] = value = assembled(node.checked_type, lambda path, _: leaf(var, path))
        if root is node:
            cells = {
                path: scope.let("cell", duals.new_cell(leaf(value, path)))
                for path in tuples.float_paths(node.checked_type)
            }
            self._cells.update((leaf(value, path), cell) for path, cell in cells.items())
            duals.record(self._backward_step(call, cells), tape, scope)
        if node in self._segments.passed_on:
            scope.let(self._new_var(node), self._paired(value))

    def _backward_step(self, root: Expr, cells: dict[Path, Var]) -> Expr:
        contents = {path: expr.RefRead(cell) for path, cell in cells.items()}
        step, seeds = ScopeBuilder(), Adjoints()
        for path, content in contents.items():
            held = duals.adjoint_or_zeros(content) if len(cells) > 1 else duals.adjoint(content)
            seeds[path] = step.let(variable("adjoint", leaf(root, path).checked_type), held)
        # All are computed before any is added, since a branch would part their kernels.
        found = self._sweep(root, seeds, self._cells)
        terms = {source: step.let("term", adjoints[()]) for source, adjoints in found.items()}
        for source, term in terms.items():
            step.let("_", duals.add_to(self._cells[source], term))
        step.ret(Tuple([]))
        is_needed = functools.reduce(LogicalOr(), map(duals.is_reached, contents.values()))
        return expr.If(is_needed, step.get(), Tuple([]))
