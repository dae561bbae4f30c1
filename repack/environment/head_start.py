"""Installing CUDA while the wheels that need it still download."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from repack.base.errors import RepackError
from repack.conda.install_line import python_specs
from repack.conda.installer import Installer
from repack.converter.forecast import forecast_pins
from repack.downloader.downloader import Downloader
from repack.downloader.scanner import Scanner
from repack.request.request import Request
from repack.resolver.resolution import Job

log = logging.getLogger(__name__)


def start_ahead(
    installer: Installer,
    request: Request,
    downloader: Downloader,
    earlier: Sequence[str],
    job: Job,
) -> None:
    """Start on the conda packages that the job will probably need. The lock has the last word."""
    assert job.environment and job.environment.resolution
    resolution, conda_side = job.environment.resolution, job.environment.conda
    releases = {
        name: release
        for name, release in resolution.releases.items()
        if release.cuda_choice.ref.name not in conda_side.provided
    }
    refs = (ref for release in releases.values() for ref in release.refs)
    if request.rules.cuda_libs == "pypi" or all(map(downloader.wheels.is_here, refs)):
        return
    try:
        with closing(Scanner(downloader)) as scanner:
            pins = forecast_pins(request, replace(resolution, releases=releases), scanner)
    except RepackError as error:  # If it matters, planning meets it too.
        log.debug("Nothing is installed ahead: %s", error.message)
        return
    if pins:
        specs = [*python_specs(job.target.python), "pip", *conda_side.lines]
        specs += (pin.spec for pin in pins if pin.kind == "depends")
        preferences = [*earlier, *(pin.upstream for pin in pins if pin.upstream)]
        installer.start_likely(job.target, specs, list(dict.fromkeys(preferences)))
