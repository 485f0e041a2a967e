"""Times WebAssembly builds and the native program, in turns, and prints the table of docs/webassembly.md.

    measure_wasm.py MODEL ./inference-x build/wasm/cli.mjs "build/wasm/cli.mjs -t 1" build/wasm-scalar/cli.mjs

Each command reads the same prompt and writes 32 tokens, in a new process. Ratios are to the second command.
"""

import re
import shlex
import statistics
import subprocess
import sys

ROUNDS = 5
PROMPT = "The river rises in the hills, and passes three towns and a mill before it meets the sea. " * 8


def rates(model: str, command: str) -> list[float]:
    flags = ["-m", model, "-p", PROMPT, "-no-cnv", "-n", "32", "--ignore-eos", "--no-speculate", "-c", "512", "-v"]
    done = subprocess.run(shlex.split(command) + flags, input="", capture_output=True, text=True, check=True)
    return [float(rate) for rate in re.findall(r"([\d.]+) tokens/s", done.stderr)[-2:]]


def main() -> None:
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    model, *commands = sys.argv[1:]
    rounds = [[rates(model, command) for command in commands] for _ in range(ROUNDS)]
    print("| Build | Prefill | Ratio | Decode | Ratio |\n|---|--:|---|--:|---|")
    for i, command in enumerate(commands):
        cells = []
        for phase in (0, 1):
            ratios = [turn[i][phase] / turn[1][phase] for turn in rounds]
            cells.append(f"{statistics.median(turn[i][phase] for turn in rounds):.1f}")
            cells.append(f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
        print(f"| {command} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
