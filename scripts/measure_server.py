"""Measures the server over loopback, for the figures in docs/speed.md.

    measure_server.py --ours ./inference-x -m model.gguf streams pauses prefix schema
    measure_server.py --ours ./inference-x -m model.gguf soak --minutes 20

The client speaks HTTP/1.0 by hand, so that it takes little of the CPU that it measures.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import random
import re
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SCHEMA = {
    "type": "object",
    "properties": {
        "items": {
            "type": "array",
            "minItems": 50,
            "items": {
                "type": "object",
                "properties": {"name": {"type": "string", "maxLength": 40}, "price": {"type": "number", "minimum": 0}},
                "required": ["name", "price"],
            },
        }
    },
    "required": ["items"],
}


def tokens(count: int, seed: int) -> list[int]:
    rng = random.Random(seed)
    return [rng.randrange(10, 250) for _ in range(count)]


def summary(values: list[float]) -> str:
    return f"{statistics.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


@dataclass
class Server:
    port: int
    pid: int

    async def lines(self, path: str, body: dict[str, Any] | None = None) -> AsyncGenerator[bytes, None]:
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port, limit=1 << 24)
        with contextlib.closing(writer):
            text = json.dumps(body) if body else ""
            writer.write(
                f"{'POST' if body else 'GET'} {path} HTTP/1.0\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()
            )
            head = await reader.readuntil(b"\r\n\r\n")
            if b" 200 " not in head[:13]:
                raise RuntimeError(head + await reader.read())
            async for line in reader:
                if b'"error":{' in line:
                    raise RuntimeError(line)
                yield line

    async def complete(
        self, prompt: list[int], count: int, times: list[float] | None = None, **fields: Any
    ) -> list[float]:
        """When each token came, after the time of asking."""
        times = [] if times is None else times
        times.append(time.monotonic())
        body = {"prompt": prompt, "n_predict": count, "ignore_eos": True, "stream": True} | fields
        async for line in self.lines("/completion", body):
            if found := re.search(rb'"tokens_predicted":(\d+)', line):
                times += [time.monotonic()] * (int(found[1]) + 1 - len(times))
        return times

    async def metrics(self) -> dict[str, float]:
        rows = [line.decode().split() async for line in self.lines("/metrics") if not line.startswith(b"#")]
        return {name.removeprefix("inference_x_"): float(value) for name, value in rows}

    def mebibytes(self) -> int:
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20


@contextlib.contextmanager
def serving(args: argparse.Namespace, *flags: str) -> Iterator[Server]:
    command = [args.ours.resolve(), "-m", args.model, "--serve", "--port", "0", *flags]
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stderr=log) as process:
        try:
            while not (found := re.search(r"listening on .*:(\d+)\n", Path(log.name).read_text())):
                if process.poll() is not None:
                    raise RuntimeError(Path(log.name).read_text())
                time.sleep(0.05)
            yield Server(int(found[1]), process.pid)
        finally:
            process.terminate()


async def streams(args: argparse.Namespace) -> None:
    """Each side's best of four runs in one process, in turns. The clock runs while all the streams do."""
    for count in (8, 32):
        shares, rates = [], []
        for _ in range(args.rounds):
            flags = f"-p 0 -n 24,24,24,24 -d 128 -np {count} -r 1 -o json".split()
            rows = subprocess.run(
                [args.ours.resolve(), "bench", "-m", args.model, *flags], capture_output=True, check=True
            )
            with serving(args, "--no-speculate") as server:
                best = 0.0
                for _ in range(4):
                    await asyncio.gather(*(server.complete(tokens(128, i), 0) for i in range(count)))
                    runs = await asyncio.gather(*(server.complete(tokens(128, i), 26) for i in range(count)))
                    start, end = max(run[1] for run in runs), max(run[-1] for run in runs)
                    best = max(best, sum(at > start for run in runs for at in run) / (end - start))
            rates.append(best)
            shares.append(best / max(row["avg_ts"] for row in json.loads(rows.stdout)))
        print(f"{count} streams: {summary(rates)} tokens/s, {summary(shares)} of bench's rate")


async def pauses(args: argparse.Namespace) -> None:
    with serving(args, "--no-speculate") as server:
        runs: list[list[float]] = [[] for _ in range(4)]
        others = [asyncio.create_task(server.complete(tokens(30, i), -1, run)) for i, run in enumerate(runs)]
        await asyncio.sleep(2)
        long, waits = asyncio.create_task(server.complete(tokens(8000, 9), 1)), list[float]()
        while not (await asyncio.wait([long], timeout=2))[0]:
            asked, first = await server.complete(tokens(40, 10 + len(waits)), 1)
            waits.append(first - asked)
        for task in others:
            task.cancel()
        gaps = [b - a for run in runs for a, b in itertools.pairwise(run[1:])]
        print(f"beside 8000 tokens: longest pause {max(gaps):.2f} s; {len(waits)} questions waited {summary(waits)} s")


async def prefix(args: argparse.Namespace) -> None:
    async def first_token(server: Server, question: int) -> float:
        asked, first = await server.complete(tokens(8000, 0) + tokens(20, question), 1)
        return first - asked

    with tempfile.TemporaryDirectory() as folder:
        flags = ["--disk-cache", "8G", "--disk-cache-dir", folder]
        with serving(args, *flags) as server:
            cold = await first_token(server, 1)
            waits = {"in memory": [await first_token(server, 2 + i) for i in range(args.rounds)]}
        for name, i in itertools.product(
            ["after a restart", "after a restart, not in the page cache"], range(args.rounds)
        ):
            os.sync()
            for path in Path(folder).glob("*/*") if "not" in name else []:
                with path.open() as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            with serving(args, *flags) as server:
                waits.setdefault(name, []).append(await first_token(server, 100 + i))
    for name, seconds in waits.items():
        gains = [cold / wait for wait in seconds]
        print(f"8000 tokens {name}: {summary(seconds)} s, {summary(gains)} times sooner than {cold:.1f} s")


async def schema(args: argparse.Namespace) -> None:
    with serving(args, "--no-speculate") as server:
        shares = []
        for seed in range(4 * args.rounds):
            free = await server.complete([20], 64, seed=seed)
            bound = await server.complete([20], 64, seed=seed, json_schema=SCHEMA)
            shares.append((free[-1] - free[0]) / len(free) / ((bound[-1] - bound[0]) / len(bound)))
        print(f"under a schema: {summary(shares)} of the free rate")


async def soak(args: argparse.Namespace) -> None:
    outcomes: Counter[str] = Counter()
    end = time.monotonic() + 60 * args.minutes

    async def request(server: Server, rng: random.Random) -> None:
        text = f"Topic {rng.randrange(20)}. " * rng.choice([1, 10, 150]) + f"Question {rng.random()}"
        path = rng.choice(["/v1/chat/completions", "/v1/messages", "/v1/responses"])
        body = {"input" if "resp" in path else "messages": [{"role": "user", "content": text}]}
        fields = {"max_tokens": rng.randrange(1, 400), "stream": rng.random() < 0.8}
        extras: list[dict[str, Any]] = [{}, {"json_schema": SCHEMA}, {"stop": ["e"]}, {"ignore_eos": True}]
        async with contextlib.aclosing(server.lines(path, body | fields | rng.choice(extras))) as lines:
            async for _ in lines:
                pass

    async def client(server: Server, rng: random.Random) -> None:
        while time.monotonic() < end:
            try:
                await asyncio.wait_for(request(server, rng), rng.expovariate(1 / 3))
                outcomes["finished"] += 1
            except TimeoutError:
                outcomes["dropped"] += 1
            except (OSError, EOFError, RuntimeError) as error:
                outcomes[f"error: {error}"] += 1

    with tempfile.TemporaryDirectory() as folder:
        flags = ["-c", "4096", "--ram", args.ram, "--disk-cache", "32M", "--disk-cache-dir", folder]
        with serving(args, *flags) as server:
            clients = asyncio.gather(*(client(server, random.Random(i)) for i in range(64)))
            memory = []
            while not (await asyncio.wait([clients], timeout=6 * args.minutes))[0]:
                memory.append(server.mebibytes())
            await asyncio.sleep(2)
            print(f"soak: {dict(outcomes)}\nMiB resident, each tenth of the time: {memory}\n{await server.metrics()}")


def main() -> None:
    measures = {measure.__name__: measure for measure in (streams, pauses, prefix, schema, soak)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ours", type=Path, required=True)
    parser.add_argument("-m", "--model", required=True)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--minutes", type=float, default=20, help="of the soak")
    parser.add_argument("--ram", default="64M", help="of the soak's server: little, so that answers are preempted")
    parser.add_argument("measures", nargs="+", choices=measures)
    args = parser.parse_args()
    for name in args.measures:
        asyncio.run(measures[name](args))


if __name__ == "__main__":
    main()
