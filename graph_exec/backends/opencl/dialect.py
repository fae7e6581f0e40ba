"""The definitions that kernels are built with, which make up for what a device lacks."""

from importlib import resources

import attrs

OFFSET_UNIT = 8
"""Offsets count this many bytes and have 32 bits, since a kernel's arguments must be small."""

_OWN_QUOTIENTS = """\
#define f32_div(a, b) (a / b)
#define f32_sqrt sqrt"""
_WIDE_QUOTIENTS = """\
#define f32_div(a, b) f64_to_float(f64_div(f64_of_float(a), f64_of_float(b)))
#define f32_sqrt(x) f64_to_float(f64_sqrt(f64_of_float(x)))"""


@attrs.frozen
class Dialect:
    """What one device can do. Kernels give the same results in every dialect."""

    most_workers: int = 256
    """The size of the largest work-group, which is a power of two."""
    has_float64: bool = True
    rounds_quotients: bool = True
    """Whether its float32 quotients and square roots are correctly rounded."""

    def source(self, kernels: str) -> str:
        parts = [_file("preamble.cl"), f"#define MOST_WORKERS {self.most_workers}"]
        parts.append(_OWN_QUOTIENTS if self.rounds_quotients else _WIDE_QUOTIENTS)
        if "f64" in kernels or ("f32_" in kernels and not self.rounds_quotients):
            parts.append(_file("float64.cl" if self.has_float64 else "soft_float64.cl"))
        return "\n".join([*parts, kernels])


def _file(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
