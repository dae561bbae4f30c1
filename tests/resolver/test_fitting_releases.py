"""What is left open takes a release that runs, and a pin that cannot run gets an override."""

import shlex
from pathlib import Path

import pytest
from resolver.locks import forge, lock, refused
from support import elf
from support.device_code import container, cuda_library
from support.graphs import publish, run, versions
from support.references import write
from support.sources import commit
from support.wheels import CP, MANYLINUX, PURE, PYTHON, make_wheel

from repack.base import host
from repack.base.target import Driver, Gpu

WHEELS = Path("wheels")


@pytest.fixture(autouse=True)
def with_cuda(surroundings):
    forge()


def linked(name, version, major, **options):
    """Only its ELF file tells its CUDA."""
    files = {f"{name}/core.so": elf.library(needs=(f"libcudart.so.{major}",))}
    return make_wheel(WHEELS, name, version, files=files, **options)


def kernels(name, version, cards, *requires, major=12, **options):
    files = {f"{name}/libkernels.so": cuda_library(container(cards, toolkit=(major, 0)))}
    runtime = "nvidia-cuda-runtime>=13" if major == 13 else f"nvidia-cuda-runtime-cu{major}"
    return make_wheel(WHEELS, name, version, files=files, requires=[runtime, *requires], **options)


def pasted(said):
    return shlex.split(said.splitlines()[-1])


def test_an_open_spec_takes_the_newest_release_for_the_cuda(index):
    for version in range(1, 21):
        linked("sound", str(version), 12 if version < 9 else 13)
    done = run("sound", "--cuda", "12")
    assert versions(done) == ["sound 8"]
    assert "taking sound 8, because sound 20 is built for CUDA 13, not 12" in done.err
    assert len(set(index.downloads)) <= 9


def test_so_does_a_dependency_unless_its_parent_forbids_it():
    linked("sound", "1", 12)
    linked("sound", "2", 13)
    kernels("engine", "1", "80")
    publish("app 1: sound | engine", "strict 1: sound>=2 | engine")
    assert lock("app").versions["sound"] == "1"
    assert lock("strict").versions["sound"] == "2"


def test_an_open_spec_follows_the_cuda_of_a_pinned_one():
    for name, version, major in (("a", "1", 12), ("a", "2", 13), ("b", "1", 12)):
        linked(name, version, major)
    locked = lock("a", "b==1")
    assert (locked.cuda, locked.versions["a"]) == ("12", "1")
    assert "different versions of CUDA" in refused("a==2", "b==1")


def test_a_release_that_only_reserved_the_name_is_no_way_out():
    publish("sound 0.1")
    linked("sound", "1", 13)
    assert "sound 1 is not built for CUDA 12" in refused("sound", "--cuda", "12")


@pytest.mark.parametrize("spec", ["quant==2", "app"])
def test_the_pure_wheel_takes_the_place_of_a_cuda_wheel_that_does_not_fit(spec):
    linked("quant", "2", 13)
    publish("quant 2", "app 1: quant==2")
    locked = lock(spec, "--cuda", "12")
    assert f"quant-2-{PURE}.whl" in locked.wheels
    assert "pure wheel of quant 2" in locked.said and "built for CUDA 13" in locked.said
    assert f"quant-2-{PURE}.whl" not in lock(spec, "--cuda", "13").wheels


def engines():
    kernels("engine", "1", "50 60 70")
    kernels("engine", "2", "60 70 80")
    kernels("engine", "3", "70 80 90")
    kernels("engine", "4", "75 80 90 120", major=13)
    for version in "1234":
        publish(f"vision {version}: engine=={version}")


def test_an_open_spec_and_what_is_tied_to_it_fit_the_card():
    engines()
    assert lock("vision", "--gpu", "p100").versions == {"engine": "2", "vision": "2"}


@pytest.mark.parametrize(
    ("driver", "version"),
    [
        (Driver((12, 4), (Gpu("P100", (6, 0), 0),)), "2"),
        (Driver((12, 4), (Gpu("A", (8, 0), 0),)), "3"),
    ],
)
def test_this_machines_card_and_driver_count_unless_the_options_name_others(
    monkeypatch, driver, version
):
    engines()
    assert lock("vision").versions["engine"] == "4"
    monkeypatch.setattr(host, "detect_driver", lambda: driver)
    assert lock(again=True).versions["engine"] == "4"
    assert lock("vision").versions["engine"] == version
    assert lock("vision", "--gpu", "h100").versions["engine"] == "4"
    pinned = lock("engine==4")
    assert pinned.versions["engine"] == "4" and f"--override engine=={version}" in pinned.said


@pytest.mark.parametrize("lines", ["engine==1\nvision==1", "engine==1\nvision", "vision==1"])
def test_a_pin_that_cannot_run_is_refused_with_the_overrides_that_can(lines):
    engines()
    write("requirements.txt", lines)
    said = refused("requirements.txt", "--gpu", "h100")
    assert "engine 1 has no code for h100" in said
    locked = lock("requirements.txt", "--gpu", "h100", *pasted(said))
    assert locked.versions == {"engine": "3", "vision": "3"}
    assert "is overridden by" in locked.said


def test_the_change_names_another_cuda_and_python_only_if_it_needs_them():
    kernels("engine", "1", "70 80", tag=f"cp39-cp39-{MANYLINUX}")
    kernels("engine", "2", "80 90", tag=f"cp39-cp39-{MANYLINUX}")
    kernels("engine", "3", "90 120", major=13, tag=f"{CP}-{CP}-{MANYLINUX}")
    asked = ("engine==1", "--python", "3.9", "--cuda", "12")
    assert pasted(refused(*asked, "--gpu", "h100")) == ["--override", "engine==2"]
    change = pasted(refused(*asked, "--gpu", "rtx5090"))
    assert change == ["--override", "engine==3", "--cuda", "13", "--python", PYTHON]
    assert lock("engine==1", "--gpu", "rtx5090", *change).versions == {"engine": "3"}


def test_an_open_spec_steps_back_to_the_cudnn_that_a_pin_needs(index):
    forge("cudnn 8.9.7", "libcudnn 9.10")
    for version, cudnn in (("1", "8.9.2"), ("2", "8.9.4"), ("3", "9.1.0"), ("4", "9.10.2")):
        wheel = kernels("engine", version, "80", f"nvidia-cudnn-cu12=={cudnn}")
        index.serve_metadata(wheel)
    kernels("old", "1", "80", "nvidia-cudnn-cu12==8.9.4")
    locked = lock("engine", "old==1")
    assert locked.versions["engine"] == "2" and "which the others rule out" in locked.said
    assert not any(name.startswith("engine-3") for name in index.downloads)


def test_an_old_torch_gets_the_numpy_that_it_can_use_unless_that_is_pinned():
    publish("torch 2.2.0", "torch 2.3.0", "numpy 1.26", "numpy 2.0", "numpy 2.1")
    publish("vision 1: numpy", "vision 2: numpy>=2")
    assert lock("torch==2.2.0", "vision").versions == {
        "numpy": "1.26",
        "torch": "2.2.0",
        "vision": "1",
    }
    assert lock("torch", "vision").versions["numpy"] == "2.1"
    assert "numpy" not in lock("torch==2.2.0").versions
    pinned = lock("torch==2.2.0", "numpy==2.0")
    assert pinned.versions["numpy"] == "2.0" and "works only with numpy<2" in pinned.said


def old_checkout(index, monkeypatch, lines, day="2024-01-02"):
    """Release N of each project is of day N of that month."""
    for wheel in WHEELS.glob("*.whl"):
        index.more[wheel.name] = {"upload-time": f"2024-01-0{wheel.name.split('-')[1]}T00:00:00Z"}
    write("clone/requirements.txt", lines)
    monkeypatch.setenv("GIT_COMMITTER_DATE", f"{day}T12:00:00Z" if day else "")
    commit("clone")
    return "clone/requirements.txt"


def test_an_old_checkout_gets_the_releases_of_its_day(index, monkeypatch):
    publish("a 1", "a 2: b", "a 3: b", "b 1", "b 3")
    file = old_checkout(index, monkeypatch, "a\nundated")
    publish("undated 5")
    locked = lock(file)
    assert locked.versions == {"a": "2", "b": "1", "undated": "5"} and "2024-01-02" in locked.said
    newest = {"a": "3", "b": "3", "undated": "5"}
    assert lock(file, "--upgrade").versions == newest
    assert lock(file, again=True).versions == newest
    assert lock(file, "b").versions == newest
    assert lock(write("clone/untracked.txt", "a\nundated")).versions == newest
    assert lock(old_checkout(index, monkeypatch, "a", day=None)).versions["a"] == "3"


def test_an_old_checkout_takes_the_newest_where_its_days_releases_fail(index, monkeypatch):
    engines()
    assert lock(old_checkout(index, monkeypatch, "engine>2")).versions["engine"] == "4"
    file = old_checkout(index, monkeypatch, "engine", day="2024-01-01")
    assert lock(file).versions["engine"] == "1"
    assert lock(file, "--gpu", "h100").versions["engine"] == "4"
    driver = Driver((13, 0), (Gpu("H100", (9, 0), 0),))
    monkeypatch.setattr(host, "detect_driver", lambda: driver)
    assert lock(file).versions["engine"] == "4"


def test_a_failed_request_does_not_move_an_old_checkout_to_the_newest(index, monkeypatch):
    publish("a 1", "a 3")
    file = old_checkout(index, monkeypatch, "a")
    index.on("a-1-", lambda request: request.send(404))
    assert "cannot fetch" in refused(file)


def test_a_conflict_names_the_clash_and_not_what_backtracking_ruled_out():
    publish("zeta 1: einops==1 | rich==2", "swarms 1: einops==1 | rich==1")
    publish("einops 1", "einops 2", "rich 1", "rich 2")
    assert "no version of rich" in refused("zeta==1", "einops", "swarms==1")
