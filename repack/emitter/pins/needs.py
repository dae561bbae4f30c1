"""All that one wheel's package must depend on, and the Pythons for which that is the same."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property

from packaging.specifiers import SpecifierSet

from repack.base.errors import RepackError
from repack.base.target import MACHINES, Python, marker_environments
from repack.downloader import tags
from repack.downloader.wheel_facts import Metadata, WheelFacts
from repack.manifests.catalog import Catalog
from repack.manifests.manifest import Extra, Manifest, expand
from repack.manifests.rule import unused
from repack.resolver.extras import ExtraSources, expand_extras
from repack.resolver.release import Release, SelectedWheel
from repack.resolver.requirements import (
    Need,
    RequirementEvaluator,
    group,
    major_in_extra,
    name_in,
)

_Summary = dict[str, SpecifierSet]


@dataclass(frozen=True)
class PythonRange:
    """The minors of the first and the last Python. None where only the wheel sets a limit."""

    oldest: int | None = None
    newest: int | None = None

    @property
    def versions(self) -> SpecifierSet:
        lower = SpecifierSet(f">=3.{self.oldest}" if self.oldest else "")
        return lower & (f"<3.{self.newest + 1}" if self.newest else "")


@dataclass(frozen=True)
class WheelNeeds:
    release: Release
    choice: SelectedWheel
    major: int | None
    catalog: Catalog
    facts: Mapping[str, WheelFacts]
    sources: ExtraSources
    shares_cuda: bool = True
    """False if it has a CUDA runtime of its own."""

    @cached_property
    def rules(self) -> Manifest:
        return self.release.rules(self.choice, self.major)

    @property
    def _metadata(self) -> Metadata:
        return self.facts[self.choice.ref.name].metadata

    def evaluator(
        self, python: Python | None = None, machine: str | None = None
    ) -> RequirementEvaluator:
        target = self.release.target
        where = marker_environments([python or target.python], machine or target.machine)
        return RequirementEvaluator(self.catalog, self.rules, where, frozenset(self.facts))

    def declared(self) -> list[Need]:
        """Return what it asks for before its CUDA major is known."""
        evaluator = self.evaluator()
        needs = evaluator.needs(self._metadata, "", *self.choice.extras)
        for rule in self.rules.require:
            if not rule.cuda and "{cuda}" not in rule.requirement:
                needs.append(evaluator.added(rule, self._metadata, None))
        return expand_extras(needs, evaluator, self.sources, [])

    def unchecked(self) -> list[Need]:
        """Return its needs on the target, even if a rule matches nothing."""
        return self._needs(self.evaluator(), [])

    def checked(self, notes: list[str]) -> list[Need]:
        """Return its needs on the target. Refuse a rule or an extra that matches nothing."""
        evaluator, metadata, wheel = self.evaluator(), self._metadata, self.choice.ref.filename
        for extra in self.choice.extras:
            if get_close_matches(extra, metadata.extras):  # A near miss is probably a typo.
                evaluator.check_extra(metadata, extra)
            elif not evaluator.has_extra(metadata, extra):
                notes.append(f"{metadata.name} {metadata.version} has no extra `{extra}`")
        for rule in self.rules.extra:
            evaluator.check_extra(self._owner_of(rule), expand(rule.name, self.major))
        needs = self._needs(evaluator, notes)

        names = {need.name for need in needs}
        used = evaluator.corrections_used([metadata, *map(self._owner_of, self.rules.extra)])
        used |= set(filter(None, map(evaluator.correction, names)))
        for word, corrections in (("omit", self.rules.omit), ("relax", self.rules.relax)):
            if idle := [each for each in corrections if each not in used]:
                raise unused(wheel, word, idle[0].name)
        names |= set(map(name_in, metadata.requires))
        for companion in self.rules.companion:
            is_required = any(evaluator.is_companion(name, companion) for name in names)
            if not (is_required or companion.if_present):
                raise unused(wheel, "companion", companion.name)
        return needs

    def _owner_of(self, rule: Extra) -> Metadata:
        if not rule.of:
            return self._metadata
        if expand(rule.of, self.major) not in self.facts:
            raise unused(self.choice.ref.filename, "extra", rule.of)
        return self.facts[expand(rule.of, self.major)].metadata

    def _stated(self, evaluator: RequirementEvaluator, notes: list[str]) -> list[Need]:
        needs = evaluator.stated_needs(self._metadata, self.major, self.choice.extras)
        for rule in (each for each in self.rules.extra if each.of):
            extra = expand(rule.name, self.major)
            needs += evaluator.needs(self._owner_of(rule), extra, only_cuda=True)
        return expand_extras(needs, evaluator, self.sources, notes)

    def of_cuda_extra(self, evaluator: RequirementEvaluator) -> list[Need]:
        """Return what its extra for this CUDA major adds, unless a rule or the user chose one."""
        major = self.major
        is_chosen = self.rules.extra or any(map(major_in_extra, self.choice.extras))
        if not major or not self.shares_cuda or self.choice.wheel.role != "cuda" or is_chosen:
            return []
        by_rule = {evaluator.added(rule, self._metadata, major) for rule in self.rules.require}
        stated = (need for need in self._stated(evaluator, []) if need not in by_rule)
        if any(self.catalog.is_cuda(need.name) for need in stated):
            return []
        return evaluator.needs_for_major(self.facts[self.choice.ref.name], major)

    def _needs(self, evaluator: RequirementEvaluator, notes: list[str]) -> list[Need]:
        implied = expand_extras(self.of_cuda_extra(evaluator), evaluator, self.sources, notes)
        return [*self._stated(evaluator, notes), *implied]

    def _summary(self, python: Python | None = None, machine: str | None = None) -> _Summary | None:
        """Return the versions that it needs there, or None where it cannot be converted."""
        try:
            needs = self._needs(self.evaluator(python, machine), [])
        except RepackError:
            return None
        return {name: need.versions for name, need in group(needs).items()}

    def _markers_mention(self, *words: str) -> bool:
        """Tell whether a marker that may count has one of these words."""
        others = (source.metadata for source in self.sources.dependencies.values())
        stated = (line for each in (self._metadata, *others) for line in each.requires)
        lines = (each for line in stated for each in self.catalog.forced.get(name_in(line), [line]))
        return any(word in line.partition(";")[2] for line in lines for word in words)

    def pythons_alike(self, admitted: SpecifierSet) -> PythonRange:
        """Return the Pythons around the target's on which it requires the same.

        A union of what several require could hold something that one of them cannot install.
        """
        if not self._markers_mention("python", "implementation_version"):
            return PythonRange()
        own, minor = self._summary(), self.release.target.python.minor
        pythons = (each for each in tags.SHARING_PYTHONS if tags.admits(admitted, each))
        unlike = [each.minor for each in pythons if self._summary(each) != own]
        return PythonRange(
            oldest=max((each + 1 for each in unlike if each < minor), default=None),
            newest=min((each - 1 for each in unlike if each > minor), default=None),
        )

    def same_on_every_machine(self) -> bool:
        if not self._markers_mention("machine"):
            return True
        own = self._summary()
        return all(self._summary(machine=each) == own for each in MACHINES.values())
