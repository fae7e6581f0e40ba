"""One phase of a kernel as an OpenCL C kernel.

C leaves signed overflow undefined, so integers are added and multiplied as unsigned ones. A float16
is held as its bits, since every device can convert those and few can compute with them.
"""

from collections import ChainMap
from collections.abc import Sequence

import numpy as np

from relay_lite._walk import post_order
from relay_lite.graph_exec.loops.program import (
    Barrier,
    Buffer,
    Fail,
    Load,
    Loop,
    Phase,
    Scope,
    Statement,
    Store,
    When,
    symbol_place,
)
from relay_lite.graph_exec.loops.values import (
    Compute,
    LaneNumbers,
    Literal,
    Opcode,
    Symbol,
    Value,
    literal,
)
from relay_lite.runtime.dtypes import ITEMSIZE, integer_range

OFFSET_UNIT = 8
"""Offsets count this many bytes, and have 32 bits, since a kernel has little room for them."""

PREAMBLE = """\
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
// PoCL 3 gives a loop barriers of its own if all workers start it alike, and then can go wrong
// where they branch apart inside. So such a loop starts from a 0 that it cannot see is common.
#ifdef POCL_DEVICE_ADDRESS_BITS
#define OWN_ZERO (worker * offset0 >> 60)
#else
#define OWN_ZERO 0
#endif
float from_half(ushort bits) { return vload_half(0, (const half *)&bits); }
ushort to_half(float x) { ushort bits; vstore_half_rte(x, 0, (half *)&bits); return bits; }
"""

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}
_OTHERS = {"bool": "uchar", "float16": "ushort", "float32": "float", "float64": "double"}
_WRAPPING = {Opcode.ADD: "+", Opcode.SUB: "-", Opcode.MUL: "*", Opcode.SHL: "<<"}
_INFIX = {Opcode.DIV: "/", Opcode.REM: "%", Opcode.SHR: ">>"}
_INFIX |= {Opcode.AND: "&", Opcode.OR: "|", Opcode.XOR: "^"}
_INFIX |= {Opcode.LT: "<", Opcode.LE: "<=", Opcode.EQ: "==", Opcode.NE: "!="}
_FUNCTIONS = {
    Opcode.MULADD: "fma",
    Opcode.NEG: "-",
    Opcode.ABS: "fabs",
    Opcode.COPYSIGN: "copysign",
    Opcode.SQRT: "sqrt",
    Opcode.FLOOR: "floor",
    Opcode.CEIL: "ceil",
    Opcode.TRUNC: "trunc",
}


def _type(dtype: str) -> str:
    return _OTHERS.get(dtype) or "u" * dtype.startswith("u") + _INTEGERS[ITEMSIZE[dtype]]


def _literal(value: Literal) -> str:
    size = ITEMSIZE[value.dtype]
    if value.is_float:
        with np.errstate(all="ignore"):
            bits = int(np.array(value.number, value.dtype).view(f"u{size}"))
    else:
        bits = int(value.number) % (2 if value.dtype == "bool" else 256**size)
        if bits < 128:
            return f"({_type(value.dtype)}){bits}"
    return f"as_{_type(value.dtype)}((u{_INTEGERS[size]}){bits:#x}UL)"


def _saturated(source: str, target: str, x: str) -> str:
    """Spelled out, since PoCL's `convert_int_sat` does not take NaN to 0."""
    least, greatest = integer_range(target)
    low, high = (_literal(literal(limit, source)) for limit in (least, greatest + 1))
    ends = [_literal(literal(limit, target)) for limit in (least, greatest)]
    saturating = f"{x} <= {low} ? {ends[0]} : {x} >= {high} ? {ends[1]}"
    return f"{x} != {x} ? 0 : {saturating} : ({_type(target)}){x}"


def _expression(node: Compute, names: Sequence[str]) -> str:
    source, result = node.operands[0], _type(node.dtype)
    match node.opcode:
        case opcode if opcode in _WRAPPING and not node.is_float:
            wide = "ulong" if ITEMSIZE[node.dtype] == 8 else "uint"
            total = f" {_WRAPPING[opcode]} ".join(f"({wide}){name}" for name in names)
            if node.dtype == "bool":
                return f"({total}) & 1"
            return f"as_{result}((u{_INTEGERS[ITEMSIZE[node.dtype]]})({total}))"
        case opcode if symbol := _WRAPPING.get(opcode) or _INFIX.get(opcode):
            return f" {symbol} ".join(names)
        case opcode if opcode in _FUNCTIONS:
            return f"{_FUNCTIONS[opcode]}({', '.join(names)})"
        case Opcode.SELECT:
            return "{} ? {} : {}".format(*names)
        case Opcode.BITCAST:
            return f"as_{result}({names[0]})"
    assert node.opcode is Opcode.CONVERT, node.opcode
    if "float16" in (source.dtype, node.dtype):
        return f"{'to' if node.dtype == 'float16' else 'from'}_half({names[0]})"
    if node.is_float:
        return f"convert_{result}({names[0]})"
    if source.is_float:
        return _saturated(source.dtype, node.dtype, names[0])
    return f"as_{result}((u{_INTEGERS[ITEMSIZE[node.dtype]]}){names[0]})"


def emit_phase(name: str, phase: Phase, buffers: Sequence[Buffer]) -> str:
    """The kernel takes the memory of each buffer and of the status word, then their offsets."""
    emitter = _Emitter(buffers)
    emitter.names |= {phase.counter: "group", phase.worker: "worker"}
    emitter.block(phase.body)
    status = Buffer("int64", 1, Scope.SCRATCH)
    emitter.buffers[status] = "status"

    count = len(buffers) + 1
    params = [f"__global char *memory{n}" for n in range(count)]
    params += [f"uint offset{n}" for n in range(count)]
    head = []
    for buffer, pointer in emitter.buffers.items():
        element = _type(buffer.dtype)
        if buffer.scope.is_passed_in:
            n = len(buffers) if buffer is status else buffers.index(buffer)
            kind = f"__global {'const ' * (buffer.scope is Scope.ARGUMENT)}{element} *"
            start = f"memory{n} + (ulong)offset{n} * {OFFSET_UNIT}"
            head.append(f"  {kind}restrict {pointer} = ({kind})({start});")
        else:
            space = "__local " * (buffer.scope is Scope.SHARED)
            head.append(f"  {space}{element} {pointer}[{buffer.size}];")
    return "\n".join(
        [
            f"__kernel __attribute__((reqd_work_group_size({phase.workers}, 1, 1)))",
            f"void {name}({', '.join(params)}) {{",
            *head,
            "  long group = get_group_id(0), worker = get_local_id(0);",
            *emitter.lines,
            "}",
        ]
    )


def _kinds(statements: Sequence[Statement]) -> set[type]:
    nested = (_kinds(each.body) for each in statements if isinstance(each, Loop | When))
    return set(map(type, statements)).union(*nested)


class _Emitter:
    def __init__(self, passed_in: Sequence[Buffer]) -> None:
        self.passed_in = passed_in
        self.lines: list[str] = []
        self.buffers: dict[Buffer, str] = {}
        self.names: ChainMap[Value, str] = ChainMap()

    def line(self, text: str) -> None:
        self.lines.append("  " * (len(self.names.maps) - 1) + text)

    def define(self, value: Value, expression: str) -> None:
        self.names[value] = name = f"v{len(self.lines)}"
        self.line(f"{_type(value.dtype)} {name} = {expression};")

    def name(self, value: Value) -> str:
        for node in post_order(value, lambda v: getattr(v, "operands", ()), skip=self.names):
            if isinstance(node, Compute):
                self.define(node, _expression(node, [self.names[x] for x in node.operands]))
            elif isinstance(node, Symbol):
                buffer, position = symbol_place(self.passed_in, node.name)
                self.define(node, f"{self.pointer(buffer)}[{position}]")
            else:
                assert isinstance(node, Literal | LaneNumbers) and node.lanes == 1, node
                self.names[node] = _literal(node) if isinstance(node, Literal) else "0L"
        return self.names[value]

    def pointer(self, buffer: Buffer) -> str:
        return self.buffers.setdefault(buffer, f"buffer{len(self.buffers)}")

    def element(self, access: Load | Store) -> str:
        return f"{self.pointer(access.buffer)}[{self.name(access.offset)}]"

    def block(self, statements: Sequence[Statement]) -> None:
        self.names = self.names.new_child()
        for statement in statements:
            match statement:
                case Load():
                    self.define(
                        statement, self.element(statement) + " != 0" * (statement.dtype == "bool")
                    )
                case Store():
                    self.line(f"{self.element(statement)} = {self.name(statement.value)};")
                case Loop(counter, stop, body):
                    limit = self.name(stop)
                    self.names[counter] = i = f"i{len(self.lines)}"
                    kinds = _kinds(body)
                    start = "OWN_ZERO" if When in kinds and Barrier not in kinds else 0
                    self.nested(f"for (long {i} = {start}; {i} < {limit}; {i}++)", body)
                case When(condition, body):
                    self.nested(f"if ({self.name(condition)})", body)
                case Barrier():
                    self.line("barrier(CLK_LOCAL_MEM_FENCE);")
                case Fail(failure):
                    self.line(f"*status = {failure + 1};")
        self.names = self.names.parents

    def nested(self, heading: str, body: Sequence[Statement]) -> None:
        self.line(f"{heading} {{")
        self.block(body)
        self.line("}")
