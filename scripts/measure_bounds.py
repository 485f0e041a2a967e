"""Measures what a server's clients can cost it and each other, over loopback, for the figures in docs/speed.md.

measure_bounds.py --ours ./inference-x -m SmolLM2-135M-Instruct-Q8_0.gguf huge limited waiting grammar
"""

import argparse
import asyncio
import itertools
import json
import os
import random
import re
import resource
import string
import subprocess
from collections import Counter
from pathlib import Path
from typing import Any

from measure_server import Server, serving, summary, tokens

MIB = 1 << 20


def cpu_seconds(server: Server) -> float:
    fields = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mebibytes(server: Server) -> int:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[0]) >> 10


def words(count: int) -> list[str]:
    rng = random.Random(0)
    return ["".join(rng.choices(string.ascii_lowercase, k=rng.randrange(3, 10))) for _ in range(count)]


def chat(text: str) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": text}], "max_tokens": 1}


async def status_of(server: Server, path: str, body: dict[str, Any]) -> str:
    try:
        async for _ in server.lines(path, body):
            pass
    except RuntimeError as refusal:
        return re.findall(r"HTTP/1\.\d (\d+)|$", str(refusal))[0] or "error event"
    except (OSError, EOFError):
        return "closed"
    return "200"


async def huge(args: argparse.Namespace) -> None:
    texts = {"words": " ".join(words(MIB))[: 4 * MIB], "one word": "a" * 4 * MIB, "spaces": " " * 4 * MIB}
    for name, text in texts.items():
        with serving(args, "--ram", "256M") as server:
            await server.complete(tokens(20, 0), 1)
            before = cpu_seconds(server)
            statuses = await asyncio.gather(*(status_of(server, "/v1/chat/completions", chat(text)) for _ in range(24)))
            print(
                f"24 chats of 4 MiB of {name}: {dict(Counter(statuses))}, {cpu_seconds(server) - before:.2f} CPU "
                f"seconds, {peak_mebibytes(server)} MiB at most"
            )


async def limited(args: argparse.Namespace) -> None:
    text = " ".join(words(5 * MIB))
    properties = {word: {"type": "string", "maxLength": 99} for word in words(4000)}
    requests: list[tuple[str, dict[str, Any]]] = [
        ("/tokenize", {"content": text[:1_800_000], "with_pieces": True}),
        ("/tokenize", {"content": "a" * 4 * MIB}),
        ("/detokenize", {"tokens": [20] * MIB}),
        ("/v1/chat/completions", chat(text[: 31 * MIB])),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": "a"}] * 100_000}),
        ("/v1/chat/completions", chat("a") | {"json_schema": {"enum": words(200_000)}}),
        ("/v1/chat/completions", chat("a") | {"json_schema": {"type": "object", "properties": properties}}),
        ("/completion", {"prompt": "a", "n": 128, "n_probs": 20, "n_predict": 50, "ignore_eos": True}),
        ("/v1/completions", {"prompt": tokens(4000, 0), "echo": True, "logprobs": 20, "max_tokens": 1}),
    ]
    for flags in [["--ram", "256M"], []]:
        with serving(args, *flags) as server:
            resource.prlimit(server.pid, resource.RLIMIT_DATA, (300 * MIB, 300 * MIB))
            alone = [await status_of(server, *request) for request in requests]
            together = await asyncio.gather(*(status_of(server, *request) for request in 3 * requests))
            after = await status_of(server, "/v1/chat/completions", chat("Hi"))
            print(f"under 300 MiB with {flags}: alone {alone}, together {dict(Counter(together))}, then {after}")


async def waiting(args: argparse.Namespace) -> None:
    """The memory holds one context, which leaves no room for a second prompt's own tokens."""
    flags = ["-c", "6720"]
    described = subprocess.check_output(
        [args.ours.resolve(), "inspect", "-m", args.model, "--json", "--ram", "8G", *flags]
    )
    plan = json.loads(described)["plan"]
    ram = plan["weights_bytes"] + plan["workspace_bytes"] + plan["kv_bytes_at_full_context"]
    prefix = tokens(6000, 0)

    async def decode_seconds(server: Server, waiters: int) -> float:
        times: list[float] = []
        running = asyncio.create_task(server.complete(prefix + tokens(250, 1), 450, times))

        async def reach(count: int) -> float:
            while len(times) <= count:
                await asyncio.sleep(0.005)
            return cpu_seconds(server)

        await reach(1)
        # As 200 requests, their bodies would outgrow the request budget of so small a server.
        prompts = [prefix + tokens(600, 2 + i) for i in range(waiters // 25)]
        others = [asyncio.create_task(server.complete(prompt, 1, n=25)) for prompt in prompts]
        start = await reach(200)
        assert (await server.metrics())["answers_waiting"] == waiters
        seconds = await reach(400) - start
        for task in [*others, running]:
            task.cancel()
        await asyncio.sleep(2)
        return seconds

    with serving(args, "--no-speculate", "--ram", f"{ram // 1024 + 1}K", *flags) as server:
        ratios = [await decode_seconds(server, 200) / await decode_seconds(server, 0) for _ in range(args.rounds)]
    print(f"with 200 waiting: {summary(ratios)} times the CPU time of an answer alone")


async def grammar(args: argparse.Namespace) -> None:
    async def longest_pause(server: Server, **fields: Any) -> float:
        times: list[float] = []
        stream = asyncio.create_task(server.complete(tokens(30, 0), -1, times))
        await asyncio.sleep(1)
        await server.complete(tokens(30, 1), 24, n=48, **fields)
        stream.cancel()
        return max(b - a for a, b in itertools.pairwise(times[1:]))

    ratios = []
    for i in range(args.rounds):
        choices = " | ".join(f'"{word}"' for word in words(10_000 + i))
        with serving(args, "--no-speculate") as server:
            free = await longest_pause(server)
        with serving(args, "--no-speculate") as server:
            ratios.append(await longest_pause(server, grammar=f'root ::= (word " ")+\nword ::= {choices}') / free)
    print(f"beside 48 choices of a 10,000-word grammar: {summary(ratios)} times the longest pause beside 48 free ones")


def main() -> None:
    measures = {measure.__name__: measure for measure in (huge, limited, waiting, grammar)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ours", type=Path, required=True)
    parser.add_argument("-m", "--model", required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("measures", nargs="+", choices=measures)
    args = parser.parse_args()
    for name in args.measures:
        asyncio.run(measures[name](args))


if __name__ == "__main__":
    main()
