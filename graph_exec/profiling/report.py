"""A profile, as a table and as a trace."""

import itertools
import json
import os
from collections.abc import Sequence

import attrs

from relay_lite._visible import visible
from relay_lite.errors import ArgumentError
from relay_lite.graph_exec.profiling.peaks import Peaks
from relay_lite.runtime.devices import Device
from relay_lite.runtime.files import replacing

_HEADINGS = "#", "ms", "share", "GFLOP/s", "of peak", "GB/s", "of peak", "kernel", "layers"
_SIDES = ">>>>>>><<"
_WIDEST = 44


@attrs.frozen
class KernelProfile:
    """One step of a run: a kernel, a copy between devices, or a call of Python."""

    name: str
    layers: tuple[str, ...]
    """The ONNX nodes, or the places in the source, that it came from."""
    device: Device
    launches: int
    """How often a run does it. The figures that follow are for all of those together."""
    seconds: float
    """The median over the runs."""
    flops: int
    nbytes: int

    @property
    def gflops(self) -> float:
        return self.flops / self.seconds / 1e9

    @property
    def gbps(self) -> float:
        return self.nbytes / self.seconds / 1e9


@attrs.frozen(repr=False)
class Profile:
    """Printing it gives a table, with the slowest kernel first."""

    kernels: Sequence[KernelProfile]
    """In the order that they run."""
    runs: int
    threads: int
    peaks: Peaks
    """The CPU's, on that many threads."""

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    def table(self, top: int | None = None) -> str:
        if top is not None and top < 1:
            raise ArgumentError(f"top must be at least 1, not {top}")
        ranked = sorted(enumerate(self.kernels), key=lambda pair: -pair[1].seconds)
        rows = [_HEADINGS, *(self._row(number, kernel) for number, kernel in ranked[:top])]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        line = "  ".join(f"{{:{side}{n}}}" for side, n in zip(_SIDES, widths, strict=True))
        lines = [line.format(*row).rstrip() for row in rows]
        if rest := ranked[len(rows) - 1 :]:
            lines.append(f"and {len(rest)} more, in {1e3 * sum(k.seconds for _, k in rest):.3f} ms")
        total = f"{1e3 * self.seconds:.3f} ms in {len(self.kernels)} kernel(s)"
        method = f"each the median of {self.runs} runs on {self.threads} thread(s)"
        peaks = f"{self.peaks.gflops:.0f} GFLOP/s in float32, and {self.peaks.gbps:.0f} GB/s"
        lines += f"{total}, {method}", f"The CPU's measured peaks: {peaks} from memory"
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.table()

    def _row(self, number: int, kernel: KernelProfile) -> tuple[str, ...]:
        def rate(value: float, peak: float) -> tuple[str, str]:
            return f"{value:.1f}", f"{value / peak:.0%}" if kernel.device.is_host else "-"

        return (
            str(number),
            f"{1e3 * kernel.seconds:.3f}",
            f"{kernel.seconds / self.seconds:.1%}",
            *rate(kernel.gflops, self.peaks.gflops),
            *rate(kernel.gbps, self.peaks.gbps),
            f"{kernel.launches:,} x " * (kernel.launches > 1)
            + _shortened(visible(kernel.name))
            + f" on {kernel.device}" * (not kernel.device.is_host),
            _listed(kernel.layers),
        )

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes Chrome's trace event format, with a track for each device."""
        tracks = list(dict.fromkeys(kernel.device for kernel in self.kernels))
        starts = itertools.accumulate((kernel.seconds for kernel in self.kernels), initial=0.0)
        events: list[dict[str, object]] = [
            {"ph": "M", "name": "thread_name", "pid": 0, "tid": n, "args": {"name": str(device)}}
            for n, device in enumerate(tracks)
        ]
        events += (
            {
                "ph": "X",
                "name": kernel.name,
                "pid": 0,
                "tid": tracks.index(kernel.device),
                "ts": 1e6 * start,
                "dur": 1e6 * kernel.seconds,
                "args": {"layers": kernel.layers, "GFLOP/s": kernel.gflops, "GB/s": kernel.gbps},
            }
            for kernel, start in zip(self.kernels, starts, strict=False)
        )
        with replacing(path) as file:
            file.write(json.dumps({"traceEvents": events}).encode())


def _shortened(text: str) -> str:
    return text if len(text) <= _WIDEST else f"{text[: _WIDEST - 3]}..."


def _listed(layers: Sequence[str]) -> str:
    return visible("".join(layers[:1])) + f", and {len(layers) - 1} more" * (len(layers) > 1)
