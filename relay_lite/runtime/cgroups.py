"""Linux's control groups, which may give a process less than its machine has."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def folders(root: Path, controller: str) -> Iterator[tuple[Path, bool]]:
    """Each group around this process that may limit it, and whether it is of the first version."""
    for _, controllers, group in (line.split(":", 2) for line in lines(root / "proc/self/cgroup")):
        if controllers and controller not in controllers.split(","):
            continue
        mount = root / "sys/fs/cgroup" / (controller if controllers else "")
        # A container may see its own group as the mount's root, so each level is tried.
        for level in (own := PurePosixPath(group.lstrip("/")), *own.parents):
            yield mount / level, bool(controllers)


def lines(path: Path) -> list[str]:
    """Of a file that the system may not have."""
    try:
        return os.fsdecode(path.read_bytes()).splitlines()
    except OSError:
        return []
