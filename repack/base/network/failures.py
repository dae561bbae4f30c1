"""Why a request failed, in words that name the cause."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import requests
import urllib3

from repack.base.errors import FetchFailed, Forbidden
from repack.base.network.settings import timeout

BROKEN = (requests.RequestException, urllib3.exceptions.HTTPError)

LOGIN_HINT = "Give your credentials in ~/.netrc, or in the URL as https://USER:TOKEN@HOST/..."
_STATUS_HINTS = {401: LOGIN_HINT, 403: LOGIN_HINT, 407: "Give your credentials in the proxy's URL"}
_OFFLINE_HINT = "Check the network and the proxy, or use --offline to work from the cache"


@contextmanager
def explaining(url: str, hint: str = _OFFLINE_HINT) -> Iterator[None]:
    """Turn a failed download into a FetchFailed. `hint` serves the causes that have none."""
    try:
        yield
    except BROKEN as error:
        cause, own_hint = explain(error)
        kind = Forbidden if _lacks_login(error) else FetchFailed
        raise kind(f"cannot fetch {url}: {cause}", hint=own_hint or hint) from None


def _lacks_login(error: Exception) -> bool:
    if not isinstance(error, requests.HTTPError) or (response := error.response) is None:
        return False
    return response.status_code == 403 and "Authorization" not in response.request.headers


def explain(error: Exception) -> tuple[str, str | None]:
    """Return the cause, and a hint if it has one of its own."""
    hint = None
    if isinstance(error, requests.HTTPError) and error.response is not None:
        status = error.response.status_code
        cause = f"the server answered {status} {error.response.reason}"
        hint = _STATUS_HINTS.get(status, "Check the address, or try again later")
    elif isinstance(error, requests.TooManyRedirects):
        cause, hint = "the server redirects in a loop", "Check the address and your credentials"
    elif "CERTIFICATE_VERIFY_FAILED" in str(error):
        cause = "the server's certificate is not trusted"
        hint = "Point SSL_CERT_FILE or REQUESTS_CA_BUNDLE at your site's CA bundle"
    elif isinstance(error, requests.exceptions.ProxyError | requests.exceptions.InvalidProxyURL):
        cause, hint = "the proxy failed", "Check HTTPS_PROXY, HTTP_PROXY and NO_PROXY"
    elif isinstance(error, requests.exceptions.SSLError):
        cause, hint = "no TLS connection came about", "Check the address and the CA bundle"
    elif isinstance(error, requests.exceptions.ContentDecodingError):
        cause = "the answer is not compressed as the server says"
    elif isinstance(error, ValueError):
        cause, hint = "it is not a valid address", "Write it as https://HOST/PATH"
    elif "timed out" in str(error).lower():
        cause = f"the server stalled for {timeout():g} s"
        hint = "Try again later, or allow more seconds with REPACK_HTTP_TIMEOUT"
    elif re.search("IncompleteRead|Connection broken|Connection aborted", str(error)):
        cause, hint = "the connection was cut", "Run the command again: it goes on where it stopped"
    else:
        reason = re.search(r"\[Errno -?\d+\] ([^'\")]+)", str(error))
        cause = reason[1] if reason else "the connection failed"
    return cause, hint
