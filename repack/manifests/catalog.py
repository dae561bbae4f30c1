"""All that the manifests know, in one place."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name
from packaging.version import Version

from repack.base.errors import RepackError
from repack.base.target import Target
from repack.manifests.cuda import TOOLKIT, CudaTable
from repack.manifests.manifest import Export, Manifest, Wheel, expand, match_template
from repack.manifests.system import SystemTable

if TYPE_CHECKING:
    from repack.manifests.card_table import CardTable
    from repack.manifests.toolchain import ToolchainTable


@dataclass(frozen=True, kw_only=True)
class NameTable:
    format: int
    revision: int
    programs: tuple[str, ...]
    names: Mapping[str, str]


def merge_projects(manifests: Iterable[Manifest]) -> dict[str, Manifest]:
    """Merge the files of each project. One that lists no wheels has the wheel of its name."""
    projects: dict[str, Manifest] = {}
    for manifest in manifests:
        # A user may well call the project by one of its wheels.
        known = projects.get(manifest.project) or _owner(projects.values(), manifest.project)
        if known:
            projects[known.project] = known.extended(manifest)
        elif manifest.project:
            projects[manifest.project] = manifest
    for name, project in projects.items():
        projects[name] = project = replace(project, wheel=project.wheel or (Wheel(name=name),))
        project.check_wheels()
    return projects


def _owner(projects: Iterable[Manifest], distribution: str) -> Manifest | None:
    return next((each for each in projects if wheel_of(each, distribution)), None)


def wheel_of(project: Manifest, distribution: str) -> tuple[Wheel, int | None] | None:
    """Find which of the project's wheels it is, and the CUDA major that its name spells."""
    for wheel in project.wheel:
        for template in (wheel.name, *wheel.also):
            if match := match_template(template, distribution):
                return wheel, int(match[1]) if match.groups() else None
    return None


@dataclass(frozen=True)
class Catalog:
    projects: Mapping[str, Manifest]
    cuda: CudaTable
    system: SystemTable
    curated: NameTable
    overrides: Mapping[str, str]
    users_projects: tuple[str, ...]
    """What the user's manifests call their projects."""
    generated: Callable[[], Mapping[str, str]]
    """Large, so it is read on first use."""
    cards: Callable[[], "CardTable"]
    """Read on first use too: a run with nothing to do has no need of it."""
    toolchain: Callable[[], "ToolchainTable"]
    compiling: Callable[[], Mapping[str, Manifest]]
    """`projects`, with those whose manifests are only about compiling."""
    shipped: "Catalog | None" = None
    """The same without the user's manifests, if there are any."""
    forced: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The user's overrides: by distribution, the lines that replace a wheel's requirement on it."""
    _found: dict[str, Manifest | None] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def with_forced(self, lines: Iterable[tuple[str, str]]) -> "Catalog":
        forced: dict[str, tuple[str, ...]] = {}
        for name, line in lines:
            forced[name] = (*forced.get(name, ()), line)
        return replace(self, forced=forced)

    def find(self, distribution: str) -> Manifest | None:
        if distribution not in self._found:
            name = canonicalize_name(distribution)
            aliased = (each for each in self.projects.values() if name in each.aliases)
            self._found[distribution] = _owner(self.projects.values(), name) or next(aliased, None)
        return self._found[distribution]

    def project_for(self, distribution: str) -> Manifest:
        return self.find(distribution) or Manifest(
            project=distribution, wheel=(Wheel(name=distribution),)
        )

    def rules_for_compiling(self, distribution: str, version: Version, target: Target) -> Manifest:
        project = _owner(self.compiling().values(), distribution) or Manifest()
        major = target.cuda.major if target.cuda else None
        return project.narrowed(distribution, version, major, target.platform)

    def conda_name(self, distribution: str) -> str | None:
        """Return its conda package's name, or None if no table has it."""
        if distribution in self.overrides:
            return self.overrides[distribution]
        for project in self.projects.values():
            if distribution in project.names:
                return project.names[distribution]
            if found := wheel_of(project, distribution):
                return expand(found[0].package or distribution, found[1])
        return self.curated.names.get(distribution) or self.generated().get(distribution)

    def distributions_of(self, package: str) -> list[str]:
        """Return the distributions that a conda package of this name may hold."""
        own = canonicalize_name(package)
        if package.startswith("pypi-"):
            return [own.removeprefix("pypi-")]
        if self.conda_name(own) == package:
            return [own]
        tables = {**self.generated(), **self.curated.names, **self.overrides}
        for project in self.projects.values():
            tables |= {wheel.name: wheel.package for wheel in project.wheel if wheel.package}
            tables |= project.names
        return sorted(name for name, each in tables.items() if each == package) or [own]

    def is_nvidia(self, distribution: str) -> bool:
        """Tell whether it is one of the wheels that cuda.toml lists."""
        if distribution in self.curated.names or self.find(distribution):
            return False
        return distribution == TOOLKIT or bool(self.cuda.by_distribution(distribution))

    def is_other_nvidia(self, distribution: str) -> bool:
        """Tell whether it is a wheel of NVIDIA's that no table has."""
        if not distribution.startswith("nvidia-") or self.cuda.by_distribution(distribution):
            return False
        return self.conda_name(distribution) is None

    def needs_its_wheel(self, distribution: str) -> bool:
        """Tell whether no package of conda-forge is known to stand in for it."""
        is_program = distribution in self.curated.programs and distribution not in self.overrides
        return is_program or self.is_other_nvidia(distribution)

    def is_cuda(self, distribution: str) -> bool:
        """Tell whether cuda.toml translates it: an NVIDIA wheel that the user has not mapped."""
        return self.is_nvidia(distribution) and distribution not in self.overrides

    def exports(self, distribution: str) -> list[Export]:
        project = self.find(distribution)
        return [rule for rule in project.export if rule.names(distribution)] if project else []


def unmapped(wheel: str, requirement: str, name: str) -> RepackError:
    return RepackError(
        f"{wheel} requires `{requirement}`, which has no known conda package",
        hint=f'Map it in a manifest and pass that with --manifest:\n  [names]\n  "{name}" = '
        '"CONDA-NAME"\nor leave it out with an [[omit]] rule',
    )
