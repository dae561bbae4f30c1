"""The package that gives an environment its compilers, also where nobody activates it."""

import posixpath
from typing import Literal

from repack.base.package import Pin, Variant
from repack.base.target import Target
from repack.emitter.identity import digest
from repack.emitter.pip_layout import TIMESTAMP
from repack.emitter.plan import Plan
from repack.manifests.catalog import Catalog
from repack.manifests.toolchain import HOME, PACKAGE, toolkit_links
from repack.relinker.files import ANY_SITE_PACKAGES, File
from repack.relinker.layout import relative

_MODULE = "_repack_toolchain"
_STARTUP = f'''\
"""Lets this environment's Python programs find its compilers. A .pth file imports it."""

import os
import sys

home = os.path.join(sys.base_prefix, "{HOME}")
if not os.path.isdir(home):
    home = os.path.join(sys.prefix, "{HOME}")
ours = os.path.join(home, "bin")
others = [each for each in os.get_exec_path() if each != ours]
if os.path.exists(os.path.join(ours, "nvcc")):
    os.environ["CUDA_HOME"] = os.environ["CUDA_PATH"] = home
    os.environ["PATH"] = os.pathsep.join([ours, *others])
else:  # The machine's own compiler stays first, since it may go with the machine's nvcc.
    os.environ["PATH"] = os.pathsep.join([*others, ours])
'''
# nvcc looks for its other files beside the name that it was called by, so a link will not do.
_NVCC = """\
#!/bin/sh
bin=${0%/*}/../../../bin
exec "$bin/nvcc" "$@"
"""


def toolchain_plan(
    compilers: Literal["host", "cuda"], reason: str, target: Target, catalog: Catalog
) -> tuple[Plan, Pin]:
    """Plan the package, and return the pin that installs it."""
    table, platform = catalog.toolchain(), target.platform
    links = {f"bin/{name}": path for name, path in table.host_programs(platform).items()}
    files = [
        File(f"{ANY_SITE_PACKAGES}/{_MODULE}.pth", content=f"import {_MODULE}\n"),
        File(f"{ANY_SITE_PACKAGES}/{_MODULE}.py", content=_STARTUP),
    ]
    gcc, usual_gcc = (table.gcc_spec(platform, usual=each) for each in (False, True))
    sysroot, usual = (table.sysroot_spec(platform, target.glibc, usual=it) for it in (False, True))
    pins = [
        Pin(gcc, reason, upstream=usual_gcc),
        Pin(sysroot, "what it compiles must run on this glibc", upstream=usual),
        Pin("python", "its files go into site-packages"),
    ]
    for spec in table.for_headers(target.python):
        pins.append(Pin(spec, "Python.h includes crypt.h"))
        # Compilers are told of Python's headers, and not of the environment's.
        abi = "m" if target.python.minor < 8 else ""
        files.append(File(f"include/python{target.python}{abi}/crypt.h", link="../crypt.h"))
    major = target.cuda.major if target.cuda and compilers == "cuda" else None
    if major:
        specs = (f"cuda-version {major}.*", table.nvcc, *table.cuda, *table.for_shells)
        pins += (Pin(spec, reason) for spec in specs)
        links |= {**toolkit_links(catalog.cuda, platform), "bin/ninja": "bin/ninja"}
        files.append(File(f"{HOME}/bin/nvcc", content=_NVCC, executable=True))
    for name, path in links.items():
        files.append(
            File(f"{HOME}/{name}", link=relative(path, posixpath.dirname(f"{HOME}/{name}")))
        )
    files.sort(key=lambda file: file.path)
    contents = [[it.path, it.link, it.content] for it in files], [pin.spec for pin in pins]
    plan = Plan(
        project=PACKAGE,
        wheel=None,
        name=PACKAGE,
        version="1",
        variant=Variant(major, "py"),
        hash=digest({"toolchain": contents}, catalog),
        subdir=platform,
        site_packages=ANY_SITE_PACKAGES,
        timestamp=TIMESTAMP,
        pins=tuple(pins),
        files=tuple(files),
        size=0,
        licences=(),
        about={"summary": "conda-forge's compilers, where Python programs look for them"},
        changes=(),
    )
    return plan, Pin(f"{PACKAGE} ==1 {plan.variant}_h{plan.hash}_*", reason)
