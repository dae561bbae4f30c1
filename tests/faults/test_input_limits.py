"""Input past a limit is refused within 256 MiB of memory and 10 CPU seconds."""

import struct
import zlib
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
from faults import zips
from faults.child import Child, limit_memory_and_time
from faults.harness import NOISE
from support import elf
from support.wheels import make_wheel

MIB, GIB = 1 << 20, 1 << 30
DATA = "demo/data.bin"


def capped(*arguments):
    return Child(*arguments, "--threads=1", prepare=partial(limit_memory_and_time, 256 * MIB, 10))


@pytest.fixture
def refused(channel):
    def check(*arguments):
        said = capped(*arguments).refusal()
        channel.assert_untouched()
        return said

    return check


@pytest.fixture
def wheel(wheels):
    return make_wheel(wheels, files={DATA: NOISE})


def endless(status=200, chunk=bytes(MIB), **headers):
    def answer(request):
        request.send(status, **{"Content_Length": None, **headers})
        with suppress(ConnectionError):
            while True:
                request.wfile.write(chunk)

    return answer


def test_the_cap_leaves_room_for_a_good_wheel(index, wheel):
    assert capped("demo").wait().status == 0


@pytest.mark.parametrize(
    ("member", "size", "cause"),
    [
        (DATA, 64 * GIB, "unpacks to more than 64.0 GiB"),
        (DATA, 8 * GIB, "expands more than 100 times"),
        ("demo-1.0.dist-info/METADATA", 8 * MIB + 1, "METADATA is over the limit of 8 MiB"),
        ("demo-1.0.dist-info/RECORD", 64 * MIB + 1, "RECORD is over the limit of 64 MiB"),
    ],
)
def test_a_declared_size(wheel, refused, member, size, cause):
    if size < 4 * GIB:
        zips.forge(wheel, member, size=size)
    else:
        zips.restate(wheel, member, file_size=size)
    assert cause in refused(wheel)


def test_a_member_is_not_inflated_past_its_declared_size(wheels, refused):
    packer = zlib.compressobj(wbits=-15)
    block = packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH)
    wheel = make_wheel(wheels)
    zips.append(wheel, member := "demo-1.0.dist-info/entry_points.txt", block * 1024)
    zips.forge(wheel, member, method=zlib.DEFLATED, size=100)
    assert "declared size of 100 bytes" in refused(wheel)


def test_too_many_members(wheel, refused):
    zips.write_directory(wheel, 1_400_000)
    assert "more than 500000 members" in refused(wheel)


def test_a_directory_too_large_to_read(wheel, refused):
    with wheel.open("wb") as file:
        file.seek(GIB)
        file.write(struct.pack("<4s8xIIH", b"PK\5\6", GIB, 0, 0))
    assert "directory is over 64 MiB" in refused(wheel)


def test_a_record_with_too_many_rows(wheels, refused):
    wheel = make_wheel(wheels, edit_record=lambda text: text + "a,,\n" * 1_000_001)
    assert "lists more files than a wheel may have" in refused(wheel)


def test_licences_that_are_too_large_together(wheels, refused):
    files = {f"demo-1.0.dist-info/licenses/{number}": bytes(33 * MIB) for number in range(2)}
    assert "licences are over 64 MiB in all" in refused(make_wheel(wheels, files=files))


def test_an_elf_file_that_names_one_long_string_over_and_over(wheels, refused):
    core = elf.library(search="x" * 100_000, flags=("-Wl,--spare-dynamic-tags=9000",))
    Path("core.so").write_bytes(core)
    with Path("core.so").open("rb") as file:
        segment = next(elf.ELFFile(file).iter_segments("PT_DYNAMIC"))
        start, used = segment["p_offset"], 16 * (segment.num_tags() - 1)
        index = next(segment.iter_tags("DT_RPATH"))["d_val"]
    needed = struct.pack("<qQ", 1, index) * 8000
    core = core[: start + used] + needed + core[start + used + len(needed) :]
    assert "its names are too long" in refused(make_wheel(wheels, files={"demo/core.so": core}))


def test_a_page_without_end(index, refused):
    index.on("/simple", endless())
    assert "over the limit of 64 MiB" in refused("demo")


def test_a_page_that_inflates_without_end(index, refused):
    packer = zlib.compressobj(wbits=-15)
    block = packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH)
    index.on("/simple", endless(chunk=block, Content_Encoding="deflate"))
    assert "over the limit of 64 MiB" in refused("demo")


def test_a_redirect_without_end_is_followed_unread(index, wheel):
    index.on("/moved", endless(302, Location="/simple/demo/"))
    assert capped("demo", "--index-url", f"{index.root}/moved").wait().status == 0


def test_an_error_page_without_end(index, refused):
    index.on("/simple", lambda request: request.send(403))
    index.on("/simple", endless(503), times=1)
    assert "403" in refused("demo")


def test_a_download_that_announces_too_much(index, wheel, refused):
    index.on(".whl", lambda request: request.send(200, Content_Length=65 * GIB))
    assert "larger than the limit of 64.0 GiB" in refused("demo")


def test_a_page_of_too_many_elements(refused):
    Path("links.html").write_text("<p>" * 2_000_000)
    assert "1000000 elements" in refused("demo", "--no-index", "--find-links", "links.html")


@pytest.mark.parametrize(
    ("option", "cause"),
    [("--find-links", "over the limit of 64 MiB"), ("--manifest", "too large for a manifest")],
)
def test_a_huge_local_file(refused, option, cause):
    with Path("huge").open("wb") as file:
        file.truncate(GIB)
    assert cause in refused("demo", "--no-index", option, "huge")
