"""A simple index on loopback, over a folder of wheels."""

import hashlib
import html
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from packaging.utils import canonicalize_name


class Index(ThreadingHTTPServer):
    """Set `intercept` to a function of the request that returns True once it has answered."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Request)
        self.folder, self.root = folder, f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.root}/simple"
        self.json, self.hashes = True, True
        self.yanked, self.requires_python = {}, {}
        """By file name."""
        self.requests = []
        self.intercept = lambda request: False

    @property
    def downloads(self):
        paths = (each.path for each in self.requests if each.command == "GET")
        return [unquote(path.rpartition("/")[2]) for path in paths if path.endswith(".whl")]

    def listing(self, project):
        return [
            {
                "filename": path.name,
                "url": f"../../files/{quote(path.name)}",
                "hashes": {"sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
                if self.hashes
                else {},
                "yanked": self.yanked.get(path.name, False),
                "requires-python": self.requires_python.get(path.name),
            }
            for path in sorted(self.folder.glob("*.whl"))
            if canonicalize_name(path.name.partition("-")[0]) == project
        ]

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


class Request(BaseHTTPRequestHandler):
    def do_GET(self):
        index = self.server
        index.requests.append(self)
        if index.intercept(self):
            return
        kind, _, name = unquote(self.path).strip("/").partition("/")
        if kind == "files" and (index.folder / name).is_file():
            self.send_file((index.folder / name).read_bytes())
        elif kind == "simple" and (files := index.listing(name)):
            self.send_page(name, files)
        else:
            self.send(404)

    do_HEAD = do_GET

    def send(self, status, body=b"", **headers):
        """Header names are written with `_` for `-`."""
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            with suppress(ConnectionError):
                self.wfile.write(body)

    def send_file(self, content):
        tag = f'"{hashlib.sha256(content).hexdigest()[:8]}"'
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        if not start:
            self.send(200, content, ETag=tag)
        elif start < len(content):
            whole = f"bytes {start}-{len(content) - 1}/{len(content)}"
            self.send(206, content[start:], ETag=tag, Content_Range=whole)
        else:
            self.send(416)

    def send_page(self, name, files):
        if self.server.json:
            page = json.dumps({"meta": {"api-version": "1.0"}, "name": name, "files": files})
            self.send(200, page.encode(), Content_Type="application/vnd.pypi.simple.v1+json")
        else:
            self.send(200, "".join(map(_anchor, files)).encode(), Content_Type="text/html")

    def log_message(self, *arguments):
        pass


def _anchor(file):
    fragment = "".join(f"#sha256={digest}" for digest in file["hashes"].values())
    data = "".join(
        f' data-{key}="{"" if file[key] is True else html.escape(file[key])}"'
        for key in ("yanked", "requires-python")
        if file[key]
    )
    return f'<a href="{file["url"]}{fragment}"{data}>{file["filename"]}</a>\n'


@contextmanager
def serving(folder):
    folder.mkdir(parents=True, exist_ok=True)
    with Index(folder) as index:
        threading.Thread(target=index.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield index
        finally:
            index.shutdown()
