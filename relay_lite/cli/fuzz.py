"""`relay-lite fuzz`: check random programs for a while, and save those that fail."""

import argparse
import collections
import contextlib
import itertools
import math
import multiprocessing
import os
import secrets
import signal
import sys
import time
from collections.abc import Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import TYPE_CHECKING

from relay_lite.cli.console import say
from relay_lite.errors import ArgumentError, InternalError
from relay_lite.runtime import devices
from relay_lite.runtime.threads import MAX_THREADS, get_num_threads

if TYPE_CHECKING:
    from relay_lite.testing.fuzz import Report

_DISAGREES = 1
_COLUMNS, _CELL = 3, 31


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--minutes", type=float, help="how long to go on (default: 1, or no limit with --programs)")
    add("--programs", type=int, help="stop after drawing this many")
    add("--seed", type=int, help="default: a new one, which is printed")
    add("--start", type=int, default=0, help="the number of the first program (default: 0)")
    add("--jobs", type=int, help="processes (default: one for each core)")
    add("--device", help="opencl or cuda: run graphs on that, and split between it and the CPU")
    add("--size", type=int, default=8, help="of programs, in steps that build them (default: 8)")
    add("--quick", action="store_true", help="compile each program one way, not every way")
    add("--vm", action="store_true", help="check only the VM, on programs in the whole language")
    add(
        "-o",
        "--output",
        default="fuzz-failures",
        metavar="FOLDER",
        help="for reproducers (default: %(default)s)",
    )


def main(options: argparse.Namespace) -> int:
    """Check the compiler on random programs.

    Holds every pass and executor to the interpreter. Exits 1 if any disagrees.
    """
    for name in ("minutes", "programs", "jobs", "size"):
        if (value := getattr(options, name)) is not None and not value > 0:
            raise ArgumentError(f"--{name} must be more than 0")
    if options.start < 0 or (options.jobs or 0) > MAX_THREADS:
        raise ArgumentError(f"--start must not be negative, nor --jobs more than {MAX_THREADS}")
    folder = Path(options.output)
    nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise ArgumentError(f"--output {folder}: {nearest} is not a folder that can be written to")
    if options.device is not None:
        options.device = devices.device(options.device)
        if options.device.is_host:
            raise ArgumentError("--device is for an accelerator; without it, the CPU is checked")
        devices.queue_of(options.device)
    seed = secrets.randbelow(10**6) if options.seed is None else options.seed
    say(f"seed {seed}")
    flags = (
        f" --size {options.size}"
        + " --quick" * options.quick
        + " --vm" * options.vm
        + f" --device '{options.device}'" * bool(options.device)
    )
    tally = _Tally(seed, folder, flags)
    with (
        contextlib.suppress(KeyboardInterrupt),
        contextlib.closing(_reports(seed, options)) as reports,
    ):
        for report in reports:
            tally.add(report)
    say("\n".join(tally.summary()))
    return _DISAGREES if tally.failures else 0


def _reports(seed: int, options: argparse.Namespace) -> Generator["Report", None, None]:
    from relay_lite.testing.agreement import SHRINK_SECONDS
    from relay_lite.testing.fuzz import Campaign

    campaign = Campaign(seed, not options.quick, options.device, options.size, options.vm)
    deadline = time.monotonic() + 60 * (options.minutes or (math.inf if options.programs else 1))
    numbers = itertools.islice(itertools.count(options.start), options.programs)
    jobs = options.jobs or get_num_threads()
    running: dict[Future[Report], int] = {}
    # Ctrl-C reaches the workers too, but it is for this process to end them.
    setup = signal.signal, (signal.SIGINT, signal.SIG_IGN)
    workers = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), *setup)
    try:
        while True:
            vacancies = jobs + 1 - len(running) if time.monotonic() < deadline else 0
            for number in itertools.islice(numbers, vacancies):
                running[workers.submit(campaign.examine, number, SHRINK_SECONDS)] = number
            if not running:
                return
            for done in wait(running, return_when=FIRST_COMPLETED).done:
                if (problem := done.exception()) is not None:
                    is_anyones = isinstance(problem, BrokenProcessPool)
                    suspects = sorted(running.values()) if is_anyones else [running[done]]
                    raise InternalError(f"could not check program {suspects}: {problem!r}")
                del running[done]
                yield done.result()
    finally:
        for worker in multiprocessing.active_children() if running else ():
            worker.kill()
        workers.shutdown()


class _Tally:
    def __init__(self, seed: int, folder: Path, flags: str) -> None:
        self.seed, self.folder, self.flags = seed, folder, flags
        self.programs = self.compiled = self.discarded = self.failures = 0
        self.counts: collections.Counter[str] = collections.Counter()
        self.started = self.shown = time.monotonic()
        self.is_live = sys.stderr.isatty()

    def add(self, report: "Report") -> None:
        if report.is_inconclusive:
            self.discarded += 1
        else:
            self.programs += 1
            self.counts.update(report.exercised)
        outcome = report.outcome
        if isinstance(outcome, Exception):
            self.failures += 1
            path = self.folder / f"{self.seed}-{report.number}.rly"
            self.show("")
            say(f"{path}: {outcome.finding}")
            again = f"relay-lite fuzz --seed {self.seed} --start {report.number} --programs 1"
            self.folder.mkdir(parents=True, exist_ok=True)
            outcome.case.save(path, f"{outcome.finding}\nShrunk from: {again}{self.flags}")
        elif not report.is_inconclusive:
            self.compiled += len(outcome.executors) > 1
        if time.monotonic() - self.shown > (0.2 if self.is_live else 10):
            self.shown = time.monotonic()
            self.show(self.progress())

    def show(self, line: str) -> None:
        """On a terminal, the line takes the place of the one before."""
        if self.is_live or line:
            text = f"\r\x1b[K{line}" if self.is_live else f"{line}\n"
            print(text, end="", file=sys.stderr, flush=True)

    def progress(self) -> str:
        minutes, seconds = divmod(int(time.monotonic() - self.started), 60)
        counts = f"{self.programs:,} programs, {self.compiled:,} compiled"
        counts += f", {self.discarded:,} more discarded"
        return f"{minutes}:{seconds:02} {counts}, {self.failures:,} disagreement(s)"

    def summary(self) -> Iterable[str]:
        from relay_lite.testing.coverage import EVERYTHING

        self.show("")
        for heading, names in EVERYTHING.items():
            reached = sum(name in self.counts for name in names)
            yield f"\nCoverage of {heading}: {reached} of {len(names)}, by programs that have each"
            cells = [f"  {name:<22}{self.counts[name]:>7,}".ljust(_CELL) for name in names]
            rows = -(-len(cells) // _COLUMNS)
            yield from ("".join(cells[row::rows]).rstrip() for row in range(rows))
        yield "\nA program is discarded if nothing disagrees, but too much is left undecided."
        yield self.progress()
