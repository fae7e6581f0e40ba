"""Instruments, which watch passes: `PassContext(instruments=[PassTimingInstrument()])`."""

import contextvars
import functools
import time
from collections.abc import Iterable, Iterator
from typing import Any

import attrs

from relay_lite.ir.module import IRModule
from relay_lite.transform.context import PassInfo, PassInstrument

__all__ = [
    "PassInstrument",
    "PassPrintingInstrument",
    "PassTimingInstrument",
    "PrintAfterAll",
    "PrintBeforeAll",
    "pass_instrument",
]


def pass_instrument(pi_cls: type | None = None) -> Any:
    """Makes a class that has any of the hooks of `PassInstrument` into a class of instruments."""
    if pi_cls is None:
        return pass_instrument
    if issubclass(pi_cls, PassInstrument):
        return pi_cls
    return functools.wraps(pi_cls, updated=())(type(pi_cls.__name__, (pi_cls, PassInstrument), {}))


@attrs.define
class _Timed:
    name: str
    start: float = attrs.Factory(time.perf_counter)
    seconds: float = 0
    parts: list["_Timed"] = attrs.Factory(list)

    def lines(self, whole: float, depth: int) -> Iterator[str]:
        """A line for each pass that ran within this one."""
        for part in self.parts:
            own = part.seconds - sum(inner.seconds for inner in part.parts)
            times = f"{part.seconds * 1e6:.0f}us [{own * 1e6:.0f}us]"
            yield "\t" * depth + f"{part.name}: {times} ({part.seconds / (whole or 1):.2%})"
            yield from part.lines(whole, depth + 1)


_RUNNING: contextvars.ContextVar[list[_Timed]] = contextvars.ContextVar("timed passes")


class PassTimingInstrument(PassInstrument):
    """Times every pass, from entering its context."""

    def enter_pass_ctx(self) -> None:
        _RUNNING.set([_Timed("")])

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        running = _RUNNING.get()
        running[-1].parts.append(timed := _Timed(info.name))
        running.append(timed)

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        timed = _RUNNING.get().pop()
        timed.seconds = time.perf_counter() - timed.start

    @staticmethod
    def render() -> str:
        """A line for each pass of the context that was last timed: its time, that time without the
        passes within it, and its share of the whole."""
        root = _RUNNING.get([_Timed("")])[0]
        whole = sum(part.seconds for part in root.parts)
        return "".join(f"{line}\n" for line in root.lines(whole, 0))


class PassPrintingInstrument(PassInstrument):
    """Prints the module before or after the passes of these names."""

    def __init__(
        self, print_before_pass_names: Iterable[str], print_after_pass_names: Iterable[str]
    ) -> None:
        self._before, self._after = set(print_before_pass_names), set(print_after_pass_names)

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        if info.name in self._before:
            _show("Before", info, mod)

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        if info.name in self._after:
            _show("After", info, mod)


class PrintBeforeAll(PassInstrument):
    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        _show("Before", info, mod)


class PrintAfterAll(PassInstrument):
    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        _show("After", info, mod)


def _show(moment: str, info: PassInfo, mod: IRModule) -> None:
    print(f"// {moment} {info.name}\n{mod}")
