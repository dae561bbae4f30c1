"""The wheels that a simple index and `--find-links` pages offer."""

import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urldefrag, urlsplit

from packaging.utils import parse_wheel_filename

from repack.errors import RepackError
from repack.model.wheel import WheelRef
from repack.options import Options
from repack.sources.cache import Cache
from repack.sources.remote import Remote

LARGEST_PAGE = 64 << 20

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
    name, version, build, tags = parse_wheel_filename(filename := _filename(url))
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
                    f"the index {given} is neither a URL nor a folder",
                    hint="Write it as https://HOST/simple",
                )
            return url
        from pypi_simple import PYPI_SIMPLE_ENDPOINT

        return PYPI_SIMPLE_ENDPOINT

    def _address(self, place: str) -> str:
        if "://" in place:
            return self._remote.without_credentials(place.strip())
        return Path(place).expanduser().absolute().as_uri()

    def _find_links(self, place: str) -> list[WheelRef]:
        url = self._address(place)
        if (folder := local_path(url)) and folder.is_dir():
            return _wheel_refs({"url": path.as_uri()} for path in sorted(folder.glob("*.whl")))
        if (links := self._page(url)) is None:
            raise RepackError(f"--find-links {place} does not exist", hint="Check the address")
        return _wheel_refs(links)

    def _page(self, url: str) -> list[Link] | None:
        """None if there is no such page. Any other failure is an error, never an empty list."""
        if path := local_path(url):
            path = path / "index.html" if path.is_dir() else path
            return _parse(url, "text/html", path.read_bytes()) if path.exists() else None
        if self._remote.offline:
            if (page := self._cache.read("pages", url)) is None:
                raise RepackError(
                    f"{url} is not in the cache", hint="Run the command once without --offline"
                )
            links: list[Link] | None = page["links"]
            return links
        links = None
        if found := self._remote.read(url, _ACCEPT, LARGEST_PAGE):
            response, body = found
            links = _parse(response.url, response.headers.get("Content-Type", "text/html"), body)
            links = [
                link | {"url": self._remote.without_credentials(link["url"])}
                for link in links
                if link["url"].startswith(("http://", "https://"))
            ]
        self._cache.write("pages", url, {"links": links})
        return links


def _parse(url: str, content_type: str, body: bytes) -> list[Link]:
    import json

    from pypi_simple import ProjectPage, UnsupportedRepoVersionError

    from repack.sources.http import LOGIN_HINT

    try:
        if content_type.startswith(_JSON):
            page = ProjectPage.from_json_data(json.loads(body), url)
        elif "html" in content_type:
            page = ProjectPage.from_html("", body, url)
        else:
            raise ValueError(f"it is {content_type}")
        links = [
            {
                "url": urldefrag(file.url).url,
                "sha256": _sha256(file.digests.get("sha256", "")),
                "size": file.size,
                "requires_python": file.requires_python,
                "yanked": (file.yanked_reason or "") if file.is_yanked else None,
            }
            for file in page.packages
            if _filename(file.url).endswith(".whl")
        ]
    except (ValueError, RecursionError, UnsupportedRepoVersionError) as error:
        raise RepackError(
            f"{url} is not a page of a package index",
            str(error).splitlines()[:1],
            hint="Check the address: an index's usually ends in /simple",
        ) from None
    if not links and re.search(rb"(?i)<form\b|type=.?password|\b(log|sign) ?in\b", body):
        raise RepackError(f"{url} sent a login page instead of a list of files", hint=LOGIN_HINT)
    return links


def _sha256(text: str) -> str | None:
    return text.lower() if re.fullmatch(r"[0-9a-fA-F]{64}", text) else None
