"""What a build's processes see: our compilers, none of the machine's, and none of its secrets."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from repack.base import host
from repack.base.redaction import without_secrets
from repack.builder.build_requirements import SITE, installed_in
from repack.builder.planning import BuildPlan
from repack.manifests.catalog import Catalog
from repack.manifests.toolchain import toolkit_links

NVCC_WRAPPER = Path(__file__).with_name("nvcc_wrapper.py")

_USUAL_GIB_PER_JOB = 2.5
_KEPT = re.compile(r"LANG|LC_\w+|TZ|USER|LOGNAME|SSL_CERT_\w+|\w+_CA_BUNDLE|(?i:\w+_proxy)")
_HIDDEN = re.compile(
    r"(.*-)?(cc|c\+\+|cpp|gcc|g\+\+|c89|c99|gfortran|clang(\+\+)?|ld(\.\w+)?|as)(-[\d.]+)?"
    r"|nvcc|nvidia-smi|ptxas|cmake|ccache|cargo|rust(c|doc|up)|python.*|pip[\d.]*"
)
# Newer releases of GCC no longer include these by the way, and old sources count on that.
_OLD_SOURCES_HEADER = """\
#if defined(__cplusplus) && __cplusplus >= 201103L
#include <cfloat>
#include <cstdint>
#endif
"""


def isolate(
    scratch: Path,
    tools: Path,
    base: Path,
    toolchain: Path | None,
    plan: BuildPlan,
    catalog: Catalog,
) -> dict[str, str]:
    """Lay out the build's programs in `scratch`, and return its environment variables.

    `tools` has the build requirements, and `base` has Python and the environment's packages.
    """
    home, toolkit, machine = scratch / "home", scratch / "toolkit", scratch / "machine"
    for folder in (home, toolkit / "bin", machine, scratch / "startup"):
        folder.mkdir(parents=True)
    _link_machines_programs(machine)
    _write_startup(scratch / "startup", tools, _startup_scripts(base, plan, catalog))
    prefixes = list(filter(None, (toolkit, tools, toolchain, base)))
    jobs = str(job_count(plan))
    variables = {k: without_secrets(v) for k, v in os.environ.items() if _KEPT.fullmatch(k)}
    variables |= {
        "HOME": str(home),
        "TMPDIR": str(home),
        "PATH": os.pathsep.join([*(f"{each}/bin" for each in prefixes), str(machine)]),
        "PYTHONPATH": os.pathsep.join([f"{scratch}/startup", f"{tools}/{SITE}"]),
        "PYTHONUNBUFFERED": "1",
        "CONDA_PREFIX": str(base),
        # Also without nvcc, or builds would look in /usr/local/cuda.
        **dict.fromkeys(("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDAToolkit_ROOT"), str(toolkit)),
        **dict.fromkeys(("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL", "CARGO_BUILD_JOBS"), jobs),
        "MAKEFLAGS": f"-j{jobs}",
    }
    if toolchain:
        variables |= _with_compilers(toolkit, toolchain, base, plan, catalog)
    return variables | dict(plan.inputs.variables)


def job_count(plan: BuildPlan) -> int:
    """Return MAX_JOBS, or else as many compilers as the cores and the memory allow."""
    if (given := os.environ.get("MAX_JOBS", "").strip()).isdecimal() and int(given):
        return int(given)
    each = max((rule.memory for rule in plan.rules), default=0) or _USUAL_GIB_PER_JOB
    return max(1, min(host.usable_cores(), int(host.usable_memory() / 2**30 / each)))


def _with_compilers(
    toolkit: Path, toolchain: Path, base: Path, plan: BuildPlan, catalog: Catalog
) -> dict[str, str]:
    """Give conda-forge's compilers the names and the folders that builds look for."""
    platform, cards = plan.target.platform, ";".join(plan.inputs.cards)
    programs = catalog.toolchain().host_programs(platform)
    (header := toolkit / "old_sources.h").write_text(_OLD_SOURCES_HEADER)
    for name, path in programs.items():
        is_compiler = path.endswith(("gcc", "g++"))
        options = ["-include", str(header)] if is_compiler else []
        _write_command(toolkit / "bin" / name, [toolchain / path, *options])
    variables = {
        "CC": f"{toolkit}/bin/gcc",
        "CXX": f"{toolkit}/bin/g++",
        "CPATH": os.pathsep.join([f"{base}/include", f"{toolchain}/include"]),
        "LIBRARY_PATH": os.pathsep.join([f"{base}/lib", f"{toolchain}/lib"]),
        "PKG_CONFIG_PATH": os.pathsep.join(f"{each}/lib/pkgconfig" for each in (base, toolchain)),
        "CMAKE_PREFIX_PATH": os.pathsep.join(map(str, (base, toolchain))),
        "CMAKE_POLICY_VERSION_MINIMUM": "3.5",  # CMake 4 refuses projects that name an older one.
    }
    if cards:
        for name, path in toolkit_links(catalog.cuda, platform).items():
            (toolkit / name).symlink_to(toolchain / path)
        real = [toolchain / "bin/nvcc", toolchain / programs["g++"], header]
        _write_command(toolkit / "bin/nvcc", [sys.executable, "-IS", NVCC_WRAPPER, *real, cards])
        variables["LIBRARY_PATH"] += f"{os.pathsep}{toolkit}/lib/stubs"
        variables["CUDACXX"] = f"{toolkit}/bin/nvcc"
        variables["CUDAARCHS"] = cards.replace(".", "")
        variables["REPACK_CARDS"] = cards
    return variables


def _write_command(path: Path, words: Sequence[str | Path]) -> None:
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    path.chmod(0o755)


def _link_machines_programs(to: Path) -> None:
    """Offer the programs on the user's PATH, such as sh and git, without its compilers."""
    found: dict[str, str] = {}
    for folder in [*os.get_exec_path(), "/usr/bin", "/bin"]:
        is_cuda = os.path.exists(f"{folder}/cudafe++")  # noqa: PTH110
        if os.path.isabs(folder) and os.access(folder, os.R_OK) and not is_cuda:  # noqa: PTH117
            found = {each.name: each.path for each in os.scandir(folder)} | found
    for name, path in found.items():
        if not _HIDDEN.fullmatch(name):
            (to / name).symlink_to(path)


def _startup_scripts(base: Path, plan: BuildPlan, catalog: Catalog) -> list[str]:
    """Return the code that the frameworks' manifests have for a CUDA build."""
    scripts = []
    for name, version in installed_in(base).items() if plan.inputs.cards else ():
        if catalog.find(name):
            rules = catalog.rules_for_compiling(name, Version(version), plan.target).extension
            scripts += [Path(it.folder, it.script).read_text() for it in rules if it.script]
    return scripts


def _write_startup(folder: Path, tools: Path, scripts: Sequence[str]) -> None:
    # PYTHONPATH alone would not run the `.pth` files, through which setuptools supplies distutils.
    lines = ["import site", f"site.addsitedir({str(tools / SITE)!r})"]
    for number, script in enumerate(scripts):
        (folder / f"repack_startup_{number}.py").write_text(script)
        lines.append(f"import repack_startup_{number}")
    (folder / "sitecustomize.py").write_text("\n".join(lines))
