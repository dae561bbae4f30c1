"""The command in a process that may be limited or killed. Forking saves each run its imports."""

import ctypes
import itertools
import multiprocessing
import os
import resource
import sys
import tempfile
from functools import cache
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

from support.running import Result

from repack.__main__ import main

_PATIENCE = 120
_CHANGES = ("os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.link", "os.truncate")


@cache
def _fork_server():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["faults.preloaded"])
    with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)):
        forkserver.ensure_running()
    return context


class Child:
    """`prepare` is called in the new process, before the command."""

    def __init__(self, *arguments, prepare=None):
        self._streams = Path(tempfile.mkdtemp(prefix="streams-", dir=Path.cwd()))
        setting = list(map(str, arguments)), dict(os.environ), self._streams, prepare
        self.process = _fork_server().Process(target=_run, args=setting, daemon=True)
        self.process.start()

    def wait(self):
        self.process.join(_PATIENCE)
        status = self.process.exitcode
        self.process.kill()
        out, err = ((self._streams / name).read_text() for name in ("1", "2"))
        assert status is not None, f"it hangs: {err}"
        assert "Traceback" not in err, err
        return Result(status, out, err)

    def refusal(self):
        done = self.wait()
        assert done.status == 1 and "\nhint: " in done.err, done
        return done.err[done.err.index("error: ") :]


def _run(arguments, variables, streams, prepare):
    os.environ.clear()
    os.environ.update(variables)
    for number in (1, 2):
        os.dup2(os.open(streams / str(number), os.O_WRONLY | os.O_CREAT), number)
    sys.argv[1:] = arguments
    if prepare:
        prepare()
    main()


def signal_at(moment, number):
    """Signal this process just before one of its steps: a change to a file, a lock, a request."""
    steps = itertools.count()

    def watch(event, details):
        writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        is_step = writes or event in (*_CHANGES, "fcntl.flock", "socket.connect")
        if is_step and next(steps) == moment:
            os.write(1, b"signalled\n")
            os.kill(os.getpid(), number)

    sys.addaudithook(watch)


def limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def limit_memory_and_time(size, seconds):
    """CPU time, which a loaded machine does not stretch."""
    resource.setrlimit(resource.RLIMIT_DATA, (size, size))
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))


def obey_permissions():
    """Root writes anywhere, until it gives up its capabilities."""
    version_3_for_this_process = (ctypes.c_uint32 * 2)(0x20080522, 0)
    assert ctypes.CDLL(None).capset(version_3_for_this_process, (ctypes.c_uint32 * 6)()) == 0
