"""Fetching the models and samples that a script names."""

import contextlib
import http.client
import os
import shutil
import urllib.error
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import platformdirs

from relay_lite.errors import ArgumentError, MissingFileError
from relay_lite.runtime.files import as_path, replacing

__all__ = ["download", "download_testdata"]

_SILENT_SECONDS = 60


def download(
    url: str,
    path: str | os.PathLike[str],
    overwrite: bool = False,
    size_compare: bool = False,
    verbose: int = 1,
    retries: int = 3,
) -> None:
    """Fetches `url`, unless `path` is there already. The file appears whole or not at all.

    With `size_compare`, one whose size is not the server's is fetched again. `verbose` is there for
    Relay's callers; nothing is printed.
    """
    target = as_path(path)
    is_kept = target.is_file() and not overwrite
    if is_kept and not size_compare:
        return
    for attempts_left in reversed(range(max(retries, 1))):
        try:
            with urllib.request.urlopen(url, timeout=_SILENT_SECONDS) as response:
                size = response.headers.get("Content-Length")
                if not (is_kept and size in (None, str(target.stat().st_size))):
                    _save(response, size, target)
            return
        except ValueError as problem:
            raise ArgumentError(f"cannot download {url}: {problem}") from None
        except (OSError, http.client.HTTPException) as problem:
            is_final = False
            if isinstance(problem, urllib.error.HTTPError):
                problem.close()
                is_final = problem.code < http.HTTPStatus.INTERNAL_SERVER_ERROR
            if is_final or not attempts_left:
                raise MissingFileError(f"cannot download {url} to {target}: {problem}") from None


def _save(response: Any, size: str | None, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as file:
        shutil.copyfileobj(response, file)
        if size is not None and file.tell() < int(size):
            raise http.client.HTTPException(f"only {file.tell()} of {size} bytes came")


def download_testdata(
    url: str, relpath: str, module: str | Sequence[str] | None = None, overwrite: bool = False
) -> str:
    """The path of a download that is kept in the user's cache, in the folders `module`."""
    cache = os.environ.get("RELAY_LITE_CACHE_DIR") or platformdirs.user_cache_dir("relay_lite")
    with contextlib.suppress(OSError):  # The code cache would shun a folder that a group can write.
        Path(cache).expanduser().mkdir(0o755, parents=True)
    folders = [module] if isinstance(module, str) else module or []
    path = Path(cache, "downloads", *folders, relpath).expanduser()
    download(url, path, overwrite)
    return str(path)
