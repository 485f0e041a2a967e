"""Ollama's registry on loopback, as server/images.go and server/download.go of Ollama's source use it.

tests/reference/test_ollama_clients.py has the real Ollama pull from it.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from loopback import Exchange, Server

Json = dict[str, Any] | list[Any]
MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class MockRegistry:
    def __init__(self) -> None:
        self.manifests: dict[str, bytes] = {}  # by OWNER/MODEL:TAG
        self.blobs: dict[str, bytes] = {}
        self.cuts: list[int] = []  # after so many bytes each, the next downloads of the weights end
        self.api = Server(self._answer)
        self.cdn = Server(self._send_blob, host="127.0.0.2")  # a blob comes from another host
        self.variables = {"IX_OLLAMA_REGISTRY": self.api.url, "no_proxy": "*"}

    def publish(self, name: str, layers: Mapping[str, Path | str | Json]) -> None:
        """`layers` is by the end of the media type: a file, a text or JSON."""

        def describe(media_type: str, content: Path | str | Json) -> dict[str, Any]:
            text = json.dumps(content) if isinstance(content, dict | list) else content
            data = text.read_bytes() if isinstance(text, Path) else text.encode()
            self.blobs[digest_of(data)] = data
            return {"mediaType": media_type, "digest": digest_of(data), "size": len(data)}

        config = {"model_format": "gguf", "model_family": "llama"}
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": describe("application/vnd.docker.container.image.v1+json", config),
            "layers": [describe(f"application/vnd.ollama.image.{kind}", each) for kind, each in layers.items()],
        }
        self.manifests[name if "/" in name else f"library/{name}"] = json.dumps(manifest).encode()

    def _answer(self, request: Exchange) -> None:
        match = re.fullmatch(r"/v2/([^/]+/[^/]+)/(manifests|blobs)/([^/]+)", request.path)
        repository, kind, key = match.groups() if match else ("", "", "")
        if kind == "manifests" and (manifest := self.manifests.get(f"{repository}:{key}")):
            assert request.headers["Accept"] == MANIFEST
            request.reply(200, manifest, {"Content-Type": MANIFEST})
        elif kind == "blobs" and key in self.blobs and request.command == "HEAD":
            request.reply(200, self.blobs[key])
        elif kind == "blobs" and key in self.blobs:
            request.reply(307, b"", {"Location": f"{self.cdn.url}/{key}?signature=a%2Fb"})
        else:
            request.reply(404, b'{"errors":[{"code":"MANIFEST_UNKNOWN","message":"manifest unknown"}]}')

    def _send_blob(self, request: Exchange) -> None:
        key, _, query = request.path[1:].partition("?")
        assert query == "signature=a%2Fb"
        data = self.blobs[key]
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers["Range"] or "")
        start = int(wanted[1]) if wanted else 0
        body = data[start : int(wanted[2]) + 1 if wanted and wanted[2] else None]
        headers = {"Content-Length": str(len(body))}
        if wanted:
            headers["Content-Range"] = f"bytes {start}-{start + len(body) - 1}/{len(data)}"
        is_download = data.startswith(b"GGUF") and not (wanted and wanted[2])
        request.stream(
            206 if wanted else 200, [body[: self.cuts.pop(0)] if self.cuts and is_download else body], headers
        )

    def stop(self) -> None:
        self.api.stop()
        self.cdn.stop()
