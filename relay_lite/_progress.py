"""A progress bar on the terminal, for an import or a compile that lasts more than a second."""

import contextlib
import os
import sys
import threading
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, TextIO, TypeVar

import attrs

from relay_lite._visible import visible
from relay_lite.runtime import forking

if TYPE_CHECKING:
    from rich.progress import Progress

_T = TypeVar("_T")
_PATIENCE_SECONDS, _REDRAW_SECONDS = 1.0, 0.1


@attrs.define(eq=False)
class _Stage:
    label: str
    total: int
    done: int = 0


def _new_bar(terminal: TextIO) -> "Progress":
    """Imports rich, which short work should not wait for."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    bar = Progress(
        TextColumn("relay_lite: {task.description}", markup=False),
        MofNCompleteColumn(),
        BarColumn(),
        console=Console(file=terminal, force_terminal=True, force_jupyter=False),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("")
    return bar


class _Job(threading.Thread):
    """Draws the stages of one thread. It is a thread itself, since one item can take seconds."""

    drawing: "_Job | None" = None
    """The one job that has the terminal's line, among those of all threads."""
    lock = forking.Lock()

    def __init__(self) -> None:
        super().__init__(name="relay_lite progress", daemon=True)
        self.stages: list[_Stage] = []
        self.finished, self.terminal = threading.Event(), sys.stderr

    def run(self) -> None:
        if self.finished.wait(_PATIENCE_SECONDS):
            return
        bar = _new_bar(self.terminal)
        # An OSError or a ValueError means that the terminal has gone.
        while not self.finished.wait(_REDRAW_SECONDS):
            with _Job.lock, contextlib.suppress(OSError, ValueError):
                if (stages := self.stages[:]) and _Job.drawing in (None, self):
                    _Job.drawing, (task,) = self, bar.tasks
                    shown = next((each for each in stages if each.total > 1), stages[-1])
                    task.description = visible(shown.label)
                    task.completed, task.total = shown.done, shown.total
                    bar.start()
                    bar.refresh()
        with _Job.lock, contextlib.suppress(OSError, ValueError):
            if _Job.drawing is self:
                _Job.drawing = None
                bar.stop()


def _free_the_line() -> None:
    """A forked child has none of the threads that draw."""
    _Job.drawing = None


forking.on_fork(after_in_child=_free_the_line)
forking.wait_for(_Job.lock)  # A thread that is drawing holds the stream's own lock too.


class _Current(threading.local):
    job: _Job | None = None


_current = _Current()


def _is_wanted() -> bool:
    try:
        is_terminal = sys.stderr.isatty()
    except (AttributeError, ValueError):  # There is no stream, or it is closed.
        return False
    is_off = os.environ.get("RELAY_LITE_PROGRESS") == "0" or os.environ.get("TERM") == "dumb"
    return is_terminal and not is_off


@contextlib.contextmanager
def stage(label: str, total: int = 1) -> Iterator[_Stage]:
    """Marks a part of the work. Stages nest, and the wait counts from the start of the outermost.

    The bar shows the outermost stage that has several items, or else the innermost.
    """
    own, job = _Stage(label, total), _current.job
    with contextlib.ExitStack() as cleanup:
        if job is None and _is_wanted():
            job = _Job()
            with contextlib.suppress(RuntimeError):  # With no thread to spare, there is no line.
                job.start()
                cleanup.callback(job.join)
            cleanup.callback(job.finished.set)
            cleanup.callback(setattr, _current, "job", None)
            _current.job = job
        if job is not None:
            job.stages.append(own)
            cleanup.callback(job.stages.remove, own)
        yield own


def tracked(items: Collection[_T], label: str) -> Iterator[_T]:
    """Iterates over `items` within a stage that counts them."""
    with stage(label, len(items)) as own:
        for item in items:
            yield item
            own.done += 1
