"""One consistent set of wheels for a job, or the requirements that clash."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from resolvelib import BaseReporter, ResolutionImpossible, ResolutionTooDeep, Resolver
from resolvelib.resolvers import Criterion

from repack.base.errors import Conflict, NotOffered, RepackError
from repack.base.target import Cuda
from repack.base.versions import floor
from repack.downloader.labels import release_of
from repack.request.matrix import Matrix
from repack.request.request import Request
from repack.request.spec import Spec
from repack.resolver.candidates import Candidates
from repack.resolver.cuda_major import majors_in
from repack.resolver.graph import CUDA, PYTHON, Cause, Demand, Graph, Key, Node, Settings, Upstream
from repack.resolver.release import Release
from repack.resolver.resolution import Job, Resolution, Scope
from repack.resolver.select import listed, not_built_for, without_other_major

MOST_STEPS = 20_000

_MOST_CAUSES = 12


class Unmet(Conflict):
    """A clash that another Python may not have."""

    specs: Sequence[Spec] = ()
    """The requirements that no release met."""
    pythons = SpecifierSet()
    """The Pythons that the wheels which were turned down need."""


class _Rejections(BaseReporter[Demand, Node, Key]):
    """The reasons why the first release of each project was turned down."""

    def __init__(self) -> None:
        self.causes: dict[str, list[Cause]] = {}
        self.conflicts: list[list[Cause]] = []

    def resolving_conflicts(self, causes: Collection[Cause]) -> None:
        self.conflicts.append(list(causes))

    def rejecting_candidate(self, criterion: Criterion[Demand, Node], candidate: Node) -> None:
        self.causes.setdefault(candidate.key.project, list(criterion.information))


def hardware_for(request: Request, job: Job) -> Matrix:
    """Return the matrix whose cards and driver count. For an environment, this machine's may."""
    matrix = request.matrix
    if not job.environment or matrix.has_hardware:
        return matrix
    return matrix.on_this_machine(job.target, request.catalog)


def settings_for(request: Request, job: Job, upstream: Upstream) -> Settings:
    provided = job.environment.conda.provided if job.environment else {}
    # The releases of an earlier lock stay, whatever machine locks again.
    matrix = request.matrix if request.preferred else hardware_for(request, job)
    return Settings(
        request.catalog,
        upstream,
        request.constraints,
        request.pre,
        # pip keeps what it finds installed.
        {**request.preferred, **{name: each.version for name, each in provided.items()}},
        replace(request.matrix, named_major=job.named_major).usual_major,
        matrix.allowed_cuda.keys(),
    )


def resolve(job: Job, scope: Scope, settings: Settings) -> Resolution:
    """Choose releases as pip would, except that NVIDIA's libraries take no part."""
    try:
        return _strictly_if_possible(job, scope, settings)
    except NotOffered as refusal:
        if major := refusal.suggested_major:
            try:
                _strictly_if_possible(job, scope.with_cuda(Cuda(major)), settings)
            except RepackError as other:
                raise without_other_major(refusal, other.message) from None
        raise


def widen(job: Job, resolution: Resolution, scope: Scope, settings: Settings) -> Resolution:
    """Resolve for a wider scope. That can take seconds, so it is skipped if nothing changes."""
    before, cuda = resolution.scope, scope.target.cuda

    def demands_nothing_new(project: str) -> bool:
        """Tell whether its chosen release is sure to stand once we convert it."""
        release = resolution.releases.get(project)
        if not release or any(ref.name not in resolution.metadata for ref in release.refs):
            return False
        majors = majors_in(resolution.needs[project], settings.catalog)
        return not release.version.local and majors <= ({cuda.major} if cuda else set())

    added, learned = scope.ours - before.ours, scope.learned[len(before.learned) :]
    grown = replace(before.with_ours(added), learned=(*before.learned, *learned))
    has_only_grown = (added or learned) and before.whole and scope == grown
    is_met = all(resolution.meets(need) for _, need in learned)
    if has_only_grown and is_met and all(map(demands_nothing_new, added)):
        return replace(resolution.with_needs(learned), scope=scope)
    return resolve(job, scope, settings)


def _strictly_if_possible(job: Job, scope: Scope, settings: Settings) -> Resolution:
    try:
        return _resolve(job, scope, settings, strict=True)
    except Conflict:
        if settings.allowed_majors and not scope.target.cuda:  # A scan says why it cannot run.
            return _strictly_if_possible(job, scope, replace(settings, allowed_majors=()))
        return _resolve(job, scope, settings, strict=False)


def _resolve(job: Job, scope: Scope, settings: Settings, *, strict: bool) -> Resolution:
    graph, rejections = Graph(job, scope, settings, strict=strict), _Rejections()
    try:
        nodes = Resolver(graph, rejections).resolve(graph.root_demands(), MOST_STEPS).mapping
    except ResolutionImpossible as error:
        # The last conflict may only be that backtracking has ruled out a release that fits.
        conflicts = [list(error.causes), *reversed(rejections.conflicts)]
        causes = next(filter(graph.cannot_meet, conflicts), conflicts[0])
        if not strict and (refusal := _wrong_major(causes, scope)):
            raise refusal from None
        raise _conflict(causes, graph, scope, settings) from None
    except ResolutionTooDeep:
        raise RepackError(
            f"found no consistent set of wheels in {MOST_STEPS} steps",
            hint="Narrow the versions, in the specs or with --constraint",
        ) from None

    releases = {key.project: n.release for key, n in nodes.items() if n.release and not key.extra}
    needs = {
        key: graph.needs_of(node) for key, node in nodes.items() if node.release or node.unbuilt
    }
    unbuilt = {key.project: n.unbuilt for key, n in nodes.items() if n.unbuilt and not key.extra}
    own_needs = {project: needs[Key(project)] for project in (*releases, *unbuilt)}
    unmatched = list(job.environment.unmatched if job.environment else ())
    for spec in unmatched:
        for key in (Key(graph.project_of(spec.name), spec.name, each) for each in spec.extras):
            own_needs[key.project] = own_needs.get(key.project, ()) + needs.get(key, ())
    for project in (each for each in job.projects if each in releases):
        releases[project] = _as_asked_for(releases[project], job)
        for choice in releases[project].choices:
            for extra in choice.extras:
                own_needs[project] += needs.get(Key(project, choice.ref.name, extra), ())
    names = {need.name for group in needs.values() for need in group}
    names |= {spec.name for spec in (*unmatched, *(root.spec for root in job.roots))}
    roots = [*job.projects, *(graph.project_of(spec.name) for spec in unmatched)]
    refs = [ref for release in releases.values() for ref in release.refs]
    return Resolution(
        scope=scope,
        roots=tuple(dict.fromkeys(roots)),
        releases=dict(sorted(releases.items())),
        projects={name: graph.project_of(name) for name in (*names, *(r.name for r in refs))},
        needs=own_needs,
        extra_needs={(key.distribution, key.extra): needs[key] for key in needs if key.extra},
        metadata={r.name: graph.metadata[r.filename] for r in refs if r.filename in graph.metadata},
        unbuilt=unbuilt,
        notes=(
            *_unfit_notes(releases, scope),
            *_older_release_notes(job, releases, rejections, scope, settings),
        ),
    )


def _as_asked_for(release: Release, job: Job) -> Release:
    """Give the release the extras of all its specs, and the version of the wheel they name."""
    roots = [root for root in job.roots if root.release.name == release.name]
    asked = [choice for root in roots for choice in root.release.choices]
    choices = []
    for choice in release.choices:
        extras = {extra for each in asked if each.wheel == choice.wheel for extra in each.extras}
        choices.append(replace(choice, extras=tuple(sorted(extras))))
    named = release.choice_for(roots[0].spec.name) or release.cuda_choice
    version = release.version if roots[0].fixed else named.ref.version
    return replace(release, version=version, choices=tuple(choices))


def _unfit_notes(releases: dict[str, Release], scope: Scope) -> Iterator[str]:
    """Say why each project that has builds which cannot run gets another."""
    for release in releases.values():
        name, version, is_pure = release.build
        if passed := [build for build in scope.unfit if build.name == name]:
            is_stand_in = is_pure and not passed[0].is_pure
            taken = (
                f"the pure wheel of {release}, without its CUDA code" if is_stand_in else release
            )
            if version <= passed[0].version or version.public == passed[0].version.public:
                yield f"taking {taken}, because {scope.unfit[passed[0]]}"


def _older_release_notes(
    job: Job,
    releases: dict[str, Release],
    rejections: _Rejections,
    scope: Scope,
    settings: Settings,
) -> Iterator[str]:
    """Say why a spec does not get the release that it would take on its own."""
    for project in (each for each in job.projects if each in releases):
        roots = [root for root in job.roots if root.release.name == project]
        first = min(roots, key=lambda root: root.release.version)
        name, taken = first.spec.name, releases[project].choice_for(first.spec.name)
        if (
            first.fixed
            or first.release.build in scope.unfit
            or not taken
            or release_of(taken.ref.version) >= release_of(first.release.version)
        ):
            continue
        if release_of(taken.ref.version) == settings.preferred.get(taken.ref.name):
            continue
        note = f"taking {name} {taken.ref.version}, not {first.release.version}"
        causes = rejections.causes.get(project, [])
        if refusal := _wrong_major(causes, scope):
            yield f"{note}, which is not built for CUDA {scope.target.cuda}. {refusal.hint}"
        elif causes:
            yield f"{note}: {'; '.join(_reasons(causes)[:3])}"
        else:
            yield f"{note}, to fit the other requirements"


def _wrong_major(causes: Sequence[Cause], scope: Scope) -> RepackError | None:
    """Return the refusal of the newest release among the causes that is for another major."""
    if not (cuda := scope.target.cuda):
        return None
    for demand, parent in causes:
        lowest = floor(demand.versions) if demand.key.project == CUDA else None
        if lowest and lowest.major != cuda.major and parent and parent.release:
            ref = parent.release.cuda_choice.ref
            return not_built_for(
                cuda, parent.release.project, ref.name, ref.version, [lowest.major]
            )
    return None


def _reasons(causes: Sequence[Cause]) -> list[str]:
    """Word the clashing demands, from only the first release tried of each project."""
    first_tried: dict[Key, Node] = {}
    reasons = []
    for demand, parent in causes:
        if parent:
            first_tried.setdefault(parent.key, parent)
        if not parent or parent == first_tried[parent.key]:
            reasons.append(demand.reason)
    return list(dict.fromkeys(reasons))


def _conflict(causes: Sequence[Cause], graph: Graph, scope: Scope, settings: Settings) -> Conflict:
    demand = causes[0].requirement
    details = _reasons(causes)[:_MOST_CAUSES]
    if demand.key.project == CUDA:
        return Conflict(
            "the wheels are for different versions of CUDA",
            details,
            hint="Choose one with --cuda, or take other releases",
        )
    if demand.key.project == PYTHON:
        unmet = Unmet(details[0], details[1:], hint="Choose another Python with --python")
        unmet.pythons = causes[-1].requirement.versions
        return unmet
    details += (each.reason for each in graph.constraints_on(demand.key.project))
    hint = "Loosen a spec, or set a wheel's requirement aside with `--override NAME==VERSION`"
    if demand.key.project in scope.ours | scope.with_extras or graph.roots_of(demand.key.project):
        candidates = Candidates(Spec(demand.name), settings.catalog, settings.upstream.listings)
        if any(root.spec.files for root in graph.roots_of(demand.key.project)):
            details.append(f"{demand.name} comes only from the wheels that you give")
        elif not candidates.anchor_files:
            return Conflict(
                f"found no wheels of {demand.name}",
                details,
                hint="Make its wheel available, or replace it with [[omit]] and [[require]] rules",
            )
        else:
            fitting = (v for v in candidates.anchor_files if graph.has_build(candidates, v))
            details.append(f"Available for {scope.target}: {listed(reversed(list(fitting)))}")
            details += settings.upstream.listings.limits(demand.name)
    unmet = Unmet(f"no version of {demand.name} meets all that is asked of it", details, hint)
    unmet.specs = [Spec(demand.name, demand.versions)]
    return unmet
