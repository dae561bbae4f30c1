"""One download, resumed until it is whole."""

import hashlib
import re
import time
from io import BufferedRandom
from pathlib import Path

from repack.errors import RepackError
from repack.formats.archive import LARGEST_UNPACKED
from repack.formats.files import naming
from repack.model.wheel import WheelRef
from repack.progress import Progress
from repack.sources import http
from repack.sources.remote import Remote


def download(ref: WheelRef, part: Path, remote: Remote, progress: Progress) -> str:
    """Complete `part`, which may hold an earlier attempt. Returns its SHA-256."""
    with naming(part), part.open("a+b") as file:
        if not ref.sha256:
            file.truncate(0)  # Nothing would tell whether the two halves belong together.
        resumed = _fill(ref, file, remote, progress)
        if (found := _digest(file)) != ref.sha256 and ref.sha256 and resumed:
            file.truncate(0)
            _fill(ref, file, remote, progress)
            found = _digest(file)
    if ref.sha256 and found != ref.sha256:
        part.unlink()
        raise hash_mismatch(ref, found)
    return found


def hash_mismatch(ref: WheelRef, found: str) -> RepackError:
    return RepackError(
        f"{ref.filename} does not have the hash that its index lists",
        [f"Expected sha256: {ref.sha256}", f"Found sha256:    {found}"],
        hint="The file was changed or damaged on its way. Try again, or ask the index's owner",
    )


def _digest(file: BufferedRandom) -> str:
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()


def _fill(ref: WheelRef, file: BufferedRandom, remote: Remote, progress: Progress) -> bool:
    """Returns whether the content came in more than one piece."""
    failures, furthest, resumed = 0, 0, False
    while True:
        start = file.seek(0, 2)
        # A compressed answer would make the range mean other bytes.
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
        with http.explaining(ref.url), remote.request("GET", ref.url, headers) as response:
            if start and response.status_code == 416:
                return True
            response.raise_for_status()
            if response.headers.get("Content-Type", "").startswith("text/html"):
                raise RepackError(
                    f"{ref.url} sent a web page, such as a login page, instead of the wheel",
                    hint=http.LOGIN_HINT,
                )
            partial = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
            offset = int(partial[1]) if partial and response.status_code == 206 else 0
            start = file.truncate(min(offset, start))
            resumed |= start > 0
            length = response.headers.get("Content-Length", "")
            total = start + int(length) if length.isdigit() else ref.size
            try:
                with progress.task(ref.filename, total) as advance:
                    advance(start)
                    for chunk in response.iter_content(1 << 16):
                        advance(written := file.write(chunk))
                        _check_size(ref, start := start + written)
                return resumed
            except http.BROKEN:
                # Only attempts that get no further count against the limit.
                failures, furthest = (0, start) if start > furthest else (failures + 1, furthest)
                if failures >= http.ATTEMPTS - 1:
                    raise
        time.sleep(0.1 * 2**failures)


def _check_size(ref: WheelRef, size: int) -> None:
    if size > (ref.size or LARGEST_UNPACKED):
        raise RepackError(
            f"{ref.filename} is larger than its index lists",
            hint="The file was changed under the same name. Try again, or ask the index's owner",
        )
