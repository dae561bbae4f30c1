"""The part of the linkage check that explains undefined symbols."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from repack.base.progress import count
from repack.binaries.symbols import Reference
from repack.verifier import hints
from repack.verifier.context import CheckContext
from repack.verifier.installed.binary import Binary
from repack.verifier.installed.environment import CondaPackage, Distribution
from repack.verifier.linking.graph import LibraryGraph
from repack.verifier.report import Finding


@dataclass(frozen=True)
class ProvisionalFinding:
    """A fault that reading a file suggests. It is dropped if a probe does load the file."""

    file: Binary
    finding: Finding
    library: Path | None = None
    """The library that the process must have loaded too, and not another of its name."""

    def is_disproved_by(self, loaded: Collection[Path]) -> bool:
        if self.library and self.library.resolve() not in loaded:
            return False
        return self.file.real_path in loaded


def undefined_symbols(context: CheckContext, graph: LibraryGraph) -> Iterator[ProvisionalFinding]:
    """Report each file that needs a symbol which none of its libraries defines."""
    undefined = {
        binary: graph.symbols.undefined(binary, graph.closures[binary.real_path])
        for binary, _ in graph.files()
    }
    # A wheel may ship a file for each release of CUDA or a framework, and load the one that fits.
    sound_variants = {
        _without_numbers(binary.path)
        for binary, references in undefined.items()
        if not references and not graph.loader.closure(binary).missing
    }
    for binary in graph.dependencies:
        # Other packagers' libraries often leave symbols without a version to their host.
        references = graph.symbols.undefined(binary, graph.closures[binary.real_path])
        undefined[binary] = [each for each in references if each.library]
    for binary, references in undefined.items():
        if references:
            has_sound_variant = _without_numbers(binary.path) in sound_variants
            yield ProvisionalFinding(
                binary,
                _explain(context, graph, binary, references, has_sound_variant=has_sound_variant),
            )


def _explain(
    context: CheckContext,
    graph: LibraryGraph,
    binary: Binary,
    references: Sequence[Reference],
    *,
    has_sound_variant: bool,
) -> Finding:
    """Make it an error if a library is to blame, and else a warning: it may be a plugin."""
    environment = context.environment
    shown = environment.show(binary.path)
    libraries = graph.loader.closure(binary).binaries[1:]
    if versioned := [each for each in references if each.library]:
        soname = versioned[0].library
        library = next((each for each in libraries if each.info.soname == soname), None)
        owner = _owner(context, library) if library else None
        message = f"{soname}{f' of {owner}' if owner else ''} lacks symbols that are needed"
        if library and _is_within_a_plain_wheel(context, binary, library):
            details = _details(shown, versioned)
            return Finding(f"{message}, as after `pip install`", None, details, warning=True)
        hint = _upgrade_hint(context, owner)
        return Finding(message, hint, _details(shown, versioned), warning=has_sound_variant)
    details = _details(shown, references)
    if suppliers := graph.symbols.suppliers(references):
        names = " and ".join(path.name for path in suppliers)
        message = f"some files load only after {names}, to which they do not link"
        return Finding(message, None, details, warning=True)
    own = environment.distribution_of(binary.path)
    direct = (each for each in libraries if each.path.name in binary.info.needed)
    others = (each for each in direct if not context.cuda_library(each.path.name))
    hosts = (environment.distribution_of(each.path) for each in others)
    if host := next((each for each in hosts if each and each is not own), None):
        name = own.name if own else shown
        message = f"{own or shown} was built for another {host.name} than {host.version}"
        hint = f"Use a release of {name} and one of {host.name} that were built for each other"
        # As in `addon_torch24.so`: the wheel loads such a file only with that release.
        names_release = re.search(rf"{re.escape(host.name)}[-_.]?\d", binary.path.name)
        return Finding(message, hint, details, warning=has_sound_variant or bool(names_release))
    message = "some files need symbols that no library in the environment defines"
    return Finding(message, None, details, warning=True)


def _is_within_a_plain_wheel(context: CheckContext, binary: Binary, library: Binary) -> bool:
    """Tell whether one wheel without CUDA ships both, so that no pin of ours can be to blame."""
    own, other = (context.environment.distribution_of(each.path) for each in (binary, library))
    return bool(own and own is other and own.origin and not own.origin.get("cuda"))


def _owner(context: CheckContext, library: Binary) -> CondaPackage | Distribution | None:
    environment = context.environment
    return environment.owner(library.real_path) or environment.distribution_of(library.path)


def _upgrade_hint(context: CheckContext, owner: CondaPackage | Distribution | None) -> str:
    if owner is None:
        return "Install a newer release of that library"
    newer = f"{owner.name}>{owner.version}"
    if isinstance(owner, CondaPackage):
        return hints.install(context, newer)
    return f"Run `{hints.pip(context, 'install', newer)}`"


def _details(shown: str, references: Sequence[Reference]) -> tuple[str, ...]:
    more = f", and {count(len(references) - 1, 'other symbol')}" if len(references) > 1 else ""
    return (f"{shown} needs {references[0]}{more}",)


def _without_numbers(path: Path) -> Path:
    return path.with_name(re.sub(r"\d+", "0", path.name))
