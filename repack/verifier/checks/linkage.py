"""The linkage check: each file finds its libraries in the environment, and its symbols in them."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from repack.base.progress import count
from repack.base.target import dotted
from repack.manifests.cuda import matches
from repack.verifier import diagnosis, hints
from repack.verifier.checks.linkage_stacks import executable_stacks
from repack.verifier.checks.linkage_symbols import ProvisionalFinding, undefined_symbols
from repack.verifier.context import CheckContext
from repack.verifier.installed.binary import Binary
from repack.verifier.linking.graph import LibraryGraph, PackageBinaries
from repack.verifier.report import Check, Finding, some_of


class LinkageCheck:
    """The faults that reading the files shows. Call `verdict` after the load check has run."""

    def __init__(self, context: CheckContext, graph: LibraryGraph) -> None:
        self._context, self._graph = context, graph
        self._environment = context.environment
        self._findings: list[Finding] = []
        self._lacking: dict[Binary, list[str]] = {}
        self._unresolved: set[Binary] = set()
        self.provisional: list[ProvisionalFinding] = []
        for binary, package in graph.files():
            self._check_shipped(binary, package)
        for binary in graph.dependencies:
            self._check_dependency(binary)
        self.provisional += undefined_symbols(context, graph)
        graph.symbols.forget()

    def verdict(self, loaded: Collection[Path] = ()) -> Check:
        """Return the check, less what is disproved by the real paths that probes have `loaded`."""
        context, graph = self._context, self._graph
        binaries = [*(binary for binary, _ in graph.files()), *graph.dependencies]
        provisional = [each for each in self.provisional if not each.is_disproved_by(loaded)]
        findings = [*self._damaged(), *diagnosis.needing_newer_glibc(context, binaries)]
        findings += self._findings
        findings += [each.finding for each in provisional]
        findings += executable_stacks(context, self._opened_later(binaries), loaded)

        suspect = {each.file for each in provisional}
        suspect |= {file for file in self._unresolved if file.real_path not in loaded}
        lacking = {file for file in self._lacking if file.real_path not in loaded}
        gaps = []
        if suspect:
            gaps.append(f"whether {some_of(file.path.name for file in suspect)} can be loaded")
        if lacking:
            absent = some_of(soname for file in lacking for soname in self._lacking[file])
            gaps.append(f"{count(len(lacking), 'file')} for the optional {absent}")

        total, open_cases = len(binaries), len(suspect | lacking)
        proven = f"{count(total, 'ELF file')} find their libraries"
        if open_cases:
            proven = f"{total - open_cases} of {proven}"
        if context.glibc:
            proven += f", and run on glibc {dotted(context.glibc)}"
        return Check.judged("linkage", proven, findings, gaps=gaps)

    def _opened_later(self, binaries: Iterable[Binary]) -> list[Binary]:
        """Leave out the binaries that are loaded when Python starts."""
        loader = self._graph.loader
        first = loader.closure(loader.python).binaries if loader.python else ()
        paths = {binary.real_path for binary in first}
        return [binary for binary in binaries if binary.real_path not in paths]

    def _check_shipped(self, binary: Binary, package: PackageBinaries) -> None:
        shown = self._environment.show(binary.path)
        if package.converted and (leftover := _leftover_pip_search_path(binary, package)):
            self._report_not_relinked(package, f"{shown} still searches {leftover}")
        if binary.is_program:
            self._check_program(binary, package)
        for soname in self._without_glibc_and_driver(package.wanted_by(binary)):
            found = self._graph.find(binary, package, soname)
            if not (found and self._environment.contains(found)):
                self._report_not_found(binary, package, soname, found)
            elif (
                package.converted
                and binary.info.runpath
                and self._context.cuda_library(soname)
                and not package.may_lack(soname)
            ):
                self._report_not_relinked(
                    package, f"{shown} has DT_RUNPATH, so LD_LIBRARY_PATH wins"
                )

    def _report_not_found(
        self, binary: Binary, package: PackageBinaries, soname: str, outside: Path | None
    ) -> None:
        """Report that the file's search path does not lead to the library in the environment."""
        context = self._context
        in_a_wheel = self._graph.loader.in_a_wheel(soname, binary.path)
        from_conda = self._is_from_conda(package, soname)
        if package.ships(soname) or (in_a_wheel and not from_conda):
            self._report_unreached(binary, soname, in_a_wheel)
        elif package.may_lack(soname):
            self._lacking.setdefault(binary, []).append(soname)
        elif not package.converted:
            # Other builds may preload it from Python, or never load this file.
            if soname in self._graph.loader.closure(binary).missing:
                self._unresolved.add(binary)
            if context.cuda_library(soname) and (
                finding := diagnosis.absent(context, soname, outside)
            ):
                self._findings.append(self._needed_by(binary, replace(finding, warning=True)))
        elif not (finding := diagnosis.absent(context, soname, outside)):
            goal = f"leads to {outside}" if outside else f"does not lead to {soname}"
            shown = self._environment.show(binary.path)
            self._report_not_relinked(package, f"the search path of {shown} {goal}")
        elif (
            from_conda
            or not package.distribution
            or (binary.is_program and not self._is_incidental(binary, package))
        ):
            self._findings.append(self._needed_by(binary, finding))
        else:
            # It may be a plugin for something else. If importing needs it, the load check fails.
            plugin = self._needed_by(binary, replace(finding, warning=True))
            self.provisional.append(
                ProvisionalFinding(binary, plugin, self._environment.prefix / "lib" / soname)
            )

    def _is_from_conda(self, package: PackageBinaries, soname: str) -> bool:
        """Tell whether a conda package is meant to put the library in the prefix."""
        context = self._context
        if context.cuda_library(soname) or context.catalog.system.by_soname(soname):
            return True
        if self._environment.owner(self._environment.prefix / "lib" / soname):
            return True
        manifest = package.distribution and context.catalog.find(package.distribution.name)
        return bool(manifest and any(matches(soname, rule.libraries) for rule in manifest.provide))

    def _report_unreached(self, binary: Binary, soname: str, library: Path | None) -> None:
        if not binary.is_program and not self._graph.is_found(binary, soname):
            finding = Finding(
                "some files need a library that is installed, but not on their search path",
                "Such a file loads only after the module that loads its library is imported",
                (f"{self._environment.show(binary.path)} needs {soname}",),
                warning=True,
            )
            self.provisional.append(ProvisionalFinding(binary, finding, library))

    def _check_program(self, program: Binary, package: PackageBinaries) -> None:
        """Check that its search paths lead to all that it needs: no import preloads anything."""
        shown = self._environment.show(program.path)
        if unreached := self._graph.loader.closure(program).unreached:
            self._unresolved.add(program)
            self._findings.append(
                Finding(
                    "a program cannot start: its search path does not lead to its libraries",
                    "Leave it out with a [[drop]] rule in a manifest, if nothing runs it",
                    tuple(f"{shown} needs {soname}" for soname in unreached),
                    warning=not package.converted or self._is_incidental(program, package),
                )
            )

    def _is_incidental(self, program: Binary, package: PackageBinaries) -> bool:
        """Tell whether the program is outside `bin/`, in a wheel that another wheel requires."""
        environment, wheel = self._environment, package.distribution
        if not wheel or program.path.parent == environment.prefix / "bin":
            return False
        required = (each.name for other in environment.distributions for each in other.requirements)
        return any(canonicalize_name(name) == wheel.name for name in required)

    def _check_dependency(self, binary: Binary) -> None:
        if not self._environment.owner(binary.path):
            return
        for soname in self._without_glibc_and_driver(binary.info.needed):
            # One that is there may be loaded already; the load check has the last word.
            closures = self._graph.closures[binary.real_path]
            if all(soname in closure.missing for closure in closures) and (
                finding := diagnosis.absent(self._context, soname)
            ):
                self._findings.append(self._needed_by(binary, finding))

    def _without_glibc_and_driver(self, sonames: Iterable[str]) -> list[str]:
        system = self._context.catalog.system
        return [each for each in sonames if not (system.is_glibc(each) or system.is_driver(each))]

    def _needed_by(self, binary: Binary, finding: Finding) -> Finding:
        needer = f"{self._environment.show(binary.path)} needs it"
        return replace(finding, details=(*finding.details, needer))

    def _report_not_relinked(self, package: PackageBinaries, detail: str) -> None:
        hint = "Convert the wheel again with this repack, and install the new build"
        if (wheel := package.distribution) and not self._context.made_by_us:
            spec = f"{wheel.name}=={wheel.version}"
            hint = hints.convert(self._context, spec, wheel.origin.get("cuda"))
        self._findings.append(Finding("a converted package is not relinked", hint, (detail,)))

    def _damaged(self) -> Iterator[Finding]:
        environment = self._environment
        for path, fault in self._graph.loader.damaged.items():
            owner = environment.provider_of(path)
            hint = hints.reinstall(self._context, owner) if owner else "Delete or replace it"
            yield Finding(f"{environment.show(path)} is a damaged ELF file", hint, (fault,))


def _leftover_pip_search_path(binary: Binary, package: PackageBinaries) -> str | None:
    """Return an entry that leads into pip's NVIDIA wheels, unless the conversion meant it."""
    own, meant = binary.path.parent.resolve(), package.search_paths.get(binary.path, ())
    for entry in binary.info.search_path:
        if "/../nvidia/" in entry and "nvidia" not in own.parts[-3:] and entry not in meant:
            return entry
    return None
