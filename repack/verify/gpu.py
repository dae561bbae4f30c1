"""The gpu check, on this machine or, through a launcher, on another.

The launcher runs this module, so that the driver is judged and the probes are timed there.
"""

import json
import shlex
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from os import environ
from pathlib import Path

from repack.errors import RepackError
from repack.model.target import dotted
from repack.sources.catalog import load_catalog
from repack.verify.environment import Environment
from repack.verify.inspection import Inspection
from repack.verify.probing import run_probe
from repack.verify.projects import Project, find_projects
from repack.verify.report import Check, Finding
from repack.verify.runtime import judge, usable_gpus

_RESULT = "repack-gpu-check:"


def check_gpu(inspection: Inspection) -> Check:
    driver = inspection.driver
    if driver is None:
        hint = "Use a machine with a GPU and NVIDIA's driver, or `--launcher` to reach one"
        return Check.skipped("gpu", "cannot-run", "there is no NVIDIA driver", hint)
    obstacles = [found for each in inspection.projects for found in _obstacles(inspection, each)]
    if obstacles and not inspection.own:
        return Check.judged("gpu", "", obstacles)
    if obstacles:  # The packages may well be meant for another machine.
        return Check.skipped("gpu", "cannot-run", obstacles[0].message, obstacles[0].hint)
    if not driver.gpus:
        hint = "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or use `--launcher` to reach a GPU"
        return Check.skipped("gpu", "cannot-run", "the driver shows no GPU", hint)
    runs = [
        (project, run_probe(inspection, project, probe, gpus=usable_gpus(inspection, project)))
        for project in inspection.projects
        for probe in project.probes("gpu")
    ]
    check = judge(inspection, "gpu", runs)
    if check.status == "pass":
        return replace(check, summary=f"on {driver.gpus[0].name}: {check.summary}")
    return check


def _obstacles(inspection: Inspection, project: Project) -> list[Finding]:
    driver, table = inspection.driver, inspection.catalog.cuda
    if not driver or project.cuda not in table.majors:
        return []
    series = table.series_of(project.cuda)
    fitting = table.newest_for(driver, project.manifest.cuda or table.majors)
    rebuild = f"use packages made with `--cuda {fitting}`" if fitting else None
    found = []
    if driver.cuda[0] < series.major:
        message = f"the driver is too old: it supports CUDA {dotted(driver.cuda)}"
        hint = ", or ".join(filter(None, ("Upgrade the driver", rebuild)))
        found.append(Finding(f"{message}, and {project} needs {series.major}", hint))
    for gpu in driver.gpus:
        if gpu.capability < tuple(map(int, series.capability.split("."))):
            message = f"{gpu.name} is too old: it has compute capability {dotted(gpu.capability)}"
            hint = ", or ".join(filter(None, ("Choose a card with CUDA_VISIBLE_DEVICES", rebuild)))
            found.append(
                Finding(f"{message}, and CUDA {series.major} needs {series.capability}", hint)
            )
    return found


def launch_gpu_check(
    inspection: Inspection, launcher: Sequence[str], manifests: Sequence[Path]
) -> Check:
    """It has no time limit of its own, since a scheduler may keep the job waiting."""
    request = inspection.scratch / "gpu-request.json"
    fields = {
        "prefix": inspection.environment.prefix,
        "projects": [project.name for project in inspection.projects],
        "manifests": [path.absolute() for path in manifests],
        "machine": inspection.machine,
        "own": inspection.own,
    }
    request.write_text(json.dumps(fields, default=str))
    try:
        child = subprocess.Popen(
            [*launcher, sys.executable, "-Pm", __name__, str(request)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=inspection.variables,
            text=True,
            errors="replace",
        )
    except OSError as error:
        message = f"the launcher `{launcher[0]}` cannot run: {error.strerror}"
        return Check.judged("gpu", "", [Finding(message, "Check `--launcher`")])
    with child:
        try:
            lines = child.communicate()[0].splitlines()
        finally:
            child.terminate()  # Not kill: a scheduler's client cancels its job on SIGTERM.
    for line in lines:
        if _RESULT in line:  # A launcher may put a label before each line.
            return Check.from_json(json.loads(line.partition(_RESULT)[2]))
    message = f"`{shlex.join(launcher)}` gave no result, and status {child.returncode}"
    hint = "The other machine must see repack, the environment and `--scratch-dir` at these paths"
    return Check.judged("gpu", "", [Finding(message, hint, tuple(lines[-3:]))])


def _main(request: Path) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    fields = json.loads(request.read_text())
    try:
        catalog = load_catalog([Path(path) for path in fields["manifests"]])
        environment = Environment(Path(fields["prefix"]))
        projects = find_projects(environment, catalog, fields["projects"])
        check = check_gpu(
            Inspection(
                environment,
                projects,
                catalog,
                environ,
                request.parent,
                fields["machine"],
                fields["own"],
            )
        )
    except RepackError as error:
        check = Check.judged("gpu", "", [Finding(error.message, error.hint, error.details)])
    sys.stdout.write(f"\n{_RESULT}{json.dumps(asdict(check))}\n")


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
