"""How many threads are started, and which cores they get."""

import os

import pytest

import relay_lite as relay
from relay_lite.runtime.threads import cgroup_limits, usable_cores
from tests.graph_exec.export.test_export import needs, output_of
from tests.helpers import python

with_two_cores = pytest.mark.skipif(
    not hasattr(os, "sched_getaffinity") or usable_cores() < 2, reason="pins to one core of several"
)


def mount(top, point, options):
    kind = "cgroup" if options else "cgroup2"
    return f"33 25 0:29 {top} {point} rw,nosuid shared:9 - {kind} cgroup rw{options}\n"


@pytest.mark.parametrize(
    ("groups", "mounts", "folder"),
    [
        ("4:cpu:/pod/a/b", mount("/pod/a", "/sys/fs/cgroup/cpu", ",cpu"), "sys/fs/cgroup/cpu/b"),
        ("4:cpu,cpuacct:/a", "", "sys/fs/cgroup/cpu,cpuacct/a"),
        ("4:cpu,cpuacct:/a/b", mount("/", "/my\\040groups", ",cpu,cpuacct"), "my groups/a"),
        (
            "4:cpu:/a",
            mount("/", "/x", ",cpuset") + mount("/b", "/y", ",cpu") + mount("/a", "/z", ",cpu"),
            "z",
        ),
        ("0::/pod/a", mount("/pod", "/sys/fs/cgroup/unified", ""), "sys/fs/cgroup/unified/a"),
    ],
)
def test_a_quota_is_found_wherever_its_group_is_mounted(groups, mounts, folder, tmp_path):
    files = {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts}
    for place, quota in (folder, 300), ("x/a", 100), ("y", 100):
        files[f"{place}/cpu.cfs_quota_us"] = f"{quota}\n"
        files[f"{place}/cpu.cfs_period_us"] = "100\n"
        files[f"{place}/cpu.max"] = f"{quota} 100\n"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cgroup_limits(tmp_path)) == [3]


@with_two_cores
def test_a_pinned_thread_starts_the_pool_of_the_whole_process_and_a_pinned_child_its_own():
    script = """
import os, threading
os.environ.pop("RELAY_LITE_NUM_THREADS", None)
import relay_lite as relay
cores, tasks = os.sched_getaffinity(0), lambda: set(map(int, os.listdir("/proc/self/task")))
def pinned():
    os.sched_setaffinity(0, {min(cores)})
    before = tasks()
    relay.compile(-relay.var("x", shape=(1,)))([1])
    print(relay.get_num_threads(), os.sched_getaffinity(0) == {min(cores)})
    print([os.sched_getaffinity(worker) == cores for worker in tasks() - before], flush=True)
(thread := threading.Thread(target=pinned)).start()
thread.join()
if not os.fork():
    os.sched_setaffinity(0, {min(cores)})
    print(relay.get_num_threads(), flush=True)
    os._exit(0)
os.wait()"""
    count = usable_cores()
    assert python(script).splitlines() == [f"{count} True", str([True] * (count - 1)), "1"]


@with_two_cores
@needs("cc")
def test_an_exported_model_starts_a_thread_for_each_core_that_the_process_may_use(tmp_path):
    relay.compile(-relay.var("x", shape=(1,))).export_c(tmp_path / "net.o")
    (tmp_path / "main.c").write_text(r"""
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include "net.h"
static char *name = "", *text;
static cpu_set_t all, one;
static int threads, pinned;
FILE *__wrap_fopen(const char *path, const char *mode) {
  if (*name && strstr(path, name)) return fmemopen(text, strlen(text), "r");
  return strstr(path, "period") ? fmemopen("100\n", 4, "r") : NULL;
}
static int is_pinned(void) {
  cpu_set_t own;
  return sched_getaffinity(0, sizeof own, &own), !CPU_EQUAL(&own, &all);
}
int __real_pthread_create(pthread_t *, void *, void *(*)(void *), void *);
int __wrap_pthread_create(pthread_t *thread, void *options, void *(*run)(void *), void *arg) {
  return threads++, pinned += is_pinned(), __real_pthread_create(thread, options, run, arg);
}
static void count(char *file, char *contents) {
  name = file, text = contents, threads = 1, pinned = 0;
  net_free(net_new(0));
  printf("%d,%d,%d ", threads, pinned, is_pinned());
}
static void *on_one_core(void *unused) {
  return sched_setaffinity(0, sizeof one, &one), count("", ""), NULL;
}
int main(void) {
  pthread_t other;
  sched_getaffinity(0, sizeof all, &all), CPU_SET(sched_getcpu(), &one);
  count("cpu.max", "max 100\n"), count("cpu.max", "101 100\n"), count("cpu.max", "100 100\n");
  count("quota", "-1\n"), count("quota", "50\n");
  pthread_create(&other, NULL, on_one_core, NULL), pthread_join(other, NULL);
  on_one_core(NULL);
}""")
    sources, mocks = (tmp_path / "main.c", tmp_path / "net.o"), "--wrap=fopen,--wrap=pthread_create"
    output_of("cc", *sources, f"-Wl,{mocks}", "-lm", "-lpthread", "-o", tmp_path / "main")
    n = len(os.sched_getaffinity(0))
    expected = f"{n},0,0 2,0,0 1,0,0 {n},0,0 1,0,0 {n},0,1 1,0,1 "
    assert output_of(tmp_path / "main").decode() == expected
