"""The choices that a caller can make about a conversion."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal, get_args, get_origin

from repack.errors import UsageError, nearest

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

    def __post_init__(self) -> None:
        """The command line cannot get these wrong, but a program can."""
        for field in fields(self):
            value, choices = getattr(self, field.name), get_args(field.type)
            if get_origin(field.type) is tuple and isinstance(value, str | Path):
                object.__setattr__(self, field.name, (value,))
            elif get_origin(field.type) is Literal and value not in choices:
                raise UsageError(
                    f"`{field.name}` cannot be `{value}`", hint=nearest(str(value), choices)
                )
