"""Tests whether the score of `--fractal auto` predicts what a lighter map loses on the answer, for docs/lossy.md.

    measure_complexity.py --ours ./inference-x -m model.gguf 900M

The loss is the mean KL divergence along the full model's answer, over its 20 likeliest tokens and the rest as one.
"""

import argparse
import asyncio
import json
import math
import re
import statistics
import subprocess
from pathlib import Path
from typing import Any

from measure_server import Server, serving
from measure_speculation import COPYING, WRITING

QUERIES = [
    *COPYING.values(),
    WRITING["A lighthouse story"],
    "Hi",
    "What is 17 times 23?",
    "Tell me a joke.",
    "Name three rivers in Africa.",
    "Why is the sky blue?",
    "Write a haiku about snow.",
    "Translate into French: the train leaves at noon.",
    "Write a Python function that reverses a linked list.",
    "Explain the difference between a virus and a bacterium to a child.",
    "Count: one one one two two two three three three four four four. What comes next?",
    "Prove that the square root of two is irrational, and say where the proof fails for the square root of four.",
    "A tank fills in 6 hours by one pipe and drains in 10 hours by another. Both are open. When is it half full?",
    "Draft a polite reply that declines a wedding invitation because of surgery, and offers dinner in the autumn.",
    "Compare Kant and Mill on lying, with one example from medicine, and name the strongest objection to each view.",
    "Given tables orders(id, customer_id, total, placed_at) and customers(id, name, country), write SQL that lists "
    "the five countries whose revenue grew fastest between 2023 and 2024, ignoring refunds and test accounts.",
    "Our Kubernetes pods restart every few minutes with exit code 137, although the dashboard shows memory well below "
    "the limit. The JVM runs with -Xmx2g, the node has swap disabled, and a sidecar ships logs. List likely causes.",
    "Plan three days in Kyoto for two vegetarians with a toddler: temples early, a nap after lunch, no more than one "
    "train ride daily, something indoors for rain, and a modest budget that still allows one memorable dinner.",
    "Summarize how mitochondria make ATP, covering the citric acid cycle, electron carriers, proton gradients and "
    "rotary catalysis, then explain why cyanide kills quickly whereas dinitrophenol causes fever and weight loss.",
    "Wie funktioniert eine Wärmepumpe im Winter, und ab welcher Temperatur lohnt sie sich nicht mehr?",
    "List the planets, list their moons, list their sizes, list their masses, list their years, list their days.",
]
Odds = list[dict[str, float]]  # for each token of an answer: the likeliest tokens' log-probabilities


def complexity(args: argparse.Namespace, query: str) -> float:
    """The score is printed before any map is made."""
    command = [args.ours.resolve(), "-m", args.model, "--fractal", "auto", "-p", query]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        line = next(line for line in process.stderr or [] if "complexity" in line)
        process.kill()
    return float(re.findall(r"[\d.]+", line)[0])


async def post(server: Server, path: str, **body: Any) -> Any:
    return json.loads(b"".join([line async for line in server.lines(path, body)]))


async def loss(full: Server, light: Server, query: str) -> float:
    text = (await post(full, "/apply-template", messages=[{"role": "user", "content": query}]))["prompt"]
    answer = (await post(full, "/completion", prompt=text, n_predict=64, temperature=0))["content"]
    first = len((await post(full, "/tokenize", content=text))["tokens"])
    odds: list[Odds] = []
    for server in (full, light):
        reply = await post(server, "/v1/completions", prompt=text + answer, max_tokens=0, echo=True, logprobs=20)
        odds.append(reply["choices"][0]["logprobs"]["top_logprobs"][first:])
    losses = []
    for ours, theirs in zip(*odds, strict=True):
        pairs = [(math.exp(ours[token]), math.exp(theirs[token])) for token in ours.keys() & theirs.keys()]
        pairs.append((max(1 - sum(p for p, _ in pairs), 1e-9), max(1 - sum(q for _, q in pairs), 1e-9)))
        losses.append(sum(p * math.log(p / q) for p, q in pairs))
    return statistics.mean(losses)


def ranks(values: list[float]) -> list[float]:
    return [sum((other < value) + (other == value) / 2 for other in values) for value in values]


async def compare(scores: list[float], full: Server, light: Server) -> None:
    losses = await asyncio.gather(*(loss(full, light, query) for query in QUERIES))
    for score, found, query in sorted(zip(scores, losses, QUERIES, strict=True)):
        print(f"{score:.2f} {found:.4f} {query[:60]!r}")
    print(f"Rank correlation over {len(QUERIES)} queries: {statistics.correlation(ranks(scores), ranks(losses)):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ours", type=Path, required=True)
    parser.add_argument("-m", "--model", type=Path, required=True)
    parser.add_argument("goal", help="of the lighter map")
    args = parser.parse_args()
    scores = [complexity(args, query) for query in QUERIES]
    with serving(args, "-t", "1") as full, serving(args, "-t", "1", "--fractal", args.goal) as light:
        asyncio.run(compare(scores, full, light))


if __name__ == "__main__":
    main()
