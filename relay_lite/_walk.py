"""Walks over deep structures that use the heap, so that no program can overflow Python's stack."""

import contextlib
import gc
import threading
from collections.abc import Callable, Container, Generator, Hashable, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar, cast

Node = TypeVar("Node", bound=Hashable)
Result = TypeVar("Result")

Task: TypeAlias = Generator[Any, Any, Result]
"""A recursive function written as a generator: `value = yield subtask` is a recursive call."""


def post_order(
    root: Node, children: Callable[[Node], Iterable[Node]], skip: Container[Node] = ()
) -> Iterator[Node]:
    """Each node below `root` once, children first. Nodes in `skip` are not entered.

    A node's next child is asked for only after the one before it has been given out.
    """
    if root in skip:
        return
    seen = {root}
    stack = [(root, iter(children(root)))]
    while stack:
        node, remaining = stack[-1]
        for child in remaining:
            if child not in seen and child not in skip:
                seen.add(child)
                if below := children(child):
                    stack.append((child, iter(below)))
                    break
                yield child
        else:
            stack.pop()
            yield node


class TailCall:
    """What a task returns to be replaced by another, which then takes no more space."""

    __slots__ = ("task",)

    def __init__(self, task: Task[Any]) -> None:
        self.task = task


def run_task(task: Task[Result]) -> Result:
    """Runs `task` to its end."""
    callers: list[Task[Any]] = []
    value: Any = None
    while True:
        try:
            subtask = task.send(value)
        except StopIteration as stop:
            value = stop.value
            if type(value) is TailCall:
                task, value = value.task, None
            elif callers:
                task = callers.pop()
            else:
                return cast(Result, value)
        except BaseException:
            callers.clear()  # The traceback would keep them all alive.
            raise
        else:
            callers.append(task)
            task, value = subtask, None


def each(tasks: Iterable[Task[Result]]) -> Task[list[Result]]:
    """The results of `tasks`, run in order."""
    results = []
    for task in tasks:
        results.append((yield task))
    return results


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes many objects and keeps them all. The cycle collector would scan them
    again and again, at a cost that grows faster than the program."""
    if not gc.isenabled():  # Whoever paused it may resume it at any moment.
        yield
        return
    _PAUSING.add(thread := threading.get_ident())
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
        _PAUSING.discard(thread)


def resume_collector() -> None:
    """For a forked child, which lacks the other threads that would have resumed it."""
    if others := _PAUSING - {threading.get_ident()}:
        _PAUSING.difference_update(others)
        gc.enable()


_PAUSING: set[int] = set()
