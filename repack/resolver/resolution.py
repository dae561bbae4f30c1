"""What a resolution starts from, and what it gives."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from repack.base.errors import RepackError
from repack.base.target import Cuda, Target
from repack.downloader.wheel_facts import Metadata
from repack.request.spec import Spec
from repack.resolver.release import Build, Release
from repack.resolver.requirements import Need
from repack.resolver.suppliers import Holder


@dataclass(frozen=True)
class Root:
    """A spec of the user's, with the release that it would take on its own."""

    spec: Spec
    release: Release
    fixed: bool = False
    """No other release may take its place."""


@dataclass(frozen=True)
class CondaSide:
    """An environment's conda lines, and what they install."""

    lines: tuple[str, ...] = ()
    packages: frozenset[str] = frozenset()
    provided: Mapping[str, Holder] = field(default_factory=dict)
    """By distribution."""
    bounds: tuple[Need, ...] = ()
    """The versions that the lines allow of those distributions."""


@dataclass(frozen=True)
class ForEnvironment:
    """Marks a job that converts every wheel that its specs need, unless something else has it."""

    conda: CondaSide = CondaSide()
    unmatched: Mapping[Spec, RepackError | None] = field(default_factory=dict)
    """The specs that have no wheel, each with why. None if it is to be built."""
    takes_compilers: bool = False
    """Whether it gets the compilers that its projects run, which an old lock has no place for."""
    resolution: "Resolution | None" = None
    """The one that choosing the Python has made already."""


@dataclass(frozen=True)
class Job:
    """The specs that are resolved together, for one target."""

    target: Target
    roots: tuple[Root, ...]
    libraries: tuple[Spec, ...] = ()
    """Requirements on NVIDIA's libraries, which become pins."""
    environment: ForEnvironment | None = None
    named_major: int | None = None
    """The CUDA major that its specs spell or require, if they leave the target's open."""

    @classmethod
    def of(cls, release: Release) -> Self:
        """Return a job for exactly this release, on its target's Python alone."""
        ref = release.cuda_choice.ref
        spec = Spec(ref.name, SpecifierSet(f"=={ref.version}"))
        return cls(release.target, (Root(spec, replace(release, stands_for=()), fixed=True),))

    @property
    def projects(self) -> list[str]:
        return list(dict.fromkeys(root.release.name for root in self.roots))

    def apart(self) -> list["Job"]:
        """Split it into a job for each project, or for each spec if it has only one project."""
        groups: dict[object, list[Root]] = {}
        by_project = len(self.projects) > 1
        for position, root in enumerate(self.roots):
            groups.setdefault(root.release.name if by_project else position, []).append(root)
        jobs = []
        for roots in groups.values():
            cuda = next(filter(None, (root.release.target.cuda for root in roots)), None)
            jobs.append(replace(self, target=replace(self.target, cuda=cuda), roots=tuple(roots)))
        return jobs


@dataclass(frozen=True)
class Scope:
    """Which projects the resolver picks a release for. The rest are only checked for clashes."""

    target: Target
    ours: frozenset[str]
    """The projects that we convert."""
    with_extras: frozenset[str] = frozenset()
    """The projects whose metadata must be read, because one of ours asks for their extras."""
    whole: bool = False
    """Whether to pick a release for every other project that an index has, too."""
    learned: tuple[tuple[str, Need], ...] = ()
    """What a scan showed that a wheel needs besides its requirements, by its file name."""
    unfit: Mapping[Build, str] = field(default_factory=dict)
    """The builds that are passed over because they cannot run on the target, each with why."""

    def with_ours(self, projects: Iterable[str]) -> Self:
        return replace(self, ours=self.ours.union(projects))

    def with_cuda(self, cuda: Cuda | None) -> Self:
        return replace(self, target=replace(self.target, cuda=cuda))


@dataclass(frozen=True)
class Resolution:
    """One consistent set of wheels."""

    scope: Scope
    roots: tuple[str, ...]
    releases: Mapping[str, Release]
    """By project."""
    projects: Mapping[str, str]
    """The project of each distribution that is required."""
    needs: Mapping[str, tuple[Need, ...]]
    """What each of `releases` and `unbuilt` requires, with the extras that the user asked for."""
    extra_needs: Mapping[tuple[str, str], tuple[Need, ...]]
    """By distribution and extra."""
    metadata: Mapping[str, Metadata]
    """By distribution: what the versions were settled by."""
    unbuilt: Mapping[str, Version]
    """By project: the chosen releases that have no wheel for the target."""
    notes: tuple[str, ...] = ()

    @property
    def ours(self) -> list[Release]:
        return [release for name, release in self.releases.items() if name in self.scope.ours]

    def release_of(self, distribution: str) -> Release | None:
        """Return the release that has this distribution. None if no wheel was chosen for it."""
        return self.releases.get(self.projects.get(distribution, ""))

    def meets(self, need: Need) -> bool:
        """Tell whether a chosen wheel meets it, with its extras resolved too."""
        release = self.release_of(need.name)
        if not (choice := release and release.choice_for(need.name)):
            return False
        has_extras = all((need.name, extra) in self.extra_needs for extra in need.extras)
        return has_extras and need.versions.contains(choice.ref.version, prereleases=True)

    def with_needs(self, learned: Sequence[tuple[str, Need]]) -> Self:
        """Add needs that it meets already, each to the release of the wheel with that file name."""
        needs = dict(self.needs)
        for name, release in self.releases.items():
            filenames = {ref.filename for ref in release.refs}
            needs[name] += tuple(need for filename, need in learned if filename in filenames)
        return replace(self, needs=needs)

    def renamed(self, packages: Mapping[str, str]) -> Self:
        """Give the wheels of these distributions other conda names."""
        releases = {}
        for name, release in self.releases.items():
            choices = (
                replace(choice, package=packages.get(choice.ref.name, choice.package))
                for choice in release.choices
            )
            releases[name] = replace(release, choices=tuple(choices))
        return replace(self, releases=releases)

    def is_ours(self, distribution: str) -> bool:
        return self.projects.get(distribution) in self.scope.ours

    def with_extras(self, needs: Iterable[Need]) -> list[Need]:
        """Return these needs, and what the extras that they ask for require, at any depth."""
        found, seen = list(needs), set()
        for need in found:  # Also visits what the loop appends.
            for extra in need.extras:
                if (need.name, extra) not in seen:
                    seen.add((need.name, extra))
                    found += self.extra_needs.get((need.name, extra), ())
        return found

    def required_by(self, projects: Iterable[str]) -> dict[str, SpecifierSet]:
        """Return every distribution that these need, nearest first, with all their bounds."""
        required: dict[str, SpecifierSet] = {}
        waiting = deque(projects)
        seen = set(waiting)
        while waiting:
            for need in self.with_extras(self.needs.get(waiting.popleft(), ())):
                required[need.name] = required.get(need.name, SpecifierSet()) & need.versions
                if (project := self.projects.get(need.name)) and project not in seen:
                    seen.add(project)
                    waiting.append(project)
        return required
