import shutil
import time
import zipfile
from pathlib import Path

import pytest
from support.lab import FORGE, create, gpu_wheel, python, versions, write_forge
from support.running import refusal


def cached_cublas():
    return sorted(path.name.split("-")[1] for path in Path("cache/conda/pkgs").glob("libcublas*/"))


@pytest.fixture
def seen_before_the_wheel(index):
    """demo prefers cuBLAS 12.1. Its wheel is held back until the cache has a cuBLAS."""
    write_forge()
    wheel, seen = gpu_wheel(requires=["nvidia-cublas-cu12==12.1.0"]), []

    def send_late(request):
        deadline = time.monotonic() + 30
        while not cached_cublas() and time.monotonic() < deadline:
            time.sleep(0.05)
        seen.extend(cached_cublas())
        request.send_file(wheel.read_bytes())

    index.on(wheel.name, send_late)
    index.serve_metadata(wheel)
    return seen


def test_cuda_installs_while_the_wheel_downloads(seen_before_the_wheel):
    create("demo")
    assert seen_before_the_wheel == cached_cublas() == ["12.1.0"]


def test_a_wrong_guess_leaves_nothing_in_the_environment(index):
    write_forge()
    stated = gpu_wheel(requires=["nvidia-cublas-cu12==12.1.0", "nvidia-cudnn-cu12"]).rename("told")
    wheel = gpu_wheel(requires=["nvidia-cublas-cu12>=12.9"])
    index.serve_metadata(wheel, metadata_of(stated))
    create("demo")
    assert cached_cublas() == ["12.1.0", "12.9.0"]
    create("demo", prefix="unguessed")
    assert versions() == versions("unguessed") and files_of("env") == files_of("unguessed")
    assert python("import demo; print(demo.core.blas())") == "1209"


def test_a_guess_that_cannot_be_installed_does_no_harm(index):
    write_forge()
    [damaged] = Path("forge").rglob("libcublas-12.1.0*")
    damaged.write_bytes(b"damaged")
    stated = gpu_wheel(requires=["nvidia-cublas-cu12==12.1.0"]).rename("told")
    index.serve_metadata(gpu_wheel(requires=["nvidia-cublas-cu12>=12.9"]), metadata_of(stated))
    create("demo")
    assert versions()["libcublas"] == "12.9.0"


def metadata_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return archive.read("demo-1.0.dist-info/METADATA")


def files_of(prefix):
    return sorted(path.relative_to(prefix) for path in Path(prefix).rglob("*"))


def test_offline_without_a_wheels_metadata_there_is_no_guess_and_a_clear_error(index):
    write_forge()
    gpu_wheel()
    create("demo")
    for folder in Path("cache/v1").iterdir():
        if folder.is_dir() and folder.name != "pages":
            shutil.rmtree(folder)
    assert "not in the cache" in refusal("create", "demo", "--offline", "-p", "again", *FORGE)
