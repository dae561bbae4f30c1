"""Real builds with conda-forge's nvcc, while this machine's CUDA and compilers are hidden."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.references import write
from support.running import COMMAND
from support.sources import commit, git
from support.wheels import PLATFORM

pytestmark = [
    pytest.mark.real,
    pytest.mark.skipif(PLATFORM != "linux-64", reason="the tested packages are for x86-64"),
]

HIDDEN = Path(__file__).parents[2] / "scripts/hidden"
KERNEL = """
#include <cuda_runtime.h>
__global__ void fill(float *numbers) { numbers[threadIdx.x] = FLT_MAX; }
extern "C" void launch(float *numbers) { fill<<<1, 32>>>(numbers); }
extern "C" int runtime_version() { int found; cudaRuntimeGetVersion(&found); return found; }
"""
# As many projects do, it lists architectures of its own and calls nvcc by hand.
PLAIN_SETUP = """
import os, subprocess
from setuptools import Extension, setup
home = os.environ["CUDA_HOME"]
nvcc = [f"{home}/bin/nvcc", "-gencode", "arch=compute_70,code=sm_70", "-Xcompiler=-fPIC"]
subprocess.run([*nvcc, "-c", "kernel.cu"], check=True)
core = Extension(
    "tiny.core", ["module.cpp"], extra_objects=["kernel.o"], libraries=["cudart"],
    library_dirs=[f"{home}/lib64"],
)
setup(name="tiny", version="1.0", packages=["tiny"], ext_modules=[core])
"""
MODULE = """
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "core"};
PyMODINIT_FUNC PyInit_core() { uint32_t unused; return PyModule_Create(&definition); }
"""
TORCH_SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
import os, torch
assert torch.cuda.is_available()
flags = {"nvcc": ["-I" + os.path.abspath("third_party")]}
core = CUDAExtension("NAME.core", ["kernel.cu", "module.cpp"], extra_compile_args=flags)
setup(name="NAME", packages=["NAME"], ext_modules=[core], cmdclass={"build_ext": BuildExtension})
"""
TORCH_MODULE = """
#include <torch/csrc/utils/pybind.h>
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("size", [](at::Tensor t) { return t.numel(); }); }
"""


@pytest.fixture(autouse=True)
def removes_its_environments():
    if subprocess.run([HIDDEN, "true"]).returncode:
        pytest.skip("hiding the machine's CUDA takes a user namespace")
    yield
    for prefix in Path().glob("env*/"):
        shutil.rmtree(prefix)


def hidden(*command):
    done = subprocess.run([HIDDEN, *command], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr + done.stdout
    return done


def create(*arguments, prefix="env"):
    done = hidden(*COMMAND, "create", *arguments, "--gpu", "a100", "-p", prefix, "--json")
    return {each["name"]: each for each in json.loads(done.stdout)["report"]["checks"]}, done.stderr


def python(code, prefix="env"):
    """Without activation, and with nothing of this shell's."""
    bare = ["env", "-i", "PATH=/usr/bin:/bin", f"HOME={Path.cwd()}"]
    return hidden(*bare, Path(prefix, "bin/python").absolute(), "-c", code).stdout.strip()


def machine_code(library, prefix="env"):
    listed = subprocess.check_output([f"{prefix}/bin/cuobjdump", "-lelf", library], text=True)
    return set(re.findall(r"sm_\d+", listed))


def depends(name, prefix="env"):
    [record] = Path(prefix).glob(f"conda-meta/{name}-[0-9]*.json")
    return json.loads(record.read_text())["depends"]


def test_a_cuda_extension_is_built_pinned_and_loads_the_environments_cuda():
    files = {"setup.py": PLAIN_SETUP, "kernel.cu": KERNEL, "module.cpp": MODULE}
    for name, text in {**files, "tiny/__init__.py": "from tiny import core"}.items():
        write(f"project/{name}", text)
    checks, said = create("./project", "--cuda", "12.4", "--toolchain")
    assert "Built tiny 1.0 for sm_80 with nvcc 12.4 and g++ 1" in said
    [library] = Path("env").glob("lib/python3.1[0-9]/site-packages/tiny/core*.so")
    assert machine_code(library) == {"sm_80"} and checks["cards"]["status"] == "pass"
    pins = dict(each.split()[:2] for each in depends("tiny") if each.startswith("cuda"))
    assert pins["cuda-cudart"].startswith(">=12.4") and pins["cuda-version"].startswith(">=12.4,")

    prefix = str(Path("env").resolve())
    use = "import ctypes, tiny; print(ctypes.CDLL(tiny.core.__file__).runtime_version())\n"
    use += "print(*{it.split()[-1] for it in open('/proc/self/maps') if 'libcudart' in it})"
    version, loaded = python(use).split()
    assert version == "12040" and loaded.startswith(f"{prefix}/")

    assert checks["compile"]["summary"] == "a CUDA extension for sm_80 compiled and loaded"
    assert all(each["path"].startswith(prefix) for each in checks["compile"]["used"])
    assert "Buil" not in create("./project", "--cuda", "12.4", prefix="env2")[1]


def torch_extension(folder, name, kernel=KERNEL):
    write(f"{folder}/setup.py", TORCH_SETUP.replace("NAME", name))
    write(f"{folder}/kernel.cu", kernel)
    write(f"{folder}/module.cpp", TORCH_MODULE)
    write(f"{folder}/{name}/__init__.py", "import torch\nfrom .core import size\n")


@pytest.mark.heavy
def test_a_research_repository_works_from_its_own_files(tmp_path):
    write("glm/glm.h", "#define WIDTH 32")
    commit("glm")
    torch_extension("repo/submodules/knn", "knn")
    torch_extension(
        "rasterizer", "rasterizer", '#include "glm/glm.h"' + KERNEL.replace("32", "WIDTH")
    )
    commit("rasterizer")
    git("rasterizer", "submodule", "add", "-q", tmp_path / "glm", "third_party/glm")
    commit("rasterizer")
    commit("repo")
    git("repo", "submodule", "add", "-q", tmp_path / "rasterizer", "submodules/rasterizer")
    git("repo", "submodule", "update", "-q", "--init", "--recursive")
    lines = (
        "- python=3.11\n- pytorch=2.5.1\n- pip:\n  - submodules/knn\n  - submodules/rasterizer\n"
    )
    create(write("repo/environment.yml", f"dependencies:\n{lines}"), "--toolchain")
    use = "import torch, knn, rasterizer\n"
    use += "print(knn.size(torch.ones(2)), rasterizer.size(torch.ones(3)))"
    assert python(use) == "2 3" and "pytorch 2.5.* *repack_*" in depends("knn")
    for library in Path("env").glob("lib/python3.11/site-packages/*/core.cpython*.so"):
        assert machine_code(library) == {"sm_80"}

    write("jit.cu", KERNEL.replace("FLT_MAX", "1"))
    load = "import os; os.environ['TORCH_CUDA_ARCH_LIST'] = '8.0'\n"
    load += "from torch.utils.cpp_extension import load\n"
    python(f"{load}load('jit', ['jit.cu'], is_python_module=False, build_directory='{tmp_path}')")
    assert machine_code("jit.so") == {"sm_80"}
    shutil.rmtree("env")

    create("torch==2.5.1", f"git+file://{tmp_path}/rasterizer", "-e", "repo/submodules/knn")
    with Path("repo/submodules/knn/knn/__init__.py").open("a") as file:
        file.write("size = lambda tensor, compiled=size: 10 * compiled(tensor)\n")
    assert python(use) == "20 3"


@pytest.mark.heavy
def test_torch_compile_and_tritons_launcher_need_no_compiler_of_the_machines():
    create("torch==2.5.1", "numpy")
    assert python("import torch; print(torch.compile(lambda x: x.sin() + 1)(torch.zeros(2)))") == (
        "tensor([1., 1.])"
    )
    write("launcher.c", "#include <Python.h>\nint answer(void) { return 42; }")
    build = "import ctypes; from triton.runtime.build import _build\n"
    assert (
        python(f"{build}print(ctypes.CDLL(_build('l', 'launcher.c', '.', [], [], [])).answer())")
        == "42"
    )


@pytest.mark.heavy
def test_tensorflows_xla_finds_libdevice_in_the_environment():
    checks, _ = create("tensorflow==2.19.0", "--cuda", "12")
    used = {each["name"]: each["path"] for each in checks["load"]["used"]}
    assert used["libdevice.10.bc"].startswith(str(Path("env").resolve()))
    jitted = "tf.function(lambda x: tf.sin(x) + 1, jit_compile=True)(0.0)"
    assert python(f"import tensorflow as tf; print(float({jitted}))") == "1.0"


@pytest.mark.heavy
def test_python_3_8_finds_crypt_h_in_a_build_and_at_run_time():
    write("old/module.cpp", MODULE)
    core = "Extension('core', ['module.cpp'])"
    write("old/setup.py", f"from setuptools import *\nsetup(name='old', ext_modules=[{core}])")
    checks, _ = create("./old", "triton==2.1.0", "--cuda", "12", "--python", "3.8")
    assert checks["compile"]["summary"] == "a C++ extension compiled and loaded"
    assert python("import core; print(core.__name__)") == "core"


@pytest.mark.heavy
def test_a_rust_project_gets_conda_forges_cargo():
    system = "[build-system]\nrequires = ['maturin']\nbuild-backend = 'maturin'\n"
    write("tool/pyproject.toml", f"{system}[project]\nname = 'tool'\nversion = '1'\n")
    write("tool/Cargo.toml", "[package]\nname = 'tool'\nversion = '1.0.0'\nedition = '2021'\n")
    write("tool/src/main.rs", 'fn main() { print!("{}", env!("CARGO")); }')
    create("./tool")
    assert Path(hidden("env/bin/tool").stdout).parents[1].joinpath("conda-meta").is_dir()
