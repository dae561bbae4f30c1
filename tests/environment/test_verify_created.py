"""What `create` made passes `create`'s checks and those of `verify --prefix`."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from support import elf, miniature
from support.lab import create, gpu_wheel, module, pure_wheel, versions, write_forge
from support.running import repack
from support.wheels import PURE, SITE, make_wheel


@pytest.fixture(autouse=True)
def lab(index):
    write_forge()


def checks(report):
    return {check["name"]: check for check in report["checks"]}


def verified(status=0):
    (report,) = repack("verify", "--prefix", "env", "--json", status=status).json["reports"]
    return checks(report)


def test_small_wheels_are_hashed_and_imported():
    pure_wheel("small", requires=["tiny"])
    pure_wheel("tiny")
    create("small")
    assert verified()["load"]["summary"].startswith("small and tiny can be imported")
    Path("env", SITE, "tiny.py").unlink()
    assert verified(status=1)["files"]["summary"] == "tiny 1.0 has 1 damaged file"


def test_an_environment_of_conda_packages_alone():
    Path("environment.yml").write_text("dependencies: [python, helper]")
    create("environment.yml")
    assert verified()["solve"]["status"] == "pass"


@pytest.mark.parametrize("code", ["raise KeyError('DISPLAY')", "import absent", "exit(3)"])
def test_a_module_that_fails_after_pip_too_is_named_and_fails_nothing(code):
    gpu_wheel()
    pure_wheel("small")
    make_wheel(Path("wheels"), "fussy", tag=PURE, files={"fussy.py": code})
    made = checks(create("demo", "fussy", "small", "--json").json["report"])
    for load in (made["load"], verified()["load"]):
        assert load["status"] == "pass" and "CUDA libraries loaded: 2" in load["summary"]
        assert load["gaps"] == ["that fussy can be imported"]
        assert [each["message"] for each in load["findings"]] == ["import fussy failed"]


def test_a_requirement_that_is_not_there_fails():
    files = {"small.py": "import tiny"}
    make_wheel(Path("wheels"), "small", tag=PURE, files=files, requires=["tiny"])
    pure_wheel("tiny")
    create("small")
    Path("env", SITE, "tiny.py").unlink()
    shutil.rmtree(Path("env", SITE, "tiny-1.0.dist-info"))
    assert verified(status=1)["load"]["summary"] == "import small failed"


def test_a_relinked_wheel_that_does_not_load_fails():
    source = "int gone(void); int (*at_load)(void) = gone;"
    core = elf.compile_c(source, "-shared", "-fPIC", "-Wl,-rpath,/build/lib")
    loads = "import ctypes\nctypes.CDLL(__path__[0] + '/core.so')"
    files = {"native/__init__.py": loads, "native/core.so": core}
    make_wheel(Path("wheels"), "native", files=files)
    made = checks(create("native", "--json", status=1).json["report"])
    assert made["load"]["summary"] == verified(status=1)["load"]["summary"]
    assert made["load"]["summary"] == "import native failed"


@pytest.mark.parametrize("line", ["tensorflow-cpu", "front"])
def test_a_cpu_build_that_was_asked_for_is_no_fall_back(line):
    write_forge(
        replace(module("tensorflow", "2.19"), build="cpu_0"),
        miniature.Package("tensorflow-cpu", "2.19", "cpu_0", ("tensorflow 2.19 cpu_0",)),
        module("front", "1.0", ("tensorflow-cpu",)),
    )
    Path("environment.yml").write_text(f"dependencies: [python, {line}]")
    assert create("environment.yml", "--json").json["passed"]
    verified()


def test_a_wheel_named_for_the_cpu_brings_no_cuda_from_its_extra():
    core = elf.opener("libcublas.so.12", search="$ORIGIN/../nvidia/cublas/lib")
    make_wheel(
        Path("wheels"),
        "tensorflow-cpu",
        files={"tensorflow/__init__.py": "", "tensorflow/core.so": core},
        requires=["nvidia-cublas-cu12; extra == 'and-cuda'"],
        metadata="Provides-Extra: and-cuda",
    )
    pure_wheel("front", requires=["tensorflow-cpu"])
    create("front")
    assert "tensorflow-cpu" in versions() and "libcublas" not in versions()
    assert verified()["load"]["summary"].startswith("front and tensorflow can be imported")
    create("tensorflow-cpu[and-cuda]", prefix="asked")
    assert "libcublas" in versions("asked")


@pytest.mark.parametrize(("requires", "status"), [([], "pass"), (["nvidia-cublas-cu12"], "fail")])
def test_a_symbol_that_a_wheels_own_library_lacks_fails_only_with_cuda(requires, status):
    files = {
        "media/__init__.py": "",
        "media/codec.so": elf.user(
            elf.provider("libstub.so", symbol_version="V1"), search="$ORIGIN"
        ),
        "media/libstub.so": elf.library("libstub.so"),
    }
    make_wheel(Path("wheels"), "media", files=files, requires=requires)
    linkage = checks(create("media", "--json", status=None).json["report"])["linkage"]
    assert linkage["status"] == status and "lacks symbols" in linkage["findings"][0]["message"]


def test_a_library_that_is_named_like_a_module_is_not_imported():
    files = {"saver/__init__.py": "", "saver_hook.abi3.so": elf.library(needs=("libcublas.so.12",))}
    make_wheel(Path("wheels"), "saver", files=files, requires=["nvidia-cublas-cu12"])
    load = checks(create("saver", "--json").json["report"])["load"]
    assert load["status"] == "pass" and not load["findings"]
    assert any("libcublas" in each["path"] for each in load["used"])
