"""Copies of NVIDIA's libraries inside a wheel, and which of them a conda package can replace."""

import posixpath
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from repack.base.versions import same_abi
from repack.downloader.wheel_facts import Member
from repack.manifests.cuda import CudaTable, Library, matches
from repack.manifests.manifest import Manifest
from repack.manifests.rule import unused
from repack.resolver.requirements import Need

# auditwheel and torch add -HASH to a name, torchvision adds .HASH.
_NAME = re.compile(r"(lib.+?)(?:[-.][0-9a-f]{8})*\.so(?:\.(\d{1,9}(?:\.\d{1,9})*))?")


@dataclass(frozen=True)
class Copy:
    member: str
    names: frozenset[str]
    """What other files may call it."""
    library: Library
    soname: str | None
    """Its plain soname, if the conda package of some CUDA major has that."""
    majors: frozenset[int]
    version: Version | None


@dataclass(frozen=True)
class Stripping:
    """The copies that are left out, the needs that replace them, and why others stay."""

    removed: tuple[Copy, ...]
    needs: tuple[Need, ...]
    notes: tuple[str, ...]


def find_copies(members: Iterable[Member], table: CudaTable, rules: Manifest) -> list[Copy]:
    kept = [pattern for rule in rules.keep for pattern in rule.files]
    copies = []
    for member in members:
        name = posixpath.basename(member.path)
        match = _NAME.fullmatch(name) if member.elf or member.link else None
        if not match or not (library := table.by_stem(match[1])) or matches(member.path, kept):
            continue
        own_name = member.elf.soname if member.elf else None
        own = _NAME.fullmatch(own_name or "")
        numbers = (match[2] or (own[2] if own else None) or "").split(".")
        soname, majors = _known_soname(match[1], numbers, table)
        version = Version(".".join(numbers)) if len(numbers) > 2 else None
        names = frozenset(filter(None, (name, own_name)))
        copies.append(Copy(member.path, names, library, soname, majors, version))
    return copies


def _known_soname(
    stem: str, numbers: list[str], table: CudaTable
) -> tuple[str | None, frozenset[int]]:
    """Return `STEM.so.N` or `STEM.so.N.M`, whichever the table has, with its CUDA majors."""
    for length in (1, 2):
        soname = f"{stem}.so.{'.'.join(numbers[:length])}"
        if found := table.by_soname(soname):
            return soname, found[1]
    return None, frozenset()


def strip(
    wheel: str,
    copies: list[Copy],
    major: int | None,
    required: set[str],
    members: Collection[Member],
    table: CudaTable,
    rules: Manifest,
) -> Stripping:
    """Decide which copies go. `required` names the libraries in the wheel's requirements."""
    declared = {table.named(name): rule for rule in rules.bundled for name in rule.libraries}
    if not_bundled := declared.keys() - {copy.library for copy in copies}:
        raise unused(wheel, "bundled", min(library.name for library in not_bundled))
    removed, needs, notes = [], [], []
    held = _held_libraries(copies, members)
    for copy in copies:
        library, rule = copy.library, declared.get(copy.library)
        versions = [each.version for each in copies if each.library == library and each.version]
        if rule and rule.at_least:
            versions.append(Version(rule.at_least))
        if copy.majors and not major:
            notes.append(f"kept {copy.member}: it goes with copies that no conda package has")
        elif major not in copy.majors:
            series = f" for CUDA {major}" if major else ""
            notes.append(f"kept {copy.member}: {library.package}{series} lacks its soname")
        elif library in held:
            notes.append(f"kept {copy.member}: {held[library]}")
        elif not (versions or rule or library.name in required):
            notes.append(
                f"kept {copy.member}: its version is unknown. To strip it, add to a manifest: "
                f'[[bundled]] libraries = "{library.name}", at-least = "VERSION"'
            )
        else:
            removed.append(copy)
            bounds = stand_in_versions(library, max(versions)) if versions else SpecifierSet()
            reason = f"replaces the bundled {posixpath.basename(copy.member)}"
            needs.append(Need(library.name, bounds, f"{reason}: {rule.reason}" if rule else reason))
    return Stripping(tuple(removed), tuple(needs), tuple(notes))


def stand_in_versions(library: Library, copied: Version) -> SpecifierSet:
    """Return the versions of a library that can replace a copy of this version."""
    return same_abi(copied) if library.versioning == "separate" else SpecifierSet(f">={copied}")


def _held_libraries(copies: list[Copy], members: Iterable[Member]) -> dict[Library, str]:
    """Find the libraries whose copies must stay because some file needs them, and say why."""
    own, held = {copy.member for copy in copies}, {}
    for member in (each for each in members if each.path not in own):
        needed = member.elf.needed if member.elf else ()
        for copy in (each for each in copies if each.names.intersection(needed)):
            if member.has_appendix:
                held[copy.library] = f"{member.path} needs it, and cannot be relinked"
            elif copy.soname and copy.library.toolkit_minor_in(copy.soname):
                held[copy.library] = f"{member.path} needs {copy.soname}, which later releases lack"
    return held
