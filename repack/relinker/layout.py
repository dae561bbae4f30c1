"""Where each member of a wheel is installed, as pip would have it."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import dropwhile

from repack.base.errors import RepackError
from repack.binaries.elf_info import ExecutableStack
from repack.downloader.wheel_facts import Member, WheelFacts
from repack.manifests.cuda import matches
from repack.manifests.manifest import Manifest, expand
from repack.manifests.rule import unused
from repack.relinker.files import File, Replacement

# These describe one installation, or sign a RECORD that we rewrite.
REWRITTEN = ("RECORD", "RECORD.jws", "RECORD.p7s", "INSTALLER", "REQUESTED", "repack.json")
# conda would run a link script, and pip never does.
_RESERVED = re.compile(r"(info|conda-meta)(/.*)?|bin/\..+-(pre|post)-(un)?link\.sh")


def scheme_of(member: str) -> tuple[str, str]:
    """Return the scheme that a member belongs to, and its path inside it."""
    top, _, rest = member.partition("/")
    if rest and top.endswith(".data") and "-" in top:
        scheme, _, path = rest.partition("/")
        return scheme, path
    return "purelib", member


def has_headers(facts: WheelFacts) -> bool:
    return any(scheme_of(member.path)[0] == "headers" for member in facts.members)


def lay_out(wheel: str, facts: WheelFacts, site: str, rules: Manifest) -> dict[File, Member]:
    """Place each member that the rules keep. Return the files with the members they come from."""
    python = posixpath.basename(posixpath.dirname(site))
    roots = {
        "purelib": site,
        "platlib": site,
        "scripts": "bin",
        "data": "",
        "headers": f"include/{python}/{facts.metadata.name}",
    }
    rewritten = {f"{facts.dist_info}/{name}" for name in REWRITTEN}
    dropped = [pattern for rule in rules.drop for pattern in rule.files]
    files = {}
    for member in facts.members:
        if member.path in rewritten or matches(member.path, dropped):
            continue
        scheme, path = scheme_of(member.path)
        if scheme not in roots or not path:
            raise RepackError(
                f"{wheel}: {member.path} is in no folder that a wheel may install to",
                [f"A .data folder may hold: {', '.join(roots)}"],
                hint="Leave it out with a [[drop]] rule in a manifest (--manifest)",
            )
        file = File(
            posixpath.join(roots[scheme], path),
            member=member.path,
            executable=member.executable or scheme == "scripts",
            script=scheme == "scripts" and not member.elf,
            clear_stack=can_clear_stack(member),
            replacements=tuple(
                Replacement(rule.old, rule.new, rule.count)
                for rule in rules.replace
                if rule.file == member.path
            ),
        )
        if member.link is not None:
            _check_link(wheel, member.path, path, member.link)
            file = File(file.path, link=member.link)
        files[file] = member
    return files


def can_clear_stack(member: Member) -> bool:
    return bool((request := _library_stack(member)) and request.can_clear)


def stack_notes(members: Iterable[Member]) -> Iterator[str]:
    for member in members:
        if (request := _library_stack(member)) and not request.can_clear:
            yield (
                f"{member.path} asks for an executable stack, so glibc 2.41 and later will not "
                f"open it: {request.evidence}"
            )


def _library_stack(member: Member) -> ExecutableStack | None:
    """Return its request for an executable stack, unless it is a program, which glibc allows."""
    is_program = member.elf and member.elf.program and ".so" not in member.path
    return None if is_program else member.executable_stack


def _check_link(wheel: str, member: str, path: str, target: str) -> None:
    _checked_path(wheel, posixpath.join(posixpath.dirname(path), target), member)
    if ".." in dropwhile(lambda part: part in ("..", ".", ""), target.split("/")):
        raise RepackError(
            f"{wheel}: the link {member} has `..` after a name, so it escapes if that is a link",
            hint="Leave it out with a [[drop]] rule in a manifest (--manifest)",
        )


def droppable(facts: WheelFacts) -> list[str]:
    """List what a [[drop]] rule may name: the members, and each command as `bin/NAME`."""
    commands = (f"bin/{command.name}" for command in facts.entry_points)
    return [*(member.path for member in facts.members), *commands]


def check_file_rules(wheel: str, facts: WheelFacts, rules: Manifest) -> None:
    paths = droppable(facts)
    binaries = [member.path for member in facts.members if member.elf]
    # Not [[wrong-hash]]: a file that RECORD lists may be absent, which is what that excuses.
    keep = [rule for rule in rules.keep if not rule.if_present]
    for word, group in (("drop", rules.drop), ("keep", keep), ("dlopen", rules.dlopen)):
        for pattern in (pattern for rule in group for pattern in rule.files):
            among = binaries if word == "dlopen" else paths
            if not any(matches(each, [pattern]) for each in among):
                raise unused(wheel, word, pattern)
    for rule in rules.replace:
        if not any(m.path == rule.file and not m.elf and not m.link for m in facts.members):
            raise unused(wheel, "replace", rule.file)


def added_files(
    wheel: str, facts: WheelFacts, site: str, rules: Manifest, major: int | None
) -> list[File]:
    """Return the files that the wheel lacks: INSTALLER, commands, and those that rules add."""
    from installer.scripts import Script  # A run with nothing to do is 12 ms quicker without it.

    files = [File(f"{site}/{facts.dist_info}/INSTALLER", content="conda\n")]
    for command in facts.entry_points:
        if any(matches(f"bin/{command.name}", rule.files) for rule in rules.drop):
            continue
        launcher = Script(command.name, command.module, command.attribute, "console")
        name, content = launcher.generate("python", "posix")
        files.append(File(f"bin/{name}", content=content.decode(), executable=True, script=True))
    for addition in rules.add:
        path = _checked_path(wheel, expand(addition.path, major), "an [[add]] rule")
        files.append(File(f"{site}/{path}", content=addition.text))
    for link in rules.link:
        path = f"{site}/{_checked_path(wheel, expand(link.path, major), 'a [[link]] rule')}"
        target = _checked_path(wheel, link.to, "a [[link]] rule")
        files.append(File(path, link=relative(target, posixpath.dirname(path))))
    return list(dict.fromkeys(files))


def relative(path: str, start: str) -> str:
    """Return the way from `start` to `path`, which are both relative to the prefix."""
    return posixpath.relpath(f"/{path}", f"/{start}")


def _checked_path(wheel: str, path: str, what: str) -> str:
    normal = posixpath.normpath(path)
    if f"{normal}/".startswith(("/", "../")) or any(letter < " " for letter in path):
        raise RepackError(
            f"{wheel}: {what} leads to {path!r}, which escapes its folder",
            hint="Paths and links must be relative, and stay inside",
        )
    return normal


def ordered(wheel: str, files: Iterable[File]) -> tuple[File, ...]:
    """Sort the files by path. Refuse two that need the same path, and one that conda reserves."""
    by_path: dict[str, File] = {}
    for file in files:
        if (other := by_path.setdefault(file.path, file)) is not file:
            raise _clash(wheel, other, file)
    folders: dict[str, File] = {}
    for path, file in by_path.items():
        if _RESERVED.fullmatch(path):
            raise RepackError(
                f"{wheel}: {file.member} would be installed as {path}, which conda reserves",
                hint="Leave it out with a [[drop]] rule in a manifest (--manifest)",
            )
        while (path := posixpath.dirname(path)) and path not in folders:
            folders[path] = file
    if both_file_and_folder := folders.keys() & by_path.keys():
        path = min(both_file_and_folder)
        raise _clash(wheel, by_path[path], folders[path])
    return tuple(by_path[path] for path in sorted(by_path))


def _clash(wheel: str, first: File, second: File) -> RepackError:
    sources = (file.member or f"the generated {file.path}" for file in (first, second))
    return RepackError(
        f"{wheel}: {' and '.join(sources)} both need the path {first.path}",
        hint="Leave one out with a [[drop]] rule in a manifest (--manifest)",
    )


def with_edits(file: File, dist_info: str, edits: dict[str, str | None]) -> File:
    is_metadata = file.member == f"{dist_info}/METADATA"
    pairs = tuple((old, new or "") for old, new in edits.items())
    return replace(file, requirement_edits=pairs) if is_metadata else file


def licence_members(facts: WheelFacts) -> dict[str, str]:
    """Find the members that hold a licence, each with its name under `info/licenses`."""
    folder = f"{facts.dist_info}/"
    declared = {posixpath.basename(path) for path in facts.metadata.license_files}
    usual = ("licen[sc]e*", "copying*", "notice*", "thirdpartynotices*", "third_party_notices*")
    own, elsewhere = {}, {}
    for path in (member.path for member in facts.members if member.link is None):
        if path.count("/") > 2 and not path.startswith(folder):
            continue
        name = posixpath.basename(path)
        named_so = matches(name.lower(), usual) and not name.endswith((".py", ".pyi", ".pyc"))
        if path.startswith(f"{folder}licenses/"):
            own[path] = path.removeprefix(f"{folder}licenses/")
        elif path.startswith(folder) and (named_so or name in declared):
            own[path] = path.removeprefix(folder)
        elif named_so:
            elsewhere[path] = path
    return own or elsewhere
