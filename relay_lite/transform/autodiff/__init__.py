"""Reverse-mode differentiation.

`sweep.py` takes adjoints back through dataflow, by each operator's `gradient`. A function that is
only dataflow needs no more (`first_order.py`). Any other records a sweep for each segment of
dataflow that it runs, and runs those afterwards, last first (`higher_order.py`).
"""

from relay_lite.errors import ArgumentError, UnsupportedError
from relay_lite.ir.expr import Function, GlobalVar
from relay_lite.ir.module import IRModule
from relay_lite.ir.span import located
from relay_lite.transform.autodiff import first_order, higher_order
from relay_lite.transform.autodiff.duals import fresh_name
from relay_lite.typecheck.infer import infer_types

__all__ = ["gradient"]


def gradient(
    expr: Function | GlobalVar, mod: IRModule | None = None, mode: str = "higher_order"
) -> Function:
    """A function with the same parameters, that gives `(value, (gradient per parameter))`.

    The gradients are those of the sum of all the floats in the value. Mode `"first_order"` takes
    only dataflow. Mode `"higher_order"` takes any program, and adds to `mod` what its result needs.
    """
    if mode not in ("first_order", "higher_order"):
        raise ArgumentError(f"mode is 'first_order' or 'higher_order', not {mode!r}")
    if not isinstance(expr, Function | GlobalVar):
        raise ArgumentError(f"gradient takes a Function or a GlobalVar, not {type(expr).__name__}")
    if not isinstance(mod, IRModule | None):
        raise ArgumentError(f"mod must be an IRModule, not {type(mod).__name__}")
    mod = IRModule() if mod is None else mod
    function, checked = _checked(mod[expr] if isinstance(expr, GlobalVar) else expr, mod)
    if function.type_params:
        problem = "gradient cannot take a generic function; wrap it in one that gives it types"
        raise UnsupportedError(located(problem, function.span))

    graph = first_order.inlined(function, checked)
    if not (obstacle := first_order.obstacle(graph)):
        return _checked(first_order.differentiated(graph), checked)[0]
    if mode == "first_order":
        problem = f"mode 'first_order' cannot differentiate {obstacle[0]}; 'higher_order' can"
        raise UnsupportedError(located(problem, obstacle[1].span))
    result, checked = _checked(higher_order.differentiated(function, checked), checked)
    for name, definition in (checked.type_definitions | checked.functions).items():
        if name not in mod:
            mod[name] = definition
    return result


def _checked(function: Function, mod: IRModule) -> tuple[Function, IRModule]:
    """Typed copies of the function and the module."""
    name, both = fresh_name("gradient", mod), mod.clone()
    both[name] = function
    both = infer_types(both)
    function = both[name]
    del both[name]
    return function, both
