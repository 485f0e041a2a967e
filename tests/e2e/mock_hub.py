"""A Hugging Face hub with one repository, its CDN and a proxy, all on loopback."""

import contextlib
import hashlib
import json
import select
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

REPO = "acme/tiny"
# As CloudFront's, it is valid only byte for byte.
SIGNATURE = "?disposition=inline%3B+name*%3DUTF-8%27%27a%2Fb%26c%25&Signature=x~y__%2B,;"


class Exchange(BaseHTTPRequestHandler):
    server: "Server"

    def respond(self) -> None:
        self.server.requests.append(self)
        with contextlib.suppress(OSError):  # clients hang up on purpose
            self.server.answer(self)

    do_GET = do_HEAD = do_CONNECT = respond

    def reply(self, status: int, body: bytes = b"", headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in ({"Content-Length": str(len(body))} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


Answer = Callable[[Exchange], None]


class Server(ThreadingHTTPServer):
    def __init__(self, answer: Answer, tls: ssl.SSLContext | None = None):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.answer = answer
        self.requests: list[Exchange] = []
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()


def blob_hash(name: str, data: bytes) -> str:
    if is_large(name):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def is_large(name: str) -> bool:
    return name.endswith((".gguf", ".safetensors"))


@dataclass
class MockHub:
    files: dict[str, bytes] = field(default_factory=dict)
    commit: str = "a" * 40
    token: str | None = None  # if set, the repository is gated
    head: dict[str, str] = field(default_factory=dict)  # replaces headers that describe a large file
    faults: list[Answer] = field(default_factory=list)  # the CDN's next answers
    tls: ssl.SSLContext | None = None

    def __post_init__(self) -> None:
        self.hub, self.cdn = Server(self.answer_hub, self.tls), Server(self.answer_cdn, self.tls)

    def stop(self) -> None:
        self.hub.stop()
        self.cdn.stop()

    def answer_hub(self, request: Exchange) -> None:
        path = unquote(request.path.partition("?")[0])
        if path == f"/api/models/{REPO}/revision/main":
            listing = {"id": REPO, "sha": self.commit, "siblings": [{"rfilename": name} for name in self.files]}
            return request.reply(200, json.dumps(listing).encode())
        name = path.split("/", 5)[-1]
        if name not in self.files or not path.startswith((f"/{REPO}/resolve/", f"/api/resolve-cache/{self.commit}/")):
            return request.reply(404)
        if self.token and request.headers["Authorization"] != f"Bearer {self.token}":
            return request.reply(401, headers={"X-Error-Code": "GatedRepo"})
        data, commit = self.files[name], {"X-Repo-Commit": self.commit}
        etag = f'"{blob_hash(name, data)}"'
        if is_large(name):
            location = f"{self.cdn.url}/{quote(name)}{SIGNATURE}"
            linked = {"Location": location, "X-Linked-Etag": etag, "X-Linked-Size": str(len(data))}
            return request.reply(302, b"Found", commit | linked | self.head)
        if path.startswith(f"/{REPO}/"):
            return request.reply(307, headers={"Location": f"/api/resolve-cache/{self.commit}/file/{quote(name)}"})
        return request.reply(200, data, commit | {"ETag": f"W/{etag}"})

    def answer_cdn(self, request: Exchange) -> None:
        if not request.path.endswith(SIGNATURE):
            return request.reply(403)
        return (self.faults.pop(0) if self.faults else self.serve_file)(request)

    def serve_file(self, request: Exchange, most: int | None = None) -> None:
        """Honours Range, and breaks off after `most` bytes."""
        data = self.files[unquote(request.path.partition("?")[0][1:])]
        start = int(request.headers.get("Range", "bytes=0-")[6:-1])
        headers = {"Content-Length": str(len(data) - start), "ETag": '"not-the-hash"'}
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        request.reply(206 if start else 200, data[start:][:most], headers)

    def variables(self, home: object) -> dict[str, str | None]:
        """An environment that knows only this hub, and keeps every cache under `home`."""
        proxies = [f"{kind}_proxy" for kind in ("http", "https", "all", "no")]
        others = ["HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN", "HF_HUB_DOWNLOAD_TIMEOUT", "XDG_CACHE_HOME"]
        unset = dict.fromkeys([*proxies, *map(str.upper, proxies), *others])
        return unset | {"HF_ENDPOINT": self.hub.url, "HOME": str(home)}


@contextlib.contextmanager
def tunnelling_proxy() -> Iterator[Server]:
    def tunnel(request: Exchange) -> None:
        with socket.create_connection(("127.0.0.1", int(request.path.rpartition(":")[2]))) as far:
            request.reply(200)
            peers = {far: request.connection, request.connection: far}
            while data := (source := select.select(list(peers), [], [])[0][0]).recv(1 << 16):
                peers[source].sendall(data)

    proxy = Server(tunnel)
    try:
        yield proxy
    finally:
        proxy.stop()
