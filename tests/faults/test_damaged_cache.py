"""Whatever is damaged in the cache is noticed, and made again."""

from pathlib import Path

import pytest
from faults.harness import PIECE, converted, expected
from support.running import repack, snapshot
from support.wheels import PURE, cuda_wheel, make_wheel

DAMAGE = {
    "emptied": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    # Still valid JSON, where it was JSON.
    "altered": lambda content: content[:70] + content[70:].replace(b"1", b"2"),
}


def damage(kind, how):
    entries = [path for path in Path("cache/v1", kind).iterdir() if not path.suffix]
    for path in entries:
        before = path.read_bytes()
        path.write_bytes(after := DAMAGE[how](before))
        assert after != before
    assert entries


@pytest.mark.parametrize("how", DAMAGE)
@pytest.mark.parametrize("kind", ["wheels", "scans", "pages", "addresses"])
def test_a_damaged_entry_is_made_again(index, wheel, kind, how):
    index.hashes = kind != "addresses"
    package = converted("demo")
    damage(kind, how)
    assert converted("demo", "-o", "second") == package
    assert len(index.downloads) == (2 if kind in ("wheels", "addresses") else 1)
    assert converted("demo", "-o", "third", "--offline") == package


@pytest.mark.parametrize("kind", ["metadata", "strings"])
def test_a_damaged_entry_does_not_change_the_plan(index, wheels, kind):
    extra = {"metadata": "Provides-Extra: a", "requires": ['numpy>=1.1; extra == "a"']}
    make_wheel(wheels, "scipy", tag=PURE, **extra)
    cuda_wheel(wheels, requires=["scipy[a]", "nvidia-cublas-cu12"])
    plan, entries = repack("plan", "demo").out, snapshot(Path("cache/v1", kind))
    damage(kind, "altered")
    assert repack("plan", "demo").out == plan
    assert snapshot(Path("cache/v1", kind)) == entries


@pytest.mark.parametrize("kind", ["wheels", "pages", "addresses"])
def test_offline_a_damaged_entry_is_an_error(index, wheel, channel, kind):
    index.hashes = False
    repack("demo", "-o", "first")
    damage(kind, "altered")
    assert "is not in the cache" in channel.refuses("demo", "--offline")


@pytest.mark.parametrize("size", [PIECE, 10 * PIECE], ids=["shorter", "longer"])
def test_a_damaged_partial_download_is_fetched_again(index, wheel, size):
    (folder := Path("cache/v1/wheels")).mkdir(parents=True)
    (folder / f"{index.listing('demo')[0]['hashes']['sha256']}.part").write_bytes(bytes(size))
    assert converted("demo") == expected(wheel)
    assert [each.start for each in index.requests if ".whl" in each.path] == [size, 0]
