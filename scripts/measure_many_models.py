"""Measures a server of many models through the official Ollama client, for the figures in docs/many-models.md.

measure_many_models.py ./inference-x alternate A.gguf B.gguf C.gguf D.gguf --ram 2G
measure_many_models.py ./inference-x pause STREAMING.gguf LOADED.gguf
"""

import argparse
import contextlib
import itertools
import random
import re
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import ollama
from measure_server import summary

PROMPTS = ["Name three rivers.", "Why is the sky blue?", "Write a line about autumn.", "What is a prime number?"]


@dataclass
class Server:
    client: ollama.Client
    pid: int
    log: Path

    def answer(self, model: Path, prompt: str) -> str:
        return self.client.generate(model.name, prompt, options={"seed": 1, "num_predict": 16}).response or ""

    def peak_mebibytes(self) -> int:
        """Of resident memory, mapped files included."""
        return int(Path(f"/proc/{self.pid}/status").read_text().split("VmHWM:")[1].split()[0]) >> 10


@contextlib.contextmanager
def serving(binary: Path, models: list[Path], *flags: str) -> Iterator[Server]:
    command = [str(binary.resolve()), "serve", "--port", "0", *(f"--model={model}" for model in models), *flags]
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stderr=log) as process:
        try:
            while not (found := re.search(r"listening on (.*)\n", Path(log.name).read_text())):
                if process.poll() is not None:
                    raise RuntimeError(Path(log.name).read_text())
                time.sleep(0.05)
            yield Server(ollama.Client(found[1], trust_env=False), process.pid, Path(log.name))
        finally:
            process.terminate()


def alternate(args: argparse.Namespace) -> None:
    """Each client goes through the models in turn, and compares its texts with those of a server of that one alone."""
    alone: dict[tuple[Path, str], str] = {}
    for model in args.models:
        with serving(args.binary, [model]) as server:
            alone |= {(model, prompt): server.answer(model, prompt) for prompt in PROMPTS}
    end = time.monotonic() + 60 * args.minutes

    def client(number: int) -> list[tuple[str, float, int]]:
        rng = random.Random(number)
        results: list[tuple[str, float, int]] = []
        while (start := time.monotonic()) < end:
            model, prompt = args.models[(number + len(results)) % len(args.models)], rng.choice(PROMPTS)
            try:
                outcome = "same" if server.answer(model, prompt) == alone[model, prompt] else "different"
            except (ollama.ResponseError, OSError) as error:
                outcome = f"error: {error}"
            results.append((outcome, time.monotonic() - start, len(server.client.ps().models)))
        return results

    with serving(args.binary, args.models, "--ram", args.ram) as server, ThreadPoolExecutor(args.clients) as pool:
        outcomes, waits, loaded = zip(*itertools.chain(*pool.map(client, range(args.clients))), strict=True)
        print(f"answers: {dict(Counter(outcomes))}, in {summary(list(waits))} s; {len(set(alone.values()))} texts")
        print(f"{server.log.read_text().count('tokens of context')} loads, and at most {max(loaded)} models at once")
        print(f"peak resident memory: {server.peak_mebibytes()} MiB, with --ram {args.ram}")


def pause(args: argparse.Namespace) -> None:
    """The longest wait for a token of the first model, from when the second is asked for until it has loaded."""
    streaming, loading = args.models
    times: list[float] = []
    done = threading.Event()

    def stream() -> None:
        options = {"num_predict": -1, "ignore_eos": True}
        for _ in server.client.generate(streaming.name, "Count.", stream=True, options=options):
            times.append(time.monotonic())
            if done.is_set():
                return

    pauses, loads = [], []
    with serving(args.binary, args.models, "--no-speculate") as server, ThreadPoolExecutor(1) as pool:
        server.client.generate(streaming.name)
        streamed = pool.submit(stream)
        for _ in range(args.rounds):
            time.sleep(2)
            first, start = len(times) - 1, time.monotonic()
            server.client.generate(loading.name)
            loads.append(time.monotonic() - start)
            time.sleep(1)
            pauses.append(max(b - a for a, b in itertools.pairwise([*times[first:], time.monotonic()])))
            server.client.generate(loading.name, keep_alive=0)
        done.set()
        streamed.result()
    usual = summary([b - a for a, b in itertools.pairwise(times)])
    print(f"loading: {summary(loads)} s; longest pause: {summary(pauses)} s; between all tokens: {usual} s")


def main() -> None:
    measures = {measure.__name__: measure for measure in (alternate, pause)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--ram", default="2G")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    measures[args.measure](args)


if __name__ == "__main__":
    main()
