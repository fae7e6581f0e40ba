"""Generating object code on all cores, while the compiler goes on lowering.

llvmlite has one lock, so the other cores need processes. Each is a new Python that runs
`optimize.py` alone: it inherits no thread or lock, and imports nothing of the user's. Whoever needs
a job's code does the work that no worker has taken, so a worker that fails only costs time.
"""

import contextlib
import functools
import os
import pickle
import signal
import subprocess
import sys
import threading
import weakref
from collections import deque
from pathlib import Path
from typing import IO

import llvmlite

from relay_lite.graph_exec.backends.cpu import jit
from relay_lite.graph_exec.backends.cpu.processor import Processor
from relay_lite.graph_exec.backends.llvm_ir import optimize
from relay_lite.graph_exec.backends.llvm_ir.optimize import Effort
from relay_lite.runtime import forking
from relay_lite.runtime.threads import get_num_threads, unpinned, usable_cores

# LLVM gets through about a thousand characters of text in a millisecond.
_TEXT_FOR_A_WORKER = 40_000
"""The backlog that takes as long as starting a worker does."""
_TEXT_IN_FLIGHT = 25_000
"""What a worker is sent ahead, since the thread that feeds it waits its turn for the GIL."""
_MOST_WORKERS = 7  # One Python cannot lower kernels fast enough for more.
_IDLE_SECONDS = 2
_PATIENCE_SECONDS = 5.0
"""A worker may have been stopped, or Ctrl-C may have struck a thread just as it took a job."""
_START = (
    "import runpy, sys; sys.path += sys.argv[2:]; runpy.run_path(sys.argv[1], None, '__main__')"
)


class Job:
    """Text that is on its way to becoming object code. Dropping the job cancels it."""

    def __init__(
        self, source: str, processor: Processor, effort: Effort, needs_worker: bool = False
    ) -> None:
        """A worker starts once there is enough for it to do, or at once with `needs_worker`."""
        self.source, self.options = source, jit.options_for(source, processor, effort)
        self.here = functools.partial(jit.compile_object, source, processor, effort)
        self.code: bytes | None = None
        self.taken_by: _Queue | None = None
        """In a forked child this may be the parent's queue, which counts for nothing."""
        _queue.put(self, needs_worker)

    def result(self) -> bytes:
        return _queue.finish(self) if self.code is None else self.code


class _Queue:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting = deque[tuple[weakref.ref[Job], int]]()
        self._backlog = self._workers = 0
        self._expects_more = False
        self.inputs = weakref.WeakSet[IO[bytes]]()
        """The workers' standard inputs. A worker ends once no process has its input open."""
        # In an embedded or a frozen Python, the executable is some other program.
        is_python = Path(sys.executable or "").name.startswith("python")
        self._can_start = is_python and not getattr(sys, "frozen", False)

    def put(self, job: Job, needs_worker: bool) -> None:
        most = min(get_num_threads() - 1, _MOST_WORKERS) if self._can_start else 0
        with self._changed:
            self._waiting.append((weakref.ref(job), len(job.source)))
            self._backlog += len(job.source)
            self._expects_more = True
            wanted = min(max(self._backlog // _TEXT_FOR_A_WORKER, needs_worker), most)
            if self._workers < wanted and self._workers + 1 < usable_cores():
                with contextlib.suppress(RuntimeError), unpinned():  # There may be no thread.
                    threading.Thread(target=self._feed, name="relay_lite LLVM", daemon=True).start()
                    self._workers += 1
            self._changed.notify_all()

    def finish(self, wanted: Job) -> bytes:
        """Does jobs until this one is done, by this thread or by another."""
        while True:
            with self._changed:
                self._expects_more = False
                self._changed.notify_all()
                while wanted.code is None:
                    if job := self._take() if wanted.taken_by is self else wanted:
                        job.taken_by = self
                        break
                    if not self._changed.wait(_PATIENCE_SECONDS):
                        wanted.taken_by = None
                else:
                    return wanted.code
            code = None
            try:
                code = job.here()
            except Exception:
                if job is wanted:  # Another job's error is for whoever needs that one.
                    raise
            finally:
                self._settle(job, code)

    def _take(self) -> Job | None:
        while self._waiting:
            reference, size = self._waiting.popleft()
            self._backlog -= size
            if (job := reference()) and not job.taken_by and job.code is None:
                job.taken_by = self
                return job
        return None

    def _settle(self, job: Job, code: bytes | None) -> None:
        """With no code, the job is left to whoever needs it."""
        with self._changed:
            job.code, job.taken_by = job.code or code, None
            self._changed.notify_all()

    def _feed(self) -> None:
        """Keeps one worker busy, until there is no more for it to do."""
        sent = deque[Job]()
        # A program may have asked to die of a broken pipe, but not of this one.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
        try:
            with _started_worker() as worker:
                assert worker.stdin and worker.stdout
                self.inputs.add(worker.stdin)
                try:
                    while (job := self._next_for(sent)) or sent:
                        if job:
                            sent.append(job)
                            pickle.dump((job.source, tuple(job.options)), worker.stdin)
                            worker.stdin.flush()
                        else:
                            self._settle(sent[0], pickle.load(worker.stdout))
                            sent.popleft()
                finally:
                    worker.kill()
        except (OSError, EOFError, pickle.UnpicklingError):
            self._can_start = False
        finally:
            for job in sent:
                self._settle(job, None)
            with self._changed:
                self._workers -= 1
                self._changed.notify_all()

    def _next_for(self, sent: deque[Job]) -> Job | None:
        # At the end, a job that is sent ahead would leave the thread that waits for it idle.
        if sum(len(job.source) for job in sent) > _TEXT_IN_FLIGHT * self._expects_more:
            return None
        with self._changed:
            if not sent:
                self._changed.wait_for(
                    lambda: self._waiting or not self._expects_more, _IDLE_SECONDS
                )
            return self._take()


def _started_worker() -> subprocess.Popen[bytes]:
    """It has a session of its own, so that Ctrl-C reaches only the program."""
    packages = os.path.dirname(os.path.dirname(llvmlite.__file__))
    return subprocess.Popen(
        [sys.executable, "-S", "-P", "-c", _START, optimize.__file__, packages],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _start_afresh() -> None:
    """A forked child has neither the workers nor the threads that were waiting for them."""
    global _queue
    parents, _queue = _queue, _Queue()
    for pipe in parents.inputs:
        # Closing it would flush the parent's buffer, and wait for that buffer's lock.
        if not pipe.closed:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), pipe.fileno(), inheritable=False)


_queue = _Queue()
forking.on_fork(after_in_child=_start_afresh)
