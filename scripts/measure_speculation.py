"""Times answers with and without speculation, in turns, for docs/speculation.md.

    measure_speculation.py --ours ./inference-x -m model.gguf copying
    measure_speculation.py --ours ./inference-x -m model.gguf writing --model-draft draft.gguf

A turn is a plain answer, a speculative one and the plain one again, timed by the client, and each round has a seed of
its own. One server gives all three, since on a virtual machine one process's memory can be twice as fast as another's.
The two plain answers' ratio shows the noise.
"""

import argparse
import asyncio
import json
import statistics
import time
from pathlib import Path
from typing import Any

from measure_server import Server, serving, summary

LETTER = """Dear Ms Okafor, thank you for your letter of the ninth of March. The pump that you sent back has now been
opened and tested. One of its seals had cracked, and sand had worn the shaft beneath it. We have replaced both parts at
no cost, and the pump will leave our workshop on Tuesday. Please fit a filter to the inlet before you run it again,
since the same fault would otherwise return within a season. A suitable one is in the box, together with a spare seal
and a short guide. If anything is unclear, ring us on any weekday morning.""".replace("\n", " ")
CODE = """def summarize(rows):
    total = 0
    largest = None
    by_city = {}
    for row in rows:
        price = float(row["price"]) * int(row["count"])
        total += price
        by_city[row["city"]] = by_city.get(row["city"], 0) + price
        if largest is None or price > largest:
            largest = price
    print(f"{len(rows)} orders, {len(by_city)} cities")
    return {"sum": total, "largest": largest, "cities": by_city}
"""
COPYING = {
    "Copy a letter": f"Repeat this text exactly, word for word:\n\n{LETTER}",
    "Edit a letter": f"Rewrite this letter with Tuesday changed to Friday, and nothing else changed:\n\n{LETTER}",
    "Edit a function": f"Rename the variable price to amount. Reply with the code only.\n\n```python\n{CODE}```",
}
WRITING = {
    "Explain tides": "Explain why the sea has two tides a day.",
    "Explain vaccines": "Explain how a vaccine teaches the immune system to fight a disease.",
    "Explain inflation": "What causes inflation, and what can a central bank do about it?",
    "A lighthouse story": "Write a story about a lighthouse keeper who finds a message in a bottle.",
    "A robot story": "Write a story about a robot that learns to bake bread.",
    "A train story": "Write a story about two strangers who meet on a night train.",
    "Python code": "Write a Python function that merges overlapping intervals, and explain it.",
    "JavaScript code": "Write a JavaScript class for a cache that evicts the least recently used entry.",
    "C code": "Write a C program that counts the lines, words and characters of a file.",
}
# Each set's prompts, and its sampling settings. Writing has the server's defaults.
TASKS: dict[str, tuple[dict[str, str], dict[str, Any]]] = {
    "copying": (COPYING, {"temperature": 0}),
    "writing": (WRITING, {}),
}


async def answer(server: Server, body: dict[str, Any]) -> dict[str, Any]:
    start = time.monotonic()
    reply = json.loads(b"".join([line async for line in server.lines("/v1/chat/completions", body)]))
    timings = reply["timings"]
    rate = timings["predicted_n"] / (time.monotonic() - start - timings["prompt_ms"] / 1000)
    return {"text": reply["choices"][0]["message"]["content"], "rate": rate, **timings}


async def compare(args: argparse.Namespace, server: Server) -> None:
    prompts, sampling = TASKS[args.tasks]
    print("| Task | Tokens/s without | With | Ratio | Plain against itself | Draft tokens accepted |")
    medians = []
    for name, prompt in prompts.items():
        turns = []
        for seed in range(1, args.rounds + 1):
            body = {"messages": [{"role": "user", "content": prompt}], "max_tokens": 128, "seed": seed} | sampling
            plain = body | {"speculative.n_max": 0}
            turns.append([await answer(server, each) for each in (plain, body, plain)])
        if any(before["text"] != drafted["text"] for before, drafted, _ in turns):
            raise RuntimeError(f"{name}: speculation changed the answer")
        rates = [[reply["rate"] for reply in turn] for turn in turns]
        ratios = [2 * drafted / (before + after) for before, drafted, after in rates]
        medians.append(statistics.median(ratios))
        sides = " | ".join(f"{statistics.median(turn[side] for turn in rates):.1f}" for side in (0, 1))
        noise = summary([after / before for before, _, after in rates])
        accepted, proposed = (sum(turn[1].get(key, 0) for turn in turns) for key in ("draft_n_accepted", "draft_n"))
        print(f"| {name} | {sides} | {summary(ratios)} | {noise} | {accepted} of {proposed} |", flush=True)
    print(f"The median of the tasks' ratios: {summary(medians)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ours", type=Path, required=True)
    parser.add_argument("-m", "--model", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("tasks", choices=TASKS)
    args, flags = parser.parse_known_args()
    with serving(args, *flags) as server:
        asyncio.run(compare(args, server))


if __name__ == "__main__":
    main()
