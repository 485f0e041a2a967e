"""Times inference-x against llama.cpp and ik_llama.cpp, in turns, and prints the table of docs/speed.md.

    compare_speed.py --ours ./inference-x --llama-cpp BIN_FOLDER --ik BIN_FOLDER a.gguf a.gguf:streams8 b.gguf:long

The first round tries every setting of each peer. Later rounds keep the fastest setting of each row, and with
--every-peer each peer's fastest. A ratio compares us with the fastest peer setting of the same round.
Plain decoding counts the best of several runs in one process, since a virtual machine's fresh memory is slow at first.
"""

import argparse
import itertools
import json
import re
import statistics
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

Rates = dict[str, float]  # tokens a second, by the name of the row


@dataclass(frozen=True)
class Work:
    prompt: int
    generated: int
    streams: int = 1
    after_prompt: bool = False  # whether generation goes on from the prompt, or starts from nothing
    caches: tuple[str, ...] = ("f16",)  # ours, each with rows of its own; the peers take their best
    runs: int = 1

    @property
    def generations(self) -> str:
        return ",".join([str(self.generated)] * self.runs)

    def rates(self, prefill: float, decode: float) -> Rates:
        if self.streams > 1:
            return {f"decode, {self.streams} streams": decode}
        if not self.after_prompt:
            return {f"prefill {self.prompt}": prefill, "decode": decode}
        rates = {f"prefill {self.prompt}": prefill, f"decode at {self.prompt}": decode}
        return {f"{row}, {cache} KV": rate for cache in self.caches for row, rate in rates.items()}


WORK = {
    "": Work(512, 32, runs=6),
    "streams8": Work(128, 16, streams=8, after_prompt=True),
    "streams32": Work(128, 8, streams=32, after_prompt=True),
    "long": Work(8192, 32, after_prompt=True, caches=("q8_0", "turbo3")),
}


def output_of(*command: object) -> str:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace", check=True)
    return result.stdout if "json" in command else result.stdout + result.stderr


def rates_of(rows: str, work: Work) -> Rates:
    runs = json.loads(rows[rows.index("[") :])
    prefill, decode = ([row["avg_ts"] for row in runs if (row["n_gen"] > 0) == kind] for kind in (False, True))
    return work.rates(max(prefill, default=0), max(decode))


def time_ours(binary: Path, model: Path, work: Work, threads: int) -> Rates:
    (cache,) = work.caches
    common = [binary, "bench", "-m", model, "-t", threads, "-ctk", cache, "-ctv", cache, "-r", 1, "-o", "json"]
    prefill = json.loads(output_of(*common, "-p", work.prompt, "-n", 0)) if work.streams == 1 else []
    depth = work.prompt if work.after_prompt else 0
    decode = json.loads(output_of(*common, "-p", 0, "-n", work.generations, "-d", depth, "-np", work.streams))
    return rates_of(json.dumps(prefill + decode), work)


@dataclass(frozen=True)
class Peer:
    name: str
    folder: Path
    cache: str
    switch: bool  # ik_llama.cpp's run-time repacking, or llama.cpp's flash attention

    def __str__(self) -> str:
        return f"{self.name} {self.cache}" + self.switch * (" -rtr" if self.name == "ik" else " -fa")

    def time(self, model: Path, work: Work, threads: int) -> Rates:
        common = ["-m", model, "-t", threads, "-ctk", self.cache, "-ctv", self.cache]
        if not work.after_prompt:
            switch = ["-rtr" if self.name == "ik" else "-fa", int(self.switch)]
            sizes = ["-p", work.prompt, "-n", work.generations, "-r", 1, "-o", "json"]
            return rates_of(output_of(self.folder / "llama-bench", *common, *switch, *sizes), work)
        flags = ["-rtr"] * self.switch if self.name == "ik" else ["-fa", "on" if self.switch else "off"]
        context = (work.prompt + 64) * work.streams + 256
        shape = ["-npp", work.prompt, "-ntg", work.generated, "-npl", work.streams, "-c", context]
        table = output_of(self.folder / "llama-batched-bench", *common, *flags, *shape)
        cells = re.findall(r"^\|\s+\d+ \|.*", table, re.MULTILINE)[-1].split("|")
        return work.rates(float(cells[6]), float(cells[8]))


def compare(args: argparse.Namespace, peers: list[Peer], model: Path, work: Work) -> None:
    seen: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))  # row, contender
    ratios: dict[str, list[float]] = defaultdict(list)
    for _ in range(args.rounds):
        results = {}
        for peer in peers:
            try:
                results[peer] = peer.time(model, work, args.threads)
            except subprocess.CalledProcessError:
                print(f"{peer} cannot run {model.name}", file=sys.stderr)
        if not results:
            return
        own: Rates = {}
        for cache in work.caches:
            own |= time_ours(args.ours.resolve(), model, replace(work, caches=(cache,)), args.threads)
        print(model.name, {"ours": own} | {str(peer): rates for peer, rates in results.items()}, file=sys.stderr)
        keep = set()
        for row, rate in own.items():
            seen[row]["ours"].append(rate)
            best = max(rates[row] for rates in results.values())
            ratios[row].append(rate / best)
            for name in {peer.name for peer in results}:
                seen[row][name].append(max(rates[row] for peer, rates in results.items() if peer.name == name))
            for peer, rates in results.items():
                if rates[row] == (seen[row][peer.name][-1] if args.every_peer else best):
                    keep.add(peer)
        peers = [peer for peer in peers if peer in keep]
    for row, rates_by_name in seen.items():
        medians = [
            f"{statistics.median(rates_by_name[n]):.1f}" if n in rates_by_name else ""
            for n in ["llama.cpp", "ik", "ours"]
        ]
        ratio = f"**{statistics.median(ratios[row]):.2f}** ({min(ratios[row]):.2f} to {max(ratios[row]):.2f})"
        print(f"| {model.stem}, {row} | {' | '.join(medians)} | {ratio} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ours", type=Path, required=True)
    parser.add_argument("--llama-cpp", type=Path, help="the folder of its llama-bench and llama-batched-bench")
    parser.add_argument("--ik", type=Path, help="the same for ik_llama.cpp")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--caches", default="f16,q8_0", help="the peers' KV types to try")
    parser.add_argument("--every-peer", action="store_true", help="time the slower peer in every round too")
    parser.add_argument("cases", nargs="+", metavar="FILE[:streams8|:streams32|:long]")
    args = parser.parse_args()
    folders = {"llama.cpp": args.llama_cpp, "ik": args.ik}
    peers = [
        Peer(name, folder, cache, switch)
        for (name, folder), cache, switch in itertools.product(folders.items(), args.caches.split(","), [False, True])
        if folder and (name == "ik" or switch or cache == "f16")  # llama.cpp quantizes V only with flash attention
    ]
    if not peers:
        parser.error("give --llama-cpp, --ik or both")
    print("| Work | llama.cpp | ik_llama.cpp | inference-x | Ratio to the best peer |\n|---|--:|--:|--:|---|")
    for case in args.cases:
        file, _, work = case.partition(":")
        compare(args, peers, Path(file), WORK[work])


if __name__ == "__main__":
    main()
