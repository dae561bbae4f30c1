"""The symbols that a file needs, and that none of the libraries loaded with it defines."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from repack.binaries.elf import BadElf
from repack.binaries.symbols import Reference, Symbols, read_symbols
from repack.verifier.context import CheckContext
from repack.verifier.installed.binary import Binary
from repack.verifier.linking.loader import Closure, Loader

_PYTHON_PREFIXES = ("Py", "_Py")
_CXX_PREFIX = "_Z"


class SymbolSearch:
    def __init__(self, context: CheckContext, loader: Loader) -> None:
        self._context, self._loader = context, loader
        self._symbols: dict[Path, Symbols] = {}

    def undefined(self, binary: Binary, closures: Sequence[Closure]) -> list[Reference]:
        """List the symbols that `binary` needs and that none of its `closures` defines.

        The closures are the ways in which it may get loaded. What a library that is not there to be
        read might define is left out.
        """
        system = self._context.catalog.system
        scope = {each.real_path: each for closure in closures for each in closure.binaries}
        sonames = {name for each in scope.values() for name in (each.info.soname, each.path.name)}
        all_there = any(not closure.missing for closure in closures)
        # The driver and glibc are written in C.
        unread_c = any(closure.drivers for closure in closures) or not self._glibc

        def is_checkable(reference: Reference) -> bool:
            if reference.library:
                return reference.library in sonames and not system.is_glibc(reference.library)
            if reference.name.startswith(_PYTHON_PREFIXES) or not all_there:
                return False
            return reference.name.startswith(_CXX_PREFIX) or not unread_c

        left = self._not_defined_in(
            filter(is_checkable, self._read(binary.real_path).undefined), scope
        )
        if not binary.is_program:
            left = self._not_defined_in(left, self._python_files)
        unversioned = self._not_defined_in((each for each in left if not each.library), self._glibc)
        return sorted([*(each for each in left if each.library), *unversioned], key=str)

    def for_driver(self, binary: Binary) -> list[str]:
        """Name the functions that a file which links to the driver must be taking from it."""
        scope = [each.real_path for each in self._loader.closure(binary).binaries]
        references = self._read(binary.real_path).undefined
        left = self._not_defined_in(references, [*scope, *self._python_files, *self._glibc])
        return [
            each.name for each in left if not each.name.startswith((*_PYTHON_PREFIXES, _CXX_PREFIX))
        ]

    def suppliers(self, references: Sequence[Reference]) -> list[Path]:
        """List libraries anywhere in the environment that together define them all, or none.

        Such a library serves a file that does not link to it, if it was loaded with RTLD_GLOBAL.
        """
        left, found = list(references), []
        for path in self._all_libraries:
            rest = self._not_defined_in(left, [path])
            if len(rest) < len(left):
                found.append(path)
            if not (left := rest):
                return found
        return []

    def forget(self) -> None:
        """Free the symbol tables, which take tens of megabytes. They are read again if needed."""
        self._symbols.clear()

    def _not_defined_in(
        self, references: Iterable[Reference], files: Iterable[Path]
    ) -> list[Reference]:
        left = list(references)
        for path in files:
            if not left:
                break
            symbols = self._read(path)
            left = [each for each in left if not symbols.defines(each)]
        return left

    @cached_property
    def _python_files(self) -> list[Path]:
        python = self._loader.python
        return [each.real_path for each in self._loader.closure(python).binaries] if python else []

    @cached_property
    def _glibc(self) -> list[Path]:
        """This machine's glibc. Other architectures define nearly the same symbols."""
        system, libraries = self._context.catalog.system, self._context.host.ldconfig
        return [path for soname, path in libraries.items() if system.is_glibc(soname)]

    @cached_property
    def _all_libraries(self) -> list[Path]:
        in_wheels = (path for paths in self._loader.wheel_libraries.values() for path in paths)
        in_lib = sorted(self._context.environment.prefix.glob("lib/*.so*"))
        return list(dict.fromkeys(path.resolve() for path in (*in_wheels, *in_lib)))

    def _read(self, path: Path) -> Symbols:
        if path not in self._symbols:
            try:
                with path.open("rb") as file:
                    self._symbols[path] = read_symbols(file)
            except (BadElf, OSError):  # Such as a linker script, or a link that leads nowhere.
                self._symbols[path] = Symbols({}, frozenset())
        return self._symbols[path]
