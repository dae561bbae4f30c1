import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import miniature
from support.lab import (
    FORGE,
    create,
    gpu_wheel,
    installed,
    module,
    pure_wheel,
    python,
    versions,
    write_forge,
)
from support.releases import SECOND, run_release
from support.running import CLIENTS, refusal, repack, snapshot
from support.wheels import PURE, SITE, make_wheel

NEEDS = Path("requirements.txt")
CUBLAS = "nvidia-cublas-cu12>=12.1"


@pytest.fixture(autouse=True)
def lab(index):
    write_forge()
    for name in ("base", "small", "spare"):
        pure_wheel(name)
    gpu_wheel(requires=[CUBLAS, "base"])


def update(*arguments, **options):
    return repack("update", "-p", "env", *arguments, **options)


def moved(*arguments):
    changes = update(*arguments, "--json").json["changes"]
    return {each["name"]: (each["old"], each["new"]) for each in changes}


def made_from(text, *arguments):
    NEEDS.write_text(text)
    create(NEEDS, *arguments)


def pip(*arguments):
    command = [sys.executable, "-m", "pip", "-q", "--python", "env/bin/python", *arguments]
    subprocess.run(command, check=True)


def contents(prefix):
    files = snapshot(Path(prefix, SITE)).items()
    return {name: it for name, it in files if not (name.endswith(".pyc") or name.startswith("pip"))}


def test_it_follows_the_file_and_moves_nothing_else():
    made_from("demo\nspare\nsmall==1.0\n")
    write_forge(module("pip", "26.0"))
    for name in ("base", "small", "fresh"):
        pure_wheel(name, "2.0")
    gpu_wheel(version="2.0")
    NEEDS.write_text("demo\nsmall>=2\nfresh\n")
    lines = update().out.splitlines()
    assert lines[:3] == [" + fresh  2.0", " ~ small  1.0 -> 2.0", " - spare  1.0"]
    assert lines[3].startswith("demo 1.0, small 2.0, fresh 2.0") and "Passed." in lines[-1]
    create("demo==1.0", "base==1.0", "small", "fresh", prefix="other")
    assert contents("env") == contents("other")
    assert versions() == versions("other") | {"pip": "25.0"}
    own = Path("env/repack-channel").resolve().as_uri()
    ours = {name for name, it in installed().items() if it["url"].startswith(own)}
    assert ours == {"demo", "base", "small", "fresh"}
    assert not list(Path().glob(".repack*"))
    repack("verify", "--prefix", "env")


def test_with_nothing_to_do_it_asks_no_index_and_writes_nothing(index):
    made_from("demo\n")
    for change in ("demo\n# a comment\n", "demo\nsmall\n"):
        NEEDS.write_text(change)
        done = update()
        assert ("Solved" in done.err) == ("small" in change)
    before = snapshot(Path("env"))
    shutil.rmtree("wheels")
    Path("elsewhere").mkdir()
    os.chdir("elsewhere")
    done = repack("update", "-p", "../env")
    assert done.out.endswith("is up to date\n") and "Solved" not in done.err
    assert snapshot(Path("../env")) == before


def test_a_named_spec_is_added_and_stays_until_it_is_removed():
    made_from("demo\n")
    done = update("small")
    assert done.out.splitlines()[0] == " + small  1.0"
    assert done.out.splitlines()[1].startswith("small 1.0 (")  # Only what is new is checked.
    NEEDS.write_text("demo\nspare\n")
    assert moved() == {"spare": (None, "1.0")}
    pure_wheel("small", "2.0")
    assert moved("Small==2.0") == {"small": ("1.0", "2.0")}
    assert "none of the specs" in refusal("update", "-p", "env", "--remove", "spare", status=2)
    assert moved("--remove", "small") == {"small": ("2.0", None)}


def test_upgrades_take_only_what_is_named_and_what_that_needs():
    Path("environment.yml").write_text("dependencies: [helper, pip: [demo, small, spare]]\n")
    create("environment.yml")
    newer = module("helper", "2.0", ("pip >=26",)), module("pip", "26.0")
    write_forge(*newer)
    for name, version in (("base", "2.0"), ("spare", "2.0"), ("spare", "3.0")):
        pure_wheel(name, version)
    pure_wheel("small", "2.0", requires=["base>=2"])
    assert moved() == {}
    assert moved("-P", "small") == {"small": ("1.0", "2.0"), "base": ("1.0", "2.0")}
    assert moved("-P", "helper") == {"helper": ("1.0", "2.0"), "pip": ("25.0", "26.0")}
    assert moved("--upgrade-package", "spare<3") == {"spare": ("1.0", "2.0")}
    assert moved("--upgrade") == {"spare": ("2.0", "3.0")}


def test_a_failed_check_or_script_leaves_the_environment_as_it_was():
    made_from("demo\n")
    before = snapshot(Path("env"))
    gpu_wheel(version="2.0", code="raise SystemError('broken')")
    done = update("demo==2.0", status=1)
    assert "FAIL  load" in done.out and "Nothing was changed" in done.out
    assert snapshot(Path("env")) == before
    script = b'echo more >> "$PREFIX/pyvenv.cfg"; exit 1'
    write_forge(module("tool", "1.0", **{"bin/.tool-post-link.sh": script}))
    Path("environment.yml").write_text("dependencies: [tool, pip: [demo]]\n")
    assert "post-link script of tool failed" in refusal("update", "-p", "env", "environment.yml")
    assert snapshot(Path("env")) == before and moved() == {}


def test_an_environment_that_failed_its_checks_is_not_called_up_to_date():
    gpu_wheel(version="2.0", code="raise SystemError('broken')")
    create("demo", status=1)
    assert "FAIL  load" in update(status=1).out
    assert "FAIL  load" in update("small", status=1).out
    assert moved("demo<2")["demo"] == ("2.0", "1.0")


def test_scripts_run_once_at_the_real_path_and_variables_follow_the_file():
    scripts = {
        name: module(name, "1.0", **{f"bin/.{name}-post-link.sh": b'echo $PREFIX >> "$PREFIX/ran"'})
        for name in ("one", "two")
    }
    write_forge(*scripts.values())
    Path("environment.yml").write_text("dependencies: [one]\nvariables: {A: 1, B: 2}\n")
    create("environment.yml")
    state = Path("env/conda-meta/state")
    state.write_text(json.dumps({"env_vars": {"A": "1", "B": "2", "MINE": "3"}}))
    Path("environment.yml").write_text("dependencies: [one, two]\nvariables: {A: 4}\n")
    update()
    assert Path("env/ran").read_text().split() == [str(Path("env").resolve())] * 2
    Path("environment.yml").write_text("dependencies: [one, two]\nvariables: {A: 5}\n")
    assert moved() == {}
    assert json.loads(state.read_text())["env_vars"] == {"A": "5", "MINE": "3"}


def test_no_stale_bytecode_and_no_taken_file_outlives_its_package():
    for version in ("1.0", "2.0"):  # The files have the same size and time.
        make_wheel(Path("wheels"), "same", version, files={"same.py": f"V = {version}"})
    make_wheel(Path("wheels"), "taker", tag=PURE, files={"helper.py": "FROM = 'wheel'"})
    Path("environment.yml").write_text("dependencies: [helper, pip: [same==1.0, taker]]\n")
    create("environment.yml")
    show = "import sys; sys.dont_write_bytecode = False; import same, helper as h; "
    show += "print(same.V, h.FROM)"
    assert python(show) == "1.0 wheel"
    Path("environment.yml").write_text("dependencies: [helper, pip: [same==2.0]]\n")
    update()
    assert python(show) == "2.0 conda"


def test_what_pip_added_is_kept_with_what_it_needs_until_the_file_takes_it_over():
    made_from("demo\nspare\n")
    pure_wheel("mine", requires=["spare<2"])
    pip("install", "mine")
    NEEDS.write_text("demo\nsmall\n")
    assert "Kept what you added: mine 1.0 (pip)" in update().out
    assert python("import mine, spare, small; print(1)") and "mine 1.0 (pip)" in update().out
    pure_wheel("spare", "2.0")
    assert "mine 1.0 needs `spare<2`" in refusal("update", "-p", "env", "spare>=2")
    pure_wheel("mine", "2.0")
    assert moved("mine") == {"mine": ("1.0", "1.0")}
    assert Path("env", SITE, "mine-1.0.dist-info/INSTALLER").read_text().strip() != "pip"
    assert moved("--remove", "mine").keys() == {"mine", "spare"}


def test_what_pip_replaced_or_removed_is_brought_in_line():
    made_from("demo\nsmall==1.0\nspare\n")
    pure_wheel("small", "2.0")
    pure_wheel("base", "2.0")
    pip("install", "-U", "small", "base")
    pip("uninstall", "-y", "spare")
    assert moved() == {"small": ("2.0", "1.0"), "base": ("2.0", "2.0"), "spare": ("1.0", "1.0")}
    create("demo", "small==1.0", "spare", prefix="other")
    assert contents("env") == contents("other")


@pytest.mark.parametrize("client", ["micromamba", pytest.param("conda", marks=pytest.mark.real)])
def test_what_conda_added_is_kept_even_from_another_channel(client, monkeypatch):
    if not (CLIENTS / client).exists():
        pytest.skip(f"there is no {client}")
    made_from("demo\nspare\n")
    miniature.write_channel(Path("site"), [module("tool", "1.0", ("spare <2", "helper"))])
    monkeypatch.setenv("CONDA_PKGS_DIRS", str(Path("pkgs").resolve()))
    monkeypatch.setenv("MAMBA_ROOT_PREFIX", str(Path("root").resolve()))
    channels = [f"--channel={Path(it).resolve()}" for it in ("env/repack-channel", "site", "forge")]

    def run_client(action, *words):
        command = [CLIENTS / client, action, "-y", "-p", Path("env").resolve(), *words]
        subprocess.run([*command, "--override-channels", *channels], check=True)

    run_client("install", "tool")
    NEEDS.write_text("demo\nsmall\n")
    done = update()
    assert done.out.splitlines()[:2] == [" + small  1.0", "Kept what you added: tool 1.0 (conda)"]
    assert python("import tool, helper, spare, small; print(1)")
    pure_wheel("spare", "2.0")
    assert "tool 1.0 needs `spare <2`" in refusal("update", "-p", "env", "spare>=2")
    NEEDS.write_text("small\n")
    assert "demo" in moved() and "demo" not in Path("env/conda-meta/pinned").read_text()
    run_client("install", "libgcc")  # The client still agrees with the history and the pins.
    assert versions().keys() >= {"tool", "small", "libgcc"} and "demo" not in versions()


def test_it_follows_the_lock_and_adds_specs_beside_it():
    NEEDS.write_text("demo\nsmall\n")
    repack("lock", *FORGE)
    create()
    pure_wheel("small", "2.0")
    pure_wheel("base", "2.0")
    repack("lock", "-P", "small")
    assert moved("--locked") == {"small": ("1.0", "2.0")}
    lock = Path("repack.lock").read_text()
    assert moved("spare") == {"spare": (None, "1.0")} and Path("repack.lock").read_text() == lock
    NEEDS.write_text("demo\n")
    assert "gone: small" in refusal("update", "-p", "env", "--locked")
    assert moved() == {"small": ("2.0", None)} and "small" not in Path("repack.lock").read_text()


def test_create_and_run_upgrade_the_lock_of_their_files():
    NEEDS.write_text("small\n")
    repack("lock", *FORGE)
    pure_wheel("small", "2.0")
    create("--upgrade")
    assert versions()["small"] == "2.0"
    pure_wheel("small", "3.0")
    command = [sys.executable, "-m", "repack", "run", "--upgrade", *FORGE, "--", "true"]
    subprocess.run(command, check=True)
    assert "small-3.0" in Path("repack.lock").read_text()


def test_a_shared_channel_gets_the_new_packages():
    made_from("demo\n", "-o", "shared")
    assert moved("small") == {"small": (None, "1.0")}
    assert list(Path("shared").glob("*/small-*")) and not Path("env/repack-channel").exists()


def test_an_environment_of_the_last_release_is_told_its_specs_once():
    run_release(SECOND, "create", "demo", "spare", "-p", "env", *FORGE)
    gpu_wheel(version="2.0")
    assert "nothing is asked for" in refusal("update", "-p", "env", status=2)
    said = refusal("update", "-p", "env", "small", *FORGE, status=2)
    assert "no record of what it was made from" in said and "lack demo, spare" in said
    NEEDS.write_text("demo\nsmall\n")
    changes = moved(*FORGE)
    assert (changes["small"], changes["spare"]) == ((None, "1.0"), ("1.0", None))
    assert versions()["demo"] == "1.0" and moved() == {}


def test_other_folders_are_refused():
    assert "no environment that repack made" in refusal("update", "-p", "wheels", status=2)
    made_from("small\n")
    os.chdir("env/bin")
    assert "this folder is inside" in refusal("update", "-p", "..", status=2)


def test_a_manifest_is_found_again_from_any_folder():
    Path("own.toml").write_text('project = "demo"\n')
    create("demo", "--manifest", "own.toml")
    repack("lock", "demo", "--manifest", "own.toml", *FORGE)
    assert "+ small" in update("small").out
    Path("elsewhere").mkdir()
    os.chdir("elsewhere")
    repack("create", "../repack.lock", "-p", "second")
