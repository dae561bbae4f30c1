"""What remote destinations share: streamed files, and patience."""

import io
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from repack.progress import Advance, Progress

ATTEMPTS = 5


def pause(attempt: int, at_least: float = 0) -> None:
    """Random, so that writers who collided do not collide again."""
    time.sleep(max(at_least, random.uniform(0.5, 1) * min(0.5 * 2**attempt, 8)))


class _Reporting(io.BufferedReader):
    def __init__(self, path: Path, advance: Advance) -> None:
        super().__init__(io.FileIO(path))
        self._advance, self._reported = advance, 0

    def read(self, size: int | None = -1, /) -> bytes:
        chunk = super().read(size)
        self._advance(self.tell() - self._reported)  # Negative when a retry starts over.
        self._reported = self.tell()
        return chunk


@contextmanager
def sending(path: Path, progress: Progress) -> Iterator[io.BufferedReader]:
    with (
        progress.task(path.name, path.stat().st_size) as advance,
        _Reporting(path, advance) as file,
    ):
        yield file
