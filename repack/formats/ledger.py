"""The builds that a channel has withdrawn, so that nothing brings them back."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from repack.errors import RepackError

LEDGER = "repack-ledger.json"

_FORMAT = 1


@dataclass(frozen=True)
class Mark:
    state: Literal["yanked", "pruned"]
    """A yanked file stays for lock files. A pruned one is deleted."""
    reason: str = ""


def parse_ledger(content: bytes | None, source: str) -> dict[str, Mark]:
    """By location. Nothing else holds these facts, so damage is an error and never a reset."""
    if content is None:
        return {}
    try:
        document = json.loads(content)
        if document["format"] > _FORMAT:
            raise RepackError(
                f"{source} has format {document['format']}, from a newer repack",
                hint="Upgrade repack",
            )
        marks = {
            location: Mark(fields["state"], str(fields.get("reason", "")))
            for location, fields in document["builds"].items()
        }
        if unknown := {mark.state for mark in marks.values()} - {"yanked", "pruned"}:
            raise ValueError(f"unknown state `{unknown.pop()}`")
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise RepackError(
            f"{source} is damaged",
            [f"{error} is missing" if isinstance(error, KeyError) else str(error)],
            hint="Repair or restore it. If you delete it, yanked builds stay hidden for as long "
            "as repodata.json lists them as removed",
        ) from None
    return marks


def dump_ledger(marks: Mapping[str, Mark]) -> bytes:
    document = {"format": _FORMAT, "builds": {key: vars(marks[key]) for key in sorted(marks)}}
    return json.dumps(document, indent=2).encode() + b"\n"
