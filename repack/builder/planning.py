"""Planning a build: what it is built against, with which compilers, and for which cards."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.utils import canonicalize_name
from packaging.version import Version

from repack.base.errors import RepackError
from repack.base.hardware import Capability, Card, CudaVersion
from repack.base.host import host_platform
from repack.base.package import spec_name
from repack.base.target import Driver, Gpu, Target, dotted
from repack.builder.inputs import BuildInputs
from repack.builder.needs import build_requirements, compilers_for, undeclared_imports
from repack.builder.sources import Source
from repack.builder.toolchain import minor_release, nvcc_versions, solve_toolchain
from repack.conda.channels import CondaChannels, Record
from repack.manifests.build_rules import BuildRule, Compilers
from repack.manifests.catalog import Catalog
from repack.request.request import Request

_ANY_MINOR = 99


@dataclass(frozen=True)
class BuildPlan:
    inputs: BuildInputs
    target: Target
    toolchain: Sequence[Record] = ()
    rules: Sequence[BuildRule] = ()


@dataclass(frozen=True)
class Installed:
    """A package of the environment."""

    package: str
    version: str
    hash: str
    is_pure: bool = False
    cards: Sequence[Capability] = ()
    """Those that it has machine code for."""

    def __str__(self) -> str:
        return f"{self.package} {self.version} {self.hash}"


@dataclass(frozen=True)
class PlannedEnvironment:
    """The environment as it is planned so far, which is what a source is built against."""

    target: Target
    distributions: Mapping[str, Installed] = field(default_factory=dict)
    libraries: Sequence[Installed] = ()
    """The packages of the conda lines that are not for Python, whose headers a build may need."""
    cuda_floor: CudaVersion | None = None
    """The newest CUDA that one of its wheels was built with."""
    cuda_version: CudaVersion | None = None


class BuildPlanner:
    def __init__(self, request: Request, conda: CondaChannels) -> None:
        self._request, self._catalog, self._conda = request, request.catalog, conda
        self._toolchains: dict[object, list[Record]] = {}

    def plan(
        self,
        source: Source,
        rules: Sequence[BuildRule],
        settings: Mapping[str, str],
        planned: PlannedEnvironment,
    ) -> BuildPlan:
        target, compilers = planned.target, compilers_for(source, rules)
        if compilers == "none":
            target = replace(target, platform=host_platform())
        elif target.platform != host_platform():
            raise RepackError(
                f"{source.label} must be compiled, which takes a {target.platform} machine",
                hint="Run the command there, or give a wheel that was built there",
            )
        against, requires = self._split_requirements(source, rules, compilers, planned)
        frameworks = {name: it for name, it in against.items() if self._catalog.find(name)}
        if compilers == "cuda" and frameworks and not planned.cuda_version:
            compilers = "host"  # The user has chosen the framework's build for the CPU.

        versions, cards = list[CudaVersion](), list[Card]()
        if compilers == "cuda":
            versions, cards = self._cuda_and_cards(source, planned, frameworks.values())
        more = tuple(spec for rule in rules for spec in rule.conda)
        if source.survey.uses_rust:
            more += (self._catalog.toolchain().rust,)
        toolchain = [] if compilers == "none" else self._toolchain(target, versions, more)
        marks = self._versions_that_matter(toolchain, target, more)
        libraries = planned.libraries if toolchain else ()
        inputs = BuildInputs(
            source=source.digest,
            python=str(target.python),
            platform=planned.target.platform,
            against=tuple(sorted({*map(str, against.values()), *map(str, libraries)})),
            compilers=marks,
            cards=tuple(dotted(card.capability) for card in cards),
            needs_device_code=bool(cards)
            and source.has_cuda_code
            and all(rule.device_code for rule in rules),
            requires=tuple(requires),
            variables=self._variables(rules, frameworks, cards, target),
            settings={k: v for rule in rules for k, v in rule.settings.items()} | dict(settings),
            pins=self._pins(frameworks, marks),
            run_requires=tuple(line for rule in rules for line in rule.run_requires),
        )
        return BuildPlan(inputs, target, toolchain, rules)

    def _split_requirements(
        self,
        source: Source,
        rules: Sequence[BuildRule],
        compilers: Compilers,
        planned: PlannedEnvironment,
    ) -> tuple[dict[str, Installed], list[str]]:
        """Return the environment's packages that the build gets, and its other requirements."""
        against, requires = {}, []
        stated = build_requirements(source, rules, self._catalog, planned.target)
        for wanted in stated:
            name: str = canonicalize_name(wanted.name)
            found = planned.distributions.get(name)
            # A framework's ABI changes, so the wheel is of use only with the environment's own.
            is_framework = self._catalog.find(name)
            is_linked = found and compilers != "none" and not found.is_pure
            if found and (is_framework or (is_linked and found.version in wanted.specifier)):
                against[name] = found
            else:
                requires.append(str(wanted))
        undeclared = undeclared_imports(source, stated, self._catalog)
        for name, found in planned.distributions.items():
            project = self._catalog.find(name)
            is_host = compilers != "none" and project and project.host
            if name in undeclared or (is_host and source.survey.mentions(name)):
                against[name] = found
        return against, requires

    def _cuda_and_cards(
        self, source: Source, planned: PlannedEnvironment, frameworks: Iterable[Installed]
    ) -> tuple[list[CudaVersion], list[Card]]:
        """Return the releases of nvcc that will do, best first, and the cards to compile for."""
        target, matrix, catalog = planned.target, self._request.matrix, self._catalog
        majors = [each for each in catalog.cuda.majors if each >= catalog.toolchain().first_cuda]
        known = planned.cuda_version[0] if planned.cuda_version else None
        major = known or (target.cuda.major if target.cuda else matrix.usual_major(majors))
        if not major:
            raise RepackError(
                f"{source.label} can use CUDA, and no driver here settles which",
                hint=f"Pass `--cuda {majors[0]}` or `--gpu`. To build it without CUDA, give a "
                'manifest with a [[build]] rule that has `compilers = "host"`',
            )
        catalog.toolchain().check_has_nvcc(major, source.label)
        cap = target.cuda.cap if target.cuda else matrix.driver_cap(major)
        highest = planned.cuda_version or (major, _ANY_MINOR if cap is None else cap)

        driver = None if target.cards else matrix.host_driver()
        cards = sorted({*target.cards, *(Card(gpu.capability) for gpu in _gpus(driver))})
        versions = nvcc_versions(self._conda, catalog, target, cards, (major, 0), highest)
        # The framework's own CUDA is best. Any newer one that the environment has also works.
        floor = planned.cuda_floor or highest
        versions.sort(key=lambda each: (each < floor, abs(each[1] - floor[1])))
        if not cards:
            served = [each for framework in frameworks for each in framework.cards]
            cards = _oldest_of_each_generation(served, versions[0], catalog)
        return versions, cards

    def _toolchain(
        self, target: Target, versions: Sequence[CudaVersion], more: tuple[str, ...]
    ) -> list[Record]:
        key = target.platform, target.glibc, target.python, tuple(versions), more
        if key not in self._toolchains:
            found = solve_toolchain(self._conda, self._catalog, target, versions, more)
            self._toolchains[key] = found
        return self._toolchains[key]

    def _versions_that_matter(
        self, toolchain: Sequence[Record], target: Target, more: Sequence[str]
    ) -> dict[str, str]:
        """Leave out CMake and the like, so that a new release of one compiles nothing again."""
        table = self._catalog.toolchain()
        specs = [table.nvcc, table.gcc, table.sysroot, *more]
        names = {spec_name(each.replace("{platform}", target.platform)) for each in specs}
        return {each.name: each.version for each in toolchain if each.name in names}

    def _variables(
        self,
        rules: Sequence[BuildRule],
        frameworks: Mapping[str, Installed],
        cards: Sequence[Card],
        target: Target,
    ) -> dict[str, str]:
        variables: dict[str, str] = {}
        for name, found in frameworks.items() if cards else ():
            manifest = self._catalog.rules_for_compiling(name, Version(found.version), target)
            for extension in manifest.extension:
                variables |= extension.variables
        for rule in rules:
            variables |= rule.variables
        listed = ";".join(dotted(card.capability) for card in cards)
        return {name: text.replace("{cards}", listed) for name, text in variables.items()}

    def _pins(
        self, frameworks: Mapping[str, Installed], compilers: Mapping[str, str]
    ) -> tuple[str, ...]:
        versions = {name: Version(found.version) for name, found in sorted(frameworks.items())}
        pins = [f"{name}=={each.major}.{each.minor}.*" for name, each in versions.items()]
        if nvcc := compilers.get(self._catalog.toolchain().nvcc):
            version, table = minor_release(nvcc), self._catalog.cuda
            runtime = table.by_stem("libcudart")
            assert runtime
            pins.append(f"{table.distribution(runtime, version[0])}>={dotted(version)}")
        return tuple(pins)


def _gpus(driver: Driver | None) -> Sequence[Gpu]:
    return driver.gpus if driver else ()


def _oldest_of_each_generation(
    served: Sequence[Capability], nvcc: CudaVersion, catalog: Catalog
) -> list[Card]:
    """Choose among the served cards, else among all. Machine code runs on its whole generation."""
    table, oldest = catalog.cards(), dict[int, Card]()
    for capability in sorted(served or table.capabilities):
        if table.compiles_for(nvcc, capability) and not table.is_embedded(capability):
            oldest.setdefault(capability[0], Card(capability))
    return list(oldest.values())
