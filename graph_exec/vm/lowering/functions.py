"""Lowering function bodies to bytecode.

The walk follows the interpreter's order, so effects stay in order. It works on what is known of
each value at compile time, and whatever is not known becomes an instruction.
"""

from collections.abc import Iterable, Sequence

import attrs

from relay_lite._walk import Task, each, run_task
from relay_lite.errors import MatchError, TypeCheckError, UnsupportedError
from relay_lite.graph_exec.vm import bytecode
from relay_lite.graph_exec.vm.bytecode import BasicBlock, Instruction, Register, VMOp
from relay_lite.graph_exec.vm.lowering.lifting import Lifted, Lifter
from relay_lite.graph_exec.vm.lowering.operators import Operators
from relay_lite.graph_exec.vm.lowering.representation import Representation
from relay_lite.graph_exec.vm.lowering.values import KnownFunction, KnownTuple, Value
from relay_lite.graph_exec.vm.lowering.writer import BytecodeWriter, scalar_dtype
from relay_lite.ir import adt, expr, scopes
from relay_lite.ir.dims import Size
from relay_lite.ir.expr import Call, Constant, Expr, Function, GlobalVar, Op
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import TensorType, TupleType, Type, scalar_type
from relay_lite.ops.annotation import StopFusion
from relay_lite.ops.declaration import sized_call
from relay_lite.ops.effects import Assert, CallPyFunc, Entropy
from relay_lite.transform.effects import is_effect
from relay_lite.transform.fold_constant import FOLDING, FoldConstant
from relay_lite.transform.manager import Pass, PassContext

_PASSING_ON = Call, expr.If, expr.Let, adt.Match


def lower_module(
    mod: IRModule, names: Iterable[str], pipeline: Pass, keeps_annotations: bool
) -> tuple[bytecode.Bytecode, dict[bytecode.Region, Function]]:
    """The bytecode of a typed module, in which Python can call the globals that are named, and the
    function of each region that computes anything, fused by `pipeline`."""
    program, graphs = Lifter(mod), dict[bytecode.Region, Function]()

    def lowering_of(code: bytecode.BytecodeFunction) -> FunctionLowering:
        return FunctionLowering(program, BytecodeWriter(code, program.numbers), keeps_annotations)

    entries = {n: program.entry(program.lift(program.global_value(GlobalVar(n)))) for n in names}
    while program.unwritten or program.unwritten_entries:
        if program.unwritten:
            lifted = program.unwritten.popleft()
            lowering = lowering_of(lifted.code)
            run_task(lowering.function(lifted))
        else:
            code, lifted = program.unwritten_entries.popleft()
            lowering = lowering_of(code)
            lowering.entry(lifted)
        graphs |= lowering.writer.finish(pipeline)
    return bytecode.Bytecode(program.codes, entries, program.has_dynamic_shapes), graphs


@attrs.define
class _Activation:
    """One function's variables and nodes, where it is lowered or inlined."""

    known: KnownFunction
    values: dict[Expr, Value]
    sizes: dict[str, Size]


class FunctionLowering:
    """Lowers one function. A task gives None in place of a value where no run can continue."""

    def __init__(self, program: Lifter, writer: BytecodeWriter, keeps_annotations: bool) -> None:
        self.program, self.writer, self.keeps_annotations = program, writer, keeps_annotations
        self.forms = Representation(program, writer)
        folds = PassContext.current()._enables(FoldConstant().info)
        self.operators = Operators(self.writer, FOLDING if folds else ())
        self.entered: set[Function] = set()

    def entry(self, lifted: Lifted) -> None:
        closure, *args = self.writer.code.params
        captures = self.forms.fields(closure, len(lifted.code.params) - len(args))
        pairs = zip([*args, *captures], lifted.code.params, strict=True)
        operands = [self.forms.register(value, param.dtype) for value, param in pairs]
        self.writer.end(VMOp.TAIL_CALL, operands, lifted.code)

    def function(self, lifted: Lifted) -> Task[None]:
        params, known = iter(lifted.code.params), lifted.known
        args = [
            lifted.built_in[n] if n in lifted.built_in else self.forms.held(next(params))
            for n in range(len(known.function.params))
        ]
        captured = dict(known.captured)
        for used, t in lifted.open_captures.items():
            captured[used] = next(params) if t is None else self.writer.tensor(next(params), t)
        self.writer.symbols.update(zip(lifted.symbols, params, strict=True))
        self.give((yield self.body(attrs.evolve(known, captured=captured), args, is_tail=True)))

    def give(self, value: Value | None) -> None:
        if value is not None:
            self.writer.end(VMOp.RETURN, [self.forms.register(value)])

    def body(
        self, known: KnownFunction, args: Sequence[Value], is_tail: bool
    ) -> Task[Value | None]:
        function = known.function
        frame = _Activation(known, dict(known.captured), dict(known.sizes))
        if known.itself is not None:
            frame.values[known.itself] = known
        for param, arg in zip(function.params, args, strict=True):
            self.forms.bind_sizes(frame.sizes, arg, param.checked_type)
        for param, arg in zip(function.params, args, strict=True):
            self.bind(param, arg, frame)
        self.entered.add(function)
        result: Value | None = yield self.block(known.scopes.blocks[function][0], frame, is_tail)
        self.entered.discard(function)
        return result

    def bind(self, node: Expr, value: Value, frame: _Activation) -> None:
        frame.values[node] = self.forms.checked(value, node, node.checked_type, frame.sizes)

    def value(self, node: Expr, frame: _Activation) -> Value:
        if isinstance(node, GlobalVar | adt.Constructor):
            return self.program.global_value(node)
        return node if isinstance(node, Constant) else frame.values[node]

    def block(self, block: scopes.Block, frame: _Activation, is_tail: bool) -> Task[Value | None]:
        for node in block.steps:
            value = yield from self.step(node, frame, is_tail and node is block.result)
            if value is None:
                return None
            # An operator's rule has given it its type, and whoever uses a block checks its result.
            is_operator = isinstance(node, Call) and isinstance(node.op, Op) and not is_effect(node)
            if is_operator or (node is block.result and isinstance(node, _PASSING_ON)):
                frame.values[node] = value
            else:
                self.bind(node, value, frame)
        return self.value(block.result, frame)

    def step(self, node: Expr, frame: _Activation, is_tail: bool) -> Task[Value | None]:
        writer, forms = self.writer, self.forms
        parts = [self.value(x, frame) for x in scopes.operands(node) if not isinstance(x, Op)]
        match node:
            case Call(Assert()):
                writer.assertion(node, forms.tensor(parts[0], scalar_type("bool")))
                return KnownTuple(())
            case Call(CallPyFunc(), [args]):
                fields = forms.fields(parts[0], len(args.checked_type.children()))
                function = writer.let(VMOp.PYFUNC, (), node)
                return (yield from self.call(node, function, fields, is_tail))
            case Call(Entropy()):
                problem = "the system gives no entropy"
                failure = bytecode.DeferredError(UnsupportedError, problem, node.span)
                return self.forms.held(writer.let(VMOp.ENTROPY, (), failure, "uint64"))
            case Call(op=Op()):
                return (yield from self.operator(node, parts, frame))
            case Call(op=adt.Constructor() as constructor):
                return writer.let(VMOp.PACK, list(map(forms.register, parts[:-1])), constructor)
            case Call():
                return (yield from self.call(node, parts[-1], parts[:-1], is_tail))
            case expr.Let() if scopes.only_names(node):
                return (yield from self.block(frame.known.scopes.blocks[node][0], frame, is_tail))
            case expr.Let():
                return (yield from self.let(node, frame, is_tail))
            case expr.If():
                return (yield from self.conditional(node, parts[0], frame, is_tail))
            case adt.Match():
                return (yield from self.match(node, parts[0], frame, is_tail))
            case Function():
                return self.closure(node, frame)
            case expr.Tuple():
                return KnownTuple(tuple(parts))
            case expr.TupleGetItem(whole, index):
                return forms.fields(parts[0], len(whole.checked_type.children()))[index]
        words = list(map(forms.register, parts))
        if isinstance(node, expr.RefWrite):
            writer.close_region()
            writer.emit(Instruction(VMOp.WRITE, [], words))
            return KnownTuple(())
        return writer.let(VMOp.READ if isinstance(node, expr.RefRead) else VMOp.REF, words)

    # Operators.

    def operator(self, call: Call, args: Sequence[Value], frame: _Activation) -> Task[Value | None]:
        if call.attrs.is_annotation:
            annotated: Value = yield self.annotated(call, args[0], call.checked_type)
            return annotated
        operands = list(map(self.operand, args, (arg.checked_type for arg in call.args)))
        try:
            sized = sized_call(call, frame.sizes) if call.attrs.symbols else call
            return self.operators.apply(sized.attrs, operands, call.span)
        except TypeCheckError as problem:
            # Inlining has shown that the shapes cannot fit. That is an error only if it runs.
            self.writer.fail(problem)
            return None

    def operand(self, value: Value, t: Type) -> Expr:
        if isinstance(t, TensorType):
            return self.forms.tensor(value, t)
        types = [part for part in t.children() if isinstance(part, TensorType)]
        return expr.Tuple(list(map(self.forms.tensor, self.forms.fields(value, len(types)), types)))

    def annotated(self, call: Call, value: Value, t: Type) -> Task[Value]:
        if not (self.keeps_annotations or isinstance(call.attrs, StopFusion)):
            return value
        if isinstance(t, TensorType):
            return self.operators.apply(call.attrs, [self.forms.tensor(value, t)], call.span)
        if not isinstance(t, TupleType):
            return value
        pairs = zip(self.forms.fields(value, len(t.fields)), t.fields, strict=True)
        return KnownTuple(tuple((yield each(self.annotated(call, *pair) for pair in pairs))))

    # Functions.

    def closure(self, function: Function, frame: _Activation) -> KnownFunction:
        outer = frame.known
        captures = self.program.captures(function, outer.scopes)
        captured = {used: frame.values[used] for used in captures if used in frame.values}
        mentioned = self.program.mentioned_dims(function) if frame.sizes else ()
        sizes = {name: size for name, size in frame.sizes.items() if name in mentioned}
        return KnownFunction(
            function, outer.scopes, f"{outer.name.partition('.')[0]}.fn", captured, sizes
        )

    def let(self, node: expr.Let, frame: _Activation, is_tail: bool) -> Task[Value | None]:
        value_block, body_block = frame.known.scopes.blocks[node]
        if (value := (yield self.block(value_block, frame, False))) is None:
            return None
        if isinstance(node.value, Function) and node.value in value_block.steps[-1:]:
            is_recursive = node.var in frame.known.scopes.captures[node.value]
            name = f"{frame.known.name.partition('.')[0]}.{node.var.name_hint}"
            value = attrs.evolve(value, name=name, itself=node.var if is_recursive else None)
            frame.values[node.value] = value
        self.bind(node.var, value, frame)
        self.forms.checked(value, node.value, node.value.checked_type, frame.sizes)
        result: Value | None = yield self.block(body_block, frame, is_tail)
        return result

    def call(
        self, node: Call, callee: Value, args: Sequence[Value], is_tail: bool
    ) -> Task[Value | None]:
        writer, forms = self.writer, self.forms
        if not isinstance(callee, KnownFunction):
            operands, code = list(map(forms.register, [callee, *args])), None
        elif callee.function not in self.entered and self.program.inlines(callee, node):
            result: Value | None = yield self.body(callee, args, is_tail)
            return result
        else:
            lifted = self.program.lift(callee, args)
            operands, code = forms.operands(lifted, callee, args), lifted.code
        if is_tail:
            writer.end(VMOp.TAIL_CALL if code else VMOp.TAIL_APPLY, operands, code)
            return None
        writer.close_region()
        return writer.let(VMOp.CALL if code else VMOp.APPLY, operands, code, span=node.span)

    # Branches.

    def conditional(
        self, node: expr.If, condition: Value, frame: _Activation, is_tail: bool
    ) -> Task[Value | None]:
        bodies = frame.known.scopes.blocks[node]
        if isinstance(condition, Constant):
            body = bodies[not condition.data.item()]
            taken: Value | None = yield self.block(body, frame, is_tail)
            return taken
        blocks, join = [BasicBlock(), BasicBlock()], _Join(self, node.checked_type, is_tail)
        self.writer.end(VMOp.BRANCH, [self.forms.register(condition, "bool")], None, blocks)
        for block, body in zip(blocks, bodies, strict=True):
            with self.writer.branch(block):
                join.add((yield self.block(body, frame, is_tail)))
        return join.result()

    def match(
        self, node: adt.Match, subject: Value, frame: _Activation, is_tail: bool
    ) -> Task[Value | None]:
        """Clauses are tried in order. LLVM turns tests of one tag into a switch."""
        writer, join = self.writer, _Join(self, node.checked_type, is_tail)
        bodies = frame.known.scopes.blocks.get(node, ())
        otherwise = BasicBlock()
        for clause, body in zip(node.clauses, bodies, strict=True):
            words, demands = _tests(clause.lhs, subject)
            is_certain = not demands or (node.complete and clause is node.clauses[-1])
            if is_certain and clause is node.clauses[0]:
                self.bind_pattern(clause.lhs, subject, frame)
                only: Value | None = yield self.block(body, frame, is_tail)
                return only
            matched = otherwise
            if not is_certain:
                if clause is not node.clauses[0]:
                    writer.start(otherwise)
                matched, otherwise = BasicBlock(), BasicBlock()
                writer.end(VMOp.TEST, words, demands, [matched, otherwise])
            with writer.branch(matched):
                self.bind_pattern(clause.lhs, subject, frame)
                join.add((yield self.block(body, frame, is_tail)))
            if is_certain:
                return join.result()
        if not node.clauses:
            writer.end(VMOp.JUMP, successors=[otherwise])
        with writer.branch(otherwise):
            failure = bytecode.DeferredError(MatchError, "no clause matches", node.span)
            writer.end(VMOp.FAIL, [self.forms.register(subject)], failure)
        return join.result()

    def bind_pattern(self, root: adt.Pattern, subject: Value, frame: _Activation) -> None:
        pending = [(root, subject)]
        while pending:
            pattern, value = pending.pop()
            if isinstance(pattern, adt.PatternVar):
                self.bind(pattern.var, value, frame)
            elif pattern.patterns:
                made_by = getattr(pattern, "constructor", None)
                fields = self.forms.fields(value, len(pattern.patterns), made_by)
                pending += reversed(list(zip(pattern.patterns, fields, strict=True)))


def _tests(root: adt.Pattern, subject: Value) -> tuple[list[Register], list[bytecode.Demand]]:
    """The words to test, and what the pattern demands of them."""
    words: list[Register] = []
    demands: list[bytecode.Demand] = []
    pending: list[tuple[adt.Pattern, Value | tuple[int, ...]]] = [(root, subject)]
    for pattern, place in pending:
        is_constructor = isinstance(pattern, adt.PatternConstructor)
        if isinstance(place, KnownTuple):
            pending += zip(pattern.patterns, place.values, strict=False)
        elif is_constructor or pattern.patterns:
            if isinstance(place, Register):
                words.append(place)
                place = (len(words) - 1,)
            assert isinstance(place, tuple)
            if isinstance(pattern, adt.PatternConstructor):
                demands.append((place, pattern.constructor))
            pending += ((part, (*place, n)) for n, part in enumerate(pattern.patterns))
    return words, demands


class _Join:
    """Where branches come together again. In tail position they return instead."""

    def __init__(self, lowering: FunctionLowering, t: Type, is_tail: bool) -> None:
        self._lowering, self._is_tail = lowering, is_tail
        self._block, self._register = BasicBlock(), Register(scalar_dtype(t))
        self._is_reached = False

    def add(self, value: Value | None) -> None:
        lowering = self._lowering
        if self._is_tail:
            lowering.give(value)
        elif value is not None:
            source = lowering.forms.register(value, self._register.dtype)
            lowering.writer.emit(Instruction(VMOp.MOVE, [self._register], [source]))
            lowering.writer.end(VMOp.JUMP, successors=[self._block])
            self._is_reached = True

    def result(self) -> Value | None:
        if not self._is_reached:
            return None
        self._lowering.writer.start(self._block)
        return self._lowering.forms.held(self._register)
