"""Times /v1/embeddings against sentence-transformers, in turns, and compares their vectors.

    measure_embeddings.py ./inference-x MODEL.gguf FOLDER_OR_REPO TEXT_FILE

Ours goes through HTTP and base64, as a client would. Theirs runs in this process, at the best of several batch sizes.
"""

import argparse
import base64
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import sentence_transformers
import torch


def timed(embed: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    start = time.perf_counter()
    vectors = embed()
    return len(vectors) / (time.perf_counter() - start), vectors


def served(url: str, sentences: list[str]) -> np.ndarray:
    body = {"input": sentences, "encoding_format": "base64"}
    reply = httpx.post(f"{url}/v1/embeddings", json=body, timeout=600, trust_env=False, verify=False).json()
    return np.array([np.frombuffer(base64.b64decode(row["embedding"]), "<f4") for row in reply["data"]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("binary", "model", "theirs", "text"):
        parser.add_argument(name)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--sentences", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    sentences = " ".join(Path(args.text).read_text().split()).split(" . ")[: args.sentences]
    torch.set_num_threads(args.threads)
    peer = sentence_transformers.SentenceTransformer(args.theirs, device="cpu")
    theirs = {
        size: partial(peer.encode, sentences, batch_size=size, normalize_embeddings=True) for size in (16, 32, 64)
    }
    best = max(theirs.values(), key=lambda encode: timed(encode)[0])

    command = [args.binary, "--serve", "-m", args.model, "--port", "0", "-t", str(args.threads)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(match[0] for line in server.stderr or [] if (match := re.search(r"http://\S+", line)))
            rounds = [(timed(best), timed(partial(served, url, sentences))) for _ in range(args.rounds)]
        finally:
            server.terminate()
    (_, expected), (_, found) = rounds[0]
    cosines, ratios = (expected * found).sum(1), [ours[0] / peers[0] for peers, ours in rounds]
    rates = [statistics.median(each[side][0] for each in rounds) for side in (0, 1)]
    print(f"sentences a second: theirs {rates[0]:.0f}, ours {rates[1]:.0f}")
    print(f"ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
    print(f"cosine: mean {cosines.mean():.5f}, least {cosines.min():.5f}")


if __name__ == "__main__":
    main()
