import json
import os
import shlex
import subprocess
import time
import zlib
from pathlib import Path

import pytest
from support import elf, miniature
from support.lab import (
    FORGE,
    create,
    gpu_wheel,
    installed,
    module,
    ours,
    pure_wheel,
    python,
    versions,
    write_forge,
)
from support.running import COMMAND, refusal, repack
from support.wheels import PYTHON, SITE, Entry, make_wheel

import repack as api
from repack.base.cache import Cache


@pytest.fixture(autouse=True)
def lab(index):
    write_forge()
    pure_wheel("helper")
    gpu_wheel(requires=["nvidia-cublas-cu12>=12.1", "helper"])


def test_wheels_are_converted_and_load_conda_forges_cuda():
    done = create("demo", "--json").json
    assert done["passed"] and done["pip_command"] is None
    assert ours() == {"demo", "helper"} and "pip" in versions()
    assert python("import demo, helper; print(demo.core.blas(), helper.FROM)") == "1209 wheel"
    assert not Path("channel").exists()


def test_a_gpu_wheel_that_only_another_requires_is_proven_too():
    pure_wheel("front", requires=["demo"])
    write_forge(module("front", "1.0", ("demo",)), module("demo", "1.0"))
    checks = {each["name"]: each for each in create("front", "--json").json["report"]["checks"]}
    assert ours() == {"front", "demo", "helper"} and "CUDA librar" in checks["load"]["summary"]


def test_the_cuda_library_that_upstream_tested_with_is_preferred():
    gpu_wheel(version="2.0", requires=["nvidia-cublas-cu12==12.1.0"])
    create("demo==2.0")
    assert versions()["libcublas"] == "12.1.0"
    gpu_wheel(version="3.0", requires=["nvidia-cublas-cu12==12.4.0"])
    create("demo==3.0", prefix="other")
    assert versions("other")["libcublas"] == "12.9.0"


def test_the_environment_names_its_own_channel_and_is_protected():
    create("demo")
    channel = Path("env/repack-channel").resolve()
    assert Path(installed()["demo"]["url"].removeprefix("file://")).is_relative_to(channel)
    assert Path("env/conda-meta/pinned").read_text() == "demo=*=cuda12_repack_*\n"
    assert any(name.endswith(".pyc") for name in installed()["demo"]["files"])


def test_output_names_the_channel():
    create("demo", "-o", "mine")
    assert list(Path("mine").glob("*/demo-1.0-*.conda"))
    assert not Path("env/repack-channel").exists()


def test_environment_yml_gives_frameworks_python_cuda_and_variables():
    Path("demo.toml").write_text('format = 1\nproject = "demo"\naliases = ["pydemo"]\n')
    pure_wheel("extra")
    write_forge(module("pydemo", "1.0"), module("tool", "3.0"), module("tool", "4.0"))
    Path("environment.yml").write_text(
        f"channels: [pydemo, nvidia, conda-forge]\ndependencies:\n- python={PYTHON}\n"
        "- pydemo=1.0=*cuda*\n- pydemo-cuda=12.4\n- tool<4\n- pip:\n  - extra\n"
        "variables: {THREADS: 4}\n"
    )
    said = create("environment.yml", "--manifest", "demo.toml").err
    assert ours() == {"demo", "extra", "helper"}
    assert versions()["tool"] == "3.0" and "pydemo" not in versions()
    assert "the channel `nvidia` is left out" in said
    assert json.loads(Path("env/conda-meta/state").read_text()) == {"env_vars": {"THREADS": "4"}}


def test_an_environment_may_hold_nothing_of_ours():
    Path("environment.yml").write_text("dependencies: [helper]\n")
    done = create("environment.yml", "--json").json
    assert ours() == set() and "helper" in versions()
    assert done["passed"]


def test_two_cuda_majors_in_a_conda_list_are_refused():
    Path("environment.yml").write_text("dependencies: [cuda-version=13, jaxlib=*=cuda12*]\n")
    assert "several CUDA majors" in refusal("create", "environment.yml", "-p", "env", *FORGE)


def test_a_post_link_script_runs_in_the_final_place():
    script = {"bin/.tool-post-link.sh": b'echo "$PREFIX" > "$PREFIX/linked"\n'}
    write_forge(module("tool", "1.0", **script))
    Path("environment.yml").write_text("dependencies: [tool]\n")
    create("environment.yml")
    assert Path("env/linked").read_text().strip() == str(Path("env").resolve())


def test_a_folder_that_is_not_empty_is_left_alone():
    miniature.put("env", {"notes": b"mine"})
    assert "is not empty" in refusal("create", "demo", "-p", "env", *FORGE, status=2)
    assert [path.name for path in Path("env").iterdir()] == ["notes"]


def test_a_failure_leaves_no_folder():
    write_forge(module("tool", "1.0", **{"bin/.tool-post-link.sh": b"echo no >&2; exit 1"}))
    Path("environment.yml").write_text("dependencies: [tool, pip: [demo]]\n")
    assert "post-link script of tool" in refusal("create", "environment.yml", "-p", "env", *FORGE)
    assert not Path("env").exists()


def kill_create_in_a_post_link_script():
    script = b'cd "$PREFIX/.."; touch reached; while [ -e reached ]; do sleep 0.05; done'
    write_forge(module("tool", "1.0", **{"bin/.tool-post-link.sh": script}))
    Path("environment.yml").write_text("dependencies: [tool, pip: [demo]]\n")
    with subprocess.Popen([*COMMAND, "create", "environment.yml", "-p", "env", *FORGE]) as child:
        while not Path("reached").exists():
            assert child.poll() is None
            time.sleep(0.05)
        assert "another run is making" in refusal("create", "demo", "-p", "env", *FORGE)
        child.kill()
    Path("reached").unlink()


def test_a_killed_run_leaves_no_environment_and_the_next_clears_its_files():
    kill_create_in_a_post_link_script()
    assert Path("env/bin/.tool-post-link.sh").exists() and not Path("env/conda-meta").exists()
    create("demo")
    assert not Path("env/bin/.tool-post-link.sh").exists()
    assert not list(Path("env").glob(".repack*"))


def test_a_users_file_among_those_of_a_killed_run_is_kept():
    kill_create_in_a_post_link_script()
    Path("env/notes.txt").write_text("mine")
    assert "is not empty" in refusal("create", "demo", "-p", "env", *FORGE, status=2)
    assert Path("env/notes.txt").read_text() == "mine"


def test_an_environment_that_fails_a_check_is_kept():
    gpu_wheel(version="2.0", code="raise OSError('broken on purpose')")
    done = create("demo==2.0", status=1)
    assert "broken on purpose" in done.out
    assert Path("env", SITE, "demo/core.so").exists() and ours() == {"demo"}


@pytest.mark.parametrize("name", ["Pipfile", "setup.cfg", "conda.json"])
@pytest.mark.parametrize("command", [["create", "-p", "env"], ["convert"]])
def test_a_file_of_an_unknown_kind_is_not_looked_up(name, command, index):
    Path(name).write_text("demo\n")
    for given in (name, f"./{name}"):
        said = refusal(*command, given, status=2)
        assert "is no kind of file" in said and "pyproject.toml" in said
    assert not index.requests


def test_convert_with_a_prefix_prints_the_line_that_installs_into_it():
    create("demo")
    gpu_wheel("second", requires=[])
    (install,) = repack("second", "-p", "env", "--install-with", "conda", "--json").json["installs"]
    assert shlex.split(install["command"])[:4] == [
        "conda",
        "install",
        "-p",
        str(Path("env").resolve()),
    ]
    assert install["target"]["python"] == PYTHON and install["target"]["cuda"] == "12"
    assert f"has Python {PYTHON}" in refusal("second", "-p", "env", "--python", "3.9", status=2)


def test_verify_takes_a_file_and_protects_what_it_keeps():
    Path("needs").write_text("demo\n")
    repack("verify", "-r", "needs", "--keep", "kept", *FORGE)
    assert "demo=*=cuda12_repack_*" in Path("kept/conda-meta/pinned").read_text()


def test_the_python_api_locks_creates_and_verifies():
    options = api.Options(channel="./forge")
    assert api.create(api.lock("demo", options=options), "env", options)["passed"]
    assert api.verify("env", options)["passed"]
    Path("env", SITE, "demo/core.so").unlink()
    assert not api.verify("env", options)["passed"]


def test_an_edit_in_one_environment_does_not_reach_the_next():
    create("demo")
    with Path("env", SITE, "demo/__init__.py").open("a") as file:
        file.write("EDITED = True")
    create("demo", prefix="second")
    assert python("import demo; print(hasattr(demo, 'EDITED'))", "second") == "False"


def _large_file_in_a_first_environment():
    make_wheel(Path("wheels"), "large", files={"large/__init__.py": "", "large/data": bytes(2**21)})
    create("demo", "large")
    return Path("env", SITE, "large/data")


def test_an_edit_inside_a_large_file_does_not_reach_the_next_environment():
    data = _large_file_in_a_first_environment()
    before = data.stat()
    with data.open("r+b") as file:  # It is a hard link to the cache's file.
        file.seek(2**20)
        file.write(b"\1")
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
    create("demo", "large", prefix="second")
    assert Path("second", SITE, "large/data").read_bytes() == bytes(2**21)


def test_create_recalls_the_hash_of_a_large_file_and_verify_takes_it_again():
    content = _large_file_in_a_first_environment().read_bytes()
    Cache(Path("cache")).write("known-files", f"{len(content)} {zlib.crc32(content)}", "0" * 64)
    assert "large/data is changed" in create("demo", "large", prefix="second", status=1).out
    assert api.verify("second", api.Options(channel="./forge"))["passed"]


def test_bytecode_comes_from_the_cache_unless_that_is_damaged():
    pure_wheel("rare")
    create("demo", "rare")
    archives = Path("cache/v1/bytecode").iterdir()
    (archive,) = (each for each in archives if b"rare" in each.read_bytes())
    stamp = archive.stat().st_mtime_ns
    create("demo", "rare", prefix="second")
    assert archive.stat().st_mtime_ns == stamp
    archive.write_bytes(archive.read_bytes().replace(b"wheel", b"wrong"))
    create("demo", "rare", prefix="third")
    for prefix in ("second", "third"):
        (compiled,) = (each for each in installed(prefix)["rare"]["files"] if ".pyc" in each)
        assert b"wheel" in Path(prefix, compiled).read_bytes()


def test_a_wheel_that_only_requires_others_does_not_hide_their_proof(wheels):
    make_wheel(wheels, "meta", files={}, requires=["demo", "nvidia-cublas-cu12"])
    checks = {each["name"]: each for each in create("meta", "--json").json["report"]["checks"]}
    assert checks["load"]["status"] == "pass" and "meta (nothing to load)" in checks["load"]["gaps"]


@pytest.mark.parametrize(("asked", "status"), [("front", 0), ("transport", 1)])
def test_a_broken_program_inside_a_dependency_is_only_a_warning(wheels, asked, status):
    library = elf.provider("libtransport.so")
    source = "int answer(void); int main(void) { return answer(); }"
    files = {
        "transport/__init__.py": "",
        "transport/lib/libtransport.so": library,
        "transport/bin/example": Entry(elf.compile_c(source, libraries=[library]), 0o100755),
    }
    make_wheel(wheels, "transport", files=files, requires=["nvidia-cublas-cu12"])
    gpu_wheel("front", requires=["nvidia-cublas-cu12", "transport"])
    assert "a program cannot start" in create(asked, status=status).out


def test_a_packages_own_tests_get_no_bytecode():
    files = dict.fromkeys(["lib/__init__.py", "lib/tests/test_it.py", "tests/top.py"], "")
    make_wheel(Path("wheels"), "lib", files=files)
    create("lib")
    compiled = [Path(name).name for name in installed()["lib"]["files"] if name.endswith(".pyc")]
    assert sorted(name.partition(".")[0] for name in compiled) == ["__init__", "top"]
