"""What the steps of one run share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from typing import TypeVar

from repack.model.target import Driver
from repack.options import Options
from repack.progress import Progress
from repack.sources import host
from repack.sources.cache import Cache, cache_dir
from repack.sources.catalog import load_catalog
from repack.sources.index import Index
from repack.sources.remote import Remote
from repack.sources.wheelhouse import Wheelhouse

T = TypeVar("T")
R = TypeVar("R")

CONNECTIONS = 6


class Workspace:
    def __init__(self, options: Options, progress: Progress | None = None) -> None:
        self.options, self.progress = options, progress or Progress()
        self.catalog = load_catalog(options.manifest)
        self.threads = options.threads or host.usable_cores()
        self.cache_dir = cache_dir(options.cache_dir)
        self.cache = Cache(self.cache_dir)
        remote = Remote(offline=options.offline)
        self.index = Index(options, remote, self.cache)
        self.wheels = Wheelhouse(self.cache, remote, self.progress)

    @cached_property
    def driver(self) -> Driver | None:
        return host.detect_driver()

    def usual_major(self, majors: Sequence[int]) -> int | None:
        return self.catalog.cuda.newest_for(self.driver, majors)


@contextmanager
def pool(workers: int) -> Iterator[ThreadPoolExecutor]:
    """Unlike the executor's own `with`, a failure or Ctrl-C does not wait for a stalled server."""
    executor = ThreadPoolExecutor(workers)
    try:
        yield executor
    finally:
        executor.shutdown(wait=False, cancel_futures=True)


def side_by_side(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with pool(CONNECTIONS) as executor:
        return list(executor.map(function, items))
