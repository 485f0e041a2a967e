"""A stand-in for the server: the real page files under the real policy, with answers that a test scripts."""

import contextlib
import json
import os
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import Queue
from typing import Any

PAGE = Path(__file__).resolve().parents[2] / "runtime" / "serve" / "page"
FOLDERS = [PAGE, Path(os.environ["PAGE_LIBRARIES"]) / "served"]  # make sets it
FILES = {f"page/{file.relative_to(folder)}": file for folder in FOLDERS for file in folder.rglob("*.*")}
PREFIX = "/behind/a/proxy/"  # Any address that is not relative gets a 404.
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; style-src-attr 'unsafe-inline'; font-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
    ".woff2": "font/woff2",
}
PARAMS = {"temperature": 0.800000011920929, "top_k": 40, "top_p": 0.95, "min_p": 0, "seed": 2**32 - 1, "max_tokens": -1}
PROPS = {"model_alias": "mock-model", "default_generation_settings": {"n_ctx": 8192, "params": PARAMS}}
TIMINGS = {
    "cache_n": 1200,
    "prompt_n": 30,
    "prompt_per_second": 310.0,
    "predicted_n": 57,
    "predicted_per_second": 42.53,
}


def event(data: dict[str, Any]) -> bytes:
    return f"data: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


def delta(**fields: str) -> bytes:
    return event({"choices": [{"delta": fields, "finish_reason": None}]})


def progress(processed: int, total: int, cache: int) -> bytes:
    counts = {"processed": processed, "total": total, "cache": cache}
    return event({"choices": [{"delta": {}, "finish_reason": None}], "prompt_progress": counts})


@dataclass
class Refusal:
    status: int
    body: dict[str, Any] | str


class Stream:
    """An answer that the test writes piece by piece."""

    def __init__(self) -> None:
        self.pieces: Queue[bytes | None] = Queue()
        self.client_left = threading.Event()

    def send(self, *pieces: bytes) -> "Stream":
        for piece in pieces:
            self.pieces.put(piece)
        return self

    def finish(self, reason: str = "stop") -> None:
        self.send(event({"choices": [{"delta": {}, "finish_reason": reason}], "timings": TIMINGS}))
        self.send(event({"choices": [], "usage": {"total_tokens": 1287}}), b"data: [DONE]\n\n").close()

    def close(self) -> None:
        self.pieces.put(None)


class MockServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}{PREFIX}"
        self.key = ""
        self.script: list[Stream | Refusal] = []
        self.requests: list[dict[str, Any]] = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stream(self) -> Stream:
        self.script.append(stream := Stream())
        return stream

    def answer(self, text: str) -> None:
        self.stream().send(delta(content=text)).finish()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    server: MockServer

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def start(self, status: int, content_type: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{content_type}; charset=utf-8")
        self.send_header("Content-Security-Policy", POLICY)
        self.end_headers()

    def reply(self, status: int, body: dict[str, Any] | str) -> None:
        self.start(status, "text/html" if isinstance(body, str) else "application/json")
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def admit(self, endpoint: str) -> bool:
        if self.path != PREFIX + endpoint:
            self.reply(404, "Not found")
        elif self.server.key and self.headers["Authorization"] != f"Bearer {self.server.key}":
            self.reply(401, {"error": {"message": "Invalid API key"}})
        else:
            return True
        return False

    def do_GET(self) -> None:
        if file := FILES.get(self.path.removeprefix(PREFIX) or "page/index.html"):
            self.start(200, TYPES[file.suffix])
            self.wfile.write(file.read_bytes())
        elif self.path.endswith("v1/models"):
            if self.admit("v1/models"):
                self.reply(200, {"data": [{"id": PROPS["model_alias"], "status": {"value": "loaded"}}]})
        elif self.admit("props"):
            self.reply(200, PROPS)

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.admit("v1/chat/completions"):
            return
        self.server.requests.append(request)
        answer = self.server.script.pop(0)
        if isinstance(answer, Refusal):
            self.reply(answer.status, answer.body)
            return
        self.start(200, "text/event-stream")
        threading.Thread(target=self.watch_client, args=(answer,), daemon=True).start()
        with contextlib.suppress(ConnectionError):
            for piece in iter(answer.pieces.get, None):
                self.wfile.write(piece)

    def watch_client(self, answer: Stream) -> None:
        with contextlib.suppress(OSError):
            self.connection.recv(1)
        answer.client_left.set()
        answer.close()
