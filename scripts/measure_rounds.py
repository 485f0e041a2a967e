"""Times steps that verify draft tokens, and whole rounds of drafting and verifying, for docs/speculation.md.

    measure_rounds.py --ours ./inference-x -m model.gguf steps [--isa avx2]
    measure_rounds.py --ours ./inference-x -m model.gguf rounds [--head HEAD] --llama-cpp BIN_FOLDER --ik BIN_FOLDER
    measure_rounds.py --ours ./inference-x -m model.gguf prefill

Random weights serve: a round takes as long whether its draft tokens are accepted or not.
"""

import argparse
import asyncio
import contextlib
import json
import socket
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from measure_server import Server, summary, tokens

DRAFTS, DEPTH = 3, 128
# Each peer's settings. The first round tries them all, and the later ones keep each peer's fastest.
LLAMA_CPP = ["--spec-type", "draft-mtp", "--spec-draft-n-max", DRAFTS, "--spec-draft-p-min", 0]
IK = ["--spec-type", f"mtp:n_max={DRAFTS},p_min=0"]
SETTINGS: dict[str, list[list[Any]]] = {
    "llama_cpp": [[*LLAMA_CPP, "-fa", "on"], [*LLAMA_CPP, "-fa", "off"]],
    "ik": [IK, [*IK, "-rtr"], [*IK, "-rtr", "-mtprot", "iq4_ks"]],
}


def bench(args: argparse.Namespace, *flags: object) -> list[dict[str, Any]]:
    command = [args.ours.resolve(), "bench", "-m", args.model, "--isa", args.isa, "-r", 1, "-o", "json", *flags]
    if args.head and "--draft" in flags:
        command += ["-md", args.head]
    rows: list[dict[str, Any]] = json.loads(
        subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout
    )
    return rows


def steps(args: argparse.Namespace) -> None:
    """Against the roofline: the longer of a plain step, and the step's multiply-adds at the rate of prefill."""
    seen: dict[int, list[tuple[float, float]]] = defaultdict(list)
    for _ in range(args.rounds):
        rows = bench(args, "-p", 256, "-n", 16, "--draft", "0,1,3,7", "-d", "0,0,0")
        for prefill, *decodes in (rows[at : at + 5] for at in range(0, len(rows), 5)):
            plain = decodes[0]
            token_ms = 1000 * plain["gmacs_per_s"] / plain["avg_ts"] / prefill["gmacs_per_s"]
            for row in decodes:
                size = 1 + row["n_draft"]
                seen[size].append((row["ms_per_step"], max(plain["ms_per_step"], size * token_ms)))
    for size, pairs in seen.items():
        times, ratios = [ms for ms, _ in pairs], [ms / roofline for ms, roofline in pairs]
        print(f"{size} tokens: {statistics.median(times):.1f} ms, {summary(ratios)} of the roofline")


def prefill(args: argparse.Namespace) -> None:
    ratios = []
    for _ in range(args.rounds):
        without, with_head = (bench(args, "-p", "256,256", "-n", 0, *flags) for flags in ([], ["--draft", DRAFTS]))
        ratios.append(max(row["avg_ts"] for row in with_head) / max(row["avg_ts"] for row in without))
    print(f"Prefill with the head runs at {summary(ratios)} of its rate without")


@contextlib.contextmanager
def peer_server(command: list[object]) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    arguments = list(map(str, [*command, "--host", "127.0.0.1", "--port", port]))
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            server = Server(port, process.pid)
            while process.poll() is None:
                with contextlib.suppress(OSError, RuntimeError, EOFError, LookupError):
                    asyncio.run(complete(server, 1))
                    break
                time.sleep(0.5)
            yield server
        finally:
            process.kill()


async def complete(server: Server, count: int) -> tuple[list[float], dict[str, Any]]:
    """When each event of the stream came, and its timings."""
    body = {"prompt": tokens(DEPTH, 0), "n_predict": count, "ignore_eos": True, "temperature": 1, "stream": True}
    events = [
        (time.monotonic(), line) async for line in server.lines("/completion", body) if line.startswith(b"data: {")
    ]
    return [at for at, _ in events], json.loads(events[-1][1].removeprefix(b"data: "))["timings"]


def peer_round_ms(args: argparse.Namespace, name: str, setting: list[Any]) -> float:
    """The best of three runs of four rounds, as ours is. A random head's drafts fail, so each round gives one token."""
    head = args.peers_head or args.head
    command = [getattr(args, name) / "llama-server", "-m", args.model, "-t", args.threads, "-c", 1024, "-np", 1]
    with peer_server([*command, *setting, *(["-md", head] if head else [])]) as server:
        times, timings = asyncio.run(complete(server, 18))
    if timings.get("draft_n", 0) < 13 * DRAFTS or timings["draft_n_accepted"] > 0:
        raise RuntimeError(f"its rounds are not all alike: {timings}")
    best = min(times[first + 4] - times[first] for first in (1, 5, 9)) / 4 * 1000
    print(name, *setting, f"{best:.0f} ms", file=sys.stderr)
    return best


def rounds(args: argparse.Namespace) -> None:
    settings = {name: list(each) for name, each in SETTINGS.items() if getattr(args, name)}
    seen: dict[str, list[float]] = defaultdict(list)
    for _ in range(args.rounds):
        peers: dict[str, float] = {}
        for name in settings:
            times = []
            for setting in settings[name]:
                try:
                    times.append((peer_round_ms(args, name, setting), setting))
                except (OSError, RuntimeError, EOFError) as error:
                    print(name, *setting, "cannot run it:", error, file=sys.stderr)
            settings[name] = [min(times, key=lambda each: each[0])[1]] if times else []
            peers |= {name: min(ms for ms, _ in times)} if times else {}
        rows = bench(
            args, "-t", args.threads, "-p", 0, "-n", 16, "--draft", f"0,{DRAFTS}", "-d", f"{DEPTH}," * 2 + str(DEPTH)
        )
        plain, whole = ([row["ms_per_step"] for row in rows[first::2]] for first in (0, 1))
        for name, ms in {"our plain step": min(plain), "our round": min(whole), **peers}.items():
            seen[f"{name}, ms"].append(ms)
        seen["our round, in plain steps"] += [each / one for each, one in zip(whole, plain, strict=True)]
        if peers:
            seen["our round, over the best peer's"].append(min(whole) / min(peers.values()))
    for name, values in seen.items():
        print(f"{name}: {summary(values)}")


def main() -> None:
    measurements = {"steps": steps, "rounds": rounds, "prefill": prefill}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ours", type=Path, required=True)
    parser.add_argument("-m", "--model", type=Path, required=True)
    parser.add_argument("--head", type=Path, help="if it is not in the model's file")
    parser.add_argument("--llama-cpp", type=Path, help="the folder of its llama-server")
    parser.add_argument(
        "--peers-head", type=Path, help="in place of --head, since they open no assistant with our clusters"
    )
    parser.add_argument("--ik", type=Path, help="the folder of ik_llama.cpp's llama-server")
    parser.add_argument("--isa", default="auto")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("measurement", choices=measurements)
    args = parser.parse_args()
    measurements[args.measurement](args)


if __name__ == "__main__":
    main()
