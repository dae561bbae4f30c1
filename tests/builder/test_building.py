"""A source becomes a wheel, and then a package like any other."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support import elf
from support.lab import FORGE, create, installed, ours, pure_wheel, python, versions, write_forge
from support.references import write
from support.running import COMMAND, refusal, repack
from support.sources import compilers, native_project, project, sdist
from support.wheels import make_wheel

from repack.base import host
from repack.verifier.probes.sandbox import available_method


def refused(*arguments):
    said = refusal("create", *arguments, "-p", "env", *FORGE)
    assert not Path("env").exists()
    return said


def test_every_kind_of_line_is_built_and_its_requirements_join():
    pure_wheel("needed")
    pure_wheel("front", requires=["engine<1"])
    sdist("wheels", "engine", "0.4", ["needed"])
    sdist("wheels", "engine", "1.0")
    sdist(".", "packed")
    project("my folder", "near", "2", ["helper"], static=False)
    pure_wheel("helper")
    done = create("front", "./my folder", "packed-1.tar.gz", "--json")
    assert ours() == {"front", "engine", "needed", "near", "helper", "packed"}
    assert versions()["engine"] == "0.4" and "engine <1" in " ".join(
        installed()["front"]["depends"]
    )
    assert python("import engine, near, packed; print(near.FROM)") == "source"
    assert done.json["pip_command"] is None and "3 from source" in done.err
    assert not list(Path("cache").glob("v1/*/*/bin/*gcc"))


def test_it_is_compiled_by_conda_forges_gcc_and_only_once():
    sees = "import shutil; assert not any(map(shutil.which, ['nv' + 'cc', 'gcc-12', 'clang']))"
    native_project("fast", "fast", answer="GCC_OF_FORGE", setup=sees)
    write_forge(*compilers("13.0"), *compilers("15.0")[:1])
    assert "Built fast 1 with g++ 13.0" in create("./fast").err
    assert python("import fast; print(fast.core.answer())") == "13"
    assert not Path("fast/fast/core.so").exists()

    assert "Buil" not in create("./fast", "--no-build", prefix="again").err
    write("fast/core.c", "int answer(void) { return 7; }")
    create("./fast", prefix="edited")
    assert python("import fast; print(fast.core.answer())", "edited") == "7"


def test_an_undeclared_framework_is_the_environments_own_and_is_pinned():
    manifest = write("engine.toml", 'project = "engine"\n[[host]]\nreason = "its ABI changes"')
    for version in ("2.4.1", "2.5.0", "2.6.0"):
        pure_wheel("engine", version)
    setup = "import engine, importlib.metadata as m\n"
    setup += "open('minor.h', 'w').write(m.version('engine').split('.')[1])"
    files = {"core.c": 'int answer(void) { return\n#include "minor.h"\n; }'}
    native_project("ext", "ext", setup=setup, files=files, static=False, build=["engine==2.6.0"])
    for minor, asked in ((4, ["engine<2.5"]), (5, ["engine==2.5.0"]), (6, [])):
        create("./ext", *asked, "--manifest", manifest, prefix=f"env{minor}")
        assert python("import ext; print(ext.core.answer())", f"env{minor}") == str(minor)
        assert any(
            it.startswith(f"engine 2.{minor}.*")
            for it in installed(f"env{minor}")["ext"]["depends"]
        )


def test_build_requirements_are_there_for_the_build_alone():
    for name in ("stated", "asked", "packaging", "ruled"):
        pure_wheel(name)
    project("app", "app", build=["stated"], asks_for=["asked"], setup="import stated, packaging\n")
    write("app/setup.py", "import stated, packaging\n__import__('asked'), __import__('ruled')")
    said = refused("./app")
    assert "No module named 'ruled'" in said and "under `requires`" in said
    pure_wheel("later")
    rule = 'project = "app"\n[[build]]\nrequires = "ruled"\nrun-requires = "later"\nreason = "so"'
    done = create("./app", "--manifest", write("app.toml", rule))
    assert ours() == {"app", "later"} and "your manifests" not in done.err


def test_a_build_requirement_that_then_joins_the_environment_causes_no_second_build():
    make_wheel(Path("wheels"), "arrays", files={"arrays.so": elf.library()})
    native_project("app", "app", build=["arrays"])
    rule = 'project = "app"\n[[build]]\nrun-requires = "arrays"\nreason = "so"'
    asked = ("./app", "--manifest", write("app.toml", rule))
    assert repack("lock", *asked, *FORGE).err.count("Built app") == 1
    assert "Built" not in create("repack.lock").err and ours() == {"app", "arrays"}


def test_one_source_may_build_another():
    project("plugin", "plugin")
    pure_wheel("plugin", "99")
    project("app", "app", build=["plugin"], setup="import plugin; assert plugin.FROM == 'source'")
    repack("lock", "./app", "./plugin", *FORGE)
    repack("cache", "prune")
    create("repack.lock")
    assert ours() == {"app", "plugin"}


def test_a_sources_requirement_comes_from_the_address_that_it_gives():
    pure_wheel("far", "99")
    pure_wheel("unused")
    far = project("far", "far").absolute().as_uri()
    requires = [f"far @ {far} ; extra == 'x'", "app[x] ; extra == 'all'"]
    project("app", "app", "1", [*requires, "unused @ file:///absent ; extra == 'y'"], static=False)
    create("./app[all]", "unused")
    assert versions()["far"] == "1" and python("import unused; print(unused.FROM)") == "wheel"


def test_a_build_gets_settings_and_no_secret(monkeypatch, index):
    monkeypatch.setenv("ANACONDA_API_TOKEN", "s3cret")
    monkeypatch.setenv("WITH_OPS", "s3cret")
    monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("://", "://me:s3cret@"))
    setup = "import os; os.environ.get('WITH_OPS')\n"
    setup += "open('app/seen.py', 'w').write(f'SEEN = {dict(os.environ)}; SETTINGS = {SETTINGS}')"
    project("app", "app", setup=setup)
    rule = 'project = "app"\n[[build]]\nvariables.FAST = "1"\nsettings.a = "b"\nreason = "needed"'
    write("all.txt", "./app --config-settings c=d")
    said = create("all.txt", "--manifest", write("app.toml", rule)).err
    assert "reads WITH_OPS" in said
    seen = python("from app.seen import *; print(SETTINGS, SEEN['FAST'], SEEN['HOME'], SEEN)")
    assert seen.startswith("{'a': 'b', 'c': 'd'} 1 ") and "s3cret" not in seen
    assert seen.split()[5] != str(Path.home())


def test_no_build_runs_nothing_and_names_all():
    marks = f"open({str(Path('ran').absolute())!r}, 'w')"
    sdist("wheels", "engine", setup=marks)
    pure_wheel("front", requires=["engine"])
    native_project("fast", "fast", setup=marks)
    project("plain", "plain", setup=marks)
    said = refused("front", "./fast", "-e", "plain", "--no-build")
    assert all(each in said for each in ("engine 1", "./fast", "-e ./plain"))
    assert not Path("ran").exists()


def test_no_binary_and_only_binary_hold():
    pure_wheel("engine", "1")
    sdist("wheels", "engine", "1")
    sdist("wheels", "engine", "2")
    create(write("a.txt", "--no-binary Engine\nengine==1"))
    assert python("import engine; print(engine.FROM)") == "source"
    create(write("b.txt", "--only-binary :all:\nengine"), prefix="other")
    assert python("import engine; print(engine.FROM)", "other") == "wheel"


def test_a_failure_shows_the_compilers_first_error_and_the_log():
    native_project("fast", "fast", files={"core.c": "int a = first;\nint b = second;"})
    cause, log = refused("./fast").splitlines()[1:3]
    assert cause.strip().startswith("core.c:1:") and "first" in cause
    assert "second" in Path(log.removeprefix("  The log is in ")).read_text()


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("./absent", "the folder does not exist"),
        ("./empty", "git submodule update"),
        ("broken-1.tar.gz", "cannot unpack broken-1.tar.gz"),
        ("other @ ./app", "says that it is app 1"),
        ("./app\n./twin", "two lines name a source of app"),
        ("./app\napp>1", "app>1"),
        ("-e app-1.tar.gz", "cannot be editable"),
        ("hg+https://hg.invalid/a", "reads only git's"),
        ("./lost", "Cannot import its backend"),
    ],
)
def test_a_source_that_cannot_be_used_says_why(line, said):
    Path("empty").mkdir()
    write("broken-1.tar.gz", "no archive")
    project("app", "app"), project("twin", "app"), sdist(".", "app")
    (project("lost", "lost") / "backend.py").unlink()
    assert said in refused(write("all.txt", line))


def test_ctrl_c_stops_every_process_of_the_build():
    pid = Path("pid").absolute()
    setup = "import subprocess\nchild = subprocess.Popen(['sleep', '600'], process_group=0)\n"
    project(
        "slow",
        "slow",
        setup=f"{setup}print(child.pid, file=open('{pid}', 'w'), flush=True)\nchild.wait()",
    )
    running = subprocess.Popen([*COMMAND, "create", "./slow", "-p", "env", *FORGE])
    while not (pid.exists() and pid.read_text()):
        assert running.poll() is None
        time.sleep(0.05)
    running.send_signal(signal.SIGINT)
    assert running.wait() == 130 and not Path("env").exists()
    state = Path(f"/proc/{pid.read_text().strip()}/stat")
    assert not state.exists() or state.read_text().split()[2] == "Z"


def test_memory_is_that_of_the_tightest_control_group(tmp_path):
    write("proc/meminfo", "MemTotal: 99 kB\nMemAvailable:   67108864 kB\n")
    write("proc/self/cgroup", "0::/job/step\n")
    write("sys/fs/cgroup/job/step/memory.max", "max\n")
    assert host.usable_memory(tmp_path) == 64 << 30
    write("sys/fs/cgroup/job/memory.max", f"{8 << 30}\n")
    assert host.usable_memory(tmp_path) == 8 << 30


@pytest.mark.parametrize(
    ("gib", "given", "jobs"), [(11, "", 2), (1, "", 1), (999, "", 8), (1, "3", 3)]
)
def test_jobs_follow_cores_and_memory(monkeypatch, gib, given, jobs):
    monkeypatch.setattr(host, "usable_memory", lambda: gib << 30)
    monkeypatch.setattr(host, "usable_cores", lambda: 8)
    monkeypatch.setitem(os.environ, "MAX_JOBS", given)
    project("app", "app", setup=f"import os; assert os.environ['MAX_JOBS'] == '{jobs}'")
    rule = 'project = "app"\n[[build]]\nmemory = 5\nreason = "its kernels are large"'
    repack("lock", "./app", "--manifest", write("app.toml", rule), *FORGE)


def test_an_old_source_gets_the_module_that_it_takes_for_granted():
    for version in ("81", "82"):
        pure_wheel("setuptools", version)
    project("old", "old", files={"old/version.py": "import pkg_resources\n"})
    create("./old")
    assert versions()["setuptools"] == "81"


def test_convert_builds_what_is_named_and_nothing_else():
    sdist("wheels", "tool", "1", ["engine"])
    sdist("wheels", "engine", setup="raise SystemExit(1)")
    project("near", "near")
    done = repack("tool", "-r", write("all.txt", "-e ./near"), *FORGE, "--json")
    assert {each["name"] for each in done.json["packages"]} == {"tool", "near"}
    assert "no channel takes an editable one" in done.err
    assert "Nothing to do" in repack("tool", "./near", *FORGE).err
    assert "`plan` builds none" in refusal("plan", "tool")


def test_only_a_track_that_asks_builds_and_it_does_so_once():
    peeks = f"import os; assert os.system('cat {write('token.txt', 's3cret')}')"
    sdist("wheels", "tool", "1")
    sdist("wheels", "tool", "2", setup=peeks if available_method() else "")
    track = 'to = "channel"\nchannel = "./forge"\n[[track]]\nspec = "tool"\n'
    track += f'python = "{host.host_python()}"\n'
    assert "`build = true`" in repack("sync", write("repack.toml", track), status=1).out
    write("repack.toml", f"{track}build = true\n")
    repack("sync", "repack.toml")
    assert [path.name[:6] for path in Path("channel").glob("*/*.conda")] == ["tool-2"]
    repack("cache", "prune")
    again = repack("sync", "repack.toml")
    assert "Built" not in again.err and len(list(Path("channel").glob("*/*.conda"))) == 1


def test_hashes_also_bind_what_a_source_brings_in():
    pure_wheel("needed"), pure_wheel("engine")
    line = "./v1.tar.gz --hash=sha256:"
    digest = sdist(".", "app", "1", ["needed"], static=False)
    Path("app-1.tar.gz").rename("v1.tar.gz")
    assert "needed==1.0" in refused(write("all.txt", line + digest))
    digest = sdist(".", "app", setup="import engine")
    Path("app-1.tar.gz").rename("v1.tar.gz")
    manifest = write("engine.toml", 'project = "engine"\n[[host]]\nreason = "its ABI changes"')
    assert "needs engine" in refused(write("all.txt", line + digest), "--manifest", manifest)


@pytest.mark.parametrize("older", [None, "0.9"])
def test_wheels_for_other_systems_do_not_keep_a_source_from_being_built(older):
    for version in ("1.0", "1.1"):
        make_wheel(Path("wheels"), "engine", version, tag="cp311-cp311-win_amd64")
    sdist("wheels", "engine", "1.0")
    if older:
        pure_wheel("engine", older)
    create("engine")
    assert versions()["engine"] == "1.0" and python("import engine; print(engine.FROM)") == "source"
