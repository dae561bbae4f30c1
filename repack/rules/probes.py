"""The part of a manifest that `verify` reads."""

from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Literal

from repack.rules.rule import Rule


@dataclass(frozen=True, kw_only=True)
class Probe(Rule):
    check: Literal["load", "compile", "gpu"]
    script: str
    folder: PurePath = field(default=PurePath(), compare=False)
    """The manifest's folder, which `script` is relative to."""
