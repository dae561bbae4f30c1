"""The wheels that a simple index and `--find-links` pages offer."""

import hashlib
import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urldefrag, urlsplit

from packaging.utils import parse_wheel_filename

from repack.errors import RepackError
from repack.model.wheel import WheelRef
from repack.options import Options
from repack.rules.versions import has_endless_number
from repack.sources.cache import Cache
from repack.sources.remote import Remote, too_large

LARGEST_PAGE = 64 << 20
MOST_ELEMENTS = 1_000_000
# Strongest first. Any but a proper SHA-256 stays in the address, until the file is here to check.
HASHES = ("sha256", "sha512", "sha384", "sha224", "sha1", "md5")

_LONGEST_FILENAME = 255
_LOGIN_PAGE = re.compile(rb"(?i)<form\b|type=.?password|\b(log|sign) ?in\b")
_DISTRIBUTION = (".whl", ".tar.gz", ".tar.bz2", ".zip", ".egg")

_JSON = "application/vnd.pypi.simple.v1+json"
_ACCEPT = f"{_JSON}, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"

Link = dict[str, Any]
"""The fields of a WheelRef that its file name does not give."""


def local_path(url: str) -> Path | None:
    parts = urlsplit(url)
    return Path(unquote(parts.path, errors="surrogateescape")) if parts.scheme == "file" else None


def _filename(url: str) -> str:
    # From the address, because the text of a link may hold a folder or anything else.
    return posixpath.basename(unquote(urlsplit(url).path))


def wheel_ref(url: str, **listed: Any) -> WheelRef:
    """Raises ValueError if the address does not end in a wheel's name."""
    # Dotted tags multiply, so a long name could stand for millions of them.
    if len(filename := _filename(url)) > _LONGEST_FILENAME:
        raise ValueError("no file has so long a name")
    name, version, build, tags = parse_wheel_filename(filename)
    return WheelRef(filename, name, version, tags, url, build=build, **listed)


def _wheel_refs(links: Iterable[Link]) -> list[WheelRef]:
    refs = []
    for link in links:
        try:
            refs.append(wheel_ref(**link))
        except ValueError:
            continue  # A source archive, or a name that pip would pass over too.
    return refs


class Index:
    def __init__(self, options: Options, remote: Remote, store: Cache) -> None:
        self._options, self._remote, self._cache = options, remote, store
        self.listing = cache(self._listing)
        self._found = cache(self._find_links)

    def _listing(self, name: str) -> Sequence[WheelRef]:
        """Where two wheels are as good, the first wins: those of `--find-links`."""
        refs = [ref for place in self._options.find_links for ref in self._found(place)]
        if not self._options.no_index:
            refs += _wheel_refs(self._page(f"{self._index_url().rstrip('/')}/{name}/") or ())
        return [ref for ref in refs if ref.name == name]

    def _index_url(self) -> str:
        if given := self._options.index_url or os.environ.get("PIP_INDEX_URL", "").strip():
            url = self._address(given)
            if (folder := local_path(url)) and not folder.is_dir():
                raise RepackError(
                    f"the index {_shown(given)} is neither a URL nor a folder",
                    hint="Write it as https://HOST/simple",
                )
            return url
        # pypi-simple is slow to import, and a run with nothing to do needs it for nothing else.
        if not (default := self._cache.read("defaults", "index")):
            from pypi_simple import PYPI_SIMPLE_ENDPOINT

            self._cache.write("defaults", "index", default := PYPI_SIMPLE_ENDPOINT)
        return str(default)

    def _address(self, place: str) -> str:
        if "://" in place:
            return self._remote.without_credentials(place.strip())
        return Path(place).expanduser().absolute().as_uri()

    def _find_links(self, place: str) -> list[WheelRef]:
        url = self._address(place)
        if (folder := local_path(url)) and folder.is_dir():
            return _wheel_refs({"url": path.as_uri()} for path in sorted(folder.glob("*.whl")))
        if _filename(url).endswith(".whl") and (not folder or folder.exists()):
            return _wheel_refs([{"url": url}])
        if (links := self._page(url)) is None:
            shown = _shown(place) if folder else url
            raise RepackError(f"--find-links {shown} does not exist", hint="Check the address")
        return _wheel_refs(links)

    def _page(self, url: str) -> list[Link] | None:
        """None if there is no such page. Any other failure is an error, never an empty list."""
        if path := local_path(url):
            path = path / "index.html" if path.is_dir() else path
            return self._links(_parse(url, "text/html", _read(path))) if path.exists() else None
        page = self._cache.read("pages", url)
        if self._remote.offline:
            if page is None:
                raise RepackError(
                    f"{url} is not in the cache", hint="Run the command once without --offline"
                )
            links: list[Link] | None = page["links"]
            return links
        links, digest = None, None
        if found := self._remote.read(url, _ACCEPT, LARGEST_PAGE):
            response, body = found
            # Parsing is slow. But links may carry logins, which the cache does not keep.
            digest = b"@" not in body and hashlib.sha256(response.url.encode() + body).hexdigest()
            if digest and page and page.get("digest") == digest:
                links = page["links"]
            else:
                kind = response.headers.get("Content-Type", "text/html")
                listed = _parse(response.url, kind, body)
                # A server must not lead us to a file on this machine.
                links = self._links(link for link in listed if not local_path(link["url"]))
        self._cache.write("pages", url, {"links": links, "digest": digest})
        return links

    def _links(self, links: Iterable[Link]) -> list[Link]:
        return [link | {"url": self._remote.without_credentials(link["url"])} for link in links]


def _shown(place: str) -> str:
    """An address that lacks its scheme is taken for a path, and may still hold a password."""
    return re.sub(r"^[^/@]*:.*@", "****@", place)


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        if len(content := file.read(LARGEST_PAGE + 1)) > LARGEST_PAGE:
            raise too_large(str(path), f"{LARGEST_PAGE >> 20} MiB")
    return content


def _parse(url: str, content_type: str, body: bytes) -> list[Link]:
    import json
    import warnings

    from pypi_simple import ProjectPage, UnexpectedRepoVersionWarning

    from repack.sources.http import LOGIN_HINT

    # A parsed element takes a hundred times the memory of its text.
    if sum(map(body.count, b"<{[")) > MOST_ELEMENTS:
        raise too_large(url, f"{MOST_ELEMENTS} elements")
    # Their advice is for programmers, such as that a page looks like XML.
    warnings.filterwarnings("ignore", module=r"(bs4|pypi_simple)\b")
    warnings.filterwarnings("ignore", category=UnexpectedRepoVersionWarning)
    content_type = content_type.lower()
    try:
        if "json" in content_type:
            page = ProjectPage.from_json_data(json.loads(body), url)
        elif "html" in content_type:
            page = ProjectPage.from_html("", body, url)
        else:
            raise ValueError(f"it is {content_type}")
        links = [
            {
                **_hashed(urldefrag(file.url).url, file.digests),
                "size": file.size,
                "requires_python": _usable(file.requires_python),
                "yanked": (file.yanked_reason or "") if file.is_yanked else None,
            }
            for file in page.packages
            if _filename(file.url).endswith(".whl")
        ]
        has_files = any(_filename(file.url).endswith(_DISTRIBUTION) for file in page.packages)
    except Exception as error:  # Each parser behind pypi-simple has error types of its own.
        raise RepackError(
            f"{url} is not a page of a package index",
            str(error).splitlines()[:1],
            hint="Check the address: an index's usually ends in /simple",
        ) from None
    if not has_files and "html" in content_type and _LOGIN_PAGE.search(body):
        raise RepackError(f"{url} sent a login page instead of a list of files", hint=LOGIN_HINT)
    return links


def _usable(specifiers: str | None) -> str | None:
    return None if has_endless_number(specifiers or "") else specifiers


def _hashed(url: str, digests: dict[str, str]) -> Link:
    if re.fullmatch(r"[0-9a-fA-F]{64}", digests.get("sha256", "")):
        return {"url": url, "sha256": digests["sha256"].lower()}
    others = (f"#{name}={quote(digests[name].lower())}" for name in HASHES if digests.get(name))
    return {"url": url + next(others, "")}
