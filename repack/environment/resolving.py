"""From a request to a lock: plan our packages, and solve for conda's beside them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from repack.base.errors import FetchFailed, HashMismatch, RepackError, UsageError
from repack.base.options import Options
from repack.base.package import Install, spec_name
from repack.base.progress import Progress, count
from repack.base.target import dotted
from repack.channel.builds import Builds
from repack.channel.installs import install_for
from repack.conda.channels import CondaChannels, Record
from repack.conda.install_line import CONDA_FORGE
from repack.conda.installer import Installer
from repack.converter.completion import Planned
from repack.converter.convert import builds_in
from repack.converter.flow import Flow, Step
from repack.converter.staging import Staging
from repack.downloader.downloader import Downloader
from repack.downloader.index import Index
from repack.emitter.plan import Plan
from repack.emitter.recipe import Recipe
from repack.environment.build_context import open_workshop, planned_environment
from repack.environment.building import SourceBuilds
from repack.environment.head_start import start_ahead
from repack.environment.located import LocatedLock
from repack.environment.lock_builds import with_builds
from repack.environment.lock_channels import channel_label, labelled_spec, locked_packages
from repack.environment.lock_file import FORMAT, Lock, LockedTarget
from repack.environment.lock_paths import portable_place
from repack.environment.lock_wheels import wheel_sources
from repack.request.request import Request
from repack.resolver.environment_job import environment_job
from repack.resolver.foreign_export import check_conda_hashes, check_exported_builds, fit_export
from repack.resolver.resolution import Job


def resolve(
    request: Request,
    options: Options,
    folder: Path,
    downloader: Downloader,
    conda: CondaChannels,
    progress: Progress,
    staging: Staging | None = None,
    earlier: Sequence[str] = (),
    installer: Installer | None = None,
) -> LocatedLock:
    """Return a lock for `folder`. Its sources are built, and nothing is packed.

    With `staging`, our builds are numbered for its channel. `earlier` are specs for the conda
    packages of an earlier lock: each holds unless something else forbids it. An `installer` starts
    on the likely ones while the wheels download.
    """
    request = fit_export(request, downloader, conda, progress)

    def resolve_and_build() -> LocatedLock:
        with open_workshop(request, options, downloader, conda, progress) as workshop:
            may_build = not options.no_build
            sources = SourceBuilds(request, downloader, conda, workshop, may_build=may_build)
            located = resolve_with(
                sources, options, folder, downloader, conda, progress, staging, earlier, installer
            )
            return with_builds(located, sources.finished, request, downloader, workshop.tools)

    located = _as_of(request.as_of, resolve_and_build, downloader.index, progress)
    check_conda_hashes(request, located.records, progress)
    lock = located.lock
    named = dict.fromkeys(each.package for each in lock.builds if each.origin.place)
    check_exported_builds(request, {each.name: each.build for each in lock.repacked} | named)
    shares = [
        f"{len(lock.repacked) - len(lock.builds)} from wheels",
        *([f"{len(lock.builds)} from source"] if lock.builds else []),
        f"{len(lock.conda)} from conda-forge",
    ]
    solved = count(len(lock.packages), "package")
    progress.status(f"Solved {solved} for {located.install.target}: {', '.join(shares)}")
    return located


def _as_of(
    time: datetime | None, get_lock: Callable[[], LocatedLock], index: Index, progress: Progress
) -> LocatedLock:
    """Get a lock of the releases that there were at that time, or else of today's."""
    if not time:
        return get_lock()
    progress.note(
        f"the last commit is of {time:%Y-%m-%d}, so what is open takes that day's releases. "
        "For the newest, add --upgrade"
    )
    index.start_again(time)
    try:
        return get_lock()
    except (FetchFailed, HashMismatch, UsageError):
        raise
    except RepackError as error:
        progress.note(f"taking the newest releases after all. With that day's, {error.message}")
    index.start_again(None)
    return get_lock()


def resolve_with(
    sources: SourceBuilds,
    options: Options,
    folder: Path,
    downloader: Downloader,
    conda: CondaChannels,
    progress: Progress,
    staging: Staging | None = None,
    earlier: Sequence[str] = (),
    installer: Installer | None = None,
) -> LocatedLock:
    """Plan the environment, and again after each step of its sources, until all have wheels."""
    while True:
        job = environment_job(sources.request, downloader, conda, progress)
        if sources.build_pure_python(job.target):
            continue
        if installer:
            start_ahead(installer, sources.request, downloader, earlier, job)
        located, planned = _lock_of(
            job, sources.request, options, folder, downloader, conda, progress, staging, earlier
        )
        assert job.environment
        environment = planned_environment(located, job.environment.conda)
        to_build = sorted(planned.suppliers.to_build)
        if not sources.advance(located, environment, planned.resolution, to_build):
            return located


def _lock_of(
    job: Job,
    request: Request,
    options: Options,
    folder: Path,
    downloader: Downloader,
    conda: CondaChannels,
    progress: Progress,
    staging: Staging | None,
    earlier: Sequence[str],
) -> tuple[LocatedLock, Planned]:
    """Plan the wheels that there are, and solve for conda's packages beside them."""
    builds = builds_in(staging.output) if staging and staging.output else Builds([])
    spool = (lambda: staging.spool) if staging else None
    flow = Flow(request, downloader, conda, builds, progress, spool, always_plan=True)
    with closing(flow.steps([job])) as steps:
        step = next(steps)
    assert step.planned
    install, plans = install_for(step.packages, builds), {plan.name: plan for plan, _ in step.plans}
    if "pip" not in map(spec_name, install.specs):
        install = replace(install, specs=(*install.specs, "pip"))
    records = _solve(install, plans, builds, earlier, conda)

    target, channels = install.target, list(map(str, conda.base or [CONDA_FORGE]))
    wheels = [ref for plan in plans.values() for ref in plan.wheels.values()]
    resolution = step.planned.resolution
    resolved = (ref for each in resolution.releases.values() for ref in each.refs)
    versions = {**resolution.unbuilt, **{ref.name: ref.version for ref in (*resolved, *wheels)}}
    lock = Lock(
        format=FORMAT,
        specs=tuple(labelled_spec(spec, folder) for spec in install.specs),
        projects=tuple(name for name in install.projects if name in step.planned.plans),
        channels=tuple(channel_label(channel, folder) for channel in channels),
        variable_names=tuple(request.variables),
        variables_file=request.variables_file and portable_place(request.variables_file, folder),
        target=LockedTarget(
            python=str(target.python),
            platform=target.platform,
            cuda=str(target.cuda) if target.cuda else None,
            glibc=dotted(target.glibc) if target.glibc else None,
            gpu=options.gpu,
            driver=options.driver,
        ),
        versions={name: str(versions[name]) for name in sorted(versions)},
        sources=wheel_sources(wheels, request, downloader, folder),
        repacked=recipes_of(step),
        conda=locked_packages(records, channels, folder),
    )
    located = LocatedLock(lock, folder, install, records, channels, request.variables, plans=plans)
    return located, step.planned


def recipes_of(step: Step) -> tuple[Recipe, ...]:
    recipes = (replace(plan.recipe(0), build=package.build) for plan, package in step.plans)
    return tuple(sorted(recipes, key=lambda recipe: recipe.name))


def _solve(
    install: Install,
    plans: Mapping[str, Plan],
    builds: Builds,
    earlier: Sequence[str],
    conda: CondaChannels,
) -> list[Record]:
    """Return the other channels' packages that go with ours. Upstream's versions are preferred."""
    specs = [*install.specs, *(each.exact_spec for each in install.packages)]
    pins = (pin for plan in plans.values() for pin in plan.pins if pin.kind == "depends")
    preferences = list(dict.fromkeys([*earlier, *(pin.upstream for pin in pins if pin.upstream)]))
    ours = builds.records if install.packages else {}
    with conda.beside(ours, subchannels=install.subchannels) as conda:
        # Mostly the earlier packages all stay, and then upstream's versions of them cannot count.
        settled = {spec_name(each) for each in earlier if "==" in each}
        limits = [it for it in preferences if it in earlier or spec_name(it) not in settled]
        solution = conda.solve(install.target, [specs], limits=limits)[0] if settled else None
        if not (solution and solution.solved):
            solution = conda.solve_preferring(install.target, specs, preferences)
    if not solution.solved:
        raise RepackError(
            "the environment's packages cannot be installed together",
            solution.reasons,
            hint="Loosen or remove one of these specs",
        )
    return [record for record in solution.records if record.name not in plans]
