"""The time to a working GPU environment, with each installer."""

import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from measure import Command, Run, Target, heading, measure, median, row

PYTHON = f"3.{sys.version_info.minor}"
REPACK, UV, PIP, MICROMAMBA = "repack create", "uv pip install", "pip install", "micromamba create"
FLOOR = "floor: conda-forge's packages alone"
UNCHECKED, BARE = "repack, without checks", "repack, without checks or bytecode"


@dataclass(frozen=True)
class Project:
    title: str
    for_repack: str
    for_pip: str
    for_conda: str
    """conda-forge's own CUDA build."""


@dataclass(frozen=True)
class Times:
    empty: dict[str, Run]
    """By installer, with every cache empty."""
    again: dict[str, Run]
    """Into a new folder. repack takes its lock."""
    start: Run
    """Of a command under `repack run`."""


JAX = Project("JAX 0.4.31", "jaxlib==0.4.31", "jax[cuda12]==0.4.31", "jaxlib=0.4.31=*cuda*")
TORCH = Project("torch 2.5.1", "torch==2.5.1", "torch==2.5.1", "pytorch=2.5.1=*cuda*")
_MICROMAMBA = [
    *shlex.split("micromamba create --yes --quiet --no-rc -r cache -p ./env -c conda-forge"),
    *(f"python={PYTHON}", "cuda-version=12"),
]


def _commands(project: Project, for_conda: str, records: Path) -> dict[str, Command]:
    """`records` will be a copy of the `conda-meta` of repack's environment."""
    python, spec = shlex.quote(sys.executable), shlex.quote(project.for_pip)
    uv = "uv --quiet --system-certs --cache-dir cache"
    pip = f"{python} -m pip --quiet --cache-dir cache --python env/bin/python"
    create = ["create", project.for_repack, "--cuda", "12", "-p", "env"]
    unchecked = [sys.executable, "-P", Path(__file__).with_name("unchecked.py")]
    return {
        REPACK: ["repack", *create],
        UNCHECKED: [*unchecked, *create],
        BARE: ["env", "NO_BYTECODE=1", *unchecked, *create],
        FLOOR: [sys.executable, Path(__file__).with_name("forge_alone.py"), records],
        UV: ["sh", "-ec", f"{uv} venv --python {python} env; {uv} pip install -p env {spec}"],
        PIP: ["sh", "-ec", f"{python} -m venv --without-pip env; {pip} install {spec}"],
        MICROMAMBA: [*_MICROMAMBA, for_conda],
    }


def _offered(spec: str, folder: Path) -> str:
    """The spec, or that of any release if the mirror of conda-forge lacks this one."""
    folder.mkdir()
    dry_run = ["env", "CONDA_OVERRIDE_CUDA=12", *_MICROMAMBA, spec, "--dry-run"]
    status = subprocess.run(dry_run, cwd=folder, capture_output=True).returncode
    shutil.rmtree(folder)
    name, _, build = spec.split("=")
    return f"{name}=*={build}" if status else spec


def _twice(name: str, command: Command, folder: Path, records: Path) -> tuple[Run, Run]:
    first = measure(command, folder, CONDA_OVERRIDE_CUDA=12)
    if name == REPACK:
        shutil.copytree(folder / "env/conda-meta", records, dirs_exist_ok=True)
    if name in (REPACK, UNCHECKED, BARE):
        start = command.index("create")
        measure(["repack", "lock", *command[start + 1 : -2]], folder)
        command = [*command[:start], "create", "repack.lock", "-p", "env"]
    shutil.rmtree(folder / "env")
    return first, measure(command, folder, CONDA_OVERRIDE_CUDA=12)


def compare(project: Project, work: Path, *, repeats: int, slow: bool) -> Times:
    folder, records = work / "run", work / project.title
    for_conda = _offered(project.for_conda, folder) if slow else ""
    empty, again, starts = defaultdict(list), defaultdict(list), []
    for repeat in range(repeats):  # In turns, so that a slow minute hits all alike.
        for name, command in _commands(project, for_conda, records).items():
            if name in (PIP, MICROMAMBA) and (repeat or not slow):
                continue
            first, second = _twice(name, command, folder, records)
            empty[name].append(first)
            again[name].append(second)
            if name == REPACK and not repeat:
                run = ["repack", "run", project.for_repack, "--cuda", "12", "--", "true"]
                _, *starts = (measure(run, folder) for _ in range(10))
            shutil.rmtree(folder)
    times = Times(
        {name: median(runs) for name, runs in empty.items()},
        {name: median(runs) for name, runs in again.items()},
        median(starts),
    )
    heading(project.title, "Empty cache s", "CPU s", "Peak MiB", "Again s", "CPU s", "Peak MiB")
    for name in times.empty:
        row(name, *_cells(times.empty[name]), *_cells(times.again[name]))
    if slow:
        print(f"\nmicromamba installed `{for_conda}`.")
    return times


def _cells(run: Run) -> tuple[str, str, int]:
    return f"{run.wall:.1f}", f"{run.cpu:.1f}", run.total_memory >> 20


def targets(jax: Times, torch: Times) -> list[Target]:
    def times_uv(run: Run, times: Times) -> float:
        return run.wall / times.empty[UV].wall

    peak = max(torch.empty[REPACK].total_memory, torch.again[REPACK].total_memory)
    return [
        ("JAX, empty caches: times uv", times_uv(jax.empty[REPACK], jax), "<=", 1.25),
        ("torch, empty caches: times uv", times_uv(torch.empty[REPACK], torch), "<=", 1.5),
        ("torch again, from its lock: times uv", times_uv(torch.again[REPACK], torch), "<=", 0.3),
        ("torch: peak MiB", peak / 2**20, "<=", 600),
        ("`run`: seconds before the command starts", jax.start.wall, "<=", 0.3),
    ]
