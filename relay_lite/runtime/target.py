"""What to compile for."""

import types
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import attrs

from relay_lite.errors import ArgumentError, UnsupportedError
from relay_lite.runtime import devices
from relay_lite.runtime.devices import CPU, CUDA, OPENCL, Device

_KINDS = {"llvm": CPU, "cuda": CUDA, "opencl": OPENCL}
# Relay's GPU targets spell out a description of the device, which changes nothing here.
_DESCRIPTION = ("device", "keys", "model", "thread_warp_size", "texture_spatial_limit")
_OPTIONS = {
    CPU: ("mcpu", "fast-convolution"),
    CUDA: ("arch", "max_num_threads"),
    OPENCL: ("max_num_threads",),
}


class Target:
    """A back end and its options, as in Relay: `"llvm -mcpu=haswell"`, `"opencl"` or `"cuda"`."""

    def __init__(self, target: "str | Target") -> None:
        self._text = " ".join(str(target).split())
        kind, *flags = self._text.split(" ")
        if kind not in _KINDS:
            raise UnsupportedError(f"target {target!r} is not supported; use {', '.join(_KINDS)}")
        self._device_type = _KINDS[kind]
        known, options = _OPTIONS[self._device_type], {}
        for flag in flags:
            name, _, value = flag.lstrip("-").partition("=")
            if not value or name not in known + _DESCRIPTION * (kind != "llvm"):
                usable = " or ".join(f"-{option}=..." for option in known)
                raise ArgumentError(f"target option {flag!r} is not supported; use {usable}")
            options[name] = value
        self.attrs: Mapping[str, str] = types.MappingProxyType(options)

    def __reduce__(self) -> tuple[Any, ...]:
        return Target, (self._text,)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Target({self._text!r})"


TargetsLike: TypeAlias = str | Target | Iterable[str | Target] | Mapping[Any, str | Target]


@attrs.frozen
class Targets:
    """The target for each type of device. The CPU always has one."""

    by_type: Mapping[int, Target]
    default: Device
    """Where what is not marked runs: on the only target that was given, or else on the CPU."""

    @staticmethod
    def of(given: "TargetsLike | Targets") -> "Targets":
        if isinstance(given, Targets):
            return given
        many = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
        by_type: dict[int, Target] = {}
        for key in many:
            target = Target(given[key] if isinstance(given, Mapping) else key)
            if devices.device(key).device_type != target._device_type:
                raise ArgumentError(f"target {str(target)!r} is not one for {key!r}")
            if (other := by_type.setdefault(target._device_type, target)) is not target:
                raise ArgumentError(f"{other} and {target} are both targets for one type of device")
        default = Device(next(iter(by_type)) if len(by_type) == 1 else CPU)
        return Targets({CPU: Target("llvm")} | by_type, default)

    def __getitem__(self, on: Device) -> Target:
        if on.device_type not in self.by_type:
            name = devices.TYPE_NAMES.get(on.device_type)
            advice = f"; try target={['llvm', name]}" if name else ""
            raise ArgumentError(f"a part of the program is on {on}, which has no target{advice}")
        return self.by_type[on.device_type]

    def __str__(self) -> str:
        named = [t for code, t in self.by_type.items() if self.default.is_host or code != CPU]
        return " and ".join(repr(str(target)) for target in named)
