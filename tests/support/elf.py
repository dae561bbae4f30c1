"""Real ELF files, from the C compiler."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from elftools.elf.elffile import ELFFile


def compile_c(source, *flags, libraries=()):
    """`libraries` are the bytes of shared libraries to link against."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.c").write_text(source)
        for position, content in enumerate(libraries):
            Path(folder, f"{position}.so").write_bytes(content)
        inputs = ["in.c", "-Wl,--no-as-needed", *(f"{n}.so" for n in range(len(libraries)))]
        compiler = [*shlex.split(os.environ.get("CC", "cc")), "-o", "out", *inputs, *flags]
        subprocess.run(compiler, cwd=folder, check=True)
        return Path(folder, "out").read_bytes()


@cache
def library(soname=None, source="", *, needs=(), search=None, runpath=False, flags=()):
    """`needs` holds sonames, or the bytes of libraries whose symbols `source` uses."""
    flags = ["-shared", "-fPIC", "-nostdlib", *flags]
    flags += [f"-Wl,-soname,{soname}"] * bool(soname)
    if search is not None:
        flags += [f"-Wl,-rpath,{search}", f"-Wl,--{'enable' if runpath else 'disable'}-new-dtags"]
    linked = [library(each) if isinstance(each, str) else each for each in needs]
    return compile_c(source, *flags, libraries=linked)


@cache
def provider(soname, value=42, symbol_version=None):
    """A stand-in library whose `answer()` returns `value`."""
    source = f"int answer(void) {{ return {value}; }}"
    if not symbol_version:
        return library(soname, source)
    with tempfile.NamedTemporaryFile("w") as script:
        print(f"{symbol_version} {{ global: answer; }};", file=script, flush=True)
        return library(soname, source, flags=(f"-Wl,--version-script={script.name}",))


def user(needed, **options):
    """A library whose `ask()` returns the `answer()` of the library `needed`."""
    source = "int answer(void); int ask(void) { return answer(); }"
    return library(source=source, needs=(needed,), **options)


def opener(soname, **options):
    """Like `user`, but it finds its library with dlopen. `ask()` returns -1 if that fails."""
    source = f"""
        void *dlopen(const char *, int), *dlsym(void *, const char *);
        int ask(void) {{
            void *found = dlopen("{soname}", 2);
            return found ? ((int (*)(void)) dlsym(found, "answer"))() : -1;
        }}"""
    return library(source=source, **options)


def ask(path, **variables):
    """What `ask()` returns in a fresh process, or the loader's complaint."""
    code = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).ask())"
    done = subprocess.run(
        [sys.executable, "-ISc", code, path], env=variables, capture_output=True, text=True
    )
    return done.stderr.splitlines()[-1] if done.returncode else int(done.stdout)


def dynamic(path):
    """The strings of the dynamic section by tag, such as `RPATH`, read without our own code."""
    found = {}
    with Path(path).open("rb") as file:
        for tag in next(ELFFile(file).iter_segments("PT_DYNAMIC")).iter_tags():
            if kind := re.fullmatch("DT_(NEEDED|SONAME|RPATH|RUNPATH)", str(tag.entry.d_tag)):
                found.setdefault(kind[1], []).append(getattr(tag, kind[1].lower()))
    return found
