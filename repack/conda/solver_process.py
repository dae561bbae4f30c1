"""The child process in which py-rattler runs."""

import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Lock
from typing import Any

from repack.base.errors import RepackError
from repack.base.progress import Advance

_CHILD = Path(__file__).with_name("rattler_child.py")
_NICENESS = 10

log = logging.getLogger(__name__)


class SolverProcess:
    """A child that starts with its first job, takes one at a time, and keeps indexes loaded."""

    def __init__(self, *, is_urgent: bool = True) -> None:
        self._is_urgent = is_urgent
        self._turn, self._stack = Lock(), ExitStack()
        self._child: subprocess.Popen[str] | None = None
        self._variables: Mapping[str, str] | None = None
        self._is_closed = False

    def ask(
        self, job: Mapping[str, Any], variables: Mapping[str, str], advance: Advance | None
    ) -> Any:
        """Send a job and return the reply. `variables` are the process's environment."""
        with self._turn:
            if variables != self._variables:
                self._start(variables)
            try:
                return self._converse(job, advance)
            except BaseException:
                self._stop()
                raise

    def close(self) -> None:
        """Stop the child. Another thread that waits for a reply gets an error."""
        self._is_closed = True
        if child := self._child:
            child.kill()
        with self._turn:
            self._stop()

    def _start(self, variables: Mapping[str, str]) -> None:
        self._stop()
        log.debug("Starting the conda solver")
        self._log = self._stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        self._child = subprocess.Popen(
            [sys.executable, "-P", _CHILD],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=variables,
            text=True,
            process_group=0,  # Ctrl-C reaches us alone, and we stop the child.
        )
        self._stack.enter_context(self._child)
        if not self._is_urgent:
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, self._child.pid, os.nice(0) + _NICENESS)
        self._variables = variables
        if self._is_closed:
            self._child.kill()

    def _stop(self) -> None:
        if self._child:
            self._child.kill()
            self._child.wait()
        self._child = self._variables = None
        with suppress(BrokenPipeError):
            self._stack.close()

    def _converse(self, job: Mapping[str, Any], advance: Advance | None) -> Any:
        child = self._child
        assert child and child.stdin and child.stdout
        with suppress(BrokenPipeError):
            print(json.dumps(job), file=child.stdin, flush=True)
        for line in child.stdout:
            if not line.endswith("\n"):  # It was killed while it wrote.
                break
            if "advance" not in (message := json.loads(line)):
                return message
            if advance:
                advance(message["advance"])
        self._log.seek(0)
        raise RepackError(
            "the conda solver stopped without an answer",
            self._log.read().splitlines()[-5:],
            hint="Check that memory and disk are not full, and run the command again",
        )
