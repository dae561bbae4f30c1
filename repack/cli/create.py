"""`repack create` and `repack run`."""

import re
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from repack.base.errors import RepackError, UsageError
from repack.base.files import expand_home
from repack.base.options import Options
from repack.cli.command import ENVIRONMENT_OPTIONS, command
from repack.cli.convert import RequirementFiles
from repack.cli.help import GroupedHelp
from repack.cli.output import Output
from repack.environment.asked import Asked

if TYPE_CHECKING:
    from repack.environment.create import Created

SpecsOrFiles = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="SPEC|FILE",
        help="A spec, a wheel, a source, requirements.txt, pyproject.toml, pylock.toml or "
        "environment.yml. `create` and `run` also take a lock or a bundle.",
        show_default=False,
    ),
]
OwnChannel = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="DIR", help="Also keep the packages in this channel."),
]
Editables = Annotated[
    list[str] | None,
    typer.Option("--editable", "-e", metavar="DIR", help="A project to edit in place. Repeatable."),
]
RequireGpu = Annotated[
    bool, typer.Option("--require-gpu", help="Fail if the gpu check is skipped.")
]
Locked = Annotated[
    bool,
    typer.Option("--locked", help="Refuse a lock that is missing or no longer fits its files."),
]
Upgrade = Annotated[bool, typer.Option("--upgrade", help="Take the newest versions that fit.")]
UpgradePackages = Annotated[
    list[str] | None,
    typer.Option(
        "--upgrade-package", "-P", metavar="NAME", help="Upgrade only this one. Repeatable."
    ),
]

_WORD = "--command-word"
_PLAIN_SPEC = re.compile(r"[^/@]+")  # No path and no address.


@command(*ENVIRONMENT_OPTIONS, for_environment=True)
def create(
    context: typer.Context,
    specs: SpecsOrFiles = None,
    *,
    prefix: Annotated[
        Path, typer.Option("--prefix", "-p", metavar="ENV", help="A new or empty folder.")
    ],
    requirement: RequirementFiles = None,
    editable: Editables = None,
    locked: Locked = False,
    upgrade: Upgrade = False,
    upgrade_package: UpgradePackages = None,
    output: OwnChannel = None,
    require_gpu: RequireGpu = False,
    options: Options,
    out: Output,
) -> None:
    """Make a verified environment.

    It can come from specs, a project's file, a lock or a bundle. With none of these, it takes
    the lock or the project's files of this folder. For example:

    repack create jaxlib==0.4.31 --cuda 12 -p ./env
    """
    from repack.environment import create as workflow

    asked = asked_in(context, options)
    created = workflow.create(asked, prefix, out, output=output, require_gpu=require_gpu)
    lines = [*_summary(created, out), f"The environment is in {created.prefix}"]
    if created.report.passed:
        place = shlex.quote(str(created.prefix))
        lines += [
            "",
            "Use it with either:",
            f"  repack run -p {place} -- python",
            f"  conda activate {place}",
        ]
    if created.pip_command:
        lines += ["", "Install the lines that are no wheels with:", f"  {created.pip_command}"]
    out.result(lines, created.as_json())
    if not created.report.passed:
        raise typer.Exit(1)


class CommandAfterDashes(GroupedHelp):
    """A command whose words after `--` stay apart. The parser would join them to the specs."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        args = _with_script_as_command(_with_command_after_prefix(args))
        if "--" in args:
            split = args.index("--")
            args = [*args[:split], *(part for word in args[split + 1 :] for part in (_WORD, word))]
        return super().parse_args(ctx, args)


def _with_command_after_prefix(args: list[str]) -> list[str]:
    """Read `-p ENV CMD` as `-p ENV -- CMD`, as `conda run` does."""
    has_command = args[:1] in (["-p"], ["--prefix"]) and len(args) > 2 and "--" not in args
    if has_command and not (args[2].startswith("-") or args[2].endswith(".py")):
        return [*args[:2], "--", *args[2:]]
    return args


def _with_script_as_command(args: list[str]) -> list[str]:
    """Read `train.py ARGS` as `-- python train.py ARGS`. Its inline metadata joins the specs."""
    for position, word in enumerate(args):
        before, rest = args[:position], args[position + 1 :]
        if word == "--" or (word.endswith(".py") and rest[:1] == ["--"]):
            break
        if word.endswith(".py") and word != "setup.py" and Path(word).is_file():
            has_prefix = any(each.startswith(("-p", "--prefix")) for each in before)
            has_metadata = b"# /// script" in Path(word).read_bytes() and not has_prefix
            return [*before, *[word] * has_metadata, "--", "python", word, *rest]
    return args


@command(*ENVIRONMENT_OPTIONS, for_environment=True)
def run(
    context: typer.Context,
    specs: SpecsOrFiles = None,
    *,
    words: Annotated[list[str] | None, typer.Option(_WORD, hidden=True)] = None,
    requirement: RequirementFiles = None,
    editable: Editables = None,
    prefix: Annotated[
        Path | None,
        typer.Option("--prefix", "-p", metavar="ENV", help="Run in this environment, as it is."),
    ] = None,
    locked: Locked = False,
    upgrade: Upgrade = False,
    upgrade_package: UpgradePackages = None,
    refresh: Annotated[bool, typer.Option("--refresh", help="Resolve again.")] = False,
    require_gpu: RequireGpu = False,
    options: Options,
    out: Output,
) -> None:
    """Run a command in a cached, verified environment, or in the one that -p names.

    The command goes after `--`. A Python script needs none. For example:

    repack run jaxlib==0.4.31 --cuda 12 -- python train.py
    """
    from repack.cli import shortcut
    from repack.environment.run_cache import exec_in_environment

    if not words:
        raise UsageError(
            "there is no command to run", hint="Put it after `--`: repack run NAME -- python"
        )
    given = asked_in(context, options)
    if prefix:
        exec_in_environment(words, _existing(prefix, given, out), {})

    from repack.environment.running import CachedEnvironment

    asked = given
    is_plain = all(_PLAIN_SPEC.fullmatch(it) and not Path(it).exists() for it in given.texts)
    names_files = not (specs and is_plain) or requirement
    if names_files or locked:
        from repack.environment.project_lock import or_from_folder, with_current_lock

        asked = with_current_lock(or_from_folder(given, out), out)
    cached = CachedEnvironment(asked, out, require_gpu=require_gpu)
    refresh = refresh or asked.upgrades
    if refresh or not (found := cached.find()):
        created = cached.make()
        if not created.report.passed:
            raise RepackError(
                "the environment failed a check, so the command did not run",
                _summary(created, out),
                hint=f"It is kept in {created.prefix}, until `repack cache prune`",
            )
        out.status("\n".join(_summary(created, out)))
        found = created.prefix, created.pip_command
    prefix, pip_command = found
    if pip_command:
        out.note(f"install the lines that are no wheels with: {pip_command}")
    places = (*options.find_links, *options.extra_index_url, *filter(None, [options.index_url]))
    is_remote = all(place.startswith(("http://", "https://")) for place in places)
    if is_remote and not (refresh or names_files or options.constraint or options.override):
        watched = cached.inputs.watched + cached.inputs.rule_files
        shortcut.remember(sys.argv[2:], cached.cache, cached.key, watched)
    sys.stderr.flush()
    exec_in_environment(words, prefix, cached.inputs.variables)


def _existing(prefix: Path, asked: Asked, out: Output) -> Path:
    """Return the environment that `run -p` names. Refuse what would have no effect on it."""
    from repack.conda.replacing import restore_after_kill

    harmless = ("prefix", "words", "specs", "offline", "cache_dir", "quiet", "verbose", "json")
    options = (f"--{name.replace('_', '-')}" for name in asked.typed if name not in harmless)
    if unused := [*asked.words, *options]:
        raise UsageError(
            f"`run -p` takes the environment as it is, so it cannot use {unused[0]}",
            hint=f"Give that to `repack update -p {prefix}` first",
        )
    found = expand_home(prefix).resolve()
    restore_after_kill(found, out)
    if not (found / "conda-meta").is_dir():
        raise UsageError(
            f"{prefix} is no environment", hint=f"Make it with `repack create -p {prefix}`"
        )
    return found


def asked_in(context: typer.Context, options: Options) -> Asked:
    """Gather the parameters that `create`, `run`, `lock` and `update` share."""
    given = context.params
    # Each -e becomes the line of a requirements file, which is how the API takes it too.
    places = (it if re.search(r"[/@]|^[.~]", it) else f"./{it}" for it in given["editable"] or ())
    sources = {name: context.get_parameter_source(name) for name in given}
    return Asked(
        (*(given["specs"] or ()), *(f"-e {each}" for each in places)),
        tuple(given["requirement"] or ()),
        options,
        [name for name, source in sources.items() if source and source.name == "COMMANDLINE"],
        locked=given["locked"],
        upgrade=given["upgrade"],
        upgrade_packages=tuple(given["upgrade_package"] or ()),
    )


def _summary(created: "Created", out: Output) -> list[str]:
    from repack.verifier.summary import summarize

    return summarize(created.report, whole=out.verbose)
