"""What an index has of one project: its versions, and the wheels for a target."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Protocol

from packaging.version import Version

from repack.base.target import Python, Target
from repack.downloader import labels, tags
from repack.downloader.wheel_ref import WheelRef
from repack.manifests.catalog import Catalog, wheel_of
from repack.manifests.manifest import Wheel, expand, match_template
from repack.request.spec import Spec
from repack.resolver.release import Build, Release, SelectedWheel


class Listings(Protocol):
    def listing(self, name: str) -> Sequence[WheelRef]: ...

    def source_versions(self, name: str) -> set[Version]:
        """Return the releases that have a source archive."""

    def unbuilt_versions(self, name: str, target: Target) -> set[Version]:
        """Return the releases that the target could take from source, or with a newer glibc."""

    def awaits_build(self, name: str) -> bool:
        """Tell whether its source is chosen, and has given no wheel yet."""

    def needs_own_wheel(self, name: str) -> bool:
        """Tell whether no other package of this name may take the project's place."""

    def limits(self, name: str) -> list[str]:
        """Say why wheels that exist may be missing from the listing."""


class Candidates:
    """A project's releases, by the versions of its anchor: the wheel that `spec` names."""

    def __init__(self, spec: Spec, catalog: Catalog, listings: Listings) -> None:
        self.spec, self.project = spec, catalog.project_for(spec.name)
        self.catalog, self.listings = catalog, listings
        self._by_version: dict[str, dict[Version, list[WheelRef]]] = {}
        self._by_public_version: dict[str, dict[str, Version]] = {}
        self._matching: dict[bool, list[Version]] = {}
        self._packages: dict[str, str] = {}
        named_wheel = wheel_of(self.project, spec.name)
        self.anchor = named_wheel[0] if named_wheel else self.project.cuda_wheel
        self.extras = tuple(each for each in spec.extras if not self.project.match_cuda_extra(each))
        """The spec's extras, without those that only choose a CUDA build."""
        named = self.project.majors_named(spec.name, spec.extras)
        named.update(*(self.project.majors_named(ref.name) for ref in spec.files))
        self.named_majors = sorted(named)

    def name_of(self, wheel: Wheel, major: int | None) -> str:
        given = (each for each in wheel.also if match_template(each, self.spec.name))
        return expand(next(given, wheel.name), major).lower()

    def distributions(self, majors: Sequence[int] = ()) -> list[str]:
        every = majors or self.project.cuda or (None,)
        names = (self.name_of(wheel, major) for wheel in self.project.wheel for major in every)
        return list(dict.fromkeys(names))

    def _releases(self, name: str) -> dict[Version, list[WheelRef]]:
        if name not in self._by_version:
            grouped = defaultdict(list)
            given = [ref for ref in self.spec.files if ref.name == name]
            for ref in given or self.listings.listing(name):
                grouped[labels.release_of(ref.version)].append(ref)
            self._by_version[name] = dict(grouped)
            # The plain version if it exists, else the highest label.
            ordered = sorted(grouped, key=lambda version: (not version.local, version))
            self._by_public_version[name] = {version.public: version for version in ordered}
        return self._by_version[name]

    @cached_property
    def anchor_files(self) -> dict[Version, list[WheelRef]]:
        """The files of the wheel that the spec names, by release, newest first."""
        found: dict[Version, list[WheelRef]] = defaultdict(list)
        majors = self.named_majors or self.project.cuda or (None,)
        for name in dict.fromkeys(self.name_of(self.anchor, major) for major in majors):
            for version, refs in self._releases(name).items():
                found[version] += refs
        return dict(sorted(found.items(), reverse=True))

    def versions(self, pre: bool) -> list[Version]:
        """Return those that match, newest first. A pre-release counts where it would in pip."""
        if pre not in self._matching:
            every = (ref.version for refs in self.anchor_files.values() for ref in refs)
            matching = self.spec.versions.filter(dict.fromkeys(every), prereleases=pre or None)
            self._matching[pre] = list(dict.fromkeys(map(labels.release_of, matching)))
        return list(self._matching[pre])

    def source_only(self, pre: bool) -> list[Version]:
        """Return the matching releases that have source and no Linux wheel, newest first."""
        if self.spec.files:
            return []
        sources = self.listings.source_versions(self.spec.name)
        versions = [each for each in sources if not self._has_linux_wheel(each)]
        return sorted(self.spec.versions.filter(versions, prereleases=pre or None), reverse=True)

    def for_linux(self, pre: bool) -> list[Version]:
        """Return the matching releases that have a wheel for Linux, newest first."""
        return list(filter(self._has_linux_wheel, self.versions(pre)))

    def _has_linux_wheel(self, version: Version) -> bool:
        return any(map(tags.platforms, self.anchor_files.get(version, ())))

    def is_newer_as_source(self, pre: bool) -> bool:
        """Tell whether pip would build a newer release, and not take a wheel that may be years old.

        That never holds for a framework, or where the user has named the wheel's place or hash.
        """
        sources = [each for each in self.source_only(pre) if not each.is_prerelease]
        wheels, name = self.for_linux(pre), self.spec.name
        if not (sources and wheels and sources[0] > wheels[0]):
            return False
        return not (self.catalog.find(name) or self.listings.needs_own_wheel(name))

    def yanked(self, version: Version) -> str | None:
        """Return the reason, which may be empty, if all its files are yanked. Else None."""
        reasons = [ref.yanked for ref in self.anchor_files[version]]
        return None if None in reasons else max(reason or "" for reason in reasons)

    @cached_property
    def _tied_versions(self) -> list[Version]:
        tied = (wheel for wheel in self.project.wheel if not wheel.may_lead)
        names = {self.name_of(wheel, major) for wheel in tied for major in self.project.cuda or [0]}
        return sorted({version for name in names for version in self._releases(name)})

    def _version_of_others(self, version: Version) -> Version:
        """Return the release of the other wheels that goes with this version of the anchor."""
        if not self.anchor.may_lead or version.is_devrelease:
            return version
        tied = self._tied_versions
        position = bisect_right(tied, version, key=lambda other: Version(other.public))
        if position and tied[position - 1].release[:2] == version.release[:2]:
            return tied[position - 1]
        return version

    def files(self, wheel: Wheel, version: Version, major: int | None) -> list[WheelRef]:
        name = self.name_of(wheel, major)
        releases = self._releases(name)
        if wheel is self.anchor:
            refs = releases.get(version, [])
            refs = [ref for ref in refs if self.spec.versions.contains(ref.version, True)]
        else:
            version = self._version_of_others(version)
            if version not in releases:
                version = self._by_public_version[name].get(version.public, version)
            refs = releases.get(version, [])
        return [ref for ref in refs if ref.yanked is None or self.spec.exact]

    def needed(self, version: Version, major: int | None) -> list[Wheel]:
        """Return the wheels of a whole release. One given as files may lack the shared wheel."""
        return [
            wheel
            for wheel in self.project.wheel
            if not (self.spec.files and wheel.role == "shared") or self.files(wheel, version, major)
        ]

    def lacking(self, version: Version, major: int | None) -> list[str]:
        """Return the distributions that have no wheel at all in this release."""
        absent = (w for w in self.needed(version, major) if not self.files(w, version, major))
        return [self.name_of(wheel, major) for wheel in absent]

    def majors(self, version: Version) -> list[int]:
        """Return the CUDA majors that the release has, as far as its file names tell."""
        if self.project.cuda:
            return [major for major in self.project.cuda if not self.lacking(version, major)]
        named = (labels.cuda_of(ref.version) for ref in self.files(self.anchor, version, None))
        return sorted({label[0] for label in named if label} & set(self.catalog.cuda.majors))

    def _all_files(self, wheel: Wheel, version: Version) -> list[WheelRef]:
        majors = self.project.cuda or (None,)
        refs = (ref for major in majors for ref in self.files(wheel, version, major))
        return [ref for ref in refs if tags.platforms(ref)]

    def pythons(self, version: Version) -> list[Python]:
        """Return the Pythons that need a package of their own. Empty if one serves them all."""
        refs = (ref for wheel in self.project.wheel for ref in self._all_files(wheel, version))
        found = {python for ref in refs for python in tags.pythons_built_apart(ref)}
        return sorted(python for python in found if python >= tags.RELEASED_PYTHONS[0])

    def serves_several_pythons(self, version: Version) -> bool:
        """Tell whether each of its distributions has a wheel for more than one Python."""
        groups = (self._all_files(wheel, version) for wheel in self.project.wheel)
        return all(any(not tags.own_pythons(ref) for ref in refs) for refs in groups if refs)

    def builds(
        self, version: Version, target: Target, without: Collection[Build] = ()
    ) -> Iterator[Release]:
        """Yield a release for each local label that fits the target, the best first."""
        major = target.cuda.major if target.cuda else None
        files = {
            wheel: labels.fitting(self.files(wheel, version, major), target.cuda)
            for wheel in self.needed(version, major)
        }
        if without:
            files = {w: [it for it in files[w] if Build.of(it) not in without] for w in files}
        anchors = files.get(self.anchor, [])
        for labelled in labels.best_first(anchors):
            files[self.anchor] = [ref for ref in anchors if ref.version == labelled]
            choices = []
            for wheel, refs in files.items():
                if not (ref := tags.best(refs, target)):
                    break
                extras = self.extras if wheel is self.anchor else ()
                choices.append(SelectedWheel(ref, wheel, self._package(ref.name), extras))
            else:
                yield Release(self.project, labelled, target, tuple(choices))

    def release(self, version: Version, target: Target) -> Release | None:
        return next(self.builds(version, target), None)

    def _package(self, name: str) -> str:
        if name not in self._packages:
            self._packages[name] = self.catalog.conda_name(name) or name
        return self._packages[name]
