"""Times embedding or reranking against sentence-transformers, in turns, and compares the results.

    measure_embeddings.py ./inference-x MODEL.gguf FOLDER_OR_REPO TEXT_FILE [--rerank]

Ours goes through HTTP, as a client would. Theirs runs in this process, at the best of several batch sizes.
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
from typing import Any

import httpx
import numpy as np
import sentence_transformers
import torch

QUERY = "When was the battleship commissioned, and where did it serve?"


def timed(work: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    start = time.perf_counter()
    results = work()
    return len(results) / (time.perf_counter() - start), results


def post(url: str, **body: Any) -> Any:
    return httpx.post(url, json=body, timeout=600, trust_env=False, verify=False).json()


def served_vectors(url: str, texts: list[str]) -> np.ndarray:
    rows = post(f"{url}/v1/embeddings", input=texts, encoding_format="base64")["data"]
    return np.array([np.frombuffer(base64.b64decode(row["embedding"]), "<f4") for row in rows])


def served_scores(url: str, texts: list[str]) -> np.ndarray:
    rows = post(f"{url}/v1/rerank", query=QUERY, documents=texts, truncate=True)["results"]
    return np.array([row["relevance_score"] for row in sorted(rows, key=lambda row: row["index"])])


def peer_for(args: argparse.Namespace, texts: list[str]) -> Callable[..., Any]:
    if args.rerank:
        ranker = sentence_transformers.CrossEncoder(args.theirs, device="cpu")
        return partial(ranker.predict, [(QUERY, text) for text in texts])
    encoder = sentence_transformers.SentenceTransformer(args.theirs, device="cpu")
    return partial(encoder.encode, texts, normalize_embeddings=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("binary", "model", "theirs", "text"):
        parser.add_argument(name)
    parser.add_argument("--rerank", action="store_true", help="score paragraphs, instead of embedding sentences")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--texts", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    whole = Path(args.text).read_text()
    paragraphs = [line.strip() for line in whole.splitlines() if line.strip() and not line.startswith(" =")]
    texts = (paragraphs if args.rerank else " ".join(whole.split()).split(" . "))[: args.texts]
    torch.set_num_threads(args.threads)
    peer = peer_for(args, texts)
    best = max((partial(peer, batch_size=size) for size in (4, 8, 16, 32, 64)), key=lambda work: timed(work)[0])
    served = served_scores if args.rerank else served_vectors

    command = [args.binary, "--serve", "-m", args.model, "--port", "0", "-t", str(args.threads)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(match[0] for line in server.stderr or [] if (match := re.search(r"http://\S+", line)))
            rounds = [(timed(best), timed(partial(served, url, texts))) for _ in range(args.rounds)]
        finally:
            server.terminate()
    (_, expected), (_, found) = rounds[0]
    ratios = [ours[0] / peers[0] for peers, ours in rounds]
    rates = [statistics.median(each[side][0] for each in rounds) for side in (0, 1)]
    print(f"texts a second: theirs {rates[0]:.1f} in batches of {best.keywords['batch_size']}, ours {rates[1]:.1f}")
    print(f"ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
    if args.rerank:
        differences = np.abs(expected - found)
        print(f"difference: mean {differences.mean():.3f}, largest {differences.max():.3f}")
    else:
        cosines = (expected * found).sum(1)
        print(f"cosine: mean {cosines.mean():.5f}, least {cosines.min():.5f}")


if __name__ == "__main__":
    main()
