"""Releases and their requirements, as the graph that resolvelib searches.

A node is a whole release, so the wheels of one can never drift apart. As in pip, each extra is a
node of its own that is tied to its release. One more node stands for the CUDA version.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, reduce
from operator import and_
from typing import NamedTuple, Protocol

from packaging.specifiers import SpecifierSet
from packaging.version import Version
from resolvelib import AbstractProvider
from resolvelib.structs import RequirementInformation

from repack.base.errors import NotCached, RepackError
from repack.base.target import Cuda, Target, dotted, marker_environments
from repack.downloader import labels, tags
from repack.downloader.wheel_facts import Metadata
from repack.downloader.wheel_ref import WheelRef
from repack.manifests.catalog import Catalog, wheel_of
from repack.manifests.manifest import Manifest
from repack.request.matrix import UsualMajor
from repack.request.spec import Spec
from repack.resolver.candidates import Candidates, Listings
from repack.resolver.cuda_major import majors_in
from repack.resolver.release import Release
from repack.resolver.requirements import Need, RequirementEvaluator
from repack.resolver.resolution import ForEnvironment, Job, Root, Scope
from repack.resolver.targets import choose_major

CUDA = "the CUDA version"
PYTHON = "the Python version"


class Upstream(Protocol):
    """The source of listings and metadata."""

    @property
    def listings(self) -> Listings: ...

    def metadata(self, ref: WheelRef) -> Metadata: ...

    def unbuilt_metadata(self, name: str, version: Version, target: Target) -> Metadata: ...

    def expect_listings(self, names: Sequence[str]) -> None:
        """Announce listings that will be asked for, so that they are fetched in parallel."""

    def expect_metadata(self, refs: Iterable[WheelRef]) -> None:
        """Announce wheels whose metadata will probably be asked for."""


class Key(NamedTuple):
    project: str
    distribution: str = ""
    extra: str = ""


@dataclass(frozen=True)
class Node:
    key: Key
    refs: tuple[WheelRef, ...] = ()
    release: Release | None = field(default=None, compare=False)
    """None for the CUDA version, and for a project left to conda-forge with no wheel chosen."""
    unbuilt: Version | None = None
    """In an environment: the release that pip would take, if no wheel of it fits."""


@dataclass(frozen=True, eq=False)
class Demand:
    key: Key
    name: str
    versions: SpecifierSet
    reason: str
    refs: tuple[WheelRef, ...] = ()
    """If given, only the release with these wheels will do."""

    @cached_property
    def leaves_no_choice(self) -> bool:
        return bool(self.refs or Spec("", self.versions).exact)


@dataclass(frozen=True)
class Settings:
    catalog: Catalog
    upstream: Upstream
    constraints: Sequence[Spec]
    pre: bool
    preferred: Mapping[str, Version]
    """By distribution: what to try first."""
    usual_major: UsualMajor
    allowed_majors: Collection[int]
    """The CUDA majors that the cards and the driver can run. Empty if neither is known."""
    candidates: dict[Spec, Candidates] = field(default_factory=dict)
    """Kept from one resolution to the next, since sorting a long listing is slow."""


Cause = RequirementInformation[Demand, Node]


class Graph(AbstractProvider[Demand, Node, Key]):
    """The provider that resolvelib asks.

    With `strict`, it takes only what pip could install. Without, a project that we do not convert
    may be left to conda-forge whenever the index has no wheel that fits.
    """

    def __init__(self, job: Job, scope: Scope, settings: Settings, *, strict: bool) -> None:
        self._scope, self._settings, self._strict = scope, settings, strict
        self._catalog, self._upstream = settings.catalog, settings.upstream
        self._roots: dict[str, list[Root]] = {}
        for root in job.roots:
            self._roots.setdefault(root.release.name, []).append(root)
        self._positions = {project: position for position, project in enumerate(self._roots)}
        self.project_of = cache(lambda name: self._catalog.project_for(name).project)
        environment = job.environment or ForEnvironment()
        self._is_environment, self._unmatched = bool(job.environment), environment.unmatched
        limits = [
            Need(spec.name, spec.versions, f"a constraint says {spec}")
            for spec in settings.constraints
            if spec.applies(scope.target.python, scope.target.machine)
        ]
        self._limits: dict[str, list[Need]] = {}
        for limit in (*limits, *environment.conda.bounds):
            self._limits.setdefault(self.project_of(limit.name), []).append(limit)
        provided = set(map(self.project_of, environment.conda.provided))
        self._supplied = provided - scope.ours
        self.needs_of = cache(self._read_needs)
        self._expected: set[str] = set()
        self._met_by: dict[Demand, Node] = {}
        self._last_major: dict[str, int] = {}
        self.metadata: dict[str, Metadata] = {}
        """By file name."""

    def root_demands(self) -> Iterator[Demand]:
        if cuda := self._scope.target.cuda:
            yield _cuda_demand((cuda.major,), f"the target is CUDA {cuda.major}")
        elif allowed := self._settings.allowed_majors:
            versions = SpecifierSet(f">={min(allowed)},<{max(allowed) + 1}")
            yield Demand(Key(CUDA), CUDA, versions, f"the card and the driver need CUDA {versions}")
        for project, roots in self._roots.items():
            for root in roots:
                spec, reason = root.spec, f"you ask for {root.spec}"
                yield Demand(Key(project), spec.name, spec.versions, reason)
                for choice in root.release.choices:
                    for extra in choice.extras:
                        key = Key(project, choice.ref.name, extra)
                        yield Demand(key, spec.name, spec.versions, reason)
        for spec in self._unmatched:
            project, reason = self.project_of(spec.name), f"you ask for {spec}"
            yield Demand(Key(project), spec.name, spec.versions, reason)
            for extra in spec.extras:
                yield Demand(Key(project, spec.name, extra), spec.name, spec.versions, reason)

    def roots_of(self, project: str) -> list[Root]:
        return self._roots.get(project, [])

    def has_build(self, candidates: Candidates, version: Version) -> bool:
        return bool(candidates.release(version, self._target_for(candidates, version)))

    def identify(self, requirement_or_candidate: Demand | Node) -> Key:
        return requirement_or_candidate.key

    def get_preference(
        self,
        identifier: Key,
        resolutions: Mapping[Key, Node],
        candidates: Mapping[Key, Iterator[Node]],
        information: Mapping[Key, Iterator[Cause]],
        backtrack_causes: Sequence[Cause],
    ) -> tuple[bool, bool, bool, int, Key]:
        """Rank first what has no choice, then what last clashed, then the user's order."""
        settled = any(each.requirement.leaves_no_choice for each in information[identifier])
        clashed = any(
            identifier in (cause.requirement.key, cause.parent and cause.parent.key)
            for cause in backtrack_causes
        )
        order = self._positions.get(identifier.project, len(self._positions))
        return not settled, not clashed, not identifier.extra, order, identifier

    def is_satisfied_by(self, requirement: Demand, candidate: Node) -> bool:
        """Check a demand. A yes is kept, since resolvelib asks again after each step."""
        if self._met_by.get(requirement) is candidate:
            return True
        if is_met := _meets(candidate, requirement):
            self._met_by[requirement] = candidate
        return is_met

    def find_matches(
        self,
        identifier: Key,
        requirements: Mapping[Key, Iterator[Demand]],
        incompatibilities: Mapping[Key, Iterator[Node]],
    ) -> Callable[[], Iterator[Node]]:
        demands = list(requirements[identifier])
        if identifier.extra:  # No use in trying a release that the project itself cannot take.
            demands += requirements.get(Key(identifier.project), ())
        ruled_out = set(incompatibilities[identifier])
        demands += self.constraints_on(identifier.project)

        def matches() -> Iterator[Node]:
            return (node for node in self._nodes(identifier, demands) if node not in ruled_out)

        return matches

    def cannot_meet(self, causes: Sequence[Cause]) -> bool:
        """Tell whether these demands leave some project without any release."""
        by_key: dict[Key, list[Demand]] = {}
        for demand, _ in causes:
            by_key.setdefault(demand.key, self.constraints_on(demand.key.project)).append(demand)
        return any(not any(self._nodes(key, demands)) for key, demands in by_key.items())

    def constraints_on(self, project: str) -> list[Demand]:
        return [
            Demand(Key(project), limit.name, limit.versions, limit.reason)
            for limit in self._limits.get(project, ())
            if not self._is_for_other_major(limit.name)
        ]

    def _is_for_other_major(self, name: str) -> bool:
        found, cuda = wheel_of(self._catalog.project_for(name), name), self._scope.target.cuda
        return bool(found and found[1] and cuda and found[1] != cuda.major)

    def _nodes(self, key: Key, demands: list[Demand]) -> Iterator[Node]:
        """Yield the nodes that meet the demands, newest first."""
        if key.project == PYTHON:  # Only a wheel that does not run on the target's demands it.
            return
        scope = self._scope
        needs_wheel = any(key.project in it for it in (scope.ours, scope.with_extras, self._roots))
        if key.project in self._supplied:  # Only a wheel can tell what its extras hold.
            has_extras = any(demand.refs or demand.key.extra for demand in demands)
            needs_wheel = has_extras and not self._upstream.listings.awaits_build(key.project)
        is_open = scope.whole and key.project not in self._supplied
        if key.project == CUDA or not (needs_wheel or is_open):
            yield from _without_release(key, demands)
            return
        candidates, found = self._candidates_for(key.project, demands), False
        try:
            is_plain = self._is_environment and candidates.spec.name == key.project
            if is_plain and not needs_wheel:
                yield from self._unbuilt_nodes(key, candidates, newer_than_wheels=True)
            for release in self._releases(candidates):
                node = Node(key, release.refs, release)
                if all(_meets(node, each) for each in demands):
                    found = True
                    yield node
            if found or needs_wheel:
                return
            if is_plain and (unbuilt := self._unbuilt_nodes(key, candidates)):
                yield from unbuilt
                return
            sources = candidates.listings.source_versions(candidates.spec.name)
            pip_could = any(candidates.spec.versions.filter(sources)) or not candidates.anchor_files
        except NotCached:
            if needs_wheel:
                raise
            pip_could = True
        if pip_could or not self._strict:
            yield from _without_release(key, demands)

    def _unbuilt_nodes(
        self, key: Key, candidates: Candidates, *, newer_than_wheels: bool = False
    ) -> list[Node]:
        spec, pre = candidates.spec, self._settings.pre
        if newer_than_wheels and not candidates.is_newer_as_source(pre):
            return []
        known = candidates.listings.unbuilt_versions(spec.name, self._scope.target)
        versions = sorted(spec.versions.filter(known, prereleases=pre or None), reverse=True)
        if newer_than_wheels:
            versions = [each for each in versions if each > candidates.for_linux(pre)[0]]
        preferred = self._settings.preferred.get(spec.name)
        return [Node(key, unbuilt=it) for it in sorted(versions, key=lambda it: it != preferred)]

    def _candidates_for(self, project: str, demands: Sequence[Demand]) -> Candidates:
        names = [demand.name for demand in demands]
        manifest = self._catalog.project_for(names[0])
        # A wheel that has releases of its own must lead, or those would never be tried.
        leaders = (n for n in names if (found := wheel_of(manifest, n)) and found[0].may_lead)
        roots = self.roots_of(project)
        name = next(leaders, roots[0].spec.name if roots else names[0])
        versions = reduce(and_, (d.versions for d in demands if d.name == name), SpecifierSet())
        files = tuple(ref for root in roots for ref in root.spec.files)
        return self._candidates(Spec(name, versions, files=files))

    def _candidates(self, spec: Spec) -> Candidates:
        known = self._settings.candidates
        if spec not in known:
            known[spec] = Candidates(spec, self._catalog, self._upstream.listings)
        return known[spec]

    def _releases(self, candidates: Candidates) -> Iterator[Release]:
        roots = self.roots_of(candidates.project.project)
        if fixed := [root.release for root in roots if root.fixed]:
            yield replace(fixed[0], target=self._scope.target)
            return
        versions = candidates.versions(self._settings.pre or _took_prerelease(roots))
        names = candidates.distributions() if self._settings.preferred else ()
        preferred = {self._settings.preferred.get(name) for name in names}
        for version in sorted(versions, key=lambda each: each not in preferred):
            target = self._target_for(candidates, version)
            for release in candidates.builds(version, target, self._scope.unfit):
                if not any(_is_newer(release, root) for root in roots):
                    yield release

    def _target_for(self, candidates: Candidates, version: Version) -> Target:
        target = self._scope.target
        if target.cuda or not (majors := candidates.named_majors or candidates.majors(version)):
            return target
        if candidates.project.project not in self._scope.ours:
            return replace(target, cuda=Cuda(max(majors)))
        what = f"{candidates.spec.name} {version}"
        return replace(target, cuda=Cuda(choose_major(what, majors, self._settings.usual_major)))

    def get_dependencies(self, candidate: Node) -> list[Demand]:
        key, release, demands = candidate.key, candidate.release, list[Demand]()
        if not (version := release.version if release else candidate.unbuilt):
            return []
        needs, whole = self.needs_of(candidate), f"{key.project} {version}"
        label = f"{key.distribution}[{key.extra}] {version}" if key.extra else whole
        if release:
            if unmet := self._python_demands(release):
                return unmet
            demands += self._cuda_demands(release, needs, label, of_extra=bool(key.extra))
        if key.extra:
            base, reason = Key(key.project), f"{label} is part of {whole}"
            same = SpecifierSet("" if release else f"=={version}")
            demands.append(Demand(base, key.distribution, same, reason, candidate.refs))
        required = []
        for need in needs:
            project = self.project_of(need.name)
            if not self._catalog.is_cuda(need.name) and project != key.project:
                reason = f"{label} requires {need.name}{need.versions}"
                if any(need is learned for _, learned in self._scope.learned):
                    reason = need.reason
                required.append(demand := Demand(Key(project), need.name, need.versions, reason))
                demands += (replace(demand, key=Key(project, need.name, e)) for e in need.extras)
        if self._scope.whole:
            self._fetch_ahead([each for each in required if each.key.project not in self._expected])
        return [*required, *demands]

    def _python_demands(self, release: Release) -> list[Demand]:
        """Return each Requires-Python that excludes the target. Not every index lists them."""
        python, demands = self._scope.target.python, []
        for ref in (each for each in release.refs if each.filename in self.metadata):
            versions = tags.requires_python(self.metadata[ref.filename].requires_python)
            if not tags.admits(versions, python):
                reason = f"{ref.name} {ref.version} needs Python {versions}, not {python}"
                demands.append(Demand(Key(PYTHON), PYTHON, versions, reason))
        return demands

    def _needs_of_unbuilt(self, key: Key, version: Version) -> tuple[Need, ...]:
        target = self._scope.target
        where = marker_environments([target.python], target.machine)
        evaluator = RequirementEvaluator(self._catalog, Manifest(), where, frozenset())
        try:
            metadata = self._upstream.unbuilt_metadata(key.project, version, target)
            return tuple(evaluator.needs(metadata, key.extra))
        except RepackError:  # Its build will say what is wrong with it.
            return ()

    def _fetch_ahead(self, demands: Sequence[Demand]) -> None:
        demands = [each for each in demands if each.key.project not in self._roots]
        self._expected.update(each.key.project for each in demands)
        self._upstream.expect_listings([each.name for each in demands])
        for demand in demands:
            nodes = self._nodes(demand.key, [demand, *self.constraints_on(demand.key.project)])
            self._upstream.expect_metadata(next((node.refs for node in nodes), ()))

    def _read_needs(self, node: Node) -> tuple[Need, ...]:
        release, key = node.release, node.key
        if node.unbuilt:
            return self._needs_of_unbuilt(key, node.unbuilt)
        assert release
        if key.project in self._supplied and not key.extra:
            return ()  # Its conda package brings them.
        target = self._scope.target
        environments = marker_environments([target.python], target.machine)
        # While the major is unknown, no rule that is limited to one may apply.
        major = release.target.cuda.major if release.target.cuda else 0
        siblings = frozenset(ref.name for ref in release.refs)
        choices = [release.choice_for(key.distribution)] if key.extra else list(release.choices)
        self._upstream.expect_metadata(release.refs)
        needs: list[Need] = []
        for choice in filter(None, choices):
            try:
                metadata = self.metadata[choice.ref.filename] = self._upstream.metadata(choice.ref)
            except NotCached:
                if key.project in self._scope.ours | self._scope.with_extras:
                    raise
                continue
            rules = release.rules(choice, major)
            evaluator = RequirementEvaluator(self._catalog, rules, environments, siblings)
            # Planning explains a requirement that cannot be read, if the wheel is converted.
            with suppress(RepackError):
                if key.extra:
                    needs += evaluator.needs(metadata, key.extra)
                else:
                    needs += evaluator.stated_needs(metadata, major)
                    needs += (n for name, n in self._scope.learned if name == choice.ref.filename)
        return tuple(needs)

    def _cuda_demands(
        self, release: Release, needs: Sequence[Need], label: str, *, of_extra: bool
    ) -> Iterator[Demand]:
        """Demand the release's CUDA version, since one environment has only one."""
        may_become_ours = self._strict and release.name in self._catalog.projects
        if of_extra or not (release.name in self._scope.ours or may_become_ours):
            return
        labelled = labels.cuda_of(release.cuda_choice.ref.version)
        if len(labelled) > 1 and self._strict:
            yield _cuda_demand(labelled, f"{label} is built for CUDA {dotted(labelled)}")
        if labelled or release.project.cuda:
            return
        if len(majors := majors_in(needs, self._catalog)) == 1:
            self._last_major[release.name] = min(majors)
        # A release that names no major is a CPU build or for an older CUDA. It takes the major
        # of the one tried before it, so that the resolver cannot escape a clash through it.
        if len(majors) < 2 and (major := self._last_major.get(release.name)):
            yield _cuda_demand((major,), f"{label} is built for CUDA {major}")


def _meets(node: Node, demand: Demand) -> bool:
    if demand.refs:
        return demand.refs == node.refs
    if not node.release:
        return not node.unbuilt or demand.versions.contains(node.unbuilt, prereleases=True)
    choice = node.release.choice_for(demand.name)
    return bool(choice and demand.versions.contains(choice.ref.version, prereleases=True))


def _cuda_demand(parts: tuple[int, ...], reason: str) -> Demand:
    return Demand(Key(CUDA), CUDA, SpecifierSet(f"=={dotted(parts)}.*"), reason)


def _without_release(key: Key, demands: Sequence[Demand]) -> list[Node]:
    """Return a node without a release, if some version could meet all the demands."""
    bounds: dict[str, SpecifierSet] = {}
    for demand in demands:
        bounds[demand.name] = bounds.get(demand.name, SpecifierSet()) & demand.versions
    if any(demand.refs for demand in demands):
        return []
    return [] if any(each.is_unsatisfiable() for each in bounds.values()) else [Node(key)]


def _took_prerelease(roots: Sequence[Root]) -> bool:
    return any(root.release.version.is_prerelease for root in roots)


def _is_newer(release: Release, root: Root) -> bool:
    """Tell whether it is newer than the root's release, and so was ruled out for a target."""
    own, first = release.choice_for(root.spec.name), root.release.choice_for(root.spec.name)
    if not own or not first:
        return False
    return labels.release_of(own.ref.version) > labels.release_of(first.ref.version)
