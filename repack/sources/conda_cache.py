"""Takes out of py-rattler's cache what it would otherwise keep for ever."""

import json
import logging
import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from repack.formats.digests import file_digest
from repack.sources.cache import remove_atomically

_ADDRESS_WITH_SECRET = re.compile(rb"https?://[^/\s]+(@|/t/)")

log = logging.getLogger(__name__)


def discard_damaged(packages: Iterable[Path]) -> None:
    """Removes the damaged ones of these unpacked packages, so that they are fetched again."""
    for folder in packages:
        if folder.is_dir() and not _is_whole(folder):
            log.debug("%s is damaged, and is fetched again", folder)
            with suppress(FileNotFoundError):  # Another run has just done the same.
                remove_atomically(folder)


def discard_shards(cache: Path) -> bool:
    """Removes the cached pieces of sharded indexes, and returns whether there were any."""
    try:
        remove_atomically(cache / "repodata/shards-v1")
    except FileNotFoundError:
        return False
    log.debug("The cached indexes may be damaged, and are fetched again")
    return True


def forget_logins(cache: Path) -> None:
    """Deletes cache files in which repack's first release left a channel's login or token."""
    indexes = cache / "repodata"
    for note in (*indexes.glob("*.info.json"), *indexes.glob("*.shards-cache-v1")):
        with suppress(OSError), note.open("rb") as file:
            if _ADDRESS_WITH_SECRET.search(file.read(4096)):
                note.unlink()


def _is_whole(folder: Path) -> bool:
    listing = folder / "info/paths.json"
    try:
        json.loads((folder / "info/index.json").read_bytes())
        if not listing.exists() and (folder / "info/files").exists():
            return True  # A very old package, which lists no sizes or hashes.
        unpacked = listing.stat().st_ctime
        files = json.loads(listing.read_bytes())["paths"]
        return all(_is_intact(f"{folder}/{file['_path']}", file, unpacked) for file in files)
    except PermissionError:
        raise
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _is_intact(path: str, listed: dict[str, Any], unpacked: float) -> bool:
    """Files keep their archive's dates, so only one that was written since needs to be hashed."""
    if listed.get("path_type") == "directory":
        return True
    found = os.lstat(path)
    if not stat.S_ISREG(found.st_mode):
        return True
    if found.st_size != listed.get("size_in_bytes", found.st_size):
        return False
    if found.st_mtime < unpacked or "sha256" not in listed:
        return True
    return bool(file_digest(Path(path)) == listed["sha256"])
