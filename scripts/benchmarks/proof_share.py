"""Run repack with these arguments, and print the seconds that went into proving wheels and pins.

`unchecked.py` cannot leave this work out, since the packages are made from its results.
"""

import atexit
import hashlib
import time
from collections import Counter
from collections.abc import Callable
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from repack.__main__ import main

_HASHING = ("repack.emitter.payload.file_digest", "repack.downloader.scan._read_binary")
_PINNING = (
    "repack.converter.analyst.Analyst.scan",
    "repack.converter.analyst.Analyst.analyse",
    "repack.converter.analyst.plan_release",
)
_SOLVING = (
    "repack.conda.channels.CondaChannels.solve",
    "repack.conda.channels.CondaChannels.search",  # The first one loads conda-forge's index.
)
seconds: Counter[str] = Counter()


def timed(kind: str, function: Callable[..., Any]) -> Callable[..., Any]:
    # The solver is another process, so our own thread's clock would not see it.
    clock = time.monotonic if kind == "solving" else time.thread_time

    def wrapper(*arguments: Any, **more: Any) -> Any:
        began = clock()
        try:
            return function(*arguments, **more)
        finally:
            seconds[kind] += clock() - began

    return wrapper


def timed_hash(algorithm: str = "sha256") -> SimpleNamespace:
    digest = hashlib.new(algorithm)
    return SimpleNamespace(update=timed("hashing", digest.update), digest=digest.digest)


def report(started: float) -> None:
    shares = ", ".join(f"{kind} {spent:.1f}" for kind, spent in seconds.items())
    print(f"Of {time.monotonic() - started:.1f} s: {shares}")


atexit.register(report, time.monotonic())
for kind, names in {"hashing": _HASHING, "pinning": _PINNING, "solving": _SOLVING}.items():
    for name in names:
        patch(name, timed(kind, resolve_name(name))).start()
for module in ("scan", "wheel_file"):
    hashes = SimpleNamespace(sha256=timed_hash, new=timed_hash)
    patch(f"repack.downloader.{module}.hashlib", hashes).start()
main()
