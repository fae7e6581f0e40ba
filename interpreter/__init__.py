"""The reference interpreter. What it computes is what a program means."""

from relay_lite.interpreter.call_stack import get_recursion_limit, set_recursion_limit
from relay_lite.interpreter.evaluator import Interpreter
from relay_lite.runtime.container import ConstructorValue, RefValue

__all__ = [
    "ConstructorValue",
    "Interpreter",
    "RefValue",
    "get_recursion_limit",
    "set_recursion_limit",
]
