"""The argument is `compile`, which needs no GPU, or `run`."""

import os
import sys
from pathlib import Path

import repack_probe as probe
from agreement import compare

os.environ["TRITON_CACHE_DIR"] = str(Path.cwd())

import triton
import triton.language as tl


@triton.jit
def double(values):
    places = values + tl.arange(0, 128)
    tl.store(places, 2 * tl.load(places))


def compile_only():
    from triton.backends.compiler import GPUTarget

    by_position = triton.__version__.startswith(("3.0.", "3.1."))
    source = triton.compiler.ASTSource(double, {0 if by_position else "values": "*fp32"})
    if triton.compile(source, target=GPUTarget("cuda", 80, 32)).asm["cubin"][:4] != b"\x7fELF":
        probe.fail("the compiler gave no cubin")
    probe.proved("a Triton kernel compiled for sm_80")


def launch():
    values = torch.arange(128.0).cuda()
    double[(1,)](values)
    return values.cpu(), 2 * torch.arange(128.0)


if sys.argv[1] == "compile":
    compile_only()
else:
    try:
        import torch
    except ImportError:
        probe.skip("launching a Triton kernel takes torch")
    compare({"a Triton kernel": launch}, "the CPU")
