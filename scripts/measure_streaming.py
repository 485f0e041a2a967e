"""Times decoding of a model that is three times the memory allowed, from cold, for the figures in docs/experts.md.

    measure_streaming.py --ours ./inference-x --llama-completion PATH --control-groups /sys/fs/cgroup/memory model.gguf

Each contender runs in a new control group, whose limit counts the page cache too. That needs root.
"""

import argparse
import os
import re
import resource
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path

PROMPT = "Write a long story about a lighthouse keeper who finds a message in a bottle.\n\n"
MEBIBYTE = 1 << 20


def run_cold(command: list[object], model: Path, parent: Path, limit: int | None) -> tuple[str, dict[str, float]]:
    with model.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    group = parent / f"inference-x-{os.getpid()}"
    group.mkdir()
    try:
        is_v2 = (group / "memory.max").exists()
        if limit:
            (group / ("memory.max" if is_v2 else "memory.limit_in_bytes")).write_text(str(limit))
        blocks = resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock
        inside = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', group / "cgroup.procs", *command]
        result = subprocess.run(
            list(map(str, inside)), stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True
        )
        peak = int((group / ("memory.peak" if is_v2 else "memory.max_usage_in_bytes")).read_text())
        cached = subprocess.check_output(["fincore", "--bytes", "--noheadings", "--output", "RES", model])
    finally:
        group.rmdir()
    rates = re.findall(r"(?:answer: \d+ tokens at|  eval time .*,) +([\d.]+) tokens", result.stderr)
    figures = {
        "Tokens/s": float(rates[-1]),
        "MiB from disk": (resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock - blocks) * 512 / MEBIBYTE,
        "Peak MiB, cache included": peak / MEBIBYTE,
        "MiB left cached": int(cached) / MEBIBYTE,
    }
    return result.stdout + "".join(re.findall(r"\nexperts: .*", result.stderr)), figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ours", type=Path, required=True)
    parser.add_argument("--llama-completion", type=Path)
    parser.add_argument("--control-groups", type=Path, required=True, help="a folder with the memory controller")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("model", type=Path)
    args = parser.parse_args()
    limit = args.model.stat().st_size // 3
    common = ["-m", args.model, "-p", PROMPT, "-no-cnv", "-n", args.tokens, "-c", 256, "--temp", 0, "--ignore-eos"]
    ours = [args.ours.resolve(), *common]
    contenders: dict[str, tuple[list[object], int | None]] = {"inference-x": (ours, limit)}
    for when in ("auto", "on", "off"):
        contenders[f"--ram, no limit, prefetch {when}"] = (
            [*ours, "--ram", f"{limit >> 10}K", "--expert-prefetch", when],
            None,
        )
    if args.llama_completion:
        contenders["llama.cpp"] = ([args.llama_completion, *common, "--no-repack", "--no-warmup"], limit)

    seen: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    outputs = {}
    for _ in range(args.rounds):
        for name, (command, own_limit) in contenders.items():
            outputs[name], figures = run_cold(command, args.model, args.control_groups, own_limit)
            for figure, value in figures.items():
                seen[name][figure].append(value)
    print(f"The limit is {limit / MEBIBYTE:.0f} MiB.\n\n| | {' | '.join(seen['inference-x'])} |")
    for name, by_figure in seen.items():
        cells = [f"{statistics.median(v):.1f} ({min(v):.1f} to {max(v):.1f})" for v in by_figure.values()]
        print(f"| {name} | {' | '.join(cells)} |", outputs[name].partition("\nexperts: ")[2])
    texts = {text.partition("\nexperts: ")[0] for name, text in outputs.items() if name != "llama.cpp"}
    print(f"Our texts are {'the same' if len(texts) == 1 else 'NOT the same'}.")
    if args.llama_completion:
        ratios = [a / b for a, b in zip(seen["inference-x"]["Tokens/s"], seen["llama.cpp"]["Tokens/s"], strict=True)]
        print(f"Ratio: {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
