"""The pins that a resolution will probably get, as far as its wheels' metadata tells."""

from dataclasses import replace

from packaging.version import Version

from repack.base.package import Pin
from repack.base.progress import Progress
from repack.base.target import Cuda
from repack.converter.extra_sources import toolkit_releases
from repack.converter.toolchains import toolchain_for
from repack.downloader.scanner import Scanner
from repack.downloader.wheel_facts import WheelFacts
from repack.emitter.pins.card_pins import capped_for_driver, card_pins
from repack.emitter.pins.cuda_pins import cuda_pins
from repack.emitter.pins.needs import WheelNeeds
from repack.relinker.bundled import stand_in_versions
from repack.request.request import Request
from repack.resolver.cuda_major import majors_in
from repack.resolver.extras import ExtraSources
from repack.resolver.release import Release
from repack.resolver.requirements import Need
from repack.resolver.resolution import Resolution


def forecast_pins(request: Request, resolution: Resolution, scanner: Scanner) -> list[Pin]:
    """Return the pins on CUDA and the compilers, or none unless the wheels name one CUDA major."""
    catalog, target = request.catalog, resolution.scope.target
    needs = [
        need
        for release in resolution.releases.values()
        if all(ref.name in resolution.metadata for ref in release.refs)  # Offline, some may lack.
        for need in _stated_needs(request, resolution, release, scanner)
        if catalog.is_cuda(need.name)
    ]
    majors = majors_in(needs, catalog)
    if len(majors) != 1:
        return []
    cuda, exact = target.cuda or Cuda(*majors), request.rules.pins == "exact"
    pins = list(cuda_pins("", needs, cuda, catalog.cuda, exact=exact, optional={}).pins)
    if (cap := request.matrix.driver_cap(cuda.major)) is not None:
        cuda = capped_for_driver(cuda.major, cap, pins)
        pins += cuda_pins("", needs, cuda, catalog.cuda, exact=exact, optional={}).pins
    pins += list(card_pins("", pins, target, catalog))

    all_ours = resolution.scope.with_ours(resolution.releases).with_cuda(cuda)
    if toolchain := toolchain_for(request, replace(resolution, scope=all_ours), Progress()):
        plan, _ = toolchain
        pins += plan.pins
    return pins


def _stated_needs(
    request: Request, resolution: Resolution, release: Release, scanner: Scanner
) -> list[Need]:
    """Return what its metadata and its manifest say that the release needs."""
    catalog, target = request.catalog, release.target
    metadata = {ref.name: resolution.metadata[ref.name] for ref in release.refs}
    facts = {name: WheelFacts("", "", each, (), (), 0) for name, each in metadata.items()}
    extras = ExtraSources({}, toolkit_releases(metadata.values(), target, catalog.cuda, scanner))
    wheel = WheelNeeds(release, release.cuda_choice, release.listed_major, catalog, facts, extras)
    needs = wheel.unchecked()
    for rule in wheel.rules.bundled:
        for library in map(catalog.cuda.named, rule.libraries):
            if rule.at_least:
                versions = stand_in_versions(library, Version(rule.at_least))
                needs.append(Need(library.name, versions, rule.reason))
    return needs
