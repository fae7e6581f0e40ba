"""An exported model's entry points, as LLVM. They do for C what `NativeRunner` does for Python."""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from importlib import resources

import numpy as np

from relay_lite._progress import tracked
from relay_lite.errors import UnsupportedError
from relay_lite.graph_exec.backends.cpu.code import NativeKernel, modules_of
from relay_lite.graph_exec.backends.cpu.pool import pool_source
from relay_lite.graph_exec.backends.weights import weight_block
from relay_lite.graph_exec.compiler import Compilation
from relay_lite.graph_exec.export.interface import Interface, Port
from relay_lite.graph_exec.loops.values import size_value
from relay_lite.graph_exec.plan.arena import aligned
from relay_lite.graph_exec.plan.placement import Plan
from relay_lite.graph_exec.vm.bytecode import Instruction, VMOp
from relay_lite.graph_exec.vm.native import heap, layout
from relay_lite.graph_exec.vm.native.layout import Kind, State, Status
from relay_lite.graph_exec.vm.native.regions import is_too_large
from relay_lite.graph_exec.vm.native.writer import FunctionWriter
from relay_lite.ir.dims import of_factor
from relay_lite.ir.expr import Call
from relay_lite.runtime.dtypes import ITEMSIZE, Array
from relay_lite.runtime.machine import THREAD_SCRATCH_BYTES
from relay_lite.runtime.recursion import get_recursion_limit
from relay_lite.runtime.threads import MAX_THREADS

# With no Python there, the VM never gives these two statuses.
_BAD_SIZE, _WRONG_SHAPE = Status.CALLBACK, Status.INTERRUPTED
_MESSAGES = {
    Status.DONE: "success",
    _BAD_SIZE: "a size is negative, or too large",
    Status.NO_MEMORY: "out of memory",
    _WRONG_SHAPE: "a result does not have the shape that its type gives",
}
_ALWAYS_0 = State.PYTHON_API


class ExportedModel:
    def __init__(self, interface: Interface, compiled: Compilation) -> None:
        assert compiled.native is not None and compiled.bytecode is not None
        self._main = compiled.bytecode.entries["main"]
        self._interface, self._compiled, self._program = interface, compiled, compiled.native
        if calls := list(self._program.pyfuncs.values()):
            name = calls[0].attrs.func_name
            raise UnsupportedError(f"cannot export a call of the Python function {name!r}")
        graphs = compiled.graphs.items()
        self._plans = {r: plan for r, graph in graphs for plan in graph.plans.values()}
        self.exports = [f"{interface.name}_{verb}" for verb in ("new", "run", "message", "free")]
        self.weights_symbol = f"{interface.name}_weights"
        self.weights: list[Array] = [
            *(np.ascontiguousarray(constant) for constant in self._program.constants),
            *map(weight_block, self._plans.values()),
        ]
        """They lie one after another from that symbol, each aligned."""

    def modules(self) -> list[str]:
        """All but the kernels'."""
        own = self._model(), self._tables(), self._call(), self._program.source
        return [*own, heap.heap_source(), pool_source(self._compiled.processor)]

    def kernel_modules(self) -> list[str]:
        launches = (launch for plan in self._plans.values() for launch in plan.launches)
        sources = tracked(dict.fromkeys(launch.source for launch in launches), "exporting kernels")
        return modules_of([source.lowered() for source in sources])

    def _model(self) -> str:
        numbers = {
            "NAME": self._interface.name,
            "STATUSES": 2 * (Status.FIRST_SITE + len(self._program.sites)),
            "STATE_WORDS": State.WORDS + self._program.words,
            "MOST_CALLS": min(get_recursion_limit(), 2**62),
            "MAX_THREADS": MAX_THREADS,
            "THREAD_SCRATCH_BYTES": THREAD_SCRATCH_BYTES,
        }
        text = resources.files(__package__).joinpath("model.ll").read_text(encoding="utf-8")
        return layout.with_numbers(text, numbers)

    def _tables(self) -> str:
        lines = {f"@{self.weights_symbol} = external hidden constant i8": None}
        starts = itertools.accumulate((aligned(block.nbytes) for block in self.weights), initial=0)
        blocks = (f"ptr getelementptr (i8, ptr @{self.weights_symbol}, i64 {n})" for n in starts)
        constants = list(itertools.islice(blocks, len(self._program.constants)))
        for number, plan in enumerate(self._plans.values()):
            lines |= dict.fromkeys(_launch_table(f"@loops{number}", plan))
            constants += f"ptr @loops{number}", next(blocks)

        texts = [_MESSAGES[status] for status in sorted(_MESSAGES) for _ in range(2)]
        details = [int(_ALWAYS_0)] * len(_MESSAGES)
        for site in self._program.sites:
            is_region = site.opcode is VMOp.RUN
            texts += _message(site), self._index_message(site) if is_region else ""
            details.append(State.WORDS + site.detail.status_word if is_region else _ALWAYS_0)
        names = {text: f"@message{number}" for number, text in enumerate(dict.fromkeys(texts))}
        tables = [
            *(f"{name} = private constant {_string(text)}" for text, name in names.items()),
            f"@constants = constant {_array('ptr', constants)}",
            f"@messages = constant {_array('ptr', [f'ptr {names[text]}' for text in texts])}",
            f"@details = constant {_array('i64', [f'i64 {int(word)}' for word in details])}",
        ]
        return "\n".join([*lines, *tables])

    def _index_message(self, site: Instruction) -> str:
        launches = self._plans[site.detail].launches if site.detail in self._plans else ()
        users = (c.template.partition(":")[0] for launch in launches for c in launch.failures)
        return f"an index is out of range, in {' or '.join(dict.fromkeys(users))}"

    def _call(self) -> str:
        interface, declarations = self._interface, dict.fromkeys(_DECLARATIONS)
        entry = self._program.numbers[self._main]
        writer = _RunWriter(declarations)
        writer.start_block("start")
        writer.take(interface, entry)
        function = writer.get(writer.offset("@entries", entry), "ptr")
        frame_bytes = self._program.frame_bytes
        status = writer.let(f"call i64 @vm_start(ptr %vm, ptr {function}, i64 {frame_bytes})")
        writer.leave_if(writer.let(f"icmp ne i64 {status}, 0"), status)
        writer.give(interface.outputs)
        call = writer.definition("define i64 @call(ptr %vm, ptr %arguments)", ["br label %start"])
        run = _run(f"{interface.name}_run", writer.kinds)
        shared = layout.source("objects.ll"), *heap.FOR_PROGRAMS.values()
        return "\n".join([*shared, call, run, *declarations])


_DECLARATIONS = (
    "@entries = external constant ptr",
    "declare i64 @vm_start(ptr, ptr, i64)",
    "declare i32 @run(ptr, ptr)",
)


class _RunWriter(FunctionWriter):
    def __init__(self, declarations: dict[str, None]) -> None:
        super().__init__(declarations)
        self.kinds: list[str] = []
        """The types of the arguments that have been read."""

    def argument(self, kind: str = "ptr") -> str:
        self.kinds.append(kind)
        return self.get(self.offset("%arguments", len(self.kinds) - 1), kind)

    def take(self, interface: Interface, entry: int) -> None:
        """Inputs are read where they lie."""
        self.symbols = {symbol: self.argument("i64") for symbol in interface.sizes}
        alone = ((of_factor(symbol),) for symbol in interface.sizes)
        for shape in (*alone, *(port.sizes or () for port in interface.inputs)):
            faults = [is_too_large(shape), *(size_value(size) < 0 for size in shape)]
            self.leave_if(self.name(functools.reduce(operator.or_, faults)), _BAD_SIZE)
        self.put(self.word_at(0), layout.immediate(Kind.CLOSURE, entry))
        for number, port in enumerate(interface.inputs, 1):
            sizes = [self.name(size_value(size)) for size in port.sizes or ()]
            word, _ = self.new_tensor(port.dtype, sizes, elements=self.argument())
            self.put(self.word_at(number), word)

    def give(self, outputs: Sequence[Port]) -> None:
        result = self.get(self.word_at(0))
        tensors = [self.field(self.pointer(result), n, "ptr") for n in range(len(outputs))]
        sizes = list(map(self._checked_bytes, outputs, tensors))
        buffers = {
            number: self.code.call("ptr", "malloc", [("i64", self.let(f"or i64 {nbytes}, 1"))])
            for number, nbytes in enumerate(sizes)
            if not outputs[number].sizes
        }
        for buffer in buffers.values():
            with self.unlikely(self.let(f"icmp eq ptr {buffer}, null"), goes_on=False):
                for each in buffers.values():
                    self.code.call("void", "free", [("ptr", each)])
                self.do(f"ret i64 {Status.NO_MEMORY}")
        for number, (port, tensor) in enumerate(zip(outputs, tensors, strict=True)):
            target = self.argument()
            if number in buffers:
                self.put(target, buffers[number], "ptr")
                shape = self.offset(tensor, layout.FIRST_FIELD + 1)
                self._copy(self.argument(), shape, str(8 * len(port.shape)))
            self._copy(buffers.get(number, target), self.field(tensor, 0, "ptr"), sizes[number])
        self.release(result)
        self.do("ret i64 0")

    def _checked_bytes(self, port: Port, tensor: str) -> str:
        nbytes = str(ITEMSIZE[port.dtype])
        for axis, wanted in enumerate(port.shape):
            size = self.field(tensor, 1 + axis)
            if wanted is not None:
                differs = self.let(f"icmp ne i64 {size}, {self.name(size_value(wanted))}")
                self.leave_if(differs, _WRONG_SHAPE)
            nbytes = self.let(f"mul i64 {nbytes}, {size}")
        return nbytes

    def _copy(self, target: str, source: str, nbytes: str) -> None:
        """A result may be an input, in the very buffer that it is to go to."""
        args = [("ptr", target), ("ptr", source), ("i64", nbytes), ("i1", "false")]
        self.code.call("void", "llvm.memmove.p0.p0.i64", args)


def _run(name: str, kinds: Sequence[str]) -> str:
    params = "".join(f", {kind} %given{n}" for n, kind in enumerate(kinds))
    lines = [f"define i32 @{name}(ptr %model{params}) #0 {{"]
    lines.append(f"%all = alloca i64, i64 {len(kinds)}")
    for n, kind in enumerate(kinds):
        lines.append(f"%at{n} = getelementptr i64, ptr %all, i64 {n}")
        lines.append(f"store {kind} %given{n}, ptr %at{n}")
    lines += "%status = call i32 @run(ptr %model, ptr %all)", "ret i32 %status", "}"
    return "\n".join(lines)


def _launch_table(name: str, plan: Plan) -> Iterator[str]:
    """The rows that `run.ll` walks, with what they refer to."""
    row, rows = "{ ptr, ptr, ptr }", list[str]()
    for number, launch in enumerate(plan.launches):
        words = [f"i64 {word}" for address in plan.addresses_of(launch) for word in address]
        yield f"{name}.{number} = private constant {_array('i64', words)}"
        assert isinstance(launch.kernel, NativeKernel)
        for task, table in launch.kernel.entries:
            yield f"declare void @{task}(ptr, ptr, ptr, i64, i64)"
            steps = _array("i64", [f"i64 {word}" for word in np.frombuffer(table, np.int64)])
            yield f"{(own := f'{name}.arguments{len(rows)}')} = private constant {steps}"
            rows.append(f"{row} {{ ptr @{task}, ptr {name}.{number}, ptr {own} }}")
    yield f"{name} = private constant {_array(row, rows)}"


def _message(site: Instruction) -> str:
    match site.opcode:
        case VMOp.RUN:
            names = (str(x.op) for x in site.detail.guards.sources if isinstance(x, Call))
            return f"the shapes do not fit, in {' or '.join(dict.fromkeys(names))}"
        case VMOp.CHECK:
            return f"a value does not have the type {site.detail.declared}"
        case VMOp.FAIL | VMOp.ENTROPY:
            return str(site.detail)
    return "calls are nested too deeply"


def _array(kind: str, items: Sequence[str]) -> str:
    return f"[{len(items)} x {kind}] [{', '.join(items)}]"


def _string(text: str) -> str:
    data = text.encode(errors="replace") + b"\0"
    return _array("i8", [f"i8 {(byte ^ 128) - 128}" for byte in data])
