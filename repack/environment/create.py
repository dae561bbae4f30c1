"""From specs, files, a lock or a bundle to a verified environment.

request ─resolve─┐
lock, bundle ────┴▶ Lock ─repack─▶ packages ─install─▶ environment ─verify─▶ report
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repack.base.errors import UsageError
from repack.base.files import expand_home
from repack.base.host import host_platform
from repack.base.options import Options
from repack.base.package import Install
from repack.base.progress import Progress
from repack.base.target import parse_platform
from repack.conda.channels import CondaChannels
from repack.conda.installer import Installer, installing
from repack.conda.prefix import CHANNEL
from repack.downloader.downloader import Downloader
from repack.downloader.remote import Remote
from repack.emitter.settings import PackSettings
from repack.environment.asked import Asked
from repack.environment.fingerprint import fingerprint_for_update
from repack.environment.inputs import lock_or_bundle
from repack.environment.lock_reading import read_lock
from repack.environment.preferred import Preferred, note_absent_upgrades
from repack.environment.project_lock import or_from_folder, with_current_lock
from repack.environment.record import Origins, Record
from repack.request.reading import read_environment_request
from repack.request.request import Request

if TYPE_CHECKING:
    from repack.converter.staging import Staging
    from repack.environment.located import LocatedLock
    from repack.verifier import Report


@dataclass(frozen=True)
class Created:
    prefix: Path
    report: "Report"
    pip_command: str | None = None
    """For a lock of format 1: the command that installs the sources that it left to pip."""
    outside: Sequence[Path] = ()
    """The files that it put into the folders of editable projects."""

    def as_json(self) -> dict[str, Any]:
        return {
            "prefix": str(self.prefix),
            "passed": self.report.passed,
            "pip_command": self.pip_command,
            "report": self.report.as_json(),
        }


def create(
    asked: Asked,
    prefix: Path,
    progress: Progress,
    *,
    output: Path | None = None,
    require_gpu: bool = False,
    for_run: bool = False,
) -> Created:
    """Make an environment in `prefix` and verify it. One that fails a check is kept.

    With `output`, our packages are also packed into that channel. An environment `for_run` lies in
    the cache, so it keeps no record for `update`, and no `variables`, which may be secrets.
    """
    prefix, options = expand_home(prefix).resolve(), asked.options
    output = expand_home(output).resolve() if output else None
    _check_platform(options.platform)
    with installing(CondaChannels.from_options(options), prefix, progress) as installer:
        fingerprint = ""
        if not for_run:
            asked = or_from_folder(asked, progress)
            origins = Origins.of(asked, prefix, output, Path.cwd())
            asked = with_current_lock(asked, progress)
            fingerprint = fingerprint_for_update(asked, progress)
        with obtain_lock(asked, prefix, output, progress, installer) as obtained:
            request, located, staging = obtained
            installer.start(located.install.target, located.records)
            # These are slow to import, and conda's packages now install meanwhile.
            from repack.environment.editables import put_back_compiled
            from repack.environment.own_channel import our_records, to_unpack
            from repack.environment.pip_line import pip_line
            from repack.environment.unpacking import unpack_recipes
            from repack.verifier import VerifyOptions, verify_created

            ours = our_records(located, staging, prefix, prefix / CHANNEL, options, progress)
            install = replace(located.install, packages=tuple(ours))
            records = [*located.records, *ours.values()]
            unpack_recipes(to_unpack(located, records), staging, options, progress)
            channels = channels_of(install, located, prefix, output, progress)
            variables = None if for_run else located.variables
            overlaps = installer.finish(
                install, records, channels, request.catalog, variables=variables
            )
    record = None if for_run else Record.of(origins, located, prefix, overlaps)
    if record:
        record.write(prefix)
    outside = put_back_compiled(located.lock, located.folder, prefix)
    checks, cache = VerifyOptions(require_gpu=require_gpu), staging.downloader.cache
    report = verify_created(request, cache, progress, install, records, prefix, checks)
    if record and report.passed:
        record.write(prefix, fingerprint, outside)
    pip_command = pip_line(prefix, located.for_pip) if located.for_pip else None
    return Created(prefix, report, pip_command, outside)


def obtain_lock(
    asked: Asked,
    folder: Path,
    channel: Path | None,
    progress: Progress,
    installer: Installer,
    installed: Preferred | None = None,
) -> AbstractContextManager[tuple[Request, "LocatedLock", "Staging"]]:
    """Read the lock or the bundle that is asked for, or else resolve a lock for `folder`."""
    if saved := lock_or_bundle(asked.words):
        return _read_lock(saved, installer.scratch, channel, asked.options, progress)
    preferred = installed or Preferred()
    if asked.beside:
        preferred = Preferred.of_lock(read_lock(asked.beside), asked.beside.parent).before(
            preferred
        )
    ahead = None if installed else installer  # `update` copies its environment only later.
    return _resolve_lock(asked, folder, channel, progress, installer, preferred, ahead)


@contextmanager
def _read_lock(
    path: Path, scratch: Path, channel: Path | None, given: Options, progress: Progress
) -> Iterator[tuple[Request, "LocatedLock", "Staging"]]:
    """Open a lock or a bundle. Yield its target as a request, the lock, and a place to pack."""
    from repack.converter.staging import Staging
    from repack.environment.bundles import open_lock_or_bundle

    remote = Remote(offline=given.offline)
    with open_lock_or_bundle(path, scratch, given, remote, progress) as (located, options):
        _check_platform([located.lock.target.platform])
        request, settings = Request.from_options(options), PackSettings.from_options(options)
        downloader = Downloader(request.sources, remote, options, progress)
        if located.lock.builds:
            from repack.environment.lock_builds import build_again

            conda = CondaChannels.from_options(options)
            located = build_again(located, request, options, downloader, conda, progress)
        with closing(Staging(channel, downloader, settings, progress)) as staging:
            yield request, located, staging


@contextmanager
def _resolve_lock(
    asked: Asked,
    folder: Path,
    channel: Path | None,
    progress: Progress,
    installer: Installer,
    preferred: Preferred,
    ahead: Installer | None,
) -> Iterator[tuple[Request, "LocatedLock", "Staging"]]:
    """Resolve specs and files. Yield their request, its lock, and a place to pack."""
    options = asked.options
    remote, settings = Remote(offline=options.offline), PackSettings.from_options(options)
    request = read_environment_request(
        asked.texts, asked.files, options, remote, upgrades=asked.upgrades
    )
    conda = CondaChannels.from_options(options, request.conda_settings)
    installer.conda = conda = replace(conda, process=installer.conda.process)
    installer.read_indexes()
    # Importing the planner takes half a second, in which the solver now reads.
    from repack.converter.staging import Staging
    from repack.environment.resolving import resolve

    downloader = Downloader(request.sources, remote, options, progress)
    with closing(Staging(channel, downloader, settings, progress)) as staging:
        request, kept = preferred.apply(request, asked, conda)
        located = resolve(
            request, options, folder, downloader, conda, progress, staging, kept, ahead
        )
        _check_platform([located.lock.target.platform])
        note_absent_upgrades(asked, located.lock, progress)
        yield request, located, staging


def _check_platform(platforms: Sequence[str]) -> None:
    if others := [each for each in map(parse_platform, platforms) if each != host_platform()]:
        raise UsageError(
            f"this machine is {host_platform()}, and cannot make an environment for {others[0]}",
            hint="`repack lock` and `repack bundle` prepare one for another machine",
        )


def channels_of(
    install: Install, located: "LocatedLock", prefix: Path, output: Path | None, progress: Progress
) -> list[str]:
    """Return the channels that later installs take packages from, best first."""
    if not (install.packages and (output or located.packed)):
        return list(located.channels)
    channel = output or prefix / CHANNEL
    if any(each in str(channel) for each in " #"):
        progress.note(
            "conda clients misread a channel whose path has a space or a `#`. "
            "To install more later, give --output a plain path"
        )
    return [*(str(channel / name) for name in (*install.subchannels, "")), *located.channels]
