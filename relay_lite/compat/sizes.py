"""The variables of `te` and `tir` that stood in shapes. They are our named dimensions."""

import itertools
from typing import Any

from relay_lite.compat.classes import Covering
from relay_lite.ir import dims

_numbers = itertools.count()


class Var(metaclass=Covering):
    covers = (dims.SymbolicDim,)

    def __new__(cls, name: str = "", dtype: str = "int32", span: object = None) -> Any:
        return dims.of_factor(name or f"size{next(_numbers)}")


def floordiv(a: dims.Dim, b: dims.Dim) -> dims.Dim:
    return a // b


def floormod(a: dims.Dim, b: dims.Dim) -> dims.Dim:
    return a % b
