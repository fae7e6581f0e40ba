"""Forked children, and systems that cannot fork."""

import contextlib
import os
import signal
import threading
import warnings

from relay_lite.ops.creation import Iota
from relay_lite.ops.declaration import Operator
from relay_lite.runtime import forking
from tests.helpers import python


def holds_in_a_child(check):
    with warnings.catch_warnings(action="ignore"):  # Python warns of forking with threads.
        child = os.fork()
    if not child:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


def test_a_lock_that_another_thread_holds_is_free_in_a_child():
    lock, is_held, has_forked = forking.Lock(), threading.Event(), threading.Event()

    def hold():
        with lock:
            is_held.set()
            has_forked.wait()

    def take():
        with lock:
            return True

    (holder := threading.Thread(target=hold)).start()
    is_held.wait()
    try:
        assert holds_in_a_child(take)
    finally:
        has_forked.set()
        holder.join()


def test_a_child_can_leave_a_block_that_it_was_forked_in():
    lock = forking.Lock()
    with contextlib.ExitStack() as block:
        block.enter_context(lock)

        def leave_and_take():
            block.close()
            with lock:
                return True

        assert holds_in_a_child(leave_and_take)


def test_a_property_that_another_thread_is_computing_can_be_read_in_a_child(monkeypatch):
    is_computing, has_forked = threading.Event(), threading.Event()
    symbols = vars(Operator)["symbols"]

    def slowly(op, compute=symbols.func):
        if not is_computing.is_set():
            is_computing.set()
            has_forked.wait()
        return compute(op)

    monkeypatch.setattr(symbols, "func", slowly)
    (other := threading.Thread(target=lambda: Iota(["m"]).symbols)).start()
    is_computing.wait()
    try:
        assert holds_in_a_child(lambda: Iota(["n"]).symbols == {"n"})
    finally:
        has_forked.set()
        other.join()


def test_a_child_forked_while_the_compiler_is_being_imported_can_compile():
    script = """
import os, signal, sys, threading, time
import relay_lite as relay
is_importing, complaints = threading.Event(), []
sys.unraisablehook = complaints.append

class Slow:
    def find_spec(self, name, *_):
        if name == "llvmlite":
            is_importing.set()
            time.sleep(0.1)

def negated():
    return relay.compile(-relay.var("x", "int32"))(5).item()

sys.meta_path.insert(0, Slow())
threading.Thread(target=negated).start()
is_importing.wait()
if not (child := os.fork()):
    signal.alarm(30)
    os._exit(-negated())
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), complaints)"""
    assert python(script) == "5 []"


def test_programs_run_where_there_is_no_fork():
    script = """
import concurrent.futures.thread, logging, os, random
del os.fork, os.register_at_fork
import relay_lite as relay
print(relay.compile(-relay.var("x", "int32"))(5).item())
"""
    assert python(script) == "-5"


def test_the_interpreter_runs_where_the_c_library_cannot_be_opened():
    script = """
import ctypes, numpy
ctypes.CDLL = None
import relay_lite as relay
print(relay.evaluate(-relay.const(5)).item())
"""
    assert python(script) == "-5"
