"""What the lower layers need from higher ones, such as the `+` and the `repr` of an expression.

This module only declares them. The package's `__init__` says where each one lives, and each is
loaded on first use, so no module imports a layer above its own.
"""

from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from relay_lite import _lazy

op: ModuleType
"""The builders of operator calls, and `get`, which finds an operator by its name."""
pretty_print: Callable[[Any], str]
brief_text: Callable[[Any], str]
astext: Callable[..., str]
html: Callable[[Any], str | None]
import_file: Callable[[Any, str], Any]
transform: ModuleType
"""The built-in passes, among which a pass may name some that it requires."""

cuda_driver: ModuleType
opencl_driver: ModuleType
generator_for: Callable[[Any], Any]
"""The code generator of a target, which knows what its machine has."""

# What an executable needs the compiler for.
compile_source: Callable[[Any], Any]
export: Callable[..., Path]
profile: Callable[..., Any]
VirtualMachine: type
"""It has the members that Relay's users expect of an executable."""

# Relay's own file formats, and its facts about operators.
JsonReader: Callable[..., Any]
load_json: Callable[[bytes], Any]
load_param_dict_from_file: Callable[..., dict[str, Any]]
record_name: Callable[[Any], str]
op_pattern: Callable[[Any], int]

__getattr__ = _lazy.loader(__name__)
