"""The choices that a caller can make about a conversion."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Compression = Literal["fast", "balanced", "small"]
PinPolicy = Literal["compatible", "exact"]
CudaLibs = Literal["conda-forge", "auto", "pypi"]
Client = Literal["conda", "micromamba", "pixi"]


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each field is the command-line option of the same name, with the same default."""

    cuda: tuple[str, ...] = ()
    python: tuple[str, ...] = ()
    platform: tuple[str, ...] = ()
    glibc: str | None = None

    pins: PinPolicy = "compatible"
    keep_bundled: bool = False
    ignore_record_hashes: bool = False
    with_deps: bool = False
    cuda_libs: CudaLibs = "conda-forge"
    channel: tuple[str, ...] = ()
    manifest: tuple[Path, ...] = ()

    index_url: str | None = None
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    pre: bool = False
    offline: bool = False
    cache_dir: Path | None = None

    compression: Compression = "balanced"
    threads: int | None = None
    build_number: int | None = None
