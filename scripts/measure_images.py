"""Times the way from a 1024 x 768 picture to the first token, here and in llama-server, for docs/images.md.

    measure_images.py --ours ./inference-x --llama-cpp BIN_FOLDER -m model.gguf --mmproj mmproj.gguf

Each round sends a new picture to both, and then asks us a second question about it. The models are loaded before.
"""

import argparse
import asyncio
import base64
import io
import json
import shlex
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from measure_rounds import peer_server
from measure_server import Server, summary, tokens
from PIL import Image


def new_picture(seed: int) -> str:
    blotches = np.random.default_rng(seed).integers(0, 256, (96, 128, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(blotches).resize((1024, 768)).save(file, "JPEG", quality=90)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


async def timed(server: Server, path: str, body: dict[str, Any]) -> tuple[float, dict[str, Any]]:
    start = time.monotonic()
    reply = b"".join([line async for line in server.lines(path, body | {"max_tokens": 1, "temperature": 0})])
    return time.monotonic() - start, json.loads(reply)


def ask(server: Server, picture: str, question: str) -> tuple[float, int]:
    """The seconds, and the prompt's tokens."""
    content = [{"type": "image_url", "image_url": {"url": picture}}, {"type": "text", "text": question}]
    body = {"messages": [{"role": "user", "content": content}]}
    seconds, reply = asyncio.run(timed(server, "/v1/chat/completions", body))
    return seconds, reply["usage"]["prompt_tokens"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ours", type=Path, required=True)
    parser.add_argument("--llama-cpp", type=Path, required=True)
    parser.add_argument("-m", "--model", required=True)
    parser.add_argument("--mmproj", required=True)
    parser.add_argument("--flags", default="", help="for both, such as a chat template for random weights")
    parser.add_argument("--peer-flags", default="-fa on")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    common = ["-m", args.model, "--mmproj", args.mmproj, "-c", 4096, "-np", 1, *shlex.split(args.flags)]
    seconds: dict[str, list[float]] = defaultdict(list)
    with (
        peer_server([args.ours.resolve(), "--serve", *common]) as ours,
        peer_server([args.llama_cpp / "llama-server", *common, *shlex.split(args.peer_flags)]) as peer,
    ):
        servers, lengths = {"ours": ours, "llama.cpp": peer}, {}
        for turn in range(args.rounds):
            picture = new_picture(turn)
            for name, server in servers.items():
                first, lengths[name] = ask(server, picture, "What is this?")
                seconds[name].append(first)
            seconds["second question"].append(ask(ours, picture, "How many are there?")[0])
            print({name: round(values[-1], 3) for name, values in seconds.items()}, flush=True)
        for name, server in servers.items():
            text, _ = asyncio.run(timed(server, "/completion", {"prompt": tokens(lengths[name], 1)}))
            print(f"{name}: {lengths[name]} tokens in {summary(seconds[name])} s; as many of text take {text:.3g} s")
    print("sooner than llama.cpp:", summary(list(np.divide(seconds["llama.cpp"], seconds["ours"]))))
    print("the second question is sooner:", summary(list(np.divide(seconds["ours"], seconds["second question"]))))


if __name__ == "__main__":
    main()
