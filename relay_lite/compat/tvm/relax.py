"""The little of Relax that we have: building scripted functions, and their calls of Python."""

import sys
from collections.abc import Sequence
from typing import Any

import attrs

from relay_lite import ops, script
from relay_lite.compat.tvm import vm
from relay_lite.errors import ArgumentError
from relay_lite.ir import expr
from relay_lite.ir.types import TensorType, Type
from relay_lite.script.annotations import complete_form
from relay_lite.script.forms import plain
from relay_lite.script.values import mapped

TensorStructInfo, ir_module = TensorType, script.ir_module


def build(mod: Any, target: Any = None, params: Any = None, exec_mode: str | None = None) -> Any:
    return vm.compile(mod, target, params=params, exec_mode=exec_mode)


def pyfunc(function: Any) -> Any:
    """As in Relax it gets PyTorch's tensors, if the script has imported PyTorch."""
    return script.pyfunc(function, tensors="torch" if "torch" in sys.modules else "numpy")


def Var(name_hint: str, struct_info: Any = None) -> expr.Var:
    return expr.Var(name_hint, None if struct_info is None else _as_type(struct_info))


def _as_type(struct_info: Any) -> Type:
    return plain(complete_form(struct_info))


@attrs.frozen
class StringImm:
    value: str


@attrs.frozen
class _RelaxOp:
    name: str


@attrs.frozen
class PyFuncCall:
    """A call of Python as Relax lays it out, with the function's name as an operand."""

    op = _RelaxOp("relax.call_py_func")
    args: tuple[StringImm, expr.Expr]
    call: expr.Call
    """The same call as one of our expressions."""


def call_py_func(func_name: StringImm, args: Sequence[expr.Expr], out_sinfo: Any) -> PyFuncCall:
    if not isinstance(func_name, StringImm):
        raise ArgumentError(f"Expected a StringImm for the name, got {type(func_name).__name__}")
    call = ops.call_py_func(func_name.value, args, mapped(_as_type, out_sinfo))
    return PyFuncCall((func_name, call.args[0]), call)
