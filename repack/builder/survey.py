"""What a source's build files tell, without running any of them."""

import ast
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from packaging.utils import canonicalize_name

from repack.base.errors import RepackError, located
from repack.base.toml import read_toml, strings, table
from repack.manifests.build_rules import Compilers
from repack.request.parsing import project_name

_LEGACY_BACKEND = "setuptools.build_meta:__legacy__"
_BUILD_FILES = ("setup.py", "setup.cfg", "CMakeLists.txt", "meson.build", "hatch_build.py")
_MOST_MODULES = 200

_USES_RUST = re.compile(r"maturin|setuptools.rust")
_COMPILES = re.compile(
    r"ext[_-]modules|Extension\(|cythonize|cffi_modules|mypyc|build_clib"
    rf"|scikit.build|skbuild|mesonpy|{_USES_RUST.pattern}"
)
_USES_CUDA = re.compile(r"CUDAExtension|\bnvcc\b|\.cu\b|CUDA_(HOME|PATH|ROOT)|CUDAToolkit|_CUDA_")
_LEAVES_FOLDER = re.compile(r"""\.\./|["']\.\.["']|\.parent\.parent|parents\[|dirname\(.*dirname""")
_ASKS_GIT = re.compile(r"""_scm|-scm|versioneer|-vcs|dynamic.versioning|pbr|["']git["' ]""")
_VARIABLE = re.compile(r"""(?:environ\.get\(|getenv\(|environ\[)\s*["'](\w+)""")
_NOT_BUILT = {"benchmarks", "doc", "docs", "example", "examples", "test", "tests"}


@dataclass(frozen=True, kw_only=True)
class Survey:
    backend: str
    backend_path: tuple[str, ...]
    build_requires: tuple[str, ...]
    imports: frozenset[str]
    """The third-party modules that setup.py may import, also through the project's own."""
    certain_imports: frozenset[str]
    """Those that it imports whatever happens."""
    text: str
    """Of the files that steer the build."""
    name: str
    """Empty if only running its code tells."""
    requires_python: str
    requires: tuple[str, ...]
    are_requires_certain: bool

    @property
    def compilers(self) -> Compilers:
        if not _COMPILES.search(self.text):
            return "none"
        return "cuda" if _USES_CUDA.search(self.text) else "host"

    @property
    def uses_rust(self) -> bool:
        return bool(_USES_RUST.search(self.text))

    @property
    def leaves_its_folder(self) -> bool:
        return bool(_LEAVES_FOLDER.search(self.text))

    @property
    def asks_git(self) -> bool:
        return bool(_ASKS_GIT.search(self.text))

    @property
    def variables(self) -> set[str]:
        """The environment variables that it reads."""
        return set(_VARIABLE.findall(self.text))

    def mentions(self, word: str) -> bool:
        return bool(re.search(rf"\b{re.escape(word)}\b", self.text, re.IGNORECASE))


def survey(folder: Path) -> Survey:
    path, script = folder / "pyproject.toml", folder / "setup.py"
    if not (path.is_file() or script.is_file()):
        cause = "has no pyproject.toml and no setup.py" if folder.is_dir() else "does not exist"
        raise RepackError(
            f"the folder {cause}",
            hint="Check the path. For a submodule, run `git submodule update --init --recursive`",
        )
    with located(path.name):
        document = read_toml(path) if path.is_file() else {}
        system, project = table(document, "build-system"), table(document, "project")
        requires = strings(system, "requires") if "requires" in system else ["setuptools", "wheel"]
        is_static = bool(project) and "dependencies" not in strings(project, "dynamic")
        stated = strings(project, "dependencies")
    modules, imports = _follow_imports(script)
    setup = modules.get(script, ast.Module([], []))
    # Its other tables name tools and dependencies, which say nothing about compiling.
    steering = [table(document, "tool").get(key) for key in ("setuptools", "scikit-build")]
    texts = [str(system), str(steering), *(_text(folder / name) for name in _BUILD_FILES)]
    return Survey(
        backend=str(system.get("build-backend") or _LEGACY_BACKEND),
        backend_path=tuple(strings(system, "backend-path")),
        build_requires=tuple(requires),
        imports=frozenset(imports),
        certain_imports=frozenset(_imported_by(setup.body)) & frozenset(imports),
        text="\n".join([*texts, *(_text(each) for each in modules if _helps_build(each, folder))]),
        name=project_name(document) or canonicalize_name("".join(_argument(setup, "name")[:1])),
        requires_python=str(project.get("requires-python", "")),
        requires=tuple(stated if is_static else _likely_requirements(setup, folder)),
        are_requires_certain=is_static,
    )


def has_cuda_code(files: Sequence[str]) -> bool:
    """Tell whether it has `.cu` files of its own, beyond tests and examples."""
    paths = [PurePosixPath(each) for each in files]
    inner = {each.parent for each in paths if each.name == "setup.py" and len(each.parts) > 1}
    return any(
        each.suffix == ".cu"
        and _NOT_BUILT.isdisjoint(each.parts)
        and inner.isdisjoint(each.parents)
        for each in paths
    )


def _helps_build(module: Path, folder: Path) -> bool:
    """Tell a module of the build from one that setup.py imports only to read a version."""
    return bool(re.search("setup|build|ext", str(module.relative_to(folder))))


def _follow_imports(script: Path) -> tuple[dict[Path, ast.Module], set[str]]:
    """Return the project's own modules that the script reaches, and the others' names."""
    folder, waiting = script.parent, [script]
    modules: dict[Path, ast.Module] = {}
    others: set[str] = set()
    while waiting and len(modules) < _MOST_MODULES:
        if (path := waiting.pop(0)) in modules:
            continue
        modules[path] = _parse(path)
        for node in ast.walk(modules[path]):
            level = node.level if isinstance(node, ast.ImportFrom) else 0
            start = path.parents[min(level, len(path.parents)) - 1] if level else folder
            for name in _names_in(node):
                own = list(_files_of(name, start)) if start.is_relative_to(folder) else []
                waiting += own
                if not (own or level or (folder / name.partition(".")[0]).is_dir()):
                    others.add(name.partition(".")[0])
    return modules, others - sys.stdlib_module_names


def _names_in(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [each.name for each in node.names]
    if isinstance(node, ast.ImportFrom):
        return [f"{node.module or ''}.{each.name}".lstrip(".") for each in node.names]
    return []


def _imported_by(statements: Sequence[ast.stmt]) -> set[str]:
    return {name.partition(".")[0] for each in statements for name in _names_in(each)}


def _files_of(module: str, folder: Path) -> Iterator[Path]:
    for part in module.split("."):
        folder /= part
        yield from filter(Path.is_file, (folder / "__init__.py", folder.with_name(f"{part}.py")))


def _parse(path: Path) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):  # The build says what is wrong.
        return ast.Module([], [])


def _argument(setup: ast.Module, keyword: str) -> list[str]:
    """Return the texts that the call of `setup` gives literally for one of its arguments."""
    calls = (node for node in ast.walk(setup) if isinstance(node, ast.Call))
    setups = (call for call in calls if ast.unparse(call.func).rpartition(".")[2] == "setup")
    values = (each.value for call in setups for each in call.keywords if each.arg == keyword)
    items = (it for each in values for it in (each.elts if isinstance(each, ast.List) else [each]))
    return [it.value for it in items if isinstance(it, ast.Constant) and isinstance(it.value, str)]


def _likely_requirements(setup: ast.Module, folder: Path) -> list[str]:
    listed = _text(folder / "requirements.txt").splitlines()
    return _argument(setup, "install_requires") or [line.partition("#")[0] for line in listed]


def _text(path: Path) -> str:
    return path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
