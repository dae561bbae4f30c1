"""What the tests of sources and of faults share."""

import os
import random
import shutil
import time
import zipfile
from pathlib import Path

import pytest
from support.running import refusal, repack, snapshot
from support.wheels import PURE, make_wheel

# Several reads long, and no smaller in a wheel.
NOISE = random.Random(0).randbytes(400_000)
PIECE = 1 << 17


@pytest.fixture(autouse=True)
def plain_network(tmp_path, monkeypatch):
    """None of this machine's proxies, CA bundles and logins."""
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE", "SSL_CERT_FILE", "PIP_CERT")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))


@pytest.fixture
def waits(monkeypatch):
    """The pauses between attempts, which are noted and not taken."""
    monkeypatch.setattr(time, "sleep", (noted := []).append)
    return noted


@pytest.fixture
def wheel(wheels):
    return noisy_wheel(wheels)


def noisy_wheel(folder, name="demo", noise=NOISE):
    return make_wheel(folder, name, tag=PURE, files={f"{name}/noise.bin": noise})


def converted(*arguments):
    """The content of the one package that the command gives."""
    (package,) = repack(*arguments, "--json").json["packages"]
    assert zipfile.ZipFile(package["path"]).testzip() is None
    return Path(package["path"]).read_bytes()


def expected(wheel):
    """What the wheel gives when nothing goes wrong."""
    return converted(wheel, "-o", "reference", "--cache-dir", "reference-cache")


def names_in(folder):
    """Hidden files and empty folders too."""
    paths = (path for path in Path(folder).rglob("*") if path.name != ".repack.lock")
    return sorted(str(path.relative_to(folder)) for path in paths)


class Channel:
    """`./channel`, with one earlier package in it."""

    def __init__(self, template):
        self.path = Path(shutil.copytree(template, "channel")).absolute()
        self._before = self._state()

    def _state(self):
        return names_in(self.path), snapshot(self.path)

    def assert_untouched(self):
        assert self._state() == self._before

    def refuses(self, *arguments):
        """The cause and the hint of a run that must fail and change nothing."""
        said = refusal(*arguments)
        self.assert_untouched()
        return said


@pytest.fixture(scope="session")
def earlier_channel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier")
    wheel = make_wheel(folder, "earlier", tag=PURE)
    repack(wheel, "-o", folder / "channel", "--cache-dir", folder / "cache")
    return folder / "channel"


@pytest.fixture
def channel(earlier_channel):
    return Channel(earlier_channel)
