"""Runs one probe in the environment under test. The probe imports this as `repack_probe`.

It runs on that environment's Python, so it uses only the standard library of Python 3.9.
Events are appended to a file as they happen: a crash loses none.
"""

from __future__ import annotations

import ctypes
import json
import os
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

_request: dict[str, Any] = json.loads(Path(sys.argv[1]).read_text())

version: str = _request["version"]
"""The project's version."""
cuda: int | None = _request["cuda"]
"""Its CUDA major, if known."""
gpus: list[dict[str, Any]] = _request["gpus"]
"""The usable cards, each with `name`, `capability` and `memory` in bytes."""
packages: dict[str, dict[str, str]] = _request["packages"]
"""The `version` and `build` of each conda package."""


@contextmanager
def step(name: str) -> Iterator[None]:
    """Name what is being tried. An exception fails the check, and the probe goes on."""
    _send("step", name=name)
    try:
        yield
    except Exception as error:
        traceback.print_exc()
        lines = f"{type(error).__name__}: {error}".strip().splitlines()
        _send("error", message=f"{name} failed", details=lines)
    _send("mapped", paths=_mapped())
    _send("step", name=None)


def library(name: str, ask: Callable[[], str], built_with: str | None = None) -> str | None:
    """Report the version of a library such as `libcudnn`. Calling `ask` must load it."""
    found, error = None, None
    if can_ask(name):
        with step(f"loading {name}"):
            try:
                found = ask()
            except Exception as problem:
                error = str(problem)
    _send("library", name=name, version=found, built_with=built_with, error=error)
    return found


def can_ask(name: str) -> bool:
    """False if the manifest says that this library needs a driver, and there is none."""
    return bool(gpus) or name not in _request["needs_driver"]


def tool(name: str, path: str | None, version: str | None = None) -> None:
    """Report a program or data file that was used, or None if it was needed and not found."""
    _send("tool", name=name, path=path and os.path.abspath(path), version=version)  # noqa: PTH100


def proved(summary: str) -> None:
    """Say what a pass means."""
    _send("proved", summary=summary)


def fail(message: str, hint: str | None = None) -> None:
    _send("finding", message=message, hint=hint, warning=False)


def warn(message: str, hint: str | None = None) -> None:
    _send("finding", message=message, hint=hint, warning=True)


def skip(reason: str) -> NoReturn:
    """End the probe, because it cannot run here."""
    _send("skip", reason=reason)
    raise SystemExit


def output() -> str:
    """All that this process has printed, native code included."""
    sys.stdout.flush()
    sys.stderr.flush()
    return Path(_request["log"]).read_text(errors="replace")


def _send(event: str, **fields: object) -> None:
    with Path(_request["events"]).open("a") as file:
        file.write(json.dumps({"event": event, **fields}) + "\n")


def _mapped() -> list[str]:
    lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    return sorted({line[line.index("/") :] for line in lines if ".so" in line and "/" in line})


def _load_unless_loaded(soname: str, path: str) -> None:
    try:
        ctypes.CDLL(soname, os.RTLD_NOLOAD | os.RTLD_LAZY)
    except OSError:
        with step(f"loading {soname}"):
            ctypes.CDLL(path)


def _main() -> NoReturn:
    script = Path(_request["script"])
    sys.modules["repack_probe"] = sys.modules[__name__]
    sys.argv = [str(script), *_request["arguments"]]
    here = Path(__file__).resolve().parent
    sys.path = [entry for entry in sys.path if Path(entry).resolve() != here]
    sys.path.append(str(script.parent))
    if _request["driver"]:
        ctypes.CDLL(_request["driver"])
    with step(script.name):
        try:
            runpy.run_path(str(script), run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(f"the probe exited with {stop.code!r}") from None
    for soname, path in _request["also_load"].items():
        _load_unless_loaded(soname, path)
    _send("end")
    output()
    os._exit(0)  # Frameworks can crash or hang while they tear down a driver that is not real.


if __name__ == "__main__":
    _main()
