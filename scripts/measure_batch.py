"""Measures batch runs, for docs/speed.md.

    measure_batch.py --ours ./inference-x -m model.gguf --llama-server PATH    # against it, with 8 slots
    measure_batch.py --ours ./inference-x -m tiny.gguf                         # time and memory as the rows grow

Our time includes loading the model, and llama-server's does not.
"""

import argparse
import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from measure_server import summary, tokens

ROWS, SLOTS, ANSWER = 300, 8, 8
BODIES = [
    {"prompt": tokens(300, 0) + tokens(30, 1 + row), "max_tokens": ANSWER, "ignore_eos": True} for row in range(ROWS)
]


def run_ours(args: argparse.Namespace, name: str, text: str, *flags: str) -> tuple[float, int, str]:
    """Seconds, peak MiB and the output."""
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, name), Path(folder, "out" + Path(name).suffix)
        source.write_text(text)
        start = time.monotonic()
        command = [args.ours.resolve(), "-m", args.model, "--batch", source, "-o", output, *flags]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            peak = 0
            # Not its rusage, which would count this script's memory from before the exec.
            while os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None:
                _, found, rest = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")
                peak = int(rest.split()[0]) if found else peak
                time.sleep(0.1)
        return time.monotonic() - start, peak >> 10, output.read_text()


def time_ours(args: argparse.Namespace) -> float:
    lines = [json.dumps({"custom_id": str(n), "url": "/v1/completions", "body": b}) for n, b in enumerate(BODIES)]
    seconds, _, output = run_ours(args, "in.jsonl", "\n".join(lines))
    check([json.loads(line)["response"]["body"] for line in output.split("\n")[:-1]])
    return seconds


def check(replies: list[Any]) -> None:
    if [reply["usage"]["completion_tokens"] for reply in replies] != [ANSWER] * ROWS:
        raise RuntimeError("some answers are missing or short")


def time_llama_server(args: argparse.Namespace, flags: list[str]) -> float:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def post(body: dict[str, Any]) -> Any:
        address, headers = f"http://127.0.0.1:{port}/v1/completions", {"Content-Type": "application/json"}
        with urllib.request.urlopen(urllib.request.Request(address, json.dumps(body).encode(), headers)) as reply:
            return json.load(reply)

    command = [args.llama_server, "-m", args.model, *f"--port {port} -np {SLOTS} -c {512 * SLOTS}".split(), *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                try:
                    post({"prompt": [10], "max_tokens": 1})
                    break
                except urllib.error.URLError:
                    time.sleep(0.5)
            start = time.monotonic()
            with ThreadPoolExecutor(2 * SLOTS) as pool:
                check(list(pool.map(post, BODIES)))
            return time.monotonic() - start
        finally:
            process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ours", type=Path, required=True)
    parser.add_argument("-m", "--model", type=Path, required=True)
    parser.add_argument("--llama-server", type=Path, help="it also gets any flags that are not known here")
    parser.add_argument("--rounds", type=int, default=5)
    args, flags = parser.parse_known_args()
    if args.llama_server:
        ratios = []
        for _ in range(args.rounds):
            ours, theirs = time_ours(args), time_llama_server(args, flags)
            ratios.append(theirs / ours)
            print(f"inference-x {ours:.1f} s, llama-server {theirs:.1f} s; ratio so far {summary(ratios)}", flush=True)
        return
    for rows in (10_000, 100_000):
        table = "id,text\n" + "".join(f"{n},The text of row {n}\n" for n in range(rows))
        seconds, peak, _ = run_ours(args, "in.csv", table, "--prompt-template", "Classify: {text}", "-n", "8")
        print(f"{rows} rows: {1000 * seconds / rows:.3f} ms a row, peak {peak} MiB")


if __name__ == "__main__":
    main()
