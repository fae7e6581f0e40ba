"""Keeping the package usable in a forked child, which has only the thread that forked."""

import concurrent.futures.thread  # noqa: F401  (see `_prepare`)
import contextlib
import functools
import importlib._bootstrap
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from relay_lite._walk import resume_collector


def on_fork(**handlers: Callable[[], object]) -> None:
    """Takes what `os.register_at_fork` takes, and does nothing on a system that cannot fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**handlers)


class Lock:
    """A lock for `with` blocks, which is free in a forked child if another thread held it.

    That thread's work stops wherever it was, so a block should publish its result in one step.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holder: int | None = None
        _LOCKS.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()
        self._holder = threading.get_ident()

    def __exit__(self, *exception: object) -> None:
        self._holder = None
        self._lock.release()


_LOCKS = weakref.WeakSet[Lock]()


def _free_locks() -> None:
    for lock in _LOCKS:
        if lock._holder != threading.get_ident():
            lock._lock, lock._holder = threading.Lock(), None


_WAITED_FOR: list[contextlib.AbstractContextManager[Any]] = []
_PACKAGES = {
    *("relay_lite", "attr", "attrs", "llvmlite", "numpy", "platformdirs", "rich"),
    *("cuda", "google", "ml_dtypes", "onnx", "onnxscript", "pyopencl", "safetensors", "torch"),
    *sys.stdlib_module_names,
}
"""What we import on first use. The import of a user's own module may never end."""
_IMPORT_SYSTEM: Any = importlib._bootstrap


class _Fork(threading.local):
    held = contextlib.ExitStack()
    leaves_threads = False


_fork = _Fork()


def wait_for(lock: contextlib.AbstractContextManager[Any]) -> None:
    """Makes each fork take a lock first. That is for brief work which a child could not redo."""
    _WAITED_FOR.append(lock)


def _imports_elsewhere() -> list[str]:
    """The modules that other threads are importing, which a child would wait for forever."""
    return [
        name
        for name, reference in _IMPORT_SYSTEM._module_locks.copy().items()
        if name.partition(".")[0] in _PACKAGES
        and (lock := reference())
        and lock.owner not in (None, threading.get_ident())
    ]


def _prepare() -> None:
    """Waits until no other thread is within an import, or holds a lock that forks wait for.

    A module that registered fork handlers during the wait would get only the second of each pair.
    So ours call `wait_for` instead, and those of the standard library are imported above.
    """
    while True:
        _fork.held = contextlib.ExitStack()
        for lock in (locks := _WAITED_FOR.copy()):
            _fork.held.enter_context(lock)
        _fork.leaves_threads = len(sys._current_frames()) > 1
        if not (names := _imports_elsewhere()) and locks == _WAITED_FOR:
            return
        _fork.held.close()  # The import may need them.
        for name in names:
            _IMPORT_SYSTEM._lock_unlock_module(name)


def _free_library_locks() -> None:
    """Those that the standard library takes for us, and does not free in a child itself."""
    if not _fork.leaves_threads:
        return
    if "tempfile" in sys.modules:
        vars(sys.modules["tempfile"])["_once_lock"] = threading.Lock()
    if sys.version_info < (3, 12):  # Until then, a cached property has one for all instances.
        modules = [x for name, x in sys.modules.items() if x and name.startswith("relay_lite.")]
        classes = {x for module in modules for x in vars(module).values() if isinstance(x, type)}
        for member in (member for cls in classes for member in vars(cls).values()):
            if isinstance(member, functools.cached_property):
                vars(member)["lock"] = threading.RLock()


def _finish() -> None:
    _fork.held.close()


on_fork(before=_prepare, after_in_parent=_finish, after_in_child=_finish)
on_fork(after_in_child=_free_locks)
on_fork(after_in_child=_free_library_locks)
on_fork(after_in_child=resume_collector)
