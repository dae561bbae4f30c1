"""The folder of a new environment. It becomes a conda environment whole, or not at all."""

import fcntl
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from repack.errors import RepackError, UsageError
from repack.formats.files import sweep_scratch

CHANNEL = "repack-channel"
"""The folder in an environment that holds our packages, for a later `conda install`."""
_UNFINISHED = ".repack-unfinished"
"""A file that lists what a run is moving into the folder."""


@contextmanager
def claimed(prefix: Path) -> Iterator[None]:
    """Hold an empty folder. A failure leaves it as it was found."""
    if prefix.exists() and not prefix.is_dir():
        raise _in_the_way(prefix)
    existed = prefix.exists()
    prefix.mkdir(parents=True, exist_ok=True)
    with _alone_in(prefix):
        sweep_scratch(prefix)
        if {entry.name for entry in prefix.iterdir()} - _left_by_a_killed_run(prefix):
            raise _in_the_way(prefix)
        _empty(prefix)
        try:
            yield
        except BaseException:
            _empty(prefix)
            if not existed:
                prefix.rmdir()
            raise


@contextmanager
def moving_in(prefix: Path, names: Sequence[str]) -> Iterator[None]:
    """If the run is killed in this block, the next one may delete these entries of the folder."""
    (prefix / _UNFINISHED).write_text("\n".join(names))
    yield
    (prefix / _UNFINISHED).unlink()


def _left_by_a_killed_run(prefix: Path) -> set[str]:
    listing = prefix / _UNFINISHED
    moved = listing.read_text().splitlines() if listing.exists() else []
    return {CHANNEL, _UNFINISHED, *moved}


@contextmanager
def _alone_in(prefix: Path) -> Iterator[None]:
    descriptor = os.open(prefix, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some file systems cannot lock a folder.
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise RepackError(
                    f"another run is making {prefix}", hint="Wait for it, or name another folder"
                ) from None
        yield
    finally:
        os.close(descriptor)


def _empty(prefix: Path) -> None:
    for entry in prefix.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        elif entry.name != _UNFINISHED:
            entry.unlink()
    (prefix / _UNFINISHED).unlink(missing_ok=True)  # Last, in case this run is killed too.


def _in_the_way(prefix: Path) -> UsageError:
    return UsageError(f"{prefix} is not empty", hint="Give `--prefix` a new or empty folder")
