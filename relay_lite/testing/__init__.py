"""Checking that passes and executors agree with the interpreter, and programs to check them on."""

import importlib
from typing import TYPE_CHECKING

from relay_lite.errors import no_attribute
from relay_lite.testing import resnet
from relay_lite.testing.case import Case

if TYPE_CHECKING:
    from relay_lite.testing.agreement import Agreement, Disagreement, assert_agree
    from relay_lite.testing.strategies import programs, tensor_programs

__all__ = [
    "Agreement",
    "Case",
    "Disagreement",
    "assert_agree",
    "programs",
    "resnet",
    "tensor_programs",
]


def __getattr__(name: str) -> object:
    """The checks load LLVM, which a workload on the interpreter can do without."""
    if name not in __all__:
        raise no_attribute(__name__, name, __all__)
    home = "strategies" if name.endswith("programs") else "agreement"
    return getattr(importlib.import_module(f"{__name__}.{home}"), name)
