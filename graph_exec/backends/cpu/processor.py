"""What a target means to LLVM, and to the schedules."""

import contextlib
import functools
import re
from pathlib import Path

import attrs
import llvmlite.binding as llvm

from relay_lite.errors import DeviceError, UnsupportedError
from relay_lite.graph_exec.loops.program import Machine
from relay_lite.runtime.target import Target

# The x86-64 psABI's levels: the features that each adds, and processors that reach it. LLVM aborts
# on some names that it does not know, so it is given only the level.
_X86_LEVELS = {
    "x86-64": ("", "generic core2"),
    "x86-64-v2": ("cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3", "nehalem sandybridge ivybridge"),
    "x86-64-v3": (
        "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave",
        "haswell core-avx2 broadwell skylake alderlake znver1 znver2 znver3",
    ),
    "x86-64-v4": (
        "avx512bw avx512cd avx512dq avx512f avx512vl",
        "skylake-avx512 cascadelake icelake-client icelake-server sapphirerapids znver4 znver5",
    ),
}
# All of these run the code of the first, which is Armv8-A with NEON.
_ARM_PROCESSORS = """generic cortex-a53 cortex-a55 cortex-a57 cortex-a72 cortex-a76 cortex-a78
    neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2"""
_LINUX = re.compile(r"(x86_64|aarch64)(-\w+)?-linux(-gnu|-musl)?")
_KIB = 1024


@attrs.frozen
class Processor:
    triple: str
    name: str
    features: frozenset[str]
    disabled: frozenset[str] = frozenset()
    """Features that processors of this name have, but a virtual machine has hidden."""
    cache_bytes: int = 0
    """A core's second-level cache, or 0 for what is usual with these features."""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_here(self) -> bool:
        """Whether this machine can run its code."""
        return self.triple == host().triple and self.features <= host().features

    def absence(self) -> DeviceError:
        missing = min(self.features - host().features, default="")
        lack = f"needs {missing}" if self.triple == host().triple else f"is for {self.triple}"
        return DeviceError(f"this machine cannot run code that {lack}; save it, or use export_c")

    @property
    def converts_float16(self) -> bool:
        return not self.is_x86 or "f16c" in self.features

    @property
    def machine(self) -> Machine:
        if not self.is_x86 or "avx512f" in self.features:
            return Machine(64 if self.is_x86 else 16, 32, self.cache_bytes or 1024 * _KIB)
        return Machine(32 if "avx" in self.features else 16, 16, self.cache_bytes or 512 * _KIB)

    @functools.cached_property
    def identity(self) -> str:
        return f"{self.triple} {self.name} {self.feature_string}"

    @property
    def feature_string(self) -> str:
        flags = [f"+{name}" for name in self.features] + [f"-{name}" for name in self.disabled]
        return ",".join(sorted(flags))


@functools.cache
def host() -> Processor:
    triple = llvm.get_process_triple()
    if not triple.startswith(("x86_64", "aarch64", "arm64")):
        raise UnsupportedError(f"can compile for x86-64 and AArch64, but this machine is {triple}")
    found = llvm.get_host_cpu_features()
    present = frozenset(name for name, is_on in found.items() if is_on)
    return Processor(
        triple, llvm.get_host_cpu_name(), present, frozenset(found) - present, _second_level_cache()
    )


def _second_level_cache() -> int:
    """As Linux reports it. A cluster's large one is shared, so a core counts on only a part."""
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        with contextlib.suppress(OSError, ValueError):
            if int((folder / "level").read_text()) == 2:
                kibibytes = int((folder / "size").read_text().strip().removesuffix("K"))
                return min(max(kibibytes, 256), 2048) * _KIB
    return 0


def baseline(triple: str) -> Processor:
    """The least of an architecture."""
    if triple.startswith("x86_64"):
        return Processor(triple, "x86-64", frozenset())
    return Processor(triple, "generic", frozenset({"fp-armv8", "neon"}))


def processor_for(target: Target) -> Processor:
    """It must be one whose code this machine can run, unless the target has an `-mtriple`."""
    triple = _triple(target.attrs.get("mtriple", host().triple))
    is_local = triple == host().triple
    name = target.attrs.get("mcpu", "native" if is_local else "generic")
    if is_local and name in ("native", host().name):
        return host()
    found = attrs.evolve(_named(triple, name), cache_bytes=host().cache_bytes * is_local)
    if not found.is_here and "mtriple" not in target.attrs:
        problem = f"-mcpu={name} needs {min(found.features - host().features)}"
        advice = f"to compile for another, add -mtriple={triple}"
        raise UnsupportedError(f"{problem}, which this machine lacks; {advice}")
    return found


def _triple(given: str) -> str:
    architecture, own = (
        t.replace("arm64", "aarch64").split("-")[0] for t in (given, host().triple)
    )
    if architecture == own and (_LINUX.fullmatch(given) or "linux" not in host().triple):
        return host().triple
    if given != host().triple and not _LINUX.fullmatch(given):
        known = "x86_64-linux-gnu and aarch64-linux-gnu"
        raise UnsupportedError(f"cannot compile for -mtriple={given}; there are {known}")
    return given if architecture == own else f"{architecture}-unknown-linux-gnu"


def _named(triple: str, name: str) -> Processor:
    least, features = baseline(triple), set[str]()
    if not least.is_x86 and name in _ARM_PROCESSORS.split():
        return least
    for level, (added, members) in _X86_LEVELS.items() if least.is_x86 else ():
        features.update(added.split())
        if name in (level, *members.split()):
            return Processor(triple, level, frozenset(features))
    known = ", ".join(_X86_LEVELS if least.is_x86 else _ARM_PROCESSORS.split())
    raise UnsupportedError(f"unknown processor -mcpu={name}; try one of native, {known}")
