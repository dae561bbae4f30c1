"""The failures that are shown to users."""

import errno
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

from repack.base.redaction import without_secrets

_OS_HINTS = {
    errno.ENOSPC: "Free some space, or choose another folder",
    errno.EDQUOT: "Free some of your quota, or choose another folder",
    errno.EFBIG: "Raise the file size limit (`ulimit -f`), or choose another folder",
    errno.EACCES: "Check the permissions, or choose a folder that you can write to",
    errno.EROFS: "Choose a folder that you can write to",
}
_DAMAGE = re.compile(
    "hash mismatch|checksum|corrupt|invalid (zip|data)|decompression|(incomplete|unknown) frame",
    re.IGNORECASE,
)


def redact(text: str, known: Iterable[str] = ()) -> str:
    """Show `****` in place of the secrets in `text`, for people to read."""
    return without_secrets(text, "****", known)


class RepackError(Exception):
    """A failure with its cause, supporting lines, and what to do about it."""

    def __init__(self, message: str, details: Iterable[str] = (), hint: str | None = None) -> None:
        self.message = redact(message)
        self.details = tuple(redact(line) for line in details)
        self.hint = redact(hint) if hint else None
        super().__init__(self.message)


class UsageError(RepackError):
    """An option's value cannot be understood."""


class HashMismatch(RepackError):
    """A file is not the one that its index lists."""


class FetchFailed(RepackError):
    """A server or the cache did not deliver. That says nothing of what was asked for."""


class NotCached(FetchFailed):
    """`--offline` needs something that the cache lacks."""


class Forbidden(FetchFailed):
    """A server answered 403 to a request that carried no login."""


class Conflict(RepackError):
    """Requirements clash, so no set of wheels meets them all."""


class IncompleteRelease(RepackError):
    """Upstream has published only some of a release's wheels."""


class MajorNotChosen(RepackError):
    """A release has builds for several CUDA majors, and nothing says which to take."""

    def __init__(self, release: str, majors: Sequence[int]) -> None:
        listed = " or ".join(map(str, majors))
        super().__init__(
            f"{release} can use CUDA {listed}, and no driver here settles which",
            hint=f"Pass {' or '.join(f'`--cuda {each}`' for each in majors)}. "
            "`nvidia-smi` on the GPU machine shows the newest that it can run",
        )
        self.majors = majors


class NotOffered(RepackError):
    """The wheel turned out not to be for the requested CUDA major."""

    suggested_major: int | None = None


class NeedsNewerSystem(RepackError):
    """The release needs more than the target's CUDA cap, glibc, cards or driver."""


class NoCodeForCard(RepackError):
    """One of the target's cards is newer than the release."""


@contextmanager
def located(where: str, *, keep_usage: bool = False) -> Iterator[None]:
    """Put `where` before an error's message. A UsageError stays one only with `keep_usage`."""
    try:
        yield
    except RepackError as error:
        kept = (FetchFailed, UsageError) if keep_usage else (FetchFailed,)
        kind = next((each for each in kept if isinstance(error, each)), RepackError)
        raise kind(f"{where}: {error.message}", error.details, error.hint) from None


def hint_for(cause: str) -> str | None:
    """Return the hint for a fault of the disk or of an archive, as another library words it."""
    for code, hint in _OS_HINTS.items():
        if os.strerror(code) in cause:
            return hint
    if _DAMAGE.search(cause):
        return "The file was changed or damaged. Try again, or ask the channel's owner"
    return None


def nearest(word: str, choices: Iterable[str]) -> str:
    """Return a hint that names the closest choice, or else all of them."""
    ordered = sorted(choices)
    if close := get_close_matches(word.lower().strip(), ordered, n=1):
        return f"Did you mean `{close[0]}`?"
    return f"Choose from: {', '.join(ordered)}"
