"""Bytecode as text, for reading only."""

from collections.abc import Iterable, Iterator, Mapping

from relay_lite._visible import visible_lines
from relay_lite.graph_exec.vm.bytecode import (
    BasicBlock,
    Bytecode,
    BytecodeFunction,
    Instruction,
    Region,
    Register,
    VMOp,
)


def disassemble(bytecode: Bytecode) -> str:
    regions = {region: f"region{n}" for n, region in enumerate(bytecode.details(VMOp.RUN))}
    parts = ["\n".join(_code_lines(code, regions)) for code in bytecode.codes]
    parts += (f"{name}{region}" for region, name in regions.items())
    return visible_lines("\n\n".join(parts))


def _declared(registers: Iterable[Register]) -> str:
    return ", ".join(f"{each}: {each.dtype}" if each.dtype else str(each) for each in registers)


def _code_lines(code: BytecodeFunction, regions: Mapping[Region, str]) -> Iterator[str]:
    labels = {block: f"L{number}" for number, block in enumerate(code.blocks)}
    yield f"{code}({_declared(code.params)})"
    for block in code.blocks:
        if block is not code.blocks[0]:
            yield f"{labels[block]}:"
        for instruction in block.instructions:
            yield f"  {_instruction_text(instruction, labels, regions)}"


def _instruction_text(
    instruction: Instruction, labels: Mapping[BasicBlock, str], regions: Mapping[Region, str]
) -> str:
    detail = instruction.detail
    match instruction.opcode:
        case VMOp.CONST if detail.shape:
            detail = f"Tensor[({', '.join(map(str, detail.shape))}), {detail.dtype}]"
        case VMOp.SCALAR:
            detail = detail.op
        case VMOp.PYFUNC:
            detail = repr(detail.attrs.func_name)
        case VMOp.ENTROPY:
            detail = None
        case VMOp.RUN:
            detail = regions[detail]
        case VMOp.UNPACK:
            detail = list(detail[0])
        case VMOp.TEST:
            detail = " ".join(f"{'.'.join(map(str, path))}={made}" for path, made in detail)
    words = [instruction.opcode.name.lower(), "" if detail is None else str(detail)]
    words.append(", ".join(map(str, instruction.operands)))
    if instruction.successors:
        words.append(f"-> {', '.join(labels[block] for block in instruction.successors)}")
    result = f"{_declared(instruction.targets)} = " if instruction.targets else ""
    return result + " ".join(filter(None, words))
