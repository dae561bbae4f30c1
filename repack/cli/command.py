"""The options that commands share, and the one place where failures become exit statuses."""

import errno
import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from repack.cli.output import Output
from repack.errors import RepackError, UsageError
from repack.options import Compression, CudaLibs, Options, PinPolicy


def _option(kind: Any, flag: str, metavar: str | None, text: str, **more: Any) -> Any:
    return Annotated[kind, typer.Option(*flag.split(), metavar=metavar, help=text, **more)]


_Texts = list[str] | None

# Keyed by the field of `Options`, which also holds the default.
_OPTIONS = {
    "cuda": _option(
        _Texts,
        "--cuda",
        "LIST",
        "CUDA majors, such as 12,13 or all. 12.4 also caps cuda-version. "
        "Default: the release's only one, else the newest that this machine can run.",
    ),
    "python": _option(
        _Texts, "--python", "LIST", "Such as 3.12,3.13t or all. Default: the running Python."
    ),
    "platform": _option(
        _Texts, "--platform", "LIST", "linux-64, linux-aarch64 or all. Default: this machine's."
    ),
    "glibc": _option(str | None, "--glibc", "VERSION", "Take only wheels that run on this glibc."),
    "pins": _option(
        PinPolicy, "--pins", None, "Whether upstream's == on a CUDA library is a floor or exact."
    ),
    "keep_bundled": _option(
        bool, "--keep-bundled", None, "Keep the NVIDIA libraries that a wheel bundles."
    ),
    "ignore_record_hashes": _option(
        bool, "--ignore-record-hashes", None, "Accept files that differ from the wheel's RECORD."
    ),
    "with_deps": _option(
        bool, "--with-deps", None, "Also convert requirements that conda-forge cannot satisfy."
    ),
    "cuda_libs": _option(
        CudaLibs,
        "--cuda-libs",
        None,
        "Where CUDA libraries come from. auto converts NVIDIA's wheels for those that "
        "conda-forge cannot supply.",
    ),
    "channel": _option(
        _Texts, "--channel -c", "URL", "Solve against this instead of conda-forge. Repeatable."
    ),
    "manifest": _option(
        list[Path] | None, "--manifest", "FILE", "Your rules, on top of the shipped ones."
    ),
    "index_url": _option(
        str | None, "--index-url", "URL", "A simple index. Default: PIP_INDEX_URL, else PyPI."
    ),
    "find_links": _option(
        _Texts, "--find-links", "DIR|URL", "Also look for wheels here. Repeatable."
    ),
    "no_index": _option(bool, "--no-index", None, "Look only in --find-links."),
    "pre": _option(bool, "--pre", None, "Include pre-releases and nightlies."),
    "offline": _option(bool, "--offline", None, "Use only the cache."),
    "cache_dir": _option(
        Path | None, "--cache-dir", "DIR", "Default: REPACK_CACHE_DIR, else the user's cache."
    ),
    "compression": _option(Compression, "--compression", None, "Trades time for size."),
    "threads": _option(int | None, "--threads", "N", "Default: the usable cores.", min=1),
    "build_number": _option(
        int | None, "--build-number", "N", "Default: the next free one in the channel.", min=0
    ),
}
ALL_OPTIONS = tuple(_OPTIONS)

_OUTPUT = {
    "json": _option(bool, "--json", None, "Print the result as JSON."),
    "quiet": _option(bool, "--quiet -q", None, "Print only results and errors."),
    "verbose": _option(bool, "--verbose -v", None, "Say more."),
}

OutputFolder = Annotated[
    Path, typer.Option("--output", "-o", metavar="DIR", help="The local channel.")
]

_OS_HINTS = {
    errno.ENOSPC: "Free some space, or choose another folder",
    errno.EDQUOT: "Free some of your quota, or choose another folder",
    errno.EFBIG: "Raise the file size limit (`ulimit -f`), or choose another folder",
    errno.EACCES: "Check the permissions, or choose a folder that you can write to",
    errno.EROFS: "Choose a folder that you can write to",
}


def command(*shared: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command `out: Output`, and `options: Options` if `shared` names any of its fields."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        @wraps(function)
        def run(**arguments: Any) -> None:
            out = Output(**{name: arguments.pop(name) for name in _OUTPUT})
            if shared:
                arguments["options"] = _options({name: arguments.pop(name) for name in shared})
            try:
                function(out=out, **arguments)
            except RepackError as error:
                out.error(error)
                raise typer.Exit(2 if isinstance(error, UsageError) else 1) from None
            except BrokenPipeError:
                raise
            except OSError as error:
                out.error(_explain(error))
                raise typer.Exit(1) from None

        own = inspect.signature(function).parameters
        parameters = [each for name, each in own.items() if name not in ("out", "options")]
        for name in shared:
            default = getattr(Options, name)
            parameters.append(_keyword(name, _OPTIONS[name], None if default == () else default))
        parameters += [_keyword(name, kind, False) for name, kind in _OUTPUT.items()]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def _keyword(name: str, kind: Any, default: object) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)


def _options(values: dict[str, Any]) -> Options:
    given: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in values.items()
        if value is not None
    }
    return Options(**given)


def _explain(error: OSError) -> RepackError:
    cause = error.strerror or str(error)
    return RepackError(
        f"{error.filename}: {cause}" if error.filename else cause,
        hint=_OS_HINTS.get(error.errno or 0, "Check the path, and run the command again"),
    )
