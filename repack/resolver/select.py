"""From one spec to the newest release that answers it, or to why none does."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from repack.base.errors import IncompleteRelease, NotOffered, RepackError
from repack.base.target import MACHINES, Cuda, Target, dotted
from repack.downloader import labels, tags
from repack.manifests.manifest import Manifest
from repack.request.matrix import Matrix
from repack.resolver.candidates import Candidates
from repack.resolver.release import Release
from repack.resolver.targets import cudas, targets

_MOST_LISTED = 60


@dataclass(frozen=True)
class Selection:
    releases: tuple[Release, ...]
    unavailable: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def listed(items: Iterable[object]) -> str:
    texts = list(dict.fromkeys(map(str, items)))
    if len(texts) > _MOST_LISTED:
        texts = ["...", *texts[-_MOST_LISTED:]]
    return ", ".join(texts) or "none"


def select(candidates: Candidates, matrix: Matrix, pre: bool) -> Selection:
    """Choose the newest version with wheels for every Python, platform and CUDA that is named."""
    spec, first_problem = candidates.spec, None
    for version in _usable_versions(candidates, pre):
        found = _select_version(candidates, version, matrix)
        if isinstance(found, Selection):
            notes = list(found.notes)
            source_only = [] if spec.exact else candidates.source_only(pre)
            newer = [each for each in source_only if not each.is_prerelease]
            if first_problem:
                notes.append(f"taking {spec.name} {version}, because {first_problem.message}")
            elif newer and newer[0] > version:
                notes.append(f"taking {spec.name} {version}, because {newer[0]} has no wheel")
            if (reason := candidates.yanked(version)) is not None:
                notes.append(f"{spec.name} {version} is yanked: {reason or 'no reason given'}")
            return replace(found, notes=tuple(notes))
        first_problem = first_problem or found
    assert first_problem
    if fitting := _newest_fitting(candidates, matrix, pre):
        first_problem.hint = f"{first_problem.hint}. The newest release that fits is {fitting}"
    raise first_problem


def is_source_only(candidates: Candidates, pre: bool) -> bool:
    return not candidates.for_linux(pre) and bool(candidates.source_only(pre))


def check_exists(candidates: Candidates) -> None:
    name = candidates.spec.name
    if candidates.anchor_files:
        return
    if candidates.listings.source_versions(name):
        raise RepackError(
            f"{name} has no wheel, only source archives",
            hint="`repack convert` builds it, and so does a track with `build = true`",
        )
    known = ", ".join(sorted(candidates.catalog.projects))
    raise RepackError(
        f"found no wheels of {name}",
        [f"A project needs no manifest. These have one: {known}", *_limits(candidates)],
        hint="Check the name. For a project on another index, pass --extra-index-url or "
        "--find-links",
    )


def _limits(candidates: Candidates) -> list[str]:
    return [] if candidates.spec.files else candidates.listings.limits(candidates.spec.name)


def _usable_versions(candidates: Candidates, pre: bool) -> list[Version]:
    check_exists(candidates)
    spec, versions = candidates.spec, candidates.versions(pre)
    if usable := [each for each in versions if spec.exact or candidates.yanked(each) is None]:
        return usable
    if versions:
        raise RepackError(
            f"every release that matches {spec} is yanked",
            hint=f"To take one all the same, pin it: {spec.name}=={versions[0]}",
        )
    live = (v for v in reversed(candidates.anchor_files) if candidates.yanked(v) is None)
    known = (ref.version for version in live for ref in candidates.anchor_files[version])
    raise RepackError(
        f"no release matches {spec}",
        [f"Available: {listed(known)}", *_limits(candidates)],
        hint="Choose one of these. Nightlies need --pre and their own --index-url",
    )


def _newest_fitting(candidates: Candidates, matrix: Matrix, pre: bool) -> Version | None:
    if candidates.spec.files or not candidates.spec.versions:
        return None
    anything = replace(candidates.spec, versions=SpecifierSet())
    every = Candidates(anything, candidates.catalog, candidates.listings)
    lenient = replace(matrix, default_major=max)
    for version in (each for each in every.versions(pre) if every.yanked(each) is None):
        if isinstance(_select_version(every, version, lenient), Selection):
            return version
    return None


def every_target(candidates: Candidates, version: Version, matrix: Matrix) -> Selection:
    releases, unavailable = [], []
    for target, other_pythons in targets(candidates, version, matrix).items():
        if release := candidates.release(version, target):
            releases.append(replace(release, stands_for=other_pythons))
        else:
            unavailable.append(f"{candidates.spec.name} {version} for {target}")
    return Selection(tuple(releases), tuple(unavailable))


def half_uploaded(candidates: Candidates, version: Version, matrix: Matrix) -> str | None:
    """Say what is missing if the release's wheels seem to be only partly uploaded."""
    for cuda in cudas(candidates, version, matrix):
        major = cuda.major if cuda else None
        own = [w for w in candidates.project.wheel if "{cuda}" in w.name]
        begun = any(candidates.files(wheel, version, major) for wheel in own)
        if candidates.lacking(version, major) and (begun or not candidates.majors(version)):
            return _incomplete(candidates, version, major).message
    return None


def _incomplete(candidates: Candidates, version: Version, major: int | None) -> IncompleteRelease:
    lacking = " or ".join(candidates.lacking(version, major))
    return IncompleteRelease(
        f"{candidates.spec.name} {version} is incomplete: there is no wheel of {lacking} for it",
        hint="Take another release, or give the missing wheels by path or with --find-links",
    )


def _select_version(
    candidates: Candidates, version: Version, matrix: Matrix
) -> Selection | RepackError:
    found = every_target(candidates, version, matrix)

    def named_part(target: Target) -> tuple[object, ...]:
        axes = (matrix.cuda, matrix.python, matrix.platform)
        values = (target.cuda, target.python, target.platform)
        return tuple(value for axis, value in zip(axes, values, strict=True) if axis is not None)

    served = {named_part(release.target) for release in found.releases}
    for target in targets(candidates, version, matrix):
        if named_part(target) not in served:
            return _explain(candidates, version, target)
    others = {release.target.python for release in found.releases} - {matrix.usual_python}
    notes = (
        f"{candidates.spec.name} {version} has no wheel for Python {matrix.usual_python}, "
        f"so this is for Python {other}"
        for other in sorted(others)
    )
    return replace(found, notes=tuple(notes) if matrix.python == () else ())


def _explain(candidates: Candidates, version: Version, target: Target) -> RepackError:
    """Explain why a release has nothing for a target, and what it does have."""
    name, major = candidates.spec.name, target.cuda.major if target.cuda else None
    label = f"{name} {version}"
    if candidates.lacking(version, major):
        if majors := candidates.majors(version):
            return RepackError(
                f"{label} has no wheels for CUDA {major}",
                [f"Available for {version}: CUDA {listed(majors)}"],
                hint=f"Use `--cuda {majors[-1]}`",
            )
        return _incomplete(candidates, version, major)
    files = candidates.files(candidates.anchor, version, major)
    if target.cuda and not labels.fitting(files, target.cuda):
        builds = [f"+{each.local}" for each in reversed(labels.best_first(files))]
        return not_built_for(
            target.cuda, candidates.project, name, version, candidates.majors(version), builds
        )
    if target.glibc and (release := candidates.release(version, replace(target, glibc=None))):
        floor, filename = max((tags.glibc_floor(r) or (2, 0), r.filename) for r in release.refs)
        return RepackError(
            f"{label} needs glibc {dotted(floor)}, not {dotted(target.glibc)}",
            [f"{filename} is tagged so"],
            hint="Take an older release",
        )
    pythons = sorted({*candidates.pythons(version), *tags.RELEASED_PYTHONS})
    offered = {
        platform: [
            python
            for python in pythons
            if candidates.release(version, Target(python, platform, target.cuda))
        ]
        for platform in MACHINES
    }
    return RepackError(
        f"{label} has no wheels for Python {target.python} on {target.platform}",
        [f"Available on {platform}: Python {listed(found)}" for platform, found in offered.items()],
        hint="Choose from these with --python and --platform",
    )


def not_built_for(
    cuda: Cuda,
    project: Manifest,
    name: str,
    version: Version,
    majors: Sequence[int],
    builds: Sequence[str] = (),
) -> NotOffered:
    """Return the refusal, with a command for an index that has such a build if one is known."""
    hint = "Use another release, or another index"
    suggested = next((major for major in reversed(majors) if major != cuda.major), None)
    if suggested:
        hint = f"Use `--cuda {suggested}`, another release, or another index"
    if elsewhere := project.narrowed(name, version, cuda.major).index:
        spec, url = f"{name}=={version.public}", elsewhere[-1].url
        command = shlex.join(["repack", spec, "--cuda", str(cuda), "--extra-index-url", url])
        hint, suggested = f"{elsewhere[-1].reason}:\n  {command}", None
    refusal = NotOffered(
        f"{name} {version} is not built for CUDA {cuda}",
        [f"Available for {version}: {listed(builds) if builds else f'CUDA {listed(majors)}'}"],
        hint=hint,
    )
    refusal.suggested_major = suggested
    return refusal


def without_other_major(refusal: NotOffered, obstacle: str) -> NotOffered:
    """Withdraw the hint to try another CUDA major, since that would fail on `obstacle`."""
    if refusal.suggested_major:
        refusal.details = (
            *refusal.details,
            f"CUDA {refusal.suggested_major} is no way out: {obstacle}",
        )
        refusal.hint = "Take releases that are for one CUDA major, or make an environment for each"
    return refusal
