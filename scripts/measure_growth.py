"""Times the server on jobs of a usual size and of ten times that, for docs/speed.md.

    PYTHONPATH=tests/e2e measure_growth.py --ours ./inference-x [--template FILE]

The model is tiny and attends to a window, so that what is timed is all that surrounds the kernels.
"""

import argparse
import asyncio
import functools
import itertools
import random
import statistics
import string
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from measure_server import Server, serving

from tiny_gguf import Sizes, write_model

Body = dict[str, Any]
ROUNDS = 5
rng = random.Random(0)  # no two requests are alike, so no cache helps


def words(count: int) -> list[str]:
    return ["".join(rng.choices(string.ascii_lowercase, k=7)) for _ in range(count)]


def chat(*texts: str, **fields: Any) -> Body:
    roles = itertools.cycle(["user", "assistant"])
    return {"messages": [{"role": next(roles), "content": text} for text in texts], "max_tokens": 1} | fields


def schema(properties: int) -> Body:
    kinds = itertools.cycle([{"type": "string"}, {"type": "integer", "minimum": 0}, {"enum": ["a", "b"]}])
    names = words(properties)
    return {"type": "object", "properties": {name: next(kinds) for name in names}, "required": names[::2]}


def constrained(properties: int) -> Body:
    answer = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema(properties)}}
    return chat("Hi", response_format=answer, max_tokens=8)


def tools(count: int) -> Body:
    functions = [{"type": "function", "function": {"name": name, "parameters": schema(4)}} for name in words(count)]
    return chat("Hi", tools=functions, tool_choice="required")


REQUESTS: dict[str, tuple[int, Callable[[int], Body]]] = {
    "Tokens of a prompt": (4000, lambda size: chat(" ".join(words(size // 8)))),
    "Tokens of an answer": (1000, lambda size: chat(*words(1), max_tokens=size, ignore_eos=True, stream=True)),
    "Messages": (101, lambda size: chat(*words(size))),
    "Properties of a schema": (40, constrained),
    "Tools": (20, tools),
}


@functools.cache
def model(folder: Path, vocabulary: int) -> Path:
    path = folder / f"{vocabulary}.gguf"
    sizes = Sizes(layers=1, width=32, ffn=32, heads=1, kv_heads=1, vocabulary=vocabulary, context=1 << 17)
    return write_model(path, sizes=sizes, tensor_type="Q8_0", metadata={"llama.attention.sliding_window": 64})


async def seconds(server: Server, body: Body) -> float:
    start = time.monotonic()
    async for _ in server.lines("/v1/chat/completions", body):
        pass
    return time.monotonic() - start


def report(name: str, size: int, measure: Callable[[int], float]) -> None:
    rounds = [(measure(size), measure(10 * size)) for _ in range(ROUNDS)]
    usual, large = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"| {name} | {size:,} | {1000 * usual:.1f} | {1000 * large:.1f} | {large / usual:.1f} |", flush=True)


def time_requests(server: Server, name: str) -> None:
    size, body = REQUESTS[name]
    report(name, size, lambda count: asyncio.run(seconds(server, body(count))))


def time_start(args: argparse.Namespace, vocabulary: int) -> float:
    args.model = model(args.model.parent, vocabulary)
    start = time.monotonic()
    with serving(args) as server:
        asyncio.run(seconds(server, constrained(4)))
        return time.monotonic() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ours", type=Path, required=True)
    parser.add_argument("--template", help="a chat template's file; the default is plain ChatML")
    args = parser.parse_args()
    print("| What grows | Usual | ms | ms at ten times | Ratio |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        args.model = model(Path(folder), 288)
        with serving(
            args, "-c", "131072", *(["--chat-template-file", args.template] if args.template else [])
        ) as server:
            for name in REQUESTS:
                time_requests(server, name)
        report("Vocabulary, from the start to a constrained answer", 100_000, lambda size: time_start(args, size))


if __name__ == "__main__":
    main()
