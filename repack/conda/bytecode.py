"""The bytecode that conda compiles when it installs, and py-rattler does not."""

import io
import json
import re
import subprocess
import zipfile
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from repack.base.cache import Cache, key_of
from repack.base.errors import RepackError
from repack.base.files import write_atomically
from repack.base.host import usable_cores
from repack.conda.records import is_converted, read_records, write_record

_CHILD = Path(__file__).with_name("compile_child.py")
# A package's own tests are a third of SciPy or SymPy, and pytest compiles them anew anyway.
_MODULE = re.compile(r"lib/python[^/]+/site-packages/(?!.+/tests/).+\.py")
_BYTECODE = re.compile(r"__pycache__/([^/]+)\.[^./]+\.pyc$")


def compile_bytecode(prefix: Path, cache: Cache, skipped: Collection[str] = ()) -> None:
    """Compile the modules of `noarch: python` packages, or take their bytecode from the cache.

    Each .pyc file is added to its package's record, so that removing the package removes it.
    This runs the environment's Python, so the environment must be for this kind of machine.
    """
    prefix = prefix.absolute()
    records = read_records(prefix)
    python = next((each.get("sha256") for each in records.values() if each["name"] == "python"), "")
    records = {path: record for path, record in records.items() if record["name"] not in skipped}
    sources = {path: _uncompiled(record) for path, record in records.items()}
    archives = _archives(records, python, cache) if python else {}
    made_by: dict[Path, list[str]] = {}
    for path in (each for each in archives if sources[each]):
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(archives[path]) as archive:
            archive.extractall(prefix)
            made_by[path] = archive.namelist()
    missing = [path for path in records if sources[path] and path not in made_by]
    compiled = _compile(prefix, [source for path in missing for source in sources[path]])
    for path in missing:
        made_by[path] = [compiled[source] for source in sources[path] if source in compiled]
        if path in archives:
            _write_archive(prefix, made_by[path], archives[path])
    for path, record in records.items():
        if made := made_by.get(path):
            record["files"] += made
            if "paths_data" in record:
                entries = [{"_path": each, "path_type": "pyc_file"} for each in made]
                record["paths_data"]["paths"] += entries
            write_record(path, record)


def _archives(
    records: Mapping[Path, Mapping[str, Any]], python: str, cache: Cache
) -> dict[Path, Path]:
    """Return where the cache keeps each package's bytecode for the Python with this hash."""
    return {
        path: cache.folder("bytecode") / key_of(f"{python} {_content_of(record)}")
        for path, record in records.items()
        if record.get("sha256") or is_converted(record)
    }


def _content_of(record: Mapping[str, Any]) -> str:
    """Identify a package by its archive, or else by its files and the time that they all have."""
    if sha256 := record.get("sha256"):
        return str(sha256)
    files = sorted((each["_path"], each.get("sha256")) for each in record["paths_data"]["paths"])
    return json.dumps([record["timestamp"], files])


def _write_archive(prefix: Path, files: Sequence[str], archive: Path) -> None:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", strict_timestamps=False) as packed:
        for file in files:
            packed.write(prefix / file, file)
    with suppress(FileNotFoundError):  # Another process may take the temporary file, to prune.
        write_atomically(archive, content.getvalue(), durable=False)


def _uncompiled(record: Mapping[str, Any]) -> list[str]:
    if record.get("noarch") != "python":
        return []
    files = record.get("files", ())
    done = {_BYTECODE.sub(r"\1.py", path) for path in files if path.endswith(".pyc")}
    return [path for path in files if _MODULE.fullmatch(path) and path not in done]


def _compile(prefix: Path, sources: Sequence[str]) -> dict[str, str]:
    """Return the .pyc file of each source that compiles. All paths are relative to the prefix."""
    workers = usable_cores()
    sources = sorted(sources, key=lambda source: _size(prefix / source))  # For equal shares.
    shares = [sources[start::workers] for start in range(min(workers, len(sources)))]
    with ThreadPoolExecutor(workers) as pool:
        answers = list(pool.map(partial(_compile_share, prefix), shares))
    return {source: made for answer in answers for source, made in answer.items()}


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return 0


def _compile_share(prefix: Path, sources: Sequence[str]) -> dict[str, str]:
    # -I and -S keep out the user's settings and the packages' .pth files; -B, unrecorded bytecode.
    command = [str(prefix / "bin" / "python"), "-I", "-S", "-B", "-Wignore", str(_CHILD)]
    try:
        done = subprocess.run(
            command,
            input=json.dumps(sources),
            cwd=prefix,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise RepackError(
            f"cannot run {command[0]}: {error.strerror}",
            hint="Check that the environment is for this machine, on a disk that may run programs",
        ) from None
    if done.returncode:
        raise RepackError(
            f"the modules in {prefix} could not be compiled",
            done.stderr.splitlines()[-1:],
            hint="Check that the disk is not full, and that you may write to the environment",
        )
    return dict(json.loads(done.stdout))
