"""What an executable was compiled from. It is kept so that it can be compiled again elsewhere."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from relay_lite.ir.module import IRModule
from relay_lite.runtime.devices import Device
from relay_lite.runtime.target import Targets


@attrs.frozen(eq=False)
class ModuleSource:
    read: Callable[[], IRModule]
    """A saved module is decoded only if it is needed. It may lack types."""
    pyfuncs: Mapping[str, Callable[..., Any]]
    executor: str
    """`"graph"`, or one of the VM's modes."""
    entries: tuple[str, ...]
    """The globals that Python can call."""
    targets: Targets
    # The rest is from the `PassContext`.
    opt_level: int
    required_pass: tuple[str, ...]
    disabled_pass: tuple[str, ...]
    fallback_device: Device | None

    @property
    def default_device(self) -> Device:
        return self.fallback_device or self.targets.default
