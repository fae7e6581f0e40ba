"""Linux's control groups, which may give a process less than its machine has."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def folders(root: Path, controller: str) -> Iterator[tuple[Path, bool]]:
    """Each group around this process that may limit it, and whether it is of the first version."""
    mounts = list(_mounts(root, controller))
    for _, controllers, name in (line.split(":", 2) for line in lines(root / "proc/self/cgroup")):
        if controllers and controller not in controllers.split(","):
            continue
        group, is_v1 = PurePosixPath(name), bool(controllers)
        places = [
            (point, group.relative_to(top))
            for point, top, is_first_version in mounts
            if is_first_version == is_v1 and group.is_relative_to(top)
        ]
        # A sandbox may list no mount, and yet have the group in the usual place.
        usual = dict.fromkeys([controller, controllers] if is_v1 else [""])
        places = places or [(f"/sys/fs/cgroup/{each}", group.relative_to("/")) for each in usual]
        for point, own in places:
            for level in (own, *own.parents):
                yield root / point.lstrip("/") / level, is_v1


def _mounts(root: Path, controller: str) -> Iterator[tuple[str, str, bool]]:
    """The controller's mounts: each one's place, its top group, and whether it is cgroup v1."""
    for line in lines(root / "proc/self/mountinfo"):
        mount, _, system = line.partition(" - ")
        kind, options = system.partition(" ")[0], system.rpartition(" ")[2].split(",")
        if kind == "cgroup2" or (kind == "cgroup" and controller in options):
            top, point = map(_unescaped, mount.split(" ")[3:5])
            yield point, top, kind == "cgroup"


def _unescaped(path: str) -> str:
    """The table of mounts has spaces and backslashes in octal."""
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), path)


def lines(path: Path) -> list[str]:
    """The lines of a file, or none if the system does not have it."""
    try:
        return os.fsdecode(path.read_bytes()).splitlines()
    except OSError:
        return []
