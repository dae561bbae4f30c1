"""Run repack without its checks, and the compilers that one of them runs, to show their cost."""

import os
from contextlib import ExitStack
from unittest.mock import patch

from repack.__main__ import main

_LEFT_OUT = (
    "repack.conda.unpacked.clean_packages",
    "repack.conda.unpacked.remember_files",
    "repack.conda.unpacked.stamp_packages",
    "repack.converter.toolchains.toolchain_for",
)

with ExitStack() as patches:
    for name in _LEFT_OUT:
        patches.enter_context(patch(name, return_value=None))
    patches.enter_context(patch("repack.verifier.verify_created", lambda *_: os._exit(0)))
    if os.environ.get("NO_BYTECODE"):
        patches.enter_context(patch("repack.conda.installer.compile_bytecode"))
    main()
