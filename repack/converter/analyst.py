"""From a release to its plans, by way of the scans of its wheels."""

from dataclasses import dataclass, replace
from functools import cached_property

from repack.base.errors import NeedsNewerSystem, NoCodeForCard
from repack.base.progress import Progress
from repack.base.target import Cuda
from repack.converter.extra_sources import extra_sources, needs_with_extras, toolkit_releases
from repack.converter.fitting import Judge
from repack.converter.lookup_links import read_lookups
from repack.converter.other_releases import Adviser
from repack.converter.provider_search import find_providers
from repack.downloader.scanner import Scanner
from repack.emitter.analysis import (
    Context,
    WheelAnalysis,
    analyse,
    can_stand_apart,
    offered_majors,
    private_major,
)
from repack.emitter.plan import Plan
from repack.emitter.planning import check_system, plan_release
from repack.request.request import Request
from repack.resolver.extras import ExtraSources
from repack.resolver.one_cuda import CudaUse
from repack.resolver.release import Release
from repack.resolver.resolution import Job, Resolution
from repack.resolver.suppliers import Suppliers


@dataclass(frozen=True)
class Scanned:
    """A release whose wheels have been read, before its CUDA major is settled."""

    use: CudaUse
    context: Context

    def under(self, cuda: Cuda | None) -> Context:
        """Return its context in an environment with this CUDA."""
        is_private = bool(self.use.major_under(cuda)) and not self.use.shares(cuda)
        return replace(self.context, has_private_runtime=is_private)


@dataclass(frozen=True)
class Analysed:
    """A release, with all that its plans are made from."""

    release: Release
    context: Context
    major: int | None
    wheels: tuple[WheelAnalysis, ...]

    @property
    def missing_libraries(self) -> set[str]:
        return {soname for each in self.wheels for soname in each.linkage.missing}

    @property
    def is_for_gpu(self) -> bool:
        """Whether it uses CUDA, or is a framework or an extension of one."""
        linked = [name for wheel in self.wheels for name in wheel.linkage.wheels]
        return bool(self.major) or any(map(self.context.catalog.find, [self.release.name, *linked]))

    @cached_property
    def plans(self) -> tuple[Plan, ...]:
        return plan_release(self.release, self.major, self.wheels, self.context)


class Analyst:
    """The analyses of a job's releases. They are kept, since most outlast a wider scope."""

    def __init__(
        self, request: Request, job: Job, scanner: Scanner, judge: Judge, progress: Progress
    ) -> None:
        self._judge = judge
        self._request, self._job, self._scanner, self._progress = request, job, scanner, progress
        self._scanned: dict[object, Scanned] = {}
        self._analysed: dict[object, Analysed] = {}

    def scan(self, release: Release, resolution: Resolution, suppliers: Suppliers) -> Scanned:
        release = release.with_refs(self._scanner.downloader.with_hashes(release.refs))
        needs = needs_with_extras(resolution, release, self._request.catalog)
        others = (resolution.release_of(need.name) for need in needs)
        sources = tuple(needs), tuple(other and other.choices for other in others)
        key = release.choices, release.target, sources, release.name in resolution.roots
        if key not in self._scanned:
            self._scanned[key] = self._scan(release, resolution)
        use, context = self._scanned[key].use, self._scanned[key].context
        return Scanned(replace(use, release=release), replace(context, suppliers=suppliers))

    def _scan(self, release: Release, resolution: Resolution) -> Scanned:
        catalog, scanner = self._request.catalog, self._scanner
        facts = {ref.name: scanner.facts(ref) for ref in release.refs}
        metadata = [each.metadata for each in facts.values()]
        extras = ExtraSources(
            extra_sources(resolution, release, catalog, scanner),
            toolkit_releases(metadata, release.target, catalog.cuda, scanner),
        )
        context = Context(catalog, self._request.rules, facts, extras)
        majors = frozenset(offered_majors(release, context))
        private = None if majors else private_major(release, context)
        is_asked_for = release.name in resolution.roots
        apart = bool(majors) and can_stand_apart(release, context, is_asked_for=is_asked_for)
        return Scanned(CudaUse(release, majors, private, is_asked_for, apart), context)

    def analyse(self, scanned: Scanned, resolution: Resolution) -> Analysed:
        """Analyse it alone. If it then lacks libraries, look for them in the other wheels."""
        cuda, release = resolution.scope.target.cuda, scanned.use.release
        major, context = scanned.use.major_under(cuda), scanned.under(cuda)
        alone = self._analysis(release, major, context, resolution)
        if not (missing := alone.missing_libraries):
            return alone
        providers = find_providers(missing, release, resolution, context.catalog, self._scanner)
        return self._analysis(release, major, replace(context, providers=providers), resolution)

    def _analysis(
        self, release: Release, major: int | None, context: Context, resolution: Resolution
    ) -> Analysed:
        extras = tuple(context.extras.dependencies.items())
        key = release.choices, major, context.providers, extras, repr(context.suppliers)
        if key not in self._analysed:
            if release.project.pip_layout is not False and (major or self._job.environment):
                downloader, table = self._scanner.downloader, context.catalog.cuda
                lookups = {ref.name: read_lookups(ref, downloader, table) for ref in release.refs}
                context = replace(context, lookups=lookups)
            wheels = analyse(release, major, context)
            try:
                check_system(release, major, wheels, context)
            except (NeedsNewerSystem, NoCodeForCard) as error:
                self._progress.status("Looking for a release that fits")
                adviser = Adviser(self._request, resolution, self._judge, self._scanner)
                if fitting := adviser.advice(release, newer=isinstance(error, NoCodeForCard)):
                    error.hint = f"{error.hint}. {fitting}"
                raise
            self._analysed[key] = Analysed(release, context, major, wheels)
        elif self._analysed[key].release != release:
            self._analysed[key] = replace(self._analysed[key], release=release)
        return self._analysed[key]
