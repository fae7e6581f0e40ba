"""The reference interpreter. What it computes is what a program means."""

from relay_lite.interpreter.evaluator import Interpreter
from relay_lite.runtime.container import ConstructorValue, RefValue
from relay_lite.runtime.recursion import get_recursion_limit, set_recursion_limit

__all__ = [
    "ConstructorValue",
    "Interpreter",
    "RefValue",
    "get_recursion_limit",
    "set_recursion_limit",
]
