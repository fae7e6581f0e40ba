"""Keeping the cache's folder within its limit, by dropping what has gone unused for longest.

Listing a large folder takes too long to do for each new file. So every writer adds to a *tally*, a
file that has one byte for each kilobyte in the folder, and lists the folder only when the tally
passes the limit. Appending is atomic, so writers need no lock.

A file's time says when it was last used. But changing the time of a file in a container's image
copies all of it, so a large file's time is that of an empty *stamp* beside it.
"""

import contextlib
import os
from pathlib import Path

TALLY = "tally"
_STAMP = ".used"
_LEAST_STAMPED_BYTES = 2**18
_UNIT = 1000
_REFILLED = 0.9
"""How full eviction leaves the folder, so that the next few files need none."""


def make_room(folder: Path, nbytes: int, limit: int) -> bool:
    """Whether a new file may be written. None may take half of what the disk has left."""
    disk, needed, most = os.statvfs(folder), _units(nbytes), limit // _UNIT
    if needed > most or (disk.f_blocks and 2 * nbytes > disk.f_bavail * disk.f_frsize):
        return False
    tally = os.open(folder / TALLY, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK, 0o600)
    try:
        os.write(tally, bytes(needed))
        # A new tally has not counted what was there before it.
        if not needed < os.fstat(tally).st_size <= most:
            os.ftruncate(tally, needed + _evict(folder, int(most * _REFILLED) - needed))
    finally:
        os.close(tally)
    return True


def note_use(path: Path, nbytes: int) -> None:
    with contextlib.suppress(OSError):  # The folder may be read-only.
        if nbytes < _LEAST_STAMPED_BYTES:
            os.utime(path)
        else:
            path.with_suffix(_STAMP).touch(0o600)


def _units(nbytes: int) -> int:
    return -(-nbytes // _UNIT)


def _evict(folder: Path, room: int) -> int:
    """Deletes the oldest files until the others fit, and gives their size."""
    files: dict[Path, os.stat_result] = {}
    for parent, _, names in os.walk(folder):  # The first release kept its entries in subfolders.
        for path in (Path(parent, name) for name in names if name != TALLY):
            with contextlib.suppress(FileNotFoundError):
                files[path] = path.lstat()

    def age(path: Path) -> tuple[int, int]:
        """A stamp is as old as its file, and goes just before it."""
        own = files[path]
        stamp = files.get(path.with_suffix(_STAMP), own)
        return max(own.st_mtime_ns, stamp.st_mtime_ns), own.st_size

    total = sum(_units(status.st_size) for status in files.values())
    for path in sorted(files, key=age):
        if total > room:
            path.unlink(missing_ok=True)
            total -= _units(files[path].st_size)
    return total
