"""conda-forge's compilers: choosing them for an environment, and keeping them in the cache."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from repack.base.errors import RepackError
from repack.base.hardware import Card, CudaVersion, major_minor
from repack.base.package import Install
from repack.base.progress import Progress
from repack.base.target import Target, dotted
from repack.builder.prefixes import cached_prefix, identities
from repack.conda.channels import CondaChannels, Record
from repack.conda.installer import Installer
from repack.manifests.catalog import Catalog


def solve_toolchain(
    conda: CondaChannels,
    catalog: Catalog,
    target: Target,
    cuda_versions: Sequence[CudaVersion],
    more: Sequence[str],
) -> list[Record]:
    """Solve for GCC and the build tools, with the first of `cuda_versions` that is whole."""
    table, platform = catalog.toolchain(), target.platform
    host = [table.gcc_spec(platform, usual=True), *table.build_tools, *more]
    host += table.for_headers(target.python)
    host.append(table.sysroot_spec(platform, target.glibc, usual=True))
    requests = [[f"cuda-version {dotted(it)}.*", table.nvcc, *table.cuda] for it in cuda_versions]
    anywhere, failures = Target(target.python, platform), []
    for specs in requests or [[]]:
        [solution] = conda.solve(anywhere, [[*host, *specs]])
        if solution.solved:
            return list(solution.records)
        failures.append(solution)
    raise RepackError(
        "the channels have no compilers that fit",
        failures[0].reasons,
        hint="Add conda-forge to the channels, or build a wheel yourself and give its path",
    )


def nvcc_versions(
    conda: CondaChannels,
    catalog: Catalog,
    target: Target,
    cards: Sequence[Card],
    lowest: CudaVersion,
    highest: CudaVersion,
) -> list[CudaVersion]:
    """List the releases of nvcc in that range that compile for the cards, oldest first."""
    records = conda.search(target, [catalog.toolchain().nvcc])
    offered = sorted({minor_release(record.version) for record in records})
    fitting = [
        version
        for version in offered
        if lowest <= version <= highest
        and all(catalog.cards().compiles_for(version, card.capability) for card in cards)
    ]
    if not fitting:
        for_cards = f" that compiles for {', '.join(map(str, cards))}" if cards else ""
        raise RepackError(
            f"the channels have no nvcc of the environment's CUDA {lowest[0]}{for_cards}",
            [f"They have nvcc {', '.join(map(dotted, offered))}"] if offered else [],
            hint="Take releases for another CUDA, or other cards",
        )
    return fitting


def minor_release(version: str) -> CudaVersion:
    return major_minor(".".join(version.split(".")[:2]))


def installed_toolchain(
    records: Sequence[Record],
    target: Target,
    conda: CondaChannels,
    catalog: Catalog,
    progress: Progress,
) -> AbstractContextManager[Path]:
    def install(installer: Installer) -> None:
        progress.status("Installing the compilers")
        installer.finish(Install("compilers", "", target, (), ()), records, (), catalog)

    return cached_prefix(identities(records), install, conda, progress)
