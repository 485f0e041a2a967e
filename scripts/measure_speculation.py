"""Times answers with and without speculation, in turns, for docs/speculation.md.

    measure_speculation.py --ours ./inference-x -m model.gguf [--model-draft draft.gguf]

Each side is a server; the one that waits sleeps.
"""

import argparse
import asyncio
import json
import statistics
from pathlib import Path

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
TASKS = {
    "Copy a letter": f"Repeat this text exactly, word for word:\n\n{LETTER}",
    "Edit a letter": f"Rewrite this letter with Tuesday changed to Friday, and nothing else changed:\n\n{LETTER}",
    "Edit a function": f"Rename the variable price to amount. Reply with the code only.\n\n```python\n{CODE}```",
    "Write a story": "Write a story about a lighthouse keeper who finds a message in a bottle.",
}


async def answer(server: Server, prompt: str) -> tuple[str, float]:
    body = {"messages": [{"role": "user", "content": prompt}], "max_tokens": 128, "seed": 1, "temperature": 0}
    reply = json.loads(b"".join([line async for line in server.lines("/v1/chat/completions", body)]))
    return reply["choices"][0]["message"]["content"], reply["timings"]["predicted_per_second"]


async def compare(args: argparse.Namespace, plain: Server, guessing: Server) -> None:
    print("| Task | Tokens/s without | With | Ratio | Guesses right |")
    for name, prompt in TASKS.items():
        before = await guessing.metrics()
        pairs = [(await answer(plain, prompt), await answer(guessing, prompt)) for _ in range(args.rounds)]
        if any(without[0] != guessed[0] for without, guessed in pairs):
            raise RuntimeError(f"{name}: speculation changed the answer")
        after = await guessing.metrics()
        right, made = (after[key] - before[key] for key in ("right_guesses_total", "guesses_total"))
        rates = " | ".join(f"{statistics.median(pair[side][1] for pair in pairs):.1f}" for side in (0, 1))
        ratio = summary([guessed[1] / without[1] for without, guessed in pairs])
        print(f"| {name} | {rates} | {ratio} | {right:.0f} of {made:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ours", type=Path, required=True)
    parser.add_argument("-m", "--model", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=5)
    args, flags = parser.parse_known_args()
    with serving(args, "--no-speculate") as plain, serving(args, *flags) as guessing:
        asyncio.run(compare(args, plain, guessing))


if __name__ == "__main__":
    main()
