"""Trouble that lasts: an error with its cause, and a next run that completes."""

import json
from pathlib import Path

import pytest
from faults.harness import NOISE, PIECE, converted, expected, noisy_wheel
from support.index import dribble
from support.running import repack

pytestmark = pytest.mark.usefixtures("waits")

LOGIN = b'<html><form><input type="password"></form></html>'
ANSWERS = {
    "stalled for 0.05 s": lambda request: request.stall(),
    "connection was cut": lambda request: request.send(200, b"PK", Content_Length=99),
    "redirects in a loop": lambda request: request.send(302, Location=request.path),
    "not a valid address": lambda request: request.send(302, Location="http://[/"),
    "429 Too Many Requests": lambda request: request.send(429, Retry_After=3),
    "500 Internal Server Error": lambda request: request.send(500),
    "401 Unauthorized": lambda request: request.send(401),
    "login page": lambda request: request.send(200, LOGIN, Content_Type="text/html"),
    "not compressed as": lambda request: request.send(200, b"PK", Content_Encoding="gzip"),
}


def listed_here(index):
    """Options for a listing on disk, so that a short timeout can hit only the download."""
    (file,) = index.listing("demo")
    address = f"{index.root}/files/{file['filename']}#sha256={file['hashes']['sha256']}"
    Path("links.html").write_text(f'<a href="{address}">x</a>')
    return "--no-index", "--find-links", "links.html"


@pytest.mark.parametrize("part", ["/simple", ".whl"])
@pytest.mark.parametrize("cause", ANSWERS)
def test_a_server_that_misbehaves(index, wheel, channel, monkeypatch, part, cause):
    index.on(part, ANSWERS[cause])
    with monkeypatch.context() as patch:
        if "stalled" in cause:
            patch.setenv("REPACK_HTTP_TIMEOUT", "0.05")
        said = channel.refuses("demo", *(listed_here(index) if part == ".whl" else ()))
    assert cause in said and index.root in said and part in said
    index.behave()
    assert converted("demo") == expected(wheel)


def test_a_download_that_stalls_half_way(index, wheel, channel, monkeypatch):
    def stalling(request):
        request.send_file(wheel.read_bytes(), cut=PIECE - request.start)
        request.stall()

    index.on(".whl", stalling)
    monkeypatch.setenv("REPACK_HTTP_TIMEOUT", "0.1")
    assert "stalled" in channel.refuses("demo", *listed_here(index))


@pytest.mark.parametrize("part", ["/simple", ".whl"])
@pytest.mark.parametrize("start", [b"Padding: ", b"\r\n"], ids=["headers", "body"])
def test_a_server_that_sends_a_byte_now_and_then(index, wheel, channel, monkeypatch, part, start):
    def trickling(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\n" + start)
        dribble(request.wfile, b"x" * 200)

    index.on(part, trickling)
    with monkeypatch.context() as patch:
        patch.setenv("REPACK_HTTP_TIMEOUT", "0.1")
        said = channel.refuses("demo", *(listed_here(index) if part == ".whl" else ()))
    assert "stalled" in said and part in said
    index.behave()
    assert converted("demo") == expected(wheel)


def test_a_slow_but_steady_download_may_outlast_the_timeout(index, wheel, monkeypatch):
    def steady(request):
        request.send(200, Content_Length=wheel.stat().st_size)
        dribble(request.wfile, wheel.read_bytes(), piece=2500)

    index.on(".whl", steady)
    monkeypatch.setenv("REPACK_HTTP_TIMEOUT", "1")
    assert converted("demo") == expected(wheel)
    assert index.downloads == [wheel.name]


def test_a_listed_file_that_is_gone(index, wheel, channel):
    index.on(".whl", lambda request: request.send(404))
    assert f"{wheel.name}: the server answered 404" in channel.refuses("demo")


def test_a_file_that_is_not_the_listed_one(index, wheel, channel, tmp_path):
    other = noisy_wheel(tmp_path / "other", noise=NOISE[::-1])
    index.on(".whl", lambda request: request.send_file(other.read_bytes()))
    said = channel.refuses("demo")
    assert f"{wheel.name} does not have the hash" in said
    assert index.listing("demo")[0]["hashes"]["sha256"] in said
    assert not [path for path in Path("cache/v1/wheels").iterdir() if path.stat().st_size]
    index.behave()
    assert converted("demo") == expected(wheel)


def test_a_file_that_changes_with_its_listing_is_a_new_build(index, wheel, wheels):
    (old,) = repack("demo", "--json").json["packages"]
    content = Path(old["path"]).read_bytes()
    noisy_wheel(wheels, noise=NOISE[::-1])
    (new,) = repack("demo", "--json").json["packages"]
    assert new["build"].endswith("_1") and Path(old["path"]).read_bytes() == content


@pytest.mark.parametrize("length", [{}, {"Content_Length": None}], ids=["told", "untold"])
def test_a_file_that_outgrows_its_listed_size(index, wheel, channel, length):
    files = [each | {"size": PIECE} for each in index.listing("demo")]
    index.on("/simple", lambda request: request.send_page("demo", files))
    index.on(".whl", lambda request: request.send(200, wheel.read_bytes(), **length))
    assert f"{wheel.name} is larger than its index lists" in channel.refuses("demo")


@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_without_a_hash_a_bad_download_is_not_kept(index, wheel, channel, damage):
    def answer(request):
        request.send(200, served, ETag="same", Content_Length=None)

    index.hashes, content = False, wheel.read_bytes()
    served = content[:PIECE] if damage == "cut" else content[:PIECE] + b"??" + content[PIECE + 2 :]
    index.on(".whl", answer)
    assert "corrupt" in channel.refuses("demo")
    served = content
    assert converted("demo") == expected(wheel)


def test_without_a_hash_a_change_that_the_server_hides_costs_one_run(index, wheel, wheels):
    index.hashes = False
    index.on(".whl", lambda each: each.send(200, wheel.read_bytes(), ETag="1", Content_Length=None))
    repack("demo", "-o", "first")
    repack("cache", "prune", "--max-size", "100k")
    noisy_wheel(wheels, noise=b"new")
    assert "does not have the hash" in repack("demo", status=1).err
    assert converted("demo") == expected(wheel)


def test_an_error_is_json_too(index, wheel):
    index.on(".whl", ANSWERS["401 Unauthorized"])
    error = json.loads(repack("demo", "--json", status=1).out)["error"]
    assert "401" in error["message"] and ".netrc" in error["hint"]
