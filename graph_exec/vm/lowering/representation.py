"""Moving a value between its forms: known only to the compiler, unboxed, or a word."""

from collections.abc import Mapping, Sequence

from relay_lite._walk import Task, each, run_task
from relay_lite.graph_exec.executable.guards import Expectation
from relay_lite.graph_exec.vm.bytecode import Instruction, Register, VMOp
from relay_lite.graph_exec.vm.lowering.lifting import Lifted, Lifter
from relay_lite.graph_exec.vm.lowering.values import KnownFunction, KnownTuple, Value
from relay_lite.graph_exec.vm.lowering.writer import BytecodeWriter
from relay_lite.ir import dims
from relay_lite.ir.dims import Size
from relay_lite.ir.expr import Expr, tensor_type
from relay_lite.ir.types import TensorType, TupleType, Type, bound_dim_names, dim_names
from relay_lite.ops.rules import best_known


class Representation:
    def __init__(self, program: Lifter, writer: BytecodeWriter) -> None:
        self._program, self._writer = program, writer

    # Into registers.

    def register(self, value: Value, dtype: str | None = None) -> Register:
        """As a scalar of that dtype, or else as a word."""
        if dtype is None:
            return run_task(self._word(value))
        return self._writer.register(self.tensor(value, TensorType((), dtype)))

    def _word(self, value: Value) -> Task[Register]:
        writer = self._writer
        if isinstance(value, Register):
            return value
        if (key := (VMOp.BOX, value)) not in writer.known:
            if isinstance(value, KnownTuple):
                word = writer.let(VMOp.PACK, (yield each(map(self._word, value.values))))
            elif isinstance(value, KnownFunction):
                lifted = self._program.lift(value)
                words = yield each(self._word(value.captured[x]) for x in lifted.open_captures)
                words += (writer.let(VMOp.BOX, [size]) for size in writer.sizes(lifted.symbols))
                word = writer.let(VMOp.CLOSURE, words, self._program.entry(lifted))
            else:
                word = writer.register(value)
                word = writer.let(VMOp.BOX, [word]) if word.dtype else word
            writer.known[key] = word
        result: Register = writer.known[key]
        return result

    def operands(
        self, lifted: Lifted, known: KnownFunction, args: Sequence[Value]
    ) -> list[Register]:
        """For a direct call."""
        values = [arg for position, arg in enumerate(args) if position not in lifted.built_in]
        values += (known.captured[used] for used in lifted.open_captures)
        pairs = zip(values, lifted.code.params, strict=False)
        registers = [self.register(value, param.dtype) for value, param in pairs]
        return registers + self._writer.sizes(lifted.symbols)

    # Out of them.

    def fields(self, value: Value, count: int, made_by: Expr | None = None) -> Sequence[Value]:
        """Of a tuple, of a constructor's value, or of a closure. A clause that no run reaches may
        take a value apart as another constructor's than the clause around it did."""
        if isinstance(value, KnownTuple):
            return value.values
        assert isinstance(value, Register)
        if (key := (VMOp.UNPACK, value, made_by)) not in self._writer.known:
            targets = self._writer.known[key] = [Register() for _ in range(count)]
            self._writer.emit(Instruction(VMOp.UNPACK, targets, [value], (range(count), count)))
        found: list[Register] = self._writer.known[key]
        return found

    def _last_first(self, value: Value, t: TupleType) -> list[tuple[Value, Type]]:
        return list(zip(self.fields(value, len(t.fields)), t.fields, strict=True))[::-1]

    def held(self, register: Register) -> Value:
        if register.dtype is None:
            return register
        return self._writer.tensor(register, TensorType((), register.dtype))

    def tensor(self, value: Value, declared: TensorType) -> Expr:
        """With the shape that it has, which in a module with `Any` may not be the declared one."""
        writer = self._writer
        if isinstance(value, Expr):
            return value
        assert isinstance(value, Register)
        if (key := (VMOp.UNBOX, value)) not in writer.known:
            if not declared.shape:
                unboxed = writer.let(VMOp.UNBOX, [value], None, declared.dtype)
                found = writer.tensor(unboxed, declared)
                writer.known[VMOp.BOX, found] = value
            elif self._program.has_dynamic_shapes:
                found = writer.measured(value, declared)
            else:
                found = writer.tensor(value, declared)
            writer.known[key] = found
        result: Expr = writer.known[key]
        return result

    def bind_sizes(self, sizes: dict[str, Size], value: Value, declared: Type) -> None:
        """Gives each named dimension that has no size yet the first that a parameter has for it."""
        pending = [(value, declared)]
        while pending:
            part, t = pending.pop()
            if not t.has_dynamic_dims or bound_dim_names([t]) <= sizes.keys():
                continue
            if isinstance(t, TupleType):
                pending += self._last_first(part, t)
            elif isinstance(t, TensorType):
                actual = tensor_type(self.tensor(part, t)).exact_shape
                for dim, size in zip(t.shape, actual, strict=True):
                    if isinstance(dim, dims.SymbolicDim) and dim.name:
                        sizes.setdefault(dim.name, size)

    def checked(self, value: Value, node: Expr, declared: Type, sizes: Mapping[str, Size]) -> Value:
        """The value, once it has proved to fit its type. As in the interpreter, what a reference
        or a data value holds is checked when it is taken out."""
        if isinstance(declared, TensorType):
            return self._checked_tensor(value, node, declared, sizes)
        pending = [(value, declared)] * self._program.has_dynamic_shapes
        while pending:
            part, t = pending.pop()
            if isinstance(t, TensorType) and t.shape:
                self._checked_tensor(part, node, t, sizes)
            elif isinstance(t, TupleType):
                if (key := (VMOp.CHECK, part, t, *sizes.items())) not in self._writer.known:
                    self._writer.known[key] = True
                    pending += self._last_first(part, t)
        return value

    def _checked_tensor(
        self, value: Value, node: Expr, declared: TensorType, sizes: Mapping[str, Size]
    ) -> Expr:
        tensor = self.tensor(value, declared)
        if not (self._program.has_dynamic_shapes and declared.shape):
            return tensor
        actual = tensor_type(tensor).exact_shape
        named = {name: size for name, size in sizes.items() if name in dim_names(declared)}
        if not (expected := Expectation(node, declared, named, actual)).gaps:
            return tensor
        wanted = (dims.substitute(dim, named) for dim in declared.shape)
        shape = [best_known(pair) for pair in zip(wanted, actual, strict=True)]
        is_possible = not any(isinstance(size, int) and size < 0 for size in shape)
        known = TensorType(shape, declared.dtype) if is_possible else None
        return self._writer.checked(tensor, expected, known)
