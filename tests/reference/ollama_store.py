"""The real Ollama, serving a store of its own on loopback."""

import json
import os
import socket
import subprocess
from pathlib import Path

import httpx

from served import wait_until


class Ollama:
    def __init__(self, program: str, home: Path):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            host = f"127.0.0.1:{probe.getsockname()[1]}"
        self.url = f"http://{host}"
        self.models = home / "models"
        self.program = program
        self._home = home
        self._environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "OLLAMA_HOST": host,
            "OLLAMA_MODELS": str(self.models),
            "OLLAMA_NO_CLOUD": "1",
        }
        with (home / "server.log").open("w") as log:
            self._server = subprocess.Popen([program, "serve"], env=self._environment, stdout=log, stderr=log)
        wait_until(self._is_up)

    def _is_up(self) -> bool:
        assert self._server.poll() is None, (self._home / "server.log").read_text()
        try:
            return bool(httpx.get(self.url, trust_env=False).is_success)
        except httpx.TransportError:
            return False

    def create(self, name: str, modelfile: str) -> Path:
        """Runs `ollama create`, and gives the model's GGUF file. FROM may name a folder of safetensors."""
        path = self._home / "Modelfile"
        path.write_text(modelfile)
        command = [self.program, "create", name, "--file", str(path)]
        result = subprocess.run(command, env=self._environment, capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stderr[-2000:]
        manifest = json.loads(next(self.models.glob(f"manifests/*/library/{name}/latest")).read_text())
        digest: str = next(layer["digest"] for layer in manifest["layers"] if layer["mediaType"].endswith(".model"))
        return self.models / "blobs" / digest.replace(":", "-")

    def stop(self) -> None:
        self._server.terminate()
        self._server.wait()
