"""Keeping the cache's folder within its limit, by dropping what has gone unused for longest.

Listing a large folder takes too long to do for each new file. So every writer adds to a *tally*, a
file that has one byte for each kilobyte in the folder, and lists the folder only when the tally
passes the limit. Appending is atomic, so writers need no lock.
"""

import contextlib
import os
from pathlib import Path

TALLY = "tally"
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


def _units(nbytes: int) -> int:
    return -(-nbytes // _UNIT)


def _evict(folder: Path, room: int) -> int:
    """Deletes the oldest files until the others fit, and gives their size."""
    files = []
    for parent, _, names in os.walk(folder):  # The first release kept its entries in subfolders.
        for path in (Path(parent, name) for name in names if name != TALLY):
            with contextlib.suppress(FileNotFoundError):
                files.append(((status := path.lstat()).st_mtime_ns, _units(status.st_size), path))
    total = sum(size for _, size, _ in files)
    for _, size, path in sorted(files):
        if total > room:
            path.unlink(missing_ok=True)
            total -= size
    return total
