"""Runs the seeded profile on each mutant in turn: `python -m tests.mutants [SET or NAME]...`"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.mutants import ROOT, SETS

PARTS = ["relay_lite", "interpreter", "graph_exec", "prelude", "tests"]
PROFILE = [sys.executable, "-m", "pytest", "-xqm", "", "tests/testing/test_profile.py"]
SECONDS = 900
FAILED = 1  # pytest's other codes mean that the tests did not run.


def finding(mutant):
    """What the profile says of a copy of the source with this mutant, or None if it passes."""
    with tempfile.TemporaryDirectory() as folder:
        for part in PARTS:
            shutil.copytree(ROOT / part, Path(folder, part), symlinks=True)
        shutil.copy(ROOT / "pyproject.toml", folder)
        path = Path(folder, mutant["file"])
        source = path.read_text("utf-8")
        assert source.count(mutant["old"]) == 1, f"{mutant['name']} no longer fits the source"
        path.write_text(source.replace(mutant["old"], mutant["new"]), "utf-8")
        with subprocess.Popen(
            PROFILE,
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            process_group=0,
        ) as run:
            try:
                output = run.communicate(timeout=SECONDS)[0]
            except subprocess.TimeoutExpired:
                os.killpg(run.pid, signal.SIGKILL)
                return "the profile does not end"
    if run.returncode > FAILED:
        raise RuntimeError(f"the profile could not run with {mutant['name']}:\n{output}")
    if not run.returncode:
        return None
    blamed = re.search(r"Disagreement: (.*?) is at fault", output)
    return blamed[1] if blamed else "a crash" if run.returncode < 0 else "an error"


def try_mutant(mutant):
    start, found = time.monotonic(), finding(mutant)
    verdict = f"caught: {found}" if found else "MISSED"
    print(
        f"{mutant['area']:8} {mutant['name']:48} {time.monotonic() - start:4.0f} s  {verdict}",
        flush=True,
    )
    return found is not None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="default: all the sets")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    rates = []
    for name, mutants in SETS.items():
        chosen = [p for p in mutants if not options.only or {name, p["name"]} & {*options.only}]
        with ThreadPoolExecutor(options.jobs) as workers:
            caught = sum(workers.map(try_mutant, chosen))
        if chosen:
            rates.append(caught / len(chosen))
            print(f"{name}: {caught} of {len(chosen)} caught ({rates[-1]:.0%})", flush=True)
    if not rates:
        parser.error(f"there is no such set or mutant; the sets are {', '.join(SETS)}")
    return int(min(rates) < 0.9)


if __name__ == "__main__":
    sys.exit(main())
