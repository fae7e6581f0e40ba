"""The processes that run LLVM beside the compiler."""

import subprocess
import sys

import pytest

from relay_lite.errors import InternalError
from relay_lite.graph_exec.backends.cpu import jit, workers
from relay_lite.graph_exec.backends.cpu.processor import host
from relay_lite.graph_exec.backends.llvm_ir.optimize import Effort
from relay_lite.runtime.threads import set_num_threads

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
