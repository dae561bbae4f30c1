"""What a distribution offers for import, as its RECORD shows."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from repack.binaries.elf import BadElf
from repack.binaries.symbols import read_symbols
from repack.relinker.search_paths import folders_of
from repack.verifier.installed.environment import Distribution

_MODULE = re.compile(r"([A-Za-z_]\w*)\.(?:py|(?:cpython-[\w-]+|abi3)\.so)")
_ENTRY_POINTS = ("PyInit", "PyModExport")
_NOT_FOR_IMPORT = {"benchmarks", "conftest", "docs", "examples", "setup", "test", "tests"}
_NAMESPACE_LINE = re.compile(r"\s*(#.*)?|.*(extend_path|declare_namespace).*")
_LAST_FOLDER = re.compile(r"""["'/](\w+)["']""")

Parts = tuple[str, ...]


def modules_of(distribution: Distribution) -> list[str]:
    """List its outermost packages, then its single modules, which may need those loaded first.

    A namespace package stands for the packages inside it. A script beside the packages is left out,
    unless it is named after the distribution.
    """
    if distribution.editable_in:
        return _editable_modules(distribution, distribution.editable_in)
    files = dict(_module_files(distribution))
    packages = {
        parts[:-1]
        for parts, path in files.items()
        if len(parts) > 1 and parts[-1] == "__init__"
        if not _is_namespace(distribution, path, files)
    }
    outermost = [parts for parts in packages if not _is_inside(parts, packages)]
    single = [parts for parts in files if len(parts) <= 2 and not _is_inside(parts, packages)]
    outermost, single = _public(outermost), _public(single)
    single = [parts for parts in single if not _is_library(distribution.locate(files[parts]))]
    meant = [
        parts
        for parts in single
        if files[parts].endswith(".so") or is_named_after(distribution, parts[0])
    ]
    return [".".join(parts) for parts in [*outermost, *meant] or single]


def _editable_modules(distribution: Distribution, folder: Path) -> list[str]:
    """List what setuptools names, or else the module that is named after the distribution."""
    names = distribution.read(f"{distribution.folder.name}/top_level.txt").split()
    own = distribution.name.replace("-", "_")
    if not names and any(folder.glob(f"{own}/__init__.py")) | any(folder.glob(f"src/{own}")):
        names = [own]
    return [name for [name] in _public([(name,) for name in names if name.isidentifier()])]


def is_named_after(distribution: Distribution, module: str) -> bool:
    """Tell whether the distribution is named after the module, like `cupy-cuda12x` and `cupy`."""
    words = re.sub(r"[._]", "-", module.lower())
    return f"-{words}-" in f"-{distribution.name}-"


def _module_files(distribution: Distribution) -> Iterator[tuple[Parts, str]]:
    """Yield the parts of each module's name, and its path."""
    roots = _search_roots(distribution)
    for name in distribution.record:
        path = PurePosixPath(name)
        if match := _MODULE.fullmatch(path.name):
            root = next((each for each in roots if path.is_relative_to(each)), "")
            parts = (*path.relative_to(root).parent.parts, match[1]) if name[0] != "/" else ()
            if parts and all(map(str.isidentifier, parts)):
                yield parts, name


def _search_roots(distribution: Distribution) -> list[str]:
    """List the folders that the `.pth` files of any distribution add to `sys.path`."""
    files = sorted(distribution.folder.parent.glob("*.pth"))
    lines = [line.strip() for file in files for line in distribution.read(file.name).splitlines()]
    plain = [line for line in lines if line and not line.startswith(("#", "import "))]
    # An `import` line computes its path, but usually has the last folder's name as a literal.
    code = (line for line in lines if line.startswith("import ") and "sys.path" in line)
    named = {word for line in code for word in _LAST_FOLDER.findall(line)}
    folders = folders_of(distribution.record) if named else set()
    computed = (each for each in folders if "/" in each and each.rpartition("/")[2] in named)
    return [*plain, *sorted(computed)]


def _is_namespace(distribution: Distribution, init: str, files: dict[Parts, str]) -> bool:
    """Tell whether an `__init__.py` does nothing, and has only further packages beside it."""
    folder = init.rpartition("/")[0]
    others = [path for path in files.values() if path != init and path.startswith(f"{folder}/")]
    if not init.endswith(".py") or not any(path.endswith("/__init__.py") for path in others):
        return False
    if any(path.rpartition("/")[0] == folder for path in others):
        return False
    return all(map(_NAMESPACE_LINE.fullmatch, distribution.read(init).splitlines()))


def _is_library(path: Path) -> bool:
    """Tell whether it is only named like an extension module, as setuptools names all it builds."""
    if path.suffix != ".so":
        return False
    with suppress(OSError, BadElf), path.open("rb") as file:
        return not any(name.startswith(_ENTRY_POINTS) for name in read_symbols(file).defined)
    return False


def _is_inside(parts: Parts, packages: set[Parts]) -> bool:
    return any(parts[:length] in packages for length in range(1, len(parts)))


def _public(names: list[Parts]) -> list[Parts]:
    return sorted(
        parts
        for parts in names
        if not any(part.startswith("_") or part in _NOT_FOR_IMPORT for part in parts)
    )
