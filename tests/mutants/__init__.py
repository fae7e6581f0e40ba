"""Mutants: bugs to put in a copy of the compiler, to measure what the seeded profile catches."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
SETS = {
    path.stem: tomllib.loads(path.read_text("utf-8"))["mutant"]
    for path in sorted(Path(__file__).parent.glob("*.toml"))
}
