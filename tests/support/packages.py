"""Converted packages, read back by conda's own library."""

import json
import shutil
import tempfile
from pathlib import Path

from conda_package_handling.api import extract

from support.running import repack
from support.wheels import SITE


class Package:
    def __init__(self, path):
        self.path = Path(path)
        self.root = Path(tempfile.mkdtemp(prefix="unpacked-", dir=Path.cwd()))
        extract(str(self.path), str(self.root))
        self.index = self.info("index")
        self.depends, self.constrains = self.index["depends"], self.index["constrains"]
        self.paths = {entry["_path"]: entry for entry in self.info("paths")["paths"]}
        self.site = self.root / ("site-packages" if "noarch" in self.index else SITE)

    def info(self, name):
        return json.loads((self.root / "info" / f"{name}.json").read_text())

    def pin(self, name):
        """The one dependency on `name`, or None."""
        (spec,) = [each for each in self.depends if each.split()[0] == name] or [None]
        return spec

    def lay_out(self, prefix, libraries=()):
        """Copy its files into `prefix`, and `libraries` into the prefix's `lib/`."""
        for entry in (each for each in self.root.iterdir() if each.name != "info"):
            target = prefix / (SITE if entry.name == "site-packages" else entry.name)
            shutil.copytree(entry, target, symlinks=True, dirs_exist_ok=True)
        for name, content in dict(libraries).items():
            (prefix / "lib" / name).write_bytes(content)
        return prefix / SITE


def convert_all(*arguments):
    """The packages by name."""
    made = repack(*arguments, "--compression", "fast", "--json").json["packages"]
    return {each["name"]: Package(each["path"]) for each in made}


def convert(*arguments):
    (package,) = convert_all(*arguments).values()
    return package
