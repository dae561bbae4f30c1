"""The one way from solved records to an environment, for `create`, `verify` and `sync`."""

import json
import logging
import shutil
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from repack.base.cache import Cache
from repack.base.errors import RepackError
from repack.base.files import scratch_folder, write_atomically
from repack.base.host import host_platform, host_python
from repack.base.package import Install
from repack.base.progress import Progress, count
from repack.base.target import Target
from repack.base.threads import pool
from repack.conda.bytecode import compile_bytecode
from repack.conda.channels import Channel, CondaChannels, Record
from repack.conda.overlaps import Overlaps, settle_overlaps
from repack.conda.pip_constraints import constrain_pip
from repack.conda.post_link import Sandbox, post_link_scripts, run_post_link_scripts
from repack.conda.prefix import CHANNEL, claimed, moving_in
from repack.conda.protection import movable_packages, protect
from repack.conda.records import read_records, write_record
from repack.conda.solver_process import SolverProcess
from repack.manifests.catalog import Catalog

_META = "conda-meta"

log = logging.getLogger(__name__)


@contextmanager
def installing(conda: CondaChannels, prefix: Path, progress: Progress) -> Iterator["Installer"]:
    """Claim the empty folder `prefix`, and yield its installer. A failure leaves it as it was."""
    with (
        claimed(prefix),
        scratch_folder(prefix) as scratch,
        installer_in(scratch, conda, prefix, progress) as installer,
    ):
        yield installer


@contextmanager
def installer_in(
    scratch: Path, conda: CondaChannels, prefix: Path, progress: Progress
) -> Iterator["Installer"]:
    """Yield an installer that works on the environment for `prefix` in `scratch`/environment."""
    with pool(1) as background, closing(SolverProcess()) as process:
        installer = Installer(
            replace(conda, process=process), prefix, scratch, background, progress
        )
        with closing(installer):
            yield installer


class Installer:
    """One environment in the making. It is put together aside, and then moved into `prefix`."""

    def __init__(
        self,
        conda: CondaChannels,
        prefix: Path,
        scratch: Path,
        background: Executor,
        progress: Progress,
    ) -> None:
        self.conda = conda
        """Channels whose solves share the installer's process, until `finish` ends it."""
        self.prefix, self.scratch, self._aside = prefix, scratch, scratch / "environment"
        self._background, self._progress = background, progress
        self._ahead: Future[None] | None = None
        # A guess has a process of its own, so that the planner's solves need not wait for it.
        self._guessing = SolverProcess(is_urgent=False)
        self._started = 0.0
        self._linked: Mapping[str, Mapping[str, Any]] = {}

    def close(self) -> None:
        self._guessing.close()

    def read_indexes(self) -> None:
        """Load the channels' indexes in the background. A failure shows in the first solve."""
        here = Target(host_python(), host_platform())
        self._background.submit(self.conda.search, here, ["python"])

    def start_likely(self, target: Target, specs: Sequence[str], preferred: Sequence[str]) -> None:
        """Solve and install a guess in the background, unless an install has started already."""
        if not self._started:
            self._started = time.monotonic()
            self._background.submit(self._link_likely, target, specs, preferred)

    def start(self, target: Target, records: Sequence[Record]) -> None:
        """Install some packages in the background. `finish` removes any that it is not given."""
        self._started = self._started or time.monotonic()
        self._ahead = self._background.submit(self._link_new, target, records)

    def finish(
        self,
        install: Install,
        records: Sequence[Record],
        channels: Sequence[Channel],
        catalog: Catalog,
        *,
        variables: Mapping[str, str] | None = None,
        requested: Sequence[str] = (),
        uncached: Collection[str] = (),
        run_code: bool = True,
        sandbox: Sandbox | None = None,
    ) -> Overlaps:
        """Install all `records`, and return the files that a wheel took from another package.

        `channels` and the `requested` conda specs are recorded for later clients: see `protect`.
        The packages named in `uncached` are unpacked afresh, and do not enter the cache.
        Without `run_code`, no bytecode is compiled and no post-link script runs.
        """
        aside, prefix, started = self._aside, self.prefix, self._started or time.monotonic()
        if self._ahead:
            self._ahead.result()
        self._link_new(install.target, records, uncached)
        overlaps = self._settle()
        if run_code and not sandbox:  # A wheel can replace the Python that would compile it.
            compile_bytecode(aside, Cache(self.conda.cache_dir))
        movable = movable_packages(install, catalog)
        protect(aside, install, channels, requested, movable=movable)
        constrain_pip(aside, prefix, movable)
        store_variables(aside, variables or {})
        scripts = post_link_scripts(aside)
        names = [entry.name for entry in aside.iterdir() if entry.name != _META]
        with moving_in(prefix, names):
            for name in names:
                (aside / name).rename(prefix / name)
            if run_code:
                run_post_link_scripts(scripts, prefix, self._progress, sandbox)
            elif scripts:
                skipped = ", ".join(script.package for script in scripts)
                self._progress.note(f"the post-link scripts of {skipped} were not run")
            (aside / _META).rename(prefix / _META)  # Last: it makes the folder an environment.
        self._progress.status(f"Installed in {time.monotonic() - started:.1f}s")
        return overlaps

    def revise(
        self,
        install: Install,
        records: Sequence[Record],
        channels: Sequence[Channel],
        catalog: Catalog,
        staying: Collection[str],
    ) -> Overlaps:
        """Change a copy of the environment to hold `records`, and the packages that are `staying`.

        A channel in the scratch folder is moved into the copy. No post-link script runs yet.
        """
        aside, new_channel = self._aside, self.scratch / CHANNEL
        installed = read_records(aside)
        _drop_empty_hashes(installed)
        before = {record["name"]: record for record in installed.values()}
        self._link(install.target, records, staying=staying)
        shutil.rmtree(aside / CHANNEL, ignore_errors=True)
        if new_channel.exists():
            new_channel.rename(aside / CHANNEL)
        if any((aside / CHANNEL).rglob("*.conda")):
            _readdress(aside, new_channel, self.prefix / CHANNEL)
        overlaps = self._settle()
        compile_bytecode(aside, Cache(self.conda.cache_dir), skipped=staying)
        movable = movable_packages(install, catalog)
        protect(aside, install, channels, movable=movable, before=before)
        constrain_pip(aside, self.prefix, movable)
        return overlaps

    def _settle(self) -> Overlaps:
        assert self.conda.process
        self.conda.process.close()  # Its indexes take much memory.
        overlaps = settle_overlaps(self._aside)
        for (keeper, loser), paths in overlaps.items():
            self._progress.note(
                f"{keeper} and {loser} both ship {count(len(paths), 'file')}, such as {paths[0]}: "
                "as after pip, the wheel has the last word"
            )
        return overlaps

    def _link_likely(self, target: Target, specs: Sequence[str], preferred: Sequence[str]) -> None:
        try:
            if records := self.conda.solve_preferring(target, specs, preferred).records:
                with closing(self._guessing):
                    self._link(target, records, process=self._guessing)
        except RepackError as error:  # If it matters, the real install meets it too.
            log.debug("Nothing is installed ahead: %s", error.message)
            shutil.rmtree(self._aside, ignore_errors=True)

    def _link_new(
        self, target: Target, records: Sequence[Record], uncached: Collection[str] = ()
    ) -> None:
        staying = [
            record.name for record in records if self._linked.get(record.name) == record.entry
        ]
        self._link(target, records, uncached, staying)

    def _link(
        self,
        target: Target,
        records: Sequence[Record],
        uncached: Collection[str] = (),
        staying: Collection[str] = (),
        process: SolverProcess | None = None,
    ) -> None:
        conda = replace(self.conda, process=process or self.conda.process)
        with self._progress.task(f"Installing {count(len(records), 'package')}", None) as advance:
            conda.install(
                target,
                self._aside,
                cached=[record for record in records if record.name not in uncached],
                fresh=[record for record in records if record.name in uncached],
                scratch=self.scratch,
                advance=advance,
                final_prefix=self.prefix,
                staying=staying,
            )
        self._linked = {record.name: record.entry for record in records}


def store_variables(prefix: Path, variables: Mapping[str, str], stale: Iterable[str] = ()) -> None:
    """Set variables for activation. Of those that are there, only the `stale` ones are dropped."""
    path = prefix / _META / "state"
    state = json.loads(path.read_bytes()) if path.exists() else {}
    old, gone = state.get("env_vars", {}), set(stale)
    new = {**{name: it for name, it in old.items() if name not in gone}, **variables}
    if new != old:
        write_atomically(path, json.dumps(state | {"env_vars": new}).encode(), durable=False)


def _drop_empty_hashes(records: Mapping[Path, Mapping[str, Any]]) -> None:
    """Mend the records that py-rattler refuses: conda writes "" for a hash that an index lacks."""
    for path, record in records.items():
        if empty := {key for key in ("md5", "sha256") if record.get(key) == ""}:
            mended = {key: value for key, value in record.items() if key not in empty}
            write_record(path, mended)


def _readdress(prefix: Path, old: Path, new: Path) -> None:
    """Correct the records of the packages whose channel moves from `old` to `new`."""
    address = old.as_uri()
    for path, record in read_records(prefix).items():
        if record.get("url", "").startswith(f"{address}/"):
            url = new.as_uri() + record["url"].removeprefix(address)
            record |= {"url": url, "channel": f"{url.rsplit('/', 2)[0]}/"}
            write_record(path, record)
