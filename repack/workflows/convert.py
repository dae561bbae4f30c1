"""Converting releases into a channel: all of them, or none."""

import os
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from repack.destinations.folder import Folder
from repack.errors import RepackError
from repack.formats.files import naming, scratch_folder, sweep_scratch
from repack.formats.spool import Spool
from repack.model.package import Conversion, Install, Package, PackageId
from repack.model.plan import Plan
from repack.progress import count, size_text
from repack.rules.install_line import install_for
from repack.rules.release import Release, already_built, next_number
from repack.workflows.resolve import resolve
from repack.workflows.workspace import Workspace, pool


def convert(workspace: Workspace, specs: Sequence[str], output: Path) -> Conversion:
    selection = resolve(workspace, specs)
    return replace(build(workspace, selection.releases, output), unavailable=selection.unavailable)


def build(
    workspace: Workspace,
    releases: Sequence[Release],
    output: Path,
    published: Sequence[PackageId] = (),
) -> Conversion:
    """Pack into `output` what neither it nor `published` holds."""
    if output.exists() and not output.is_dir():
        raise RepackError(f"{output} is not a folder", hint="Name another with --output")
    channel, options = Folder(output), workspace.options
    built = [*published, *channel.builds()]
    # The listing cannot tell what else a release brings along.
    listing_tells = not options.with_deps and options.cuda_libs == "conda-forge"
    installs: dict[int, Install] = {}
    for position, release in enumerate(releases):
        if listing_tells and not release.project.companion and (found := release.find_in(built)):
            installs[position] = install_for(release, found)

    created: dict[PackageId, Path] = {}
    with ExitStack() as stack:
        if todo := [position for position in range(len(releases)) if position not in installs]:
            scratch = stack.enter_context(_staging(output))
            made = _pack(workspace, [releases[each] for each in todo], built, scratch, created)
            installs |= dict(zip(todo, made, strict=True))
        ordered = tuple(installs[position] for position in sorted(installs))
        packages = dict.fromkeys(package for install in ordered for package in install.packages)
        files = [(package, created[package]) for package in packages if package in created]
        if files or output.is_dir():
            sweep_scratch(output)
            channel.publish(files, workspace.progress, move=True)
    return Conversion(
        tuple(Package(each, output / each.location, each in created) for each in packages), ordered
    )


@contextmanager
def _staging(output: Path) -> Iterator[Path]:
    """Inside the channel, so that publishing is a rename."""
    is_new = not output.exists()
    try:
        with scratch_folder(output) as scratch:
            yield scratch
    finally:
        if is_new:
            with suppress(OSError):
                output.rmdir()


def number_for(workspace: Workspace, plan: Plan, built: Sequence[PackageId]) -> int:
    following, given = next_number(plan, built), workspace.options.build_number
    if given is not None and given < following:
        raise RepackError(
            f"{plan.id(given).filename} would not outrank the builds that the channel has",
            hint=f"Use `--build-number {following}`, or leave the option out",
        )
    return following if given is None else given


def _wait_for_relinking(plan: Plan) -> int:
    """Packages of few, large files go last, so that their relinking overlaps the others."""
    return plan.size // max(1, len(plan.files)) if any(file.relink for file in plan.files) else 0


def _flush(written: Future[None], path: Path) -> None:
    """Apart from the writing, so that no core waits for the disk."""
    written.result()
    with naming(path), path.open("rb") as file:
        os.fsync(file.fileno())


def _pack(
    workspace: Workspace,
    releases: Sequence[Release],
    built: list[PackageId],
    scratch: Path,
    created: dict[PackageId, Path],
) -> list[Install]:
    # Slow to import, and a run with nothing to do needs neither.
    from repack.workflows.pack import Packing
    from repack.workflows.planning import plan_all, report_downloads

    # One reader cannot feed many cores, and each package in progress costs a window of memory.
    at_once = 2 if workspace.threads >= 4 else 1
    installs, started, spool = [], 0.0, Spool(scratch)
    writing: deque[Future[None]] = deque()
    flushing: list[Future[None]] = []
    with ExitStack() as stack, pool(at_once) as packers, pool(1) as flusher:
        for planned in stack.enter_context(closing(plan_all(workspace, releases, built, spool))):
            plans = (*planned.others, *planned.own)
            for plan in sorted(plans, key=_wait_for_relinking):
                if already_built(plan, built):
                    continue
                started = started or time.monotonic()
                number = number_for(workspace, plan, built)
                packing = Packing(workspace, plan, number, scratch, spool)
                stack.callback(packing.close)
                built.append(packing.id)
                created[packing.id] = packing.path
                writing.append(packers.submit(packing.write))
                flushing.append(flusher.submit(_flush, writing[-1], packing.path))
                while len(writing) > at_once:
                    writing.popleft().result()
            ids = [each for plan in plans if (each := already_built(plan, built))]
            others = len(planned.others)
            installs.append(install_for(planned.release, ids[others:], ids[:others]))
        for future in flushing:
            future.result()
    report_downloads(workspace)
    if created:
        size = size_text(sum(path.stat().st_size for path in created.values()))
        made, seconds = count(len(created), "package"), time.monotonic() - started
        workspace.progress.status(f"Repacked {made} ({size}) in {seconds:.1f}s")
    return installs
