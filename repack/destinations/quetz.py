"""`quetz+https://HOST/CHANNEL`"""

from pathlib import Path
from posixpath import split
from urllib.parse import quote

from repack.destinations.hosted import Hosted
from repack.destinations.http import Body, Token
from repack.formats.repodata import Record
from repack.model.package import PackageId
from repack.progress import Progress


class Quetz(Hosted):
    def __init__(self, origin: str, path: str) -> None:
        mount, channel = split(f"/{path}")
        server = origin + mount.removesuffix("/get").rstrip("/")  # Clients know it as /get/CHANNEL.
        token = Token.find("QUETZ_API_KEY", header="X-API-Key")
        super().__init__(origin, path, token, f"{server}/get/{channel}")
        self._upload_url = f"{server}/api/channels/{channel}/upload"

    def _upload(self, package: PackageId, path: Path, record: Record, progress: Progress) -> bool:
        response = self.client.send(
            "POST",
            f"{self._upload_url}/{quote(package.filename)}",
            f"upload {package.filename}",
            accept=[409],
            params={"sha256": record["sha256"], "force": "false"},
            data=Body(path, progress),
        )
        return response.ok
