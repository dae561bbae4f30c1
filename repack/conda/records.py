"""The records in an environment's `conda-meta` folder."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from repack.base.errors import RepackError
from repack.base.files import write_atomically
from repack.base.package import Build


def read_records(prefix: Path) -> dict[Path, dict[str, Any]]:
    """Return the record of each installed package, by its file."""
    if not (prefix / "conda-meta").is_dir():
        raise RepackError(
            f"{prefix} is not a conda environment: it has no conda-meta folder",
            hint="Give the folder that holds bin/python",
        )
    return {path: _read(path) for path in sorted((prefix / "conda-meta").glob("*.json"))}


def write_record(path: Path, record: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps(record).encode(), durable=False)


def is_converted(record: Mapping[str, Any]) -> bool:
    """Tell whether repack made the package from a wheel."""
    return Build.parse(record["build"]) is not None


def _read(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except ValueError:
        record = None
    if not isinstance(record, dict) or not record.keys() >= {"name", "version", "build"}:
        raise RepackError(f"{path} is damaged", hint="Reinstall that package")
    return record
