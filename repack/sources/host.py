"""Facts about this machine, for the defaults of options."""

import json
import math
import os
import platform
import subprocess
import sys
import sysconfig
from pathlib import Path

from repack.errors import RepackError
from repack.model.target import MACHINES, Driver, Gpu, Python

# In a child, because a broken driver can crash or hang the process that asks it.
_ASK_DRIVER = """
import ctypes as c, json
cuda = c.CDLL("libcuda.so.1")
def ask(function, *arguments, kind=c.c_int):
    value = kind()
    assert function(c.byref(value), *arguments) == 0
    return value.value
version, gpus = ask(cuda.cuDriverGetVersion), []
for index in range(0 if cuda.cuInit(0) else ask(cuda.cuDeviceGetCount)):
    device = ask(cuda.cuDeviceGet, index)
    name = ask(cuda.cuDeviceGetName, 256, device, kind=c.c_char * 256).decode(errors="replace")
    capability = [ask(cuda.cuDeviceGetAttribute, which, device) for which in (75, 76)]
    gpus.append([name, capability, ask(cuda.cuDeviceTotalMem_v2, device, kind=c.c_size_t)])
print(json.dumps([version, gpus]))
"""


def detect_driver() -> Driver | None:
    try:
        done = subprocess.run(
            [sys.executable, "-ISc", _ASK_DRIVER], capture_output=True, timeout=60, check=True
        )
        version, gpus = json.loads(done.stdout.splitlines()[-1])
    except (subprocess.SubprocessError, ValueError, IndexError):
        return None
    cards = (Gpu(name, (major, minor), memory) for name, (major, minor), memory in gpus)
    return Driver((version // 1000, version % 1000 // 10), tuple(cards))


def host_platform() -> str:
    for name, machine in MACHINES.items():
        if sys.platform == "linux" and machine == platform.machine():
            return name
    raise RepackError(
        f"repack builds no packages for this machine ({sys.platform}, {platform.machine()})",
        hint=f"Pass --platform with {' or '.join(MACHINES)}",
    )


def host_python() -> Python:
    return Python(sys.version_info.minor, bool(sysconfig.get_config_var("Py_GIL_DISABLED")))


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that we may run on, or fewer under a container's or a scheduler's quota."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min([cores, *_quotas(root)])


def _quotas(root: Path) -> list[int]:
    quotas = []
    for line in _read(root / "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        own = Path(group.lstrip("/"))
        for level in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / ("cpu" if controllers else "") / level
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            limit = " ".join(_read(folder / name) for name in names).split()
            if len(limit) == 2 and all(map(str.isdecimal, limit)) and int(limit[1]):
                quotas.append(max(1, math.ceil(int(limit[0]) / int(limit[1]))))
    return quotas


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
