"""Solve, search and install against conda-forge, or the channels that stand in for it."""

import logging
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

from repack.base.cache import Cache, cache_dir
from repack.base.files import expand_home, scratch_folder
from repack.base.options import Options
from repack.base.progress import Advance, unwatched
from repack.base.redaction import without_secrets
from repack.base.target import Target
from repack.conda.install_line import CONDA_FORGE
from repack.conda.repodata import write_channel_index
from repack.conda.solve_settings import (
    SolveSettings,
    cuda_constraint,
    virtual_packages,
)
from repack.conda.solver_process import SolverProcess
from repack.conda.specs import CondaSpec

Channel = str | Path
"""A name, a URL or a folder."""
Index = Mapping[str, Mapping[str, Any]]
"""A channel's records by location. Those of planned packages need no size or hashes."""

_PATHS = "conda-paths"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Record:
    """A package as a channel's index lists it."""

    name: str
    version: str
    build: str
    subdir: str
    depends: tuple[str, ...]
    size: int
    entry: Mapping[str, Any] = field(repr=False, compare=False)
    planned: str | None = None
    """The location of a package that came from an index given to `beside`, and has no file."""
    is_unpacked: bool = False
    """It is a package of ours that has no archive, and lies in the cache."""

    @classmethod
    def from_entry(cls, entry: Mapping[str, Any]) -> Self:
        identity = entry["name"], entry["version"], entry["build"], entry["subdir"]
        return cls(*identity, tuple(entry.get("depends", ())), entry.get("size", 0), entry)

    @classmethod
    def in_folder(cls, channel: Path, location: str, listed: Mapping[str, Any]) -> Self:
        """Return the record of a file in a local channel. `listed` is its entry in the index."""
        file = channel.absolute() / location
        place = {"fn": file.name, "url": file.as_uri(), "channel": f"{file.parents[1].as_uri()}/"}
        return cls.from_entry({**listed, **place})

    @property
    def exact_spec(self) -> str:
        return f"{self.name} =={self.version} {self.build}"


@dataclass(frozen=True)
class Solution:
    """The solver's answer to one list of specs."""

    records: tuple[Record, ...] = ()
    explanation: str | None = None
    """The solver's reason, if there is no solution."""

    @property
    def solved(self) -> bool:
        return self.explanation is None

    @property
    def reasons(self) -> tuple[str, ...]:
        text = (self.explanation or "").removeprefix("Cannot solve the request because of: ")
        return tuple(line.rstrip() for line in text.splitlines() if line.strip())


@dataclass(frozen=True)
class CondaChannels:
    """Channels in order of priority. Each method blocks until a child process answers."""

    cache_dir: Path
    """repack's cache. Indexes and packages go below `conda/`."""
    base: Sequence[Channel] = ()
    """What takes the place of conda-forge."""
    offline: bool = False
    first: Sequence[Sequence[Channel]] = ()
    """Groups that go before `base`. The members of a group act as one channel."""
    process: SolverProcess | None = None
    """A process that has the indexes loaded. Without one, each call starts its own."""
    settings: SolveSettings = field(default_factory=SolveSettings)
    planned: Path | None = None
    """The folder in `first` that has an index and no packages."""

    @classmethod
    def from_options(cls, options: Options, settings: SolveSettings | None = None) -> Self:
        settings = settings or SolveSettings()
        base = settings.channels or options.channel
        return cls(cache_dir(options.cache_dir), base, options.offline, settings=settings)

    @property
    def in_order(self) -> list[Channel]:
        """All the channels, best first."""
        return [*chain(*self.first), *(self.base or [CONDA_FORGE])]

    @contextmanager
    def in_one_process(self) -> Iterator[Self]:
        """Yield channels whose solves read each index once, and not once each."""
        with closing(SolverProcess()) as new:  # It starts only if it gets a job.
            yield replace(self, process=self.process or new)

    @contextmanager
    def beside(self, *ours: Channel | Index, subchannels: Sequence[str] = ()) -> Iterator[Self]:
        """Yield channels, in one process, in which our packages go before all others.

        `ours` act as one channel, and its `subchannels` go before it. One of them may be an index
        alone. That is written out as a channel, so that it ranks exactly as it will for a client.
        """
        with self.in_one_process() as conda, ExitStack() as stack:
            channels: list[Channel] = []
            for each in ours:
                if isinstance(each, Mapping):
                    folder = stack.enter_context(scratch_folder(self.cache_dir / "conda")).resolve()
                    channels.append(write_channel_index(each, folder, subchannels))
                    conda = replace(conda, planned=folder)
                else:
                    channels.append(each)
            yield replace(conda, first=_priority_groups(channels, subchannels))

    def solve(
        self,
        target: Target,
        requests: Sequence[Sequence[str]],
        *,
        lowest: bool = False,
        limits: Sequence[str] = (),
    ) -> list[Solution]:
        """Solve each list of specs. A channel that cannot be read is an error.

        The target's CUDA holds `cuda-version` to its major and cap; its Python is not added.
        `lowest` takes the lowest versions of the packages that the specs name.
        `limits` are specs that hold for a package if it is needed.
        A spec with a `CHANNEL::` is met from that channel alone, which need not be one of ours.
        """
        for specs in requests:
            log.debug("Solving %s", ", ".join([*specs, *limits]))
        labels: dict[str, str] = {}
        labelled = [[_with_label(spec, labels) for spec in specs] for specs in requests]
        virtual = virtual_packages(target, self.settings)
        answers = self._run(
            action="solve",
            requests=labelled,
            named={label: self._meaning(channel) for channel, label in labels.items()},
            priority=self.settings.priority,
            platform=target.platform,
            virtual=virtual,
            machine=target.machine,
            constraints=[*cuda_constraint(target), *limits],
            lowest=lowest,
        )
        return [
            Solution(tuple(map(self._record, each["records"])))
            if "records" in each
            else Solution(explanation=_explanation(each["explanation"], labels, virtual))
            for each in answers
        ]

    def solve_preferring(
        self, target: Target, specs: Sequence[str], preferences: Sequence[str]
    ) -> Solution:
        """Solve `specs` within as many `preferences` as fit together. The earlier one wins."""
        [best] = self.solve(target, [specs])
        kept: list[str] = []
        waiting = [preferences] if preferences and best.solved else []
        while waiting:  # Halving finds a few misfits among many in few solves.
            group = waiting.pop()
            [solution] = self.solve(target, [specs], limits=[*kept, *group])
            if solution.solved:
                best = solution
                kept += group
            elif half := len(group) // 2:
                waiting += [group[half:], group[:half]]
        return best

    def _record(self, entry: Mapping[str, Any]) -> Record:
        location = self.planned and unquote(entry["url"]).partition(f"/{self.planned.name}/")[2]
        return replace(Record.from_entry(entry), planned=location or None)

    def _meaning(self, name: str) -> list[str]:
        """Return the channels that `NAME::` in a spec stands for."""
        usual = self.base if name == CONDA_FORGE else ()
        return list(map(spelled_out, self.settings.meanings.get(name) or usual or [name]))

    def search(self, target: Target, specs: Sequence[str]) -> list[Record]:
        """List the records of all channels that match one of `specs`, lowest version first."""
        entries = self._run(action="search", specs=list(specs), platform=target.platform)
        return [Record.from_entry(entry) for entry in entries]

    def install(
        self,
        target: Target,
        prefix: Path,
        *,
        cached: Sequence[Record],
        fresh: Sequence[Record] = (),
        scratch: Path,
        advance: Advance,
        final_prefix: Path | None = None,
        staying: Collection[str] = (),
    ) -> None:
        """Download and link packages. This is one step of making an environment: see installer.py.

        `fresh` packages are unpacked in `scratch`, so they neither use nor fill the cache.
        `final_prefix` is where the environment will be moved to.
        The installed packages named in `staying` are not touched. All others are removed.
        """
        from repack.conda.unpacked import clean_packages, remember_files, stamp_packages

        cache = Cache(self.cache_dir)
        ours = [each for each in cached if each.is_unpacked]
        cached = [each for each in cached if not each.is_unpacked]

        def new_folders(parent: Path, records: Sequence[Record]) -> list[Path]:
            new = (each for each in records if each.name not in staying)
            return [parent / f"{each.name}-{each.version}-{each.build}" for each in new]

        unpacked = new_folders(cache.conda / "pkgs", cached)
        clean_packages(cache, unpacked)
        absent = [folder for folder in unpacked if not folder.exists()]
        self._run(
            advance,
            action="install",
            prefix=str(prefix),
            final_prefix=str(final_prefix or prefix),
            cached=[record.entry for record in cached],
            fresh=[record.entry for record in fresh],
            ours=[record.entry for record in ours],
            our_cache=str(cache.unpacked.absolute()),
            staying=list(staying),
            scratch=str(scratch),
            is_watched=advance is not unwatched,
            platform=target.platform,
        )
        remember_files(cache, absent)
        stamp_packages([*unpacked, *new_folders(cache.unpacked, ours)])

    def download(self, places: Mapping[Path, Record]) -> None:
        """Save each package's archive at its path."""
        entries = [record.entry for record in places.values()]
        self._run(action="download", fresh=entries, paths=list(map(str, places)))

    def paths(self, records: Sequence[Record]) -> list[list[str]]:
        """Return the paths that each package holds, without downloading it where possible.

        They are the archive's: in a `noarch: python` package, modules are in `site-packages/`.
        """
        cache = Cache(self.cache_dir)
        keys = [_content_key(record) for record in records]
        known = {key: cache.read(_PATHS, key) for key in keys}
        missing = {
            key: record.entry
            for key, record in zip(keys, records, strict=True)
            if known[key] is None
        }
        if missing:
            listings = self._run(action="paths", fresh=list(missing.values()))
            for key, listing in zip(missing, listings, strict=True):
                cache.write(_PATHS, key, listing)
                known[key] = listing
        return [known[key] for key in keys]

    def _run(self, advance: Advance | None = None, /, **job: Any) -> Any:
        from repack.conda.jobs import run_job  # A run with nothing to do asks conda nothing.

        cache = Cache(self.cache_dir)
        job |= {"cache": str(cache.conda.absolute()), "offline": self.offline}
        groups = [*self.first, *([channel] for channel in self.base or [CONDA_FORGE])]
        with cache.using_conda(), self.in_one_process() as conda:
            assert conda.process
            spelled = [list(map(spelled_out, group)) for group in groups]
            return run_job(conda.process, job, spelled, advance)


def _priority_groups(ours: Sequence[Channel], subchannels: Sequence[str]) -> list[list[Channel]]:
    """Return a group for each of the `subchannels` inside `ours`, and then `ours`."""

    def inside(channel: Channel, name: str) -> Channel:
        return channel / name if isinstance(channel, Path) else f"{channel.rstrip('/')}/{name}"

    return [*([inside(each, name) for each in ours] for name in subchannels), list(ours)]


def _with_label(text: str, labels: dict[str, str]) -> str:
    """Replace a spec's channel with a label, because the solver knows nothing of .condarc."""
    if not re.search(r"::|\bchannel ?=", text) or not (spec := CondaSpec.parse(text)).channel:
        return text
    label = labels.setdefault(spec.channel, f"named-{len(labels)}-channel")
    return str(replace(spec, channel=label))


def _explanation(text: str, labels: Mapping[str, str], virtual: Mapping[str, str]) -> str:
    for channel, label in labels.items():
        text = text.replace(label, without_secrets(channel))
    if "__cuda" in text and "__cuda" not in virtual:
        text += "\n`__cuda` stands for a driver. Without one, give --gpu or set CONDA_OVERRIDE_CUDA"
    return text


def _content_key(record: Record) -> str:
    return str(record.entry.get("sha256") or record.entry.get("md5") or record.entry["url"])


def spelled_out(channel: Channel) -> str:
    """Return the channel as text. A folder becomes a URL, so that it is not taken for a name."""
    text = str(channel).strip()
    if "://" in text:
        return text
    folder = expand_home(channel)
    if (
        isinstance(channel, Path)
        or text.startswith(("/", ".", "~"))
        or (folder / "noarch").is_dir()
    ):
        return folder.resolve().as_uri()
    return text
