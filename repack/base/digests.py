"""Hashes and checksums of whole files."""

import hashlib
from pathlib import Path

from isal import isal_zlib

from repack.base.files import CHUNK


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def file_crc32(path: Path) -> int:
    """Return a checksum that shows damage but no forgery, several times as fast as SHA-256."""
    checksum, buffer = 0, memoryview(bytearray(CHUNK))
    with path.open("rb", buffering=0) as file:
        while size := file.readinto(buffer):
            checksum = isal_zlib.crc32(buffer[:size], checksum)
    return checksum
