"""A wheel that links against torch brings the torch that it was built for."""

from pathlib import Path
from unittest.mock import Mock

import pytest
from support import elf
from support.lab import FORGE, write_forge
from support.packages import convert_all
from support.running import repack
from support.wheels import make_wheel

from repack.resolver import resolver

pytestmark = pytest.mark.usefixtures("index")
SYMBOLS = {"2.8.0": "_ZN2at3old", "2.9.0": "_ZN2at6middle", "2.10.0": "_ZN2at3new"}


def libtorch(symbol):
    names = (symbol, "aoti_torch_call_dispatcher")
    return elf.library("libtorch_cpu.so", "".join(f"int {n}(void) {{ return 8; }}" for n in names))


@pytest.fixture(autouse=True)
def torch(wheels):
    for version, symbol in SYMBOLS.items():
        files = {"torch/__init__.py": "", "torch/lib/libtorch_cpu.so": libtorch(symbol)}
        make_wheel(wheels, "torch", version, files=files)


def extension(wheels, symbol, version="1.0", requires=(), more=()):
    source = f"int {symbol}(void); int ask(void) {{ return {symbol}(); }}"
    core = elf.library(source=source, needs=(libtorch(SYMBOLS["2.9.0"]),))
    files = {"demo/core.so": core, **dict(more)}
    return make_wheel(wheels, "demo", version, files=files, requires=requires)


@pytest.mark.parametrize(
    ("symbol", "version", "requires", "taken", "pin"),
    [
        ("_ZN2at6middle", "1.0", [], "2.9.0", "2.9.*"),
        ("_ZN2at6middle", "1.0", ["torch>=2"], "2.9.0", "2.9.*"),
        ("_ZN2at6middle", "1.0", ["torch==2.8.0"], "2.8.0", "==2.8.0"),
        ("_ZN2at6middle", "1.0+torch2.8", [], "2.8.0", "2.8.*"),
        ("aoti_torch_call_dispatcher", "1.0", [], "2.10.0", ">=2.7"),
    ],
)
def test_it_is_pinned_by_metadata_label_and_symbols(wheels, symbol, version, requires, taken, pin):
    packages = convert_all(extension(wheels, symbol, version, requires))
    assert packages["pytorch"].index["version"] == taken
    spec = packages["demo"].pin("pytorch")
    assert pin in spec and spec.endswith("*repack_*")


def test_it_finds_torch_without_an_import(wheels, tmp_path):
    packages = convert_all(extension(wheels, "_ZN2at6middle"))
    sites = [each.lay_out(tmp_path / "env") for each in packages.values()]
    assert elf.ask(sites[0] / "demo/core.so") == 8


def test_an_optional_part_brings_no_torch(wheels):
    main = elf.library(source="char table[1 << 18] = {1};")
    wheel = extension(wheels, "_ZN2at6middle", more={"demo/main.so": main})
    assert list(convert_all(wheel)) == ["demo"]


def torch_downloads(index):
    return {name.split("-")[1] for name in index.downloads if name.startswith("torch-")}


@pytest.fixture
def served_metadata(wheels, index):
    for wheel in wheels.glob("torch-*"):
        index.serve_metadata(wheel)


@pytest.mark.usefixtures("served_metadata")
def test_no_torch_is_downloaded_that_the_others_rule_out(wheels, index):
    extension(wheels, "_ZN2at3old", requires=["torch"])
    make_wheel(wheels, "app", requires=["demo", "torch==2.10.0"])
    write_forge()
    said = repack("lock", "app", *FORGE).err
    assert "found no allowed release of torch with all that demo 1.0 needs" in said
    assert torch_downloads(index) == {"2.10.0"}


@pytest.mark.usefixtures("served_metadata")
def test_a_wheel_with_a_file_for_each_torch_takes_any_and_downloads_one(wheels, index):
    files = {
        f"demo/addon_torch{label}.so": elf.library(
            source=f"int {symbol}(void); int ask(void) {{ return {symbol}(); }}",
            needs=(libtorch(symbol),),
        )
        for label, symbol in (("28", SYMBOLS["2.8.0"]), ("210", SYMBOLS["2.10.0"]))
    }
    packages = convert_all(make_wheel(wheels, "demo", files=files))
    assert packages["pytorch"].index["version"] == "2.10.0"
    assert torch_downloads(index) == {"2.10.0"}


@pytest.mark.parametrize(
    ("symbol", "taken", "again"), [("3new", "2.10.0", 0), ("3old", "2.8.0", 1)]
)
def test_it_resolves_again_only_for_another_torch(wheels, monkeypatch, symbol, taken, again):
    extension(wheels, f"_ZN2at{symbol}", requires=["torch"])
    write_forge()
    monkeypatch.setattr(resolver, "resolve", counted := Mock(wraps=resolver.resolve))
    repack("lock", "demo", *FORGE)
    assert f"torch-{taken}-" in Path("repack.lock").read_text()
    assert counted.call_count == again
