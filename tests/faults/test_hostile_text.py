"""Text from wheels and servers stays text, wherever it ends up."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from support.packages import convert
from support.running import repack
from support.wheels import PURE, make_wheel

SHELL = """'"$(touch pwned)`touch pwned`;<b>&"""
ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b31m\x08"
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def test_metadata_reaches_json_unchanged(wheels):
    text = f"{SHELL} \\ {ESCAPES}"
    lines = f"Summary: {text}\n second line\nLicense: {text}\nHome-page: {text}"
    wheel = make_wheel(wheels, tag=PURE, metadata=lines)
    about = convert(wheel).info("about")
    assert (about["summary"], about["home"]) == (f"{text} second line", text)
    (record,) = json.loads(Path("channel/noarch/repodata.json").read_text())[
        "packages.conda"
    ].values()
    assert record["license"] == text


def test_a_wheel_or_a_server_cannot_steer_the_terminal(index, wheels):
    wheel = make_wheel(wheels, tag=PURE, files={"demo/\x9b31m": b"\x7fELF"})
    index.yanked[wheel.name] = ESCAPES
    notes = repack("demo==1.0").err
    error = repack(make_wheel(wheels, "bad", requires=[f"a {ESCAPES}"]), status=1).err
    assert "\\x9b31m starts like" in notes and "\\x1b[2J" in notes and "\\x1b[2J" in error
    assert not CONTROL.search(notes + error)


@pytest.mark.parametrize("client", ["conda", "micromamba", "pixi"])
def test_a_shell_reads_the_install_line_as_the_words_that_were_meant(wheels, tmp_path, client):
    wheel = make_wheel(wheels, version="1!1.0+cu12", tag=PURE)
    options = "-o", tmp_path / f"{SHELL}\n x", "--channel", SHELL, "--install-with", client
    line = repack(wheel, *options).out.splitlines()[-1]
    (install,) = repack(wheel, *options, "--json").json["installs"]
    stand_in = f"{client}() {{ printf '%s\\n' \"$@\"; }}; "
    words = subprocess.check_output(["sh", "-c", stand_in + line], text=True).splitlines()
    assert {*install["channels"], *install["specs"], SHELL} <= set(words)
    assert not list(tmp_path.rglob("pwned"))


def test_the_name_of_a_command_stays_out_of_its_script(wheels):
    commands = f"[console_scripts]\nplain = demo:main\nx{SHELL} = demo:main\n"
    package = convert(make_wheel(wheels, entry_points=commands))
    scripts = package.root / "bin"
    assert (scripts / f"x{SHELL}").read_bytes() == (scripts / "plain").read_bytes()


@pytest.mark.parametrize(
    "command",
    [
        "tool = os:system('touch pwned')",
        "tool = demo:main; import os",
        "tool = demo:1st",
        "tool = import:main",
        "../tool = demo:main",
        f"{'t' * 300} = demo:main",
    ],
    ids=lambda text: text[:24],
)
def test_a_command_is_a_name_and_a_function_and_nothing_else(wheels, channel, command):
    wheel = make_wheel(wheels, entry_points=f"[console_scripts]\n{command}\n")
    assert "entry_points.txt is unusable" in channel.refuses(wheel)


def test_only_the_sections_for_commands_give_commands(wheels):
    text = "[DEFAULT]\nplugin = demo:hook\n[console_scripts]\ntool = demo:main\n"
    package = convert(make_wheel(wheels, entry_points=text))
    assert [path for path in package.paths if path.startswith("bin/")] == ["bin/tool"]


@pytest.mark.parametrize(
    "requirement",
    ["numpy===1.0$(x)", "numpy===<b>", "numpy @ https://example.invalid/$(x).whl", "$(x)"],
)
def test_a_requirement_cannot_put_text_into_a_pin(wheels, channel, requirement):
    assert requirement[-3:] in channel.refuses(make_wheel(wheels, requires=[requirement]))
