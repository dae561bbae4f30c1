"""The least that `create` must do: py-rattler installs conda-forge's share of an environment.

Usage: forge_alone.py CONDA_META. It makes `env`, and neither solves, converts nor checks.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler

records = map(rattler.PrefixRecord.from_path, Path(sys.argv[1]).glob("*.json"))
theirs = [record for record in records if not record.url.startswith("file://")]
asyncio.run(rattler.install(theirs, "env", Path("cache"), show_progress=False))
os._exit(0)  # py-rattler can crash when its interpreter exits.
