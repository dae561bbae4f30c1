"""Each ELF file's new search path, and what provides each library that it needs."""

import posixpath
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from packaging.specifiers import SpecifierSet

from repack.base.package import Pin
from repack.binaries.elf_info import ElfInfo
from repack.downloader.wheel_facts import Member
from repack.manifests.catalog import Catalog
from repack.manifests.cuda import Library, matches, stem
from repack.manifests.manifest import Manifest
from repack.manifests.rule import unused
from repack.manifests.system import SystemLibrary, any_of
from repack.relinker.files import Relink
from repack.relinker.providers import OtherWheel
from repack.relinker.search_paths import (
    Entries,
    entry_to,
    folders_of,
    removed_entries,
    sort_entries,
)
from repack.resolver.requirements import Need

_MOST_NOTES = 3


@dataclass
class Linkage:
    """The edits that a wheel's ELF files need, and what provides the libraries that they load."""

    relinks: dict[str, Relink] = field(default_factory=dict)
    """By installed path."""
    loads: dict[str, set[Library | None]] = field(default_factory=dict)
    """By installed path: what it opens at run time. None means all that the release requires."""
    cuda: list[Need] = field(default_factory=list)
    cuda_sonames: set[str] = field(default_factory=set)
    system: dict[SystemLibrary, tuple[str, set[str]]] = field(default_factory=dict)
    """The first reason for each, and all symbol versions that are needed."""
    provided: dict[str, Pin] = field(default_factory=dict)
    wheels: dict[str, tuple[OtherWheel, str]] = field(default_factory=dict)
    """The other wheels that provide libraries, by distribution, each with the first reason."""
    missing: dict[str, str] = field(default_factory=dict)
    """Needed libraries that nothing provides, each with the first file that needs it."""
    absent: set[str] = field(default_factory=set)
    """Needed libraries that nothing provides, and that nothing has to."""
    any_release: list[Pin] = field(default_factory=list)
    """The system libraries of which it can use several releases, and needs one."""
    back_ends: list[str] = field(default_factory=list)
    """Specs for those that only a lesser part of it uses."""
    removed: dict[str, list[str]] = field(default_factory=dict)
    """Entries that search paths lost, each with the members that had it."""
    left_alone: dict[str, str] = field(default_factory=dict)
    """The members that an edit could harm, by installed path."""

    def notes(self) -> Iterator[str]:
        by_user: dict[str, list[str]] = {}
        for soname, user in sorted(self.missing.items()):
            by_user.setdefault(user, []).append(soname)
        if len(by_user) > _MOST_NOTES:
            by_user = {f"{len(by_user)} of its files": sorted(self.missing)}
        for user, sonames in by_user.items():
            yield (
                f"nothing provides {', '.join(sonames)} for {user}, as after `pip install`. "
                "If another wheel has it, convert both in one run"
            )
        for spec in self.back_ends:
            yield f"a part of it works only if you also install `{spec}`"
        for member in self.left_alone.values():
            yield f"left {member} as it is: relinking would lose the bytes that are appended to it"


@dataclass(frozen=True, kw_only=True)
class Linker:
    """One wheel's files, with all that may provide libraries to them."""

    wheel: str
    site: str
    major: int | None
    catalog: Catalog
    rules: Manifest
    files: Mapping[str, Member]
    """All that stays in the package, by installed path."""
    shipped: frozenset[str]
    """The file names and sonames of the release's own libraries."""
    renames: Mapping[str, str]
    """From the name of each stripped copy to its plain soname."""
    other_wheels: Mapping[str, OtherWheel]
    """By soname."""
    standalone: bool = False
    """Any program may load its libraries, so they count on no search path but their own."""
    needs_other_nvidia: bool = False
    """It requires one of NVIDIA's wheels that no table has."""

    @cached_property
    def _folders(self) -> set[str]:
        return folders_of(self.files)

    @cached_property
    def _alternatives(self) -> set[SystemLibrary]:
        """System libraries that it links in several releases, to use whichever is installed."""
        elves = (member.elf for member in self.files.values() if member.elf)
        sonames = {soname for elf in elves for soname in elf.needed} - self.shipped
        needed = set(filter(None, map(self.catalog.system.by_soname, sonames)))
        releases = Counter(each.package for each in needed if each.below)
        return {each for each in needed if releases[each.package] > 1}

    def link(self, machine: str) -> Linkage:
        """Decide the search path of each ELF file for `machine`, and find its libraries."""
        linkage = Linkage()
        native = {p: m for p, m in self.files.items() if m.elf and m.elf.machine == machine}
        for path, member in native.items():
            self._link_file(path, member, linkage)
        # A wheel may carry a variant for each CUDA major, and choose among them at run time.
        if any(need.reason for need in linkage.cuda):
            for soname in list(linkage.missing):
                if self._has_other_major(soname, linkage):
                    linkage.absent.add(soname)
                    del linkage.missing[soname]
        for soname in list(linkage.missing):
            if (known := self.catalog.system.by_soname(soname)) and known in self._alternatives:
                linkage.absent.add(soname)
                del linkage.missing[soname]
        for package in sorted({each.package for each in self._alternatives}):
            self._choose_at_run_time(package, linkage)
        needed = {name for member in native.values() if member.elf for name in member.elf.needed}
        for word, group in (("provide", self.rules.provide), ("optional", self.rules.optional)):
            for rule in group:
                sonames = [each for each in rule.libraries if ".so" in each]
                if sonames and not any(matches(name, sonames) for name in needed):
                    raise unused(self.wheel, word, ", ".join(sonames))
        return linkage

    def _choose_at_run_time(self, package: str, linkage: Linkage) -> None:
        """Ask for any release that the wheel has a variant for, if most of its code uses one."""
        releases = [each for each in self._alternatives if each.package == package]
        sonames = {soname for each in releases for soname in each.soname}
        # auditwheel's copies of other libraries are not the wheel's own code.
        own = {m: m.elf for m in self.files.values() if m.elf and ".libs/" not in m.path}
        users = [member for member, elf in own.items() if sonames.intersection(elf.needed)]
        spec = f"{package} {any_of(releases)}"
        if 2 * sum(each.size for each in users) > sum(each.size for each in own):
            linkage.any_release.append(Pin(spec, "it has a variant for each of these releases"))
        else:
            linkage.back_ends.append(spec)

    def _link_file(self, path: str, member: Member, linkage: Linkage) -> None:
        elf, origin = member.elf, posixpath.dirname(path)
        assert elf
        entries = self._entries(path, elf, linkage)
        for rule in (each for each in self.rules.dlopen if matches(member.path, each.files)):
            for library in map(self.catalog.cuda.named, rule.libraries):
                linkage.loads.setdefault(path, set()).add(library)
                linkage.cuda.append(Need(library.name, SpecifierSet(), rule.reason))

        renames = {old: self.renames[old] for old in elf.needed if old in self.renames}
        # Python's search path reaches no program, and a library only once it has no DT_RUNPATH.
        inherits = not (self.standalone or (elf.program and not elf.soname and ".so" not in path))
        # With DT_RUNPATH, copies of these on LD_LIBRARY_PATH would win.
        wants_rpath = any(
            self.catalog.system.is_inherited(name) or self.catalog.cuda.by_stem(stem(name))
            for name in elf.needed
        )
        wants_prefix = path in linkage.loads or (self.standalone and bool(elf.needed))
        first, last = [*entries.in_prefix], [*entries.of_other_nvidia]
        for old in elf.needed:
            soname = renames.get(old, old)
            symbols = {version for library, version in elf.version_needs if library == old}
            folder = self._find_provider(soname, member.path, symbols, linkage)
            if soname in linkage.missing and not self.catalog.cuda.by_soname(soname):
                last += entries.absolute  # After `pip install`, it may be found there.
            if folder and not (inherits and self.catalog.system.is_inherited(soname)):
                wants_prefix = True
                if folder != "lib":
                    first.append(entry_to(folder, origin))
        if not (wants_prefix or entries.misleads or (elf.runpath and wants_rpath)):
            return
        search_path = tuple(dict.fromkeys([*first, entry_to("lib", origin), *last]))
        # A longer path means rewriting the whole file, so `lib` is left out where it can be.
        grows = len(":".join(search_path)) > len(":".join(elf.search_path))
        if grows and first and not wants_prefix:
            search_path = tuple(dict.fromkeys(first))
        changed = tuple((old, new) for old, new in renames.items() if old != new)
        if not (changed or elf.runpath or search_path != elf.search_path):
            return
        if member.has_appendix and (grows or changed):  # Else it is edited in place.
            linkage.left_alone[path] = member.path
            return
        linkage.relinks[path] = Relink(search_path, changed)
        for entry in removed_entries(elf.search_path, search_path, origin):
            linkage.removed.setdefault(entry, []).append(member.path)

    def _entries(self, path: str, elf: ElfInfo, linkage: Linkage) -> Entries:
        """Sort a file's search path. A CUDA library whose folder is on it counts as loaded."""
        entries = sort_entries(
            elf.search_path,
            posixpath.dirname(path),
            self.site,
            self._folders,
            self.catalog.cuda,
            needs_other_nvidia=self.needs_other_nvidia,
        )
        if self.major and entries.libraries:
            linkage.loads.setdefault(path, set()).update(entries.libraries)
            names = sorted(library.name for library in entries.libraries if library)
            linkage.cuda += (Need(name, SpecifierSet(), "") for name in names)
        return entries

    def _find_provider(
        self, soname: str, user: str, symbols: set[str], linkage: Linkage
    ) -> str | None:
        """Record in `linkage` what provides a library. Return the folder to search, if any."""
        system, cuda = self.catalog.system, self.catalog.cuda.by_soname(soname)
        reason = f"{user} needs {soname}"
        if system.is_glibc(soname) or system.is_driver(soname) or soname in self.shipped:
            return None
        if any(matches(soname, rule.libraries) for rule in self.rules.optional):
            linkage.absent.add(soname)
            return "lib" if cuda else None  # The file finds it if the user installs it.
        for rule in self.rules.provide:
            if matches(soname, rule.libraries):
                pin = Pin(rule.package, f"{reason}: {rule.reason}")
                linkage.provided.setdefault(rule.package, pin)
                return "lib"
        if cuda and self.major in cuda[1]:
            library = cuda[0]
            if soname not in linkage.cuda_sonames:
                linkage.cuda_sonames.add(soname)
                linkage.cuda.append(Need(library.name, _versions_with(soname, library), reason))
            return library.lib
        known = system.by_soname(soname)
        if known and known not in self._alternatives:
            linkage.system.setdefault(known, (reason, set()))[1].update(symbols)
            return "lib"
        if not known and (wheel := self.other_wheels.get(soname)):
            linkage.wheels.setdefault(wheel.distribution, (wheel, reason))
            return wheel.folder_in(self.site)
        linkage.missing.setdefault(soname, user)
        if cuda and self.major is None:
            linkage.absent.add(soname)  # The environment's CUDA is not the wheel's.
            return None
        return "lib"

    def _has_other_major(self, soname: str, linkage: Linkage) -> bool:
        """Tell whether the wheel also needs this CUDA library in a form that a package provides."""
        found = self.catalog.cuda.by_soname(soname)
        return bool(found and any(need.name == found[0].name for need in linkage.cuda))


def _versions_with(soname: str, library: Library) -> SpecifierSet:
    number = soname.rpartition(".")[2]
    if soname in library.gone_from:
        return SpecifierSet(f"<{library.gone_from[soname]}")
    if minor := library.toolkit_minor_in(soname):
        return SpecifierSet(f">={minor},<{minor.major}.{minor.minor + 1}")
    if library.versioning == "separate" and number.isdigit() and int(number):
        return SpecifierSet(f">={number},<{int(number) + 1}")
    return SpecifierSet()
