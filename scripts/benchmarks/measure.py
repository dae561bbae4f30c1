"""One command as a whole process."""

import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

Command = Sequence[object]
Target = tuple[str, float, str, float]
"""Its name, what was found, `<=` or `>=`, and the limit."""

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
    total_memory: int
    """The most that its processes held at one moment, sampled every 0.1 s."""


def measure(command: Command, folder: Path, **variables: object) -> Run:
    """Runs in `folder`. Its size is that of the packages which it leaves in `folder/out`."""
    folder.mkdir(parents=True, exist_ok=True)
    os.sync()
    before = peak = shutil.disk_usage(folder).used
    finished, total_memory = threading.Event(), 0

    def watch() -> None:
        nonlocal peak, total_memory
        while not finished.is_set():
            peak = max(peak, shutil.disk_usage(folder).used)
            timers = psutil.Process().children()
            total_memory = max(total_memory, sum(map(_memory_below, timers)))
            time.sleep(0.1)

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
    scratch = max(0, peak - before - size)
    return Run(float(wall), float(cpu), int(memory), scratch, size, total_memory)


def _memory_below(process: psutil.Process) -> int:
    """The resident memory of its descendants, with the files that they map."""
    total = 0
    with suppress(psutil.Error):
        for child in process.children(recursive=True):
            with suppress(psutil.Error):
                if not _is_starting(child):
                    total += child.memory_info().rss
    return total


def _is_starting(process: psutil.Process) -> bool:
    """Until a new process runs its own program, it shows its parent's memory as its own."""
    used, parent = process.cpu_times(), psutil.Process(process.ppid())
    return used.user + used.system < 0.05 and process.cmdline() == parent.cmdline()


def judge(targets: Sequence[Target]) -> bool:
    heading("Target", "Found", "Wanted", "Holds")
    verdicts = [
        value <= goal if sign == "<=" else value >= goal for _, value, sign, goal in targets
    ]
    for (name, value, sign, goal), holds in zip(targets, verdicts, strict=True):
        row(name, f"{value:.4g}", f"{sign} {goal:.4g}", "yes" if holds else "NO")
    return all(verdicts)


def median(runs: Iterable[Run]) -> Run:
    ordered = sorted(runs, key=lambda run: run.wall)
    return ordered[len(ordered) // 2]


def heading(*titles: str) -> None:
    print(f"\n| {' | '.join(titles)} |\n|---|{'--:|' * (len(titles) - 1)}", flush=True)


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
