"""The statements of one parallel loop as LLVM instructions. No fast-math flag is ever set."""

from collections import ChainMap
from collections.abc import Sequence

from relay_lite.graph_exec.backends.llvm_ir import instructions
from relay_lite.graph_exec.backends.llvm_ir.instructions import counting, llvm_type, type_of
from relay_lite.graph_exec.loops import program, values
from relay_lite.graph_exec.loops.program import Buffer, MemorySpace, Statement
from relay_lite.graph_exec.loops.values import INDEX, Counter, Value, literal
from relay_lite.runtime.dtypes import ITEMSIZE


def _stored_dtype(buffer: Buffer) -> str:
    return "uint8" if buffer.dtype == "bool" else buffer.dtype


def stored_type(buffer: Buffer, lanes: int = 1) -> str:
    return llvm_type(_stored_dtype(buffer), lanes)


class LLVMEmitter:
    """Writes one function, which must define `%status` and the `pointers` to its buffers."""

    def __init__(self, declarations: dict[str, None], buffers: Sequence[Buffer] = ()) -> None:
        self.buffers, self.declarations = buffers, declarations
        self.code = instructions.Instructions(declarations)
        self.pointers: dict[Buffer, str] = {}
        self.names: ChainMap[Value, str] = ChainMap()
        self.label = "entry"

    def definition(self, heading: str, entry: Sequence[str] = (), end: str = "ret void") -> str:
        """All that has been emitted, as a function. Its first block starts with `entry`."""
        private = [
            f"{pointer} = alloca [{buffer.size} x {stored_type(buffer)}], align 64"
            for buffer, pointer in self.pointers.items()
            if buffer.space is MemorySpace.PRIVATE
        ]
        lines = [*(f"  {line}" for line in (*private, *entry)), *self.code.lines, f"  {end}"]
        return "\n".join([f"{heading} #0 {{", "entry:", *lines, "}"])

    def name(self, value: Value) -> str:
        """The register or literal for `value`, computing here what is not yet computed."""
        for node in value.parts(skip=self.names):
            match node:
                case values.Literal():
                    self.names[node] = instructions.literal_text(node)
                case values.LaneNumbers():
                    self.names[node] = counting(0, node.lanes, "i64") if node.lanes > 1 else "0"
                case values.Symbol():
                    self.names[node] = self.symbol(node.name)
                case values.Compute():
                    operands = [self.names[x] for x in node.operands]
                    self.names[node] = self.code.compute(node, operands)
                case _:
                    raise AssertionError("a load or a counter is used outside its block")
        return self.names[value]

    def symbol(self, name: str) -> str:
        buffer, position = program.symbol_place(self.buffers, name)
        return self.load(program.Load(INDEX, 1, buffer, literal(position, INDEX), None))

    def typed(self, value: Value) -> tuple[str, str]:
        return type_of(value), self.name(value)

    def start_block(self, label: str) -> None:
        self.code.lines.append(f"{label}:")
        self.label = label

    def block(self, statements: Sequence[Statement]) -> None:
        self.names = self.names.new_child()
        for statement in statements:
            self.statement(statement)
        self.names = self.names.parents

    def loop(
        self, counter: Counter, start: str, stop: str, body: Sequence[Statement], unroll: int = 1
    ) -> None:
        head = self.code.fresh("loop")
        self.code.do(f"br label %{head}")
        incoming = f"[{start}, %{self.label}], [%{head}.next, %{head}.latch]"
        self.start_block(head)
        self.names[counter] = self.code.let(f"phi i64 {incoming}")
        self.block(body)
        self.code.do(f"br label %{head}.latch")
        self.start_block(f"{head}.latch")
        self.code.do(f"%{head}.next = add nuw nsw i64 {self.names[counter]}, 1")
        again = self.code.let(f"icmp ult i64 %{head}.next, {stop}")
        self.code.do(f"br i1 {again}, label %{head}, label %{head}.exit{self._hint(unroll)}")
        self.start_block(f"{head}.exit")

    def _hint(self, unroll: int) -> str:
        if unroll == 1:
            return ""
        node, count = f"!{len(self.declarations)}", f'!{{!"llvm.loop.unroll.count", i32 {unroll}}}'
        self.declarations[f"{node} = distinct !{{{node}, {count}}}"] = None
        return f", !llvm.loop {node}"

    def outlined(self, body: Sequence[Statement]) -> None:
        """Calls a new function that runs `body`. Its definition joins the declarations."""
        inner = LLVMEmitter(self.declarations, self.buffers)
        # Every value at hand is passed, and LLVM drops those that go unused.
        given = [v for v in self.names if isinstance(v, Counter | program.Load)]
        inner.names.update({value: f"%given{n}" for n, value in enumerate(given)})
        inner.block(body)
        own = {b for b in inner.pointers if b.space is MemorySpace.PRIVATE} - self.pointers.keys()
        shared = [buffer for buffer in inner.pointers if buffer not in own]
        params = [f"{type_of(value)} {inner.names[value]}" for value in given]
        params += [f"ptr noalias {inner.pointers.pop(buffer)}" for buffer in shared]
        args = [" ".join(self.typed(value)) for value in given]
        args += [f"ptr {self._base_of(buffer)}" for buffer in shared]
        callee = f"void @outlined{len(self.declarations)}"
        heading = f"define internal {callee}({', '.join(['ptr %status', *params])}) noinline"
        self.declarations[inner.definition(heading)] = None
        self.code.do(f"call {callee}({', '.join(['ptr %status', *args])})")

    def statement(self, statement: Statement) -> None:
        match statement:
            case program.Load():
                self.names[statement] = self.load(statement)
            case program.Store():
                self.store(statement)
            case program.Loop(counter, stop, body, unroll):
                self.loop(counter, "0", self.name(stop), body, unroll)
            case program.OutlinedFunction(body):
                self.outlined(body)
            case program.When(condition, body):
                test, label = self.name(condition), self.code.fresh("when")
                self.code.do(f"br i1 {test}, label %{label}, label %{label}.exit")
                self.start_block(label)
                self.block(body)
                self.code.do(f"br label %{label}.exit")
                self.start_block(f"{label}.exit")
            case program.Prefetch(buffer, offset):
                for_reading, second_level, data = ("i32", "0"), ("i32", "2"), ("i32", "1")
                args = [self.address(buffer, offset), for_reading, second_level, data]
                self.code.call("void", "llvm.prefetch.p0", args)
            case program.Barrier():
                self.code.call("void", "llvm.nvvm.barrier.cta.sync.aligned.all", [("i32", "0")])
            case program.Fail(failure):
                self.code.do(f"store atomic i64 {failure + 1}, ptr %status monotonic, align 8")

    def _base_of(self, buffer: Buffer) -> str:
        return self.pointers.setdefault(buffer, f"%buffer{len(self.pointers)}")

    def address(self, buffer: Buffer, offset: Value) -> tuple[str, str]:
        # Not `inbounds`: the first lane of a masked access may lie outside the buffer.
        base = self._base_of(buffer)
        index = " ".join(self.typed(offset))
        pointer = self.code.let(f"getelementptr {stored_type(buffer)}, ptr {base}, {index}")
        return "ptr" if offset.lanes == 1 else f"<{offset.lanes} x ptr>", pointer

    def masked(
        self, access: program.Load | program.Store, lanes: int
    ) -> tuple[str, tuple[str, str], tuple[str, str]]:
        """The suffix of a masked intrinsic's name, its address argument and its mask argument."""
        kind, pointer = self.address(access.buffer, access.offset)
        pointers = "p0" if kind == "ptr" else f"v{lanes}p0"
        suffix = f"{instructions.mangled(_stored_dtype(access.buffer), lanes)}.{pointers}"
        mask = "splat (i1 true)" if access.mask is None else self.name(access.mask)
        aligned = f"align {ITEMSIZE[access.buffer.dtype]} {pointer}"
        return suffix, (kind, aligned), (llvm_type("bool", lanes), mask)

    def load(self, load: program.Load) -> str:
        stored = stored_type(load.buffer, load.lanes)
        if load.stride != 1:
            value = self._strided(load)
        elif load.mask is None and load.offset.lanes == 1:
            _, pointer = self.address(load.buffer, load.offset)
            value = self.code.let(f"load {stored}, ptr {pointer}, align {ITEMSIZE[load.dtype]}")
        else:
            suffix, address, mask = self.masked(load, load.lanes)
            name = f"llvm.masked.{'load' if load.offset.lanes == 1 else 'gather'}.{suffix}"
            value = self.code.call(stored, name, [address, mask, (stored, "zeroinitializer")])
        if load.dtype == "bool":
            return self.code.let(f"icmp ne {stored} {value}, zeroinitializer")
        return value

    def _strided(self, load: program.Load) -> str:
        """Lane by lane, from constant displacements. That beats a gather on most processors."""
        (_, first), element = self.address(load.buffer, load.offset), stored_type(load.buffer)
        vector, whole = "poison", stored_type(load.buffer, load.lanes)
        for lane in range(load.lanes):
            at = self.code.let(f"getelementptr {element}, ptr {first}, i64 {lane * load.stride}")
            one = self.code.let(f"load {element}, ptr {at}, align {ITEMSIZE[load.dtype]}")
            vector = self.code.let(f"insertelement {whole} {vector}, {element} {one}, i32 {lane}")
        return vector

    def store(self, store: program.Store) -> None:
        value = self.typed(store.value.converted(_stored_dtype(store.buffer)))
        if store.mask is None and store.offset.lanes == 1:
            _, pointer = self.address(store.buffer, store.offset)
            alignment = ITEMSIZE[store.buffer.dtype]
            self.code.do(f"store {' '.join(value)}, ptr {pointer}, align {alignment}")
        else:
            suffix, address, mask = self.masked(store, store.value.lanes)
            name = f"llvm.masked.{'store' if store.offset.lanes == 1 else 'scatter'}.{suffix}"
            self.code.call("void", name, [value, address, mask])
