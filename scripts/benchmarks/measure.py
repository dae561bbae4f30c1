"""One command as a whole process."""

import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[object]

# A child inherits its parent's peak memory, so a small process starts the command.
_TIMER = """
import os, subprocess, sys, time
began = time.monotonic()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=sys.stderr).pid, 0)
print(time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
sys.exit(bool(status))
"""


@dataclass(frozen=True)
class Run:
    wall: float
    cpu: float
    memory: int
    """The peak of its largest process."""
    scratch: int
    """The most disk that it took, beyond its packages."""
    size: int


def measure(command: Command, folder: Path, **variables: object) -> Run:
    """Runs in `folder`. Its size is that of the packages which it leaves in `folder/out`."""
    folder.mkdir(parents=True, exist_ok=True)
    os.sync()
    before = peak = shutil.disk_usage(folder).used
    finished = threading.Event()

    def watch() -> None:
        nonlocal peak
        while not finished.is_set():
            peak = max(peak, shutil.disk_usage(folder).used)
            time.sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()
    settings = {"TMPDIR": folder, "REPACK_CACHE_DIR": folder / "cache", **variables}
    done = subprocess.run(
        [sys.executable, "-ISc", _TIMER, *map(str, command)],
        cwd=folder,
        env=os.environ | {name: str(value) for name, value in settings.items()},
        capture_output=True,
        text=True,
    )
    finished.set()
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-3000:]}")
    wall, cpu, memory = done.stdout.split()
    size = sum(path.stat().st_size for path in (folder / "out").rglob("*.conda"))
    return Run(float(wall), float(cpu), int(memory), max(0, peak - before - size), size)


def median(runs: Iterable[Run]) -> Run:
    ordered = sorted(runs, key=lambda run: run.wall)
    return ordered[len(ordered) // 2]


def heading(*titles: str) -> None:
    print(f"\n| {' | '.join(titles)} |\n|---|{'--:|' * (len(titles) - 1)}", flush=True)


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
