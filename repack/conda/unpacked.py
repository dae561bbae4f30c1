"""Keeping the cache's unpacked packages clean, though environments hold hard links to their files.

A file's ctime moves with any edit, chmod or new link, and no program can set it back. So each
install notes the ctimes, and the next one reads only the files whose ctime has moved.
"""

import json
import logging
import math
import os
import secrets
import shutil
import stat
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from repack.base.cache import Cache, remove_atomically
from repack.base.files import write_atomically
from repack.conda.known_files import recalled_sha256, remember_sha256

_PATHS = "info/paths.json"
_STAMPS = "info/repack-stamps.json"
_CHECKS_AT_ONCE = 4

log = logging.getLogger(__name__)


class _Stamp(NamedTuple):
    """A file's mode and mtime as it was unpacked, and its ctime after the last install."""

    mode: int
    mtime: int
    ctime: int

    @classmethod
    def of(cls, found: os.stat_result) -> "_Stamp":
        return cls(found.st_mode, found.st_mtime_ns, found.st_ctime_ns)


def clean_packages(cache: Cache, folders: Iterable[Path]) -> None:
    """Restore changed modes, and remove damaged packages so that they are fetched again."""
    with ThreadPoolExecutor(_CHECKS_AT_ONCE) as executor:
        list(executor.map(partial(_clean, cache), folders))


def stamp_packages(folders: Iterable[Path]) -> None:
    """Note the state of packages that were just cleaned or unpacked, and then linked."""
    for folder in folders:
        # Without a new stamp, the next install only takes longer.
        with suppress(OSError, ValueError, LookupError):
            earlier, stamps = _read_stamps(folder), {}
            for name in (file["_path"] for file in _listed(folder)):
                now = _Stamp.of(os.lstat(f"{folder}/{name}"))
                stamps[name] = earlier.get(name, now)._replace(ctime=now.ctime)
            write_atomically(folder / _STAMPS, json.dumps(stamps).encode(), durable=False)


def remember_files(cache: Cache, folders: Iterable[Path]) -> None:
    """Note the large files of packages that were just unpacked, to check them quickly later."""
    for folder in folders:
        with suppress(OSError, ValueError, LookupError):  # A later check then hashes them.
            for file in _listed(folder):
                if file["path_type"] == "hardlink":
                    path = f"{folder}/{file['_path']}"
                    remember_sha256(cache, path, file["size_in_bytes"], file["sha256"])


def detach_from_cache(prefix: Path, largest: float = math.inf) -> None:
    """Replace an environment's hard links with copies, so that no write can reach the cache."""
    for folder, _, names in os.walk(prefix):
        for path in (Path(folder, name) for name in names):
            found = path.lstat()
            if stat.S_ISREG(found.st_mode) and found.st_nlink > 1 and found.st_size <= largest:
                _replace_with_copy(path, found.st_mode)


def _clean(cache: Cache, folder: Path) -> None:
    if folder.is_dir() and not _is_whole(cache, folder):
        log.debug("%s is damaged, and is fetched again", folder)
        with suppress(FileNotFoundError):  # Another run has just done the same.
            remove_atomically(folder)


def _is_whole(cache: Cache, folder: Path) -> bool:
    try:
        json.loads((folder / "info/index.json").read_bytes())
        stamps = _read_stamps(folder)
        return all(
            _is_intact(cache, f"{folder}/{file['_path']}", file, stamps.get(file["_path"]))
            for file in _listed(folder)
        )
    except (OSError, ValueError, LookupError, TypeError) as error:
        # A package that we may not replace is another user's, and no damage of ours.
        if isinstance(error, PermissionError) and not os.access(folder, os.W_OK):
            raise
        return False


def _is_intact(cache: Cache, path: str, listed: dict[str, Any], stamp: _Stamp | None) -> bool:
    found = os.lstat(path)
    if not stat.S_ISREG(found.st_mode) or _Stamp.of(found) == stamp:
        return True
    if found.st_size != listed.get("size_in_bytes", found.st_size):
        return False
    if "sha256" not in listed:  # A very old package: only a fresh copy is known to be clean.
        return stamp is None
    if recalled_sha256(cache, path) != listed["sha256"]:
        return False
    if stamp and stamp.mode != found.st_mode:
        _replace_with_copy(Path(path), stamp.mode)
    return True


def _replace_with_copy(path: Path, mode: int) -> None:
    """Give the cache a file of its own, so that the environment keeps the mode that it chose."""
    copy = path.with_name(f".{secrets.token_hex(4)}.part")
    try:
        shutil.copy2(path, copy)
        copy.chmod(stat.S_IMODE(mode))
        copy.replace(path)
    finally:
        copy.unlink(missing_ok=True)


def _listed(folder: Path) -> list[dict[str, Any]]:
    old_listing = folder / "info/files"
    if not (folder / _PATHS).exists() and old_listing.exists():
        return [{"_path": name} for name in old_listing.read_text().splitlines() if name]
    files = json.loads((folder / _PATHS).read_bytes())["paths"]
    return [file for file in files if file.get("path_type") != "directory"]


def _read_stamps(folder: Path) -> dict[str, _Stamp]:
    try:
        stored = json.loads((folder / _STAMPS).read_bytes())
    except FileNotFoundError:
        return {}
    return {name: _Stamp(*values) for name, values in stored.items()}
