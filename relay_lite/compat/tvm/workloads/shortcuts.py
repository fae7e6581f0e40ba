"""Shortcuts for tests of passes."""

import numpy as np

from relay_lite.errors import ArgumentError
from relay_lite.ir.expr import Expr, Function
from relay_lite.ir.module import IRModule
from relay_lite.prelude import Prelude
from relay_lite.runtime import ndarray
from relay_lite.runtime.dtypes import dtype_name
from relay_lite.runtime.ndarray import NDArray
from relay_lite.transform import InferType, Pass


def run_opt_pass(expr: Expr, opt_pass: Pass, import_prelude: bool = False) -> Expr:
    """What the pass makes of `expr`, as the `main` of a module of its own."""
    if not isinstance(opt_pass, Pass):
        raise ArgumentError(f"{opt_pass!r} is not a pass; a pass is made by a call: InferType()")
    mod = IRModule.from_expr(expr)
    if import_prelude:
        Prelude(mod)
    main = opt_pass(InferType()(mod))["main"]
    return main if isinstance(expr, Function) else main.body


def run_infer_type(expr: Expr) -> Expr:
    return run_opt_pass(expr, InferType())


def rand(dtype: str, *shape: int) -> NDArray:
    """Uniform on [0, 1), from numpy's global generator."""
    return ndarray.array(np.random.random_sample(shape).astype(dtype_name(dtype)))
