"""A running server, for tests."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import httpx
from prometheus_client.parser import text_string_to_metric_families

from environment import IS_UNDER_WINE, inherited_variables

ROOT = Path(__file__).resolve().parents[2]
BINARY = ROOT / os.environ.get("IX_BINARY", "inference-x")
if sys.platform == "win32":
    STOP_SIGNAL = signal.CTRL_BREAK_EVENT
else:
    STOP_SIGNAL = signal.SIGINT if IS_UNDER_WINE else signal.SIGTERM  # Wine passes on only Ctrl-C


def wait_until(condition: Callable[[], object], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def own_home(folder: Path) -> dict[str, str]:
    """The variables with which the program sees no models but those in this folder."""
    return {"HOME": str(folder), "XDG_CACHE_HOME": str(folder / ".cache"), "HF_HUB_CACHE": str(folder / "hub")}


def events_of(response: httpx.Response) -> Iterator[Any]:
    for line in response.iter_lines():
        if line.startswith("data: ") and line != "data: [DONE]":
            yield json.loads(line[6:])


class Server:
    """It has one thread, unless the flags say otherwise. Without a model, it is `serve`."""

    def __init__(
        self,
        model: Path | None,
        *flags: object,
        env: dict[str, str] | None = None,
        program: Sequence[object] = (BINARY,),
    ) -> None:
        command = [*program, *(["-m", model, "--serve"] if model else ["serve"]), "--port", 0, "-t", 1, *flags]
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # or Ctrl-Break would reach the tests
            env=inherited_variables() | (env or {}),
        )
        self.log: list[str] = []
        self._reader = threading.Thread(target=self._read_log)
        self._reader.start()
        wait_until(lambda: "listening on" in "".join(self.log) or not self._reader.is_alive())
        address = re.search(r"listening on http://\S+:(\d+)", "".join(self.log))
        assert address, "".join(self.log)
        self.port = int(address[1])
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False, verify=False)

    def _read_log(self) -> None:
        assert self.process.stderr
        with self.process.stderr:
            for line in self.process.stderr:
                self.log.append(line)

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.http.close()
        self.process.send_signal(STOP_SIGNAL)
        try:
            self.process.wait(60)
        finally:
            self.process.kill()
        self._reader.join()
        assert self.process.returncode in (0, 130), "".join(self.log[-20:])

    def connect(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)

    def post(self, path: str, status: int = 200, **body: Any) -> Any:
        response = self.http.post(path, content=json.dumps(body))
        assert response.status_code == status, response.text
        return response.json()

    def chat(self, text: str, status: int = 200, **fields: Any) -> Any:
        return self.post("/v1/chat/completions", status, messages=[{"role": "user", "content": text}], **fields)

    def liking(self, *texts: str) -> dict[int, int]:
        """A logit_bias by which the model takes the first of these tokens that it may."""
        tokens = [self.post("/tokenize", content=text)["tokens"][-1] for text in texts]
        return {token: 50 * (len(tokens) - rank) for rank, token in enumerate(tokens)}

    def stream(self, path: str, **body: Any) -> list[Any]:
        with self.http.stream("POST", path, json=body | {"stream": True}) as response:
            assert response.headers["content-type"] == "text/event-stream", response.read()
            return list(events_of(response))

    def metric(self, name: str) -> float:
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        values = [s.value for family in families for s in family.samples if s.name == f"inference_x_{name}"]
        assert values, name
        return float(sum(values))

    def wait_until_idle(self) -> None:
        wait_until(lambda: not any(map(self.metric, ["answers_running", "answers_waiting", "kv_pages_in_use"])))
