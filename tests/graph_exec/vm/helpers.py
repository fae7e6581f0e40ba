"""What the tests of the VM share."""

import relay_lite as relay
from relay_lite.graph_exec.vm.disassembly import disassemble
from tests.helpers import parse

P = relay.Prelude()
DEPTH = "def @main(%n: int32) -> int32 { if (%n == 0) { 0 } else { 1 + @main(%n - 1) } }"
UPTO = """
def @upto(%n: int32, %rest: List[int32]) -> List[int32] {
  if (%n == 0) { %rest } else { @upto(%n - 1, Cons(%n, %rest)) }
}"""


def on_vm(text, mode="compiled", **params):
    return relay.compile(parse(text), params, exec_mode=mode)


def left_alive(vm):
    return getattr(vm["main"].engine, "left_alive", 0)


def bytecode_of(vm):
    return disassemble(vm.compiled.control_flow.bytecode)
