"""Large files that were hashed once, and are known again by their size and checksum."""

import hashlib
import os
from pathlib import Path

from repack.base.cache import Cache
from repack.base.digests import file_crc32, file_digest

_KIND = "known-files"
_SMALLEST = 1 << 20


def recalled_sha256(cache: Cache, path: str | Path) -> str:
    """Return a file's SHA-256, from the cache if its size and CRC-32 are known.

    Damage shows, but a forgery may not, so this is only for files that repack installed.
    """
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        if os.fstat(file.fileno()).st_size < _SMALLEST:
            return hashlib.sha256(file.readall()).hexdigest()
    key = _key(Path(path))
    if known := cache.read(_KIND, key):
        return str(known)
    sha256 = file_digest(Path(path))
    cache.write(_KIND, key, sha256)
    return sha256


def remember_sha256(cache: Cache, path: str, size: int, sha256: str) -> None:
    """Note the hash of a file that has just come out of a checked archive."""
    if size >= _SMALLEST:
        cache.write(_KIND, _key(Path(path)), sha256)


def _key(path: Path) -> str:
    return f"{path.stat().st_size} {file_crc32(path)}"
