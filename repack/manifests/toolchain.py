"""manifests/toolchain.toml: conda-forge's compilers, and where programs expect to find them."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass

from repack.base.errors import RepackError
from repack.base.target import MACHINES, Glibc, Python, dotted, parse_glibc
from repack.manifests.cuda import CudaTable

PACKAGE = "repack-toolchain"
"""The package that gives an environment its compilers."""
HOME = f"libexec/{PACKAGE}"
"""Its folder, which is laid out like NVIDIA's toolkit."""


@dataclass(frozen=True, kw_only=True)
class ToolchainTable:
    """The file explains each key."""

    format: int
    first_cuda: int
    nvcc: str
    gcc: str
    usual_gcc: str
    sysroot: str
    usual_glibc: str
    cuda: tuple[str, ...]
    build_tools: tuple[str, ...]
    for_shells: tuple[str, ...]
    rust: str
    crypt: str
    programs: Mapping[str, str]
    imports: Mapping[str, str]
    once_present: Mapping[str, str]

    def gcc_spec(self, platform: str, *, usual: bool) -> str:
        return f"{self.gcc.format(platform=platform)} {self.usual_gcc if usual else ''}".strip()

    def sysroot_spec(self, platform: str, glibc: Glibc | None, *, usual: bool) -> str:
        limits = filter(None, (glibc, parse_glibc(self.usual_glibc) if usual else None))
        newest = min(limits, default=None)
        name = self.sysroot.format(platform=platform)
        return f"{name} <={dotted(newest)}" if newest else name

    def for_headers(self, python: Python) -> list[str]:
        """Return the packages that Python.h needs besides the sysroot."""
        return [self.crypt] if python.minor < 9 else []

    def host_programs(self, platform: str) -> dict[str, str]:
        """Return each program's usual name, with its path in a prefix."""
        triple = f"{MACHINES[platform]}-conda-linux-gnu"
        return {name: f"bin/{triple}-{program}" for name, program in self.programs.items()}

    def check_has_nvcc(self, major: int, who: str) -> None:
        if major < self.first_cuda:
            raise RepackError(
                f"{who} needs nvcc, and conda-forge has none for CUDA {major}",
                hint=f"Take releases for CUDA {self.first_cuda} or later. Or build a wheel with "
                f"`pip wheel` on a machine that has CUDA {major}, and give its path",
            )


def toolkit_links(table: CudaTable, platform: str) -> dict[str, str]:
    """Return the folders of NVIDIA's toolkit, each with its path in a prefix."""
    include = table.headers[platform]
    lib = f"{posixpath.dirname(include)}/lib"
    return {"include": include, "lib": lib, "lib64": lib, "nvvm": "nvvm"}
