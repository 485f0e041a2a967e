"""Measures speed against loss, for the tables of docs/lossy.md. The first setting is the base.

    measure_lossy.py --ours ./inference-x --text wiki.test.raw q8.gguf "q8.gguf --sparsity 0.3" q4.gguf

Without --text it measures only speed. The settings take turns, and each turn counts its best of three runs.
"""

import argparse
import json
import re
import statistics
import subprocess
import tempfile
from pathlib import Path

from measure_server import summary

FFN_PHASES = ("gate+up", "down")
DEPTH = 64  # earlier positions are never masked


def output_of(*command: object) -> str:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout


def time_ours(args: argparse.Namespace, setting: str) -> dict[str, float]:
    flags = f"-m {setting} -p 0 -n 12,12,12 -d {DEPTH} -r 1 --profile -o json".split()
    best = max(json.loads(output_of(args.ours, "bench", *flags)), key=lambda row: row["avg_ts"])
    return {"rate": best["avg_ts"], "ffn": sum(best["us_per_token"].get(phase, 0) for phase in FFN_PHASES) / 1000}


def time_llama_cpp(args: argparse.Namespace) -> float:
    flags = f"-m {args.settings[0]} -p 0 -n 12,12,12 -d {DEPTH} -r 1 -fa 0,1 -o json".split()
    return float(max(row["avg_ts"] for row in json.loads(output_of(args.llama_bench, *flags))))


def print_speed(args: argparse.Namespace) -> None:
    rounds, peer = [], []
    for _ in range(args.rounds):
        rounds.append([time_ours(args, setting) for setting in args.settings])
        peer += [time_llama_cpp(args)] if args.llama_bench else []
    print("| Setting | Tokens/s | Ratio | FFN, ms | Its ratio | Ratio to llama.cpp |")
    for i, setting in enumerate(args.settings):
        rate, ffn = (statistics.median(each[i][key] for each in rounds) for key in ("rate", "ffn"))
        gain = summary([each[i]["rate"] / each[0]["rate"] for each in rounds])
        ffn_gain = summary([each[0]["ffn"] / each[i]["ffn"] for each in rounds])
        lead = summary([each[i]["rate"] / other for each, other in zip(rounds, peer, strict=True)]) if peer else ""
        print(f"| {setting} | {rate:.1f} | {gain} | {ffn:.1f} | {ffn_gain} | {lead} |", flush=True)


def print_loss(args: argparse.Namespace) -> None:
    print("| Setting | MiB | Perplexity | Mean KL divergence | Same top token |")
    with tempfile.NamedTemporaryFile() as base:
        common = [args.ours, "perplexity", "--chunks", args.chunks, "--kl-divergence-base", base.name, "-m"]
        print(output_of(*common, *args.settings[0].split(), "-f", args.text), end="")
        for setting in args.settings[1:]:
            report = output_of(*common, *setting.split(), "--kl-divergence")
            own, plain, divergence, same = map(
                float, re.findall(r"(?:PPL =|Base PPL:|Mean KLD:|Same top p:) (\S+)", report)
            )
            tensors = json.loads(output_of(args.ours, "inspect", "--json", "-m", *setting.split()))["tensors"]
            size = sum(tensor["bytes"] for tensor in tensors) / (1 << 20)
            print(f"| {setting} | {size:.0f} | {own / plain - 1:+.1%} | {divergence:.4f} | {same}% |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ours", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--llama-bench", type=Path, help="time it too, on the base")
    parser.add_argument("--text", type=Path)
    parser.add_argument("--chunks", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("settings", nargs="+", metavar="'MODEL [FLAGS]'")
    args = parser.parse_args()
    if args.text:
        print_loss(args)
    if args.rounds > 0:
        print_speed(args)


if __name__ == "__main__":
    main()
