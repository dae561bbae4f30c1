"""Translated ranges, judged by conda's own matcher."""

import subprocess
from pathlib import Path

import pytest
from fuzz import version_cases as cases
from fuzz.fuzzing import fuzz

pytestmark = pytest.mark.real

PYTHON = Path(__file__).parents[2] / ".tools/clients/bin/python"
JUDGE = """
import sys
from conda.models.match_spec import MatchSpec
for line in sys.stdin:
    spec, version = line.strip().split(";")
    record = {"name": "x", "version": version, "build": "0", "build_number": 0}
    print(MatchSpec(spec).match(record), flush=True)
"""


@pytest.fixture(scope="module")
def matches():
    assert PYTHON.exists(), "conda is missing: run scripts/install-clients"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([PYTHON, "-Ic", JUDGE], **pipes) as conda:

        def ask(spec, version):
            print(f"{spec};{version}", file=conda.stdin, flush=True)
            return {"True\n": True, "False\n": False}[conda.stdout.readline()]

        yield ask


@fuzz(case=cases.finals() | cases.suffixed() | cases.longer(), share=10)
def test_conda_admits_what_pep_440_admits(matches, case):
    cases.check(matches, *case)
