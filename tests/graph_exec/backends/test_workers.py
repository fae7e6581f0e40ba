"""The processes that run LLVM beside the compiler."""

import subprocess
import sys
import time

import pytest

from relay_lite.errors import InternalError
from relay_lite.graph_exec.backends.cpu import jit, workers
from relay_lite.graph_exec.backends.cpu.processor import host
from relay_lite.graph_exec.backends.llvm_ir.optimize import Effort
from relay_lite.runtime.threads import set_num_threads
from tests.helpers import python

SOURCES = [f"define i64 @f{n}() #0 {{ ret i64 {n} }}" for n in range(4)]


@pytest.fixture(autouse=True)
def eager_queue(monkeypatch):
    """Any job starts a worker."""
    set_num_threads(2)
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    monkeypatch.setattr(workers, "_TEXT_FOR_A_WORKER", 1)
    monkeypatch.setattr(workers, "_queue", workers._Queue())


def here(source):
    return jit.compile_object(source, host())


def job_of(source):
    return workers.Job(source, host(), Effort.FULL)


def wait_until(condition):
    with workers._queue._changed:
        assert workers._queue._changed.wait_for(condition, 60)


def test_a_worker_gives_the_same_code_as_this_process():
    jobs = list(map(job_of, SOURCES))
    wait_until(lambda: all(job.code for job in jobs))
    assert [job.result() for job in jobs] == list(map(here, SOURCES))


@pytest.mark.parametrize("start", ["raise SystemExit", "open(0, 'rb').read(1); print('noise')"])
def test_a_worker_that_fails_only_costs_time(monkeypatch, start):
    monkeypatch.setattr(workers, "_START", start)
    jobs = list(map(job_of, SOURCES))
    wait_until(lambda: not workers._queue._can_start)
    assert [job.result() for job in jobs] == list(map(here, SOURCES))


def test_a_worker_that_never_answers_only_costs_time(monkeypatch):
    monkeypatch.setattr(workers, "_START", "open(0, 'rb').read()")
    monkeypatch.setattr(workers, "_PATIENCE_SECONDS", 0.01)
    job = job_of(SOURCES[0])
    while not job.taken_by:
        time.sleep(0.001)
    assert job.result() == here(SOURCES[0])
    for pipe in list(workers._queue.inputs):
        pipe.close()
    wait_until(lambda: not workers._queue._workers)
    assert job.code


def test_a_worker_ends_with_its_program_although_a_forked_child_lives_on():
    script = f"""
import os, select, time
from relay_lite.graph_exec.backends.cpu import workers
from relay_lite.graph_exec.backends.cpu.processor import host
workers.usable_cores = workers.get_num_threads = lambda: 2
ended, held = os.pipe()
real = workers.subprocess.Popen
workers.subprocess.Popen = lambda *args, **options: real(*args, pass_fds=[held], **options)
job = workers.Job({SOURCES[0]!r}, host(), workers.Effort.FULL, needs_worker=True)
while not job.code:
    time.sleep(0.001)
os.close(held)
if not os.fork():
    print(bool(select.select([ended], [], [], 30)[0]), flush=True)
os._exit(0)
"""
    assert python(script).split() == ["True"]


def test_a_program_that_would_die_of_a_broken_pipe_outlives_its_worker():
    script = f"""
import signal, time
from relay_lite.graph_exec.backends.cpu import workers
from relay_lite.graph_exec.backends.cpu.processor import host
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
workers.usable_cores = workers.get_num_threads = lambda: 2
workers._START, more_than_a_pipe_holds = "pass", " " * 2**21
job = workers.Job({SOURCES[0]!r} + more_than_a_pipe_holds, host(), workers.Effort.FULL)
while workers._queue._can_start:
    time.sleep(0.001)
print(bool(job.result()))
"""
    assert python(script).split() == ["True"]


def test_invalid_text_is_an_error_only_for_its_own_job():
    bad, good = job_of("define nonsense"), job_of(SOURCES[0])
    assert good.result() == here(SOURCES[0])
    with pytest.raises(InternalError, match="invalid LLVM"):
        bad.result()


def test_one_thread_means_no_worker(monkeypatch):
    set_num_threads(1)
    monkeypatch.setattr(subprocess, "Popen", pytest.fail)
    job = job_of(SOURCES[0])
    assert not workers._queue._workers and job.result() == here(SOURCES[0])


def test_a_script_needs_no_main_guard_and_may_fork_while_a_worker_has_its_job(tmp_path):
    (script := tmp_path / "script.py").write_text(f"""
import os, time
from relay_lite.graph_exec.backends.cpu import jit, workers
from relay_lite.graph_exec.backends.cpu.processor import host
print("started", flush=True)
workers._TEXT_FOR_A_WORKER, workers.usable_cores, workers.get_num_threads = 1, lambda: 2, lambda: 2
source = {SOURCES[0]!r}
here = lambda: jit.compile_object(source, host())
job = workers.Job(source, host(), workers.Effort.FULL)
while not (job.taken_by or job.code):
    time.sleep(0.001)
child = os.fork()
print(job.result() == here(), flush=True)
assert not child or os.wait()[1] == 0
""")
    done = subprocess.run([sys.executable, script], capture_output=True, timeout=120, check=True)
    assert done.stdout.split() == [b"started", b"True", b"True"]
