"""Requests to package indexes, with credentials that stay with their host."""

import threading
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from repack.errors import RepackError

if TYPE_CHECKING:
    import requests


class Remote:
    """`requests` is slow to import, so nothing here loads it before the first request."""

    def __init__(self, *, offline: bool) -> None:
        self.offline = offline
        self._credentials: dict[tuple[str, str], tuple[bytes, bytes]] = {}
        self._session: requests.Session | None = None
        self._lock = threading.Lock()

    def without_credentials(self, url: str) -> str:
        """Keeps them for later requests to the same host and port."""
        try:
            parts = urlsplit(url)
        except ValueError:
            raise RepackError(
                f"{url} is not a valid address", hint="Write it as https://HOST/PATH"
            ) from None
        login, _, host = parts.netloc.rpartition("@")
        if not login:
            return url
        user, _, password = (unquote(each).encode() for each in login.partition(":"))
        self._credentials[parts.scheme, host] = user, password
        return parts._replace(netloc=host).geturl()

    def request(self, method: str, url: str, headers: dict[str, str]) -> "requests.Response":
        """The body is not read yet. `requests` drops credentials on a redirect to another host."""
        from requests.auth import HTTPBasicAuth

        from repack.sources import http

        with self._lock:
            self._session = self._session or http.session()
        parts = urlsplit(url)
        login = self._credentials.get((parts.scheme, parts.netloc))
        return self._session.request(
            method,
            url,
            headers=headers,
            auth=HTTPBasicAuth(*login) if login else None,
            stream=True,
            timeout=http.timeout(),
        )

    def read(self, url: str, accept: str, limit: int) -> "tuple[requests.Response, bytes] | None":
        """A whole, small document, or None if the server has none at this address."""
        from repack.sources import http

        for attempts_left in reversed(range(http.ATTEMPTS)):
            with http.explaining(url), self.request("GET", url, {"Accept": accept}) as response:
                if response.status_code == 404:
                    return None
                response.raise_for_status()
                body = bytearray()
                try:
                    for chunk in response.iter_content(1 << 16):
                        body += chunk
                        if len(body) > limit:
                            raise RepackError(
                                f"{url} is over the limit of {limit >> 20} MiB",
                                hint="Check that the address is a package index",
                            )
                except http.BROKEN:
                    if attempts_left:
                        continue
                    raise
                return response, bytes(body)
        raise AssertionError("the last attempt returns or raises")
