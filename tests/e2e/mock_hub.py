"""A Hugging Face hub with one repository, and its CDN, on loopback. It redirects and refuses as the real one does.

As a script, it passes on the files of a real repository while a command runs with HF_ENDPOINT set to it:

    python3 tests/e2e/mock_hub.py HuggingFaceTB/SmolLM2-360M-Instruct make chat
"""

import hashlib
import json
import os
import re
import ssl
import subprocess
import sys
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote

from hub_probe import ENDPOINT
from loopback import Answer, Exchange, Request, Server

REPO = "acme/tiny"
# As CloudFront's, it is valid only byte for byte.
SIGNATURE = "&disposition=inline%3B+name*%3DUTF-8%27%27a%2Fb%26c%25%2f&Signature=x~y__%2B,;"
SIGNATURE_SECONDS = 3600
OTHER_HOST = "localhost" if sys.platform == "darwin" else "127.0.0.2"  # macOS has one loopback address


def is_large(name: str) -> bool:
    return name.endswith((".gguf", ".safetensors"))


def blob_hash(name: str, data: bytes) -> str:
    if is_large(name):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def refuse(request: Exchange, status: int, message: str, headers: dict[str, str] | None = None) -> None:
    request.reply(status, message.encode(), {"X-Error-Message": message} | (headers or {}))


def asks_for_a_header(request: Exchange | Request) -> bool:
    """Only then has a range an end."""
    return request.headers.get("Range", "-")[-1] != "-"


@dataclass
class MockHub:
    files: dict[str, bytes] = field(default_factory=dict)
    commit: str = "a" * 40
    repo: str = REPO
    token: str | None = None  # if set, the repository is gated
    head: dict[str, str] = field(default_factory=dict)  # replaces headers that describe a large file
    faults: list[Answer] = field(default_factory=list)  # the CDN's next answers, unless a header is asked for
    tls: ssl.SSLContext | None = None
    clock: int = 0  # in seconds. Only a test moves it

    def __post_init__(self) -> None:
        self.hub = Server(self.answer_hub, self.tls)
        self.cdn = Server(self.answer_cdn, self.tls, OTHER_HOST)

    def stop(self) -> None:
        self.hub.stop()
        self.cdn.stop()

    @property
    def downloads(self) -> list[Request]:
        """The CDN's requests for weights."""
        return [request for request in self.cdn.requests if not asks_for_a_header(request)]

    def names(self) -> list[str]:
        return list(self.files)

    def entry(self, name: str) -> dict[str, Any]:
        """The file, as the hub's tree lists it."""
        data = self.files[name]
        entry = {"type": "file", "path": name, "size": len(data), "oid": blob_hash(name, data)[:40]}
        lfs = {"oid": blob_hash(name, data), "size": len(data), "pointerSize": 130}
        return entry | {"lfs": lfs} if is_large(name) else entry

    def content(self, name: str, start: int, stop: int) -> Iterator[bytes]:
        yield self.files[name][start:stop]

    def answer_hub(self, request: Exchange) -> None:
        path = unquote(request.path.partition("?")[0])
        if path == f"/api/models/{self.repo}/revision/main":
            siblings = [{"rfilename": name} for name in self.names()]
            return request.reply(200, json.dumps({"id": self.repo, "sha": self.commit, "siblings": siblings}).encode())
        if path == f"/api/models/{self.repo}/tree/{self.commit}":
            return request.reply(200, json.dumps([self.entry(name) for name in self.names()]).encode())
        match = re.fullmatch(f"/(?:{self.repo}/resolve|(api/resolve-cache)/models/{self.repo})/([^/]+)/(.+)", path)
        if match:
            return self.answer_for_file(request, match[2], match[3], is_cached=bool(match[1]))
        # Without a token, a repository that does not exist looks like a private one.
        if request.headers["Authorization"]:
            return refuse(request, 404, "Repository not found", {"X-Error-Code": "RepoNotFound"})
        return refuse(request, 401, "Invalid username or password.")

    def answer_for_file(self, request: Exchange, revision: str, name: str, is_cached: bool) -> None:
        if self.token and request.headers["Authorization"] != f"Bearer {self.token}":
            status = 403 if request.headers["Authorization"] else 401
            return refuse(request, status, f"Access to model {self.repo} is restricted.", {"X-Error-Code": "GatedRepo"})
        if revision not in ("main", self.commit):
            return refuse(request, 404, f"Invalid rev id: {revision}", {"X-Error-Code": "RevisionNotFound"})
        headers = {"X-Repo-Commit": self.commit, "RateLimit": '"resolvers";r=2999;t=257'}
        if name not in self.names():
            return refuse(request, 404, "Entry not found", headers | {"X-Error-Code": "EntryNotFound"})
        entry = self.entry(name)
        etag = f'"{entry.get("lfs", entry)["oid"]}"'
        if "lfs" in entry:
            location = f"{self.cdn.url}/{quote(name)}?Expires={self.clock + SIGNATURE_SECONDS}{SIGNATURE}"
            headers |= {"Location": location, "X-Linked-Etag": etag, "X-Linked-Size": str(entry["size"])}
            return request.reply(302, f"Found. Redirecting to {location}".encode(), headers | self.head)
        if is_cached:
            return self.send_file(request, name, headers | {"ETag": etag})
        query = f"{quote(unquote(request.path), safe='')}=&etag={quote(etag)}"
        location = f"/api/resolve-cache/models/{self.repo}/{self.commit}/{quote(name, safe='')}?{query}"
        headers |= {"Location": location, "X-Linked-Etag": etag}
        return request.reply(307, f"Temporary Redirect. Redirecting to {location}".encode(), headers)

    def answer_cdn(self, request: Exchange) -> None:
        signed = re.search(rf"\?Expires=(\d+){re.escape(SIGNATURE)}$", request.path)
        if not signed or int(signed[1]) <= self.clock:
            return request.reply(403, b"<Error><Code>AccessDenied</Code></Error>")
        if self.faults and not asks_for_a_header(request):
            return self.faults.pop(0)(request)
        return self.serve_file(request)

    def serve_file(self, request: Exchange, most: int | None = None) -> None:
        """The CDN's usual answer. It breaks off after `most` bytes."""
        name = unquote(request.path.partition("?")[0][1:])
        self.send_file(request, name, {"ETag": f'"{"0" * 64}"'}, most)  # which is not the file's hash

    def send_file(self, request: Exchange, name: str, headers: dict[str, str], most: int | None = None) -> None:
        size = self.entry(name)["size"]
        status, start, stop = 200, 0, size
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", "")):
            status, start, stop = 206, int(wanted[1]), min(int(wanted[2] or size) + 1, size)
            if start >= size:
                return request.reply(416, headers={"Content-Range": f"bytes */{size}"})
            headers = headers | {"Content-Range": f"bytes {start}-{stop - 1}/{size}"}
        pieces = self.content(name, start, stop if most is None else min(stop, start + most))
        return request.stream(status, pieces, headers | {"Content-Length": str(stop - start), "Accept-Ranges": "bytes"})

    def variables(self, home: object) -> dict[str, str | None]:
        """An environment that knows only this hub, and keeps every cache under `home`."""
        proxies = [f"{kind}_proxy" for kind in ("http", "https", "all", "no")]
        others = [name for name in os.environ if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_", "XDG_CACHE_HOME"))]
        unset = dict.fromkeys([*proxies, *map(str.upper, proxies), *others])
        return unset | {"HF_ENDPOINT": self.hub.url, "HOME": str(home), "USERPROFILE": str(home)}


class RelayingHub(MockHub):
    """Takes a repository's files from another hub, which may be a mirror that never redirects."""

    def __init__(self, repo: str, upstream: str = ENDPOINT):
        self.upstream = upstream
        with urllib.request.urlopen(f"{upstream}/api/models/{repo}/revision/main") as response:
            commit = json.load(response)["sha"]
        with urllib.request.urlopen(f"{upstream}/api/models/{repo}/tree/{commit}?recursive=true") as response:
            self.tree = {entry["path"]: entry for entry in json.load(response) if entry["type"] == "file"}
        super().__init__(commit=commit, repo=repo)

    def names(self) -> list[str]:
        return list(self.tree)

    def entry(self, name: str) -> dict[str, Any]:
        return dict(self.tree[name])

    def content(self, name: str, start: int, stop: int) -> Iterator[bytes]:
        address = f"{self.upstream}/{self.repo}/resolve/{self.commit}/{quote(name)}"
        request = urllib.request.Request(address, headers={"Range": f"bytes={start}-{stop - 1}"})
        with urllib.request.urlopen(request) as response:
            if response.status == 200:
                response.read(start)
            while piece := response.read(min(stop - start, 1 << 20)):
                start += len(piece)
                yield piece


def main(repo: str, command: list[str]) -> int:
    relay = RelayingHub(repo)
    status = subprocess.run(command, env=os.environ | {"HF_ENDPOINT": relay.hub.url}, check=False).returncode
    small = sum(request.path.startswith("/api/resolve-cache/") for request in relay.hub.requests)
    print(f"The hub served {small} requests after a 307, and {len(relay.cdn.requests)} after a 302", file=sys.stderr)
    relay.stop()
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]) if len(sys.argv) > 2 else __doc__)
