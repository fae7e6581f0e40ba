"""The extensions of each instruction set, as LLVM spells them, and the processors with them."""

from relay_lite.errors import UnsupportedError, suggestion


def _by_name(table: dict[str, str]) -> dict[str, list[str]]:
    return {name: value.split() for names, value in table.items() for name in names.split()}


# Each key lists the x86-64 extensions that those in its value build on.
_X86_BUILT_ON = {
    "": """adx aes bmi bmi2 crc32 cx16 gfni lzcnt movbe pclmul popcnt prfchw rdrnd rdseed sahf sha
        sse3 xsave""",
    "sse3": "sse4a ssse3",
    "ssse3": "sse4.1",
    "sse4.1": "sse4.2",
    "sse4.2": "avx",
    "avx": "avx2 f16c fma vpclmulqdq",
    "avx sse4a": "fma4",
    "fma4": "xop",
    "avx2": "avxifma avxneconvert avxvnni avxvnniint8 avxvnniint16 vaes",
    "avx2 f16c fma": "avx512f",
    "avx512f": """avx512bw avx512cd avx512dq avx512ifma avx512vl avx512vnni avx512vp2intersect
        avx512vpopcntdq""",
    "avx512bw": "avx512bf16 avx512bitalg avx512fp16 avx512vbmi avx512vbmi2",
    "avx512bf16 avx512cd avx512dq avx512fp16 avx512vl avx512vnni": "avx10.1",
    "avx10.1": "avx10.2",
    "xsave": "amx-tile",
    "amx-tile": "amx-bf16 amx-fp16 amx-int8",
}
X86 = {name: bases.split() for bases, names in _X86_BUILT_ON.items() for name in names.split()}
X86_BASE = ("64bit", "cmov", "cx8", "fxsr", "mmx", "sse", "sse2")

# The x86-64 psABI's levels, each with the extensions that it adds to the one before.
X86_LEVELS = {
    "x86-64": "",
    "x86-64-v2": "cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3",
    "x86-64-v3": "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave",
    "x86-64-v4": "avx512bw avx512cd avx512dq avx512f avx512vl",
}
# Each processor has a level, and may have further arithmetic that a kernel can use.
_X86_PROCESSORS = {
    "generic core2": "x86-64",
    "nehalem sandybridge ivybridge": "x86-64-v2",
    "haswell core-avx2 broadwell skylake znver1 znver2 znver3": "x86-64-v3",
    "alderlake": "x86-64-v3 avxvnni",
    "skylake-avx512": "x86-64-v4",
    "cascadelake icelake-client icelake-server": "x86-64-v4 avx512vnni",
    "znver4": "x86-64-v4 avx512vnni avx512bf16",
    "sapphirerapids znver5": "x86-64-v4 avx512vnni avx512bf16 avxvnni",
}
X86_PROCESSORS = _by_name(_X86_PROCESSORS) | {level: [level] for level in X86_LEVELS}

# Each AArch64 extension or version brings this arithmetic. Kernels have no use for the rest of it.
ARM = _by_name(
    {
        "aes crc crypto lse rcpc rdm sha2 sha3 v8.1a v8.2a v8.3a": "",
        "dotprod v8.4a v8.5a v9a": "dotprod",
        "fullfp16 fp16fml sve sve2": "fullfp16",
        "bf16 sme sme2": "bf16",
        "i8mm": "i8mm",
        "v8.6a v8.7a v8.8a v8.9a v9.1a v9.2a v9.3a v9.4a": "dotprod bf16 i8mm",
    }
)
ARM_BASE = ("fp-armv8", "neon", "v8a")
ARM_PROCESSORS = _by_name(
    {
        "generic cortex-a53 cortex-a57 cortex-a72": "generic",
        "cortex-a55 cortex-a76 cortex-a78 neoverse-n1": "generic dotprod fullfp16",
        "neoverse-n2 neoverse-v1 neoverse-v2": "generic dotprod fullfp16 bf16 i8mm",
    }
)


def x86_closure(name: str) -> set[str]:
    """An extension, and all that a processor with it has."""
    return {name}.union(*map(x86_closure, X86[name]))


def changes(flags: list[str], is_x86: bool) -> dict[str, bool]:
    """Whether each extension that `-mattr` affects is on. Later flags override earlier ones."""
    known, base = (list(X86), X86_BASE) if is_x86 else (list(ARM), ARM_BASE)
    architecture, found = "x86-64" if is_x86 else "AArch64", dict[str, bool]()
    for flag in filter(None, flags):
        name, is_removed = flag.lstrip("+-"), flag.startswith("-")
        if name in base:
            if is_removed:
                raise UnsupportedError(f"cannot honour -mattr={flag}: all {architecture} has it")
        elif name not in known:
            hint = suggestion(name, [*known, *base])
            raise UnsupportedError(f"-mattr={flag} names no known {architecture} extension{hint}")
        elif is_x86 and is_removed:
            found |= {other: False for other in X86 if name in x86_closure(other)}
        elif is_x86:
            found |= dict.fromkeys(x86_closure(name), True)
        else:
            found |= {name: False} if is_removed else dict.fromkeys(ARM[name], True)
    return found
