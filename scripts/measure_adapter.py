"""Times a model with and without a LoRA adapter of random weights on all its layers' matrices, for docs/adapters.md.

    PYTHONPATH=tests/e2e measure_adapter.py --ours ./inference-x -m model.gguf

One server answers both kinds of request in turns, so that both meet the same machine.
"""

import argparse
import asyncio
import tempfile
from pathlib import Path

import gguf
import numpy as np
from measure_server import Server, serving, summary, tokens

from tiny_adapter import write_adapter

PROMPT, ANSWER = 128, 32


def write_random_adapter(path: Path, model: str, rank: int) -> Path:
    rng, reader = np.random.default_rng(0), gguf.GGUFReader(model)
    sizes = {each.name: each.shape for each in reader.tensors if each.name.startswith("blk.") and len(each.shape) == 2}
    factors = {
        name: (rng.normal(0, 0.01, (rank, columns)), rng.normal(0, 0.01, (rows, rank)))
        for name, (columns, rows) in sizes.items()
    }
    return write_adapter(path, factors, reader.fields["general.architecture"].contents())


async def rates(server: Server, scale: float) -> tuple[float, float]:
    """Tokens a second of prefill and of decode. With a scale of 0 the adapter takes no time."""
    times = await server.complete(tokens(PROMPT, 0), ANSWER + 1, lora=[{"id": 0, "scale": scale}], cache_prompt=False)
    return PROMPT / (times[1] - times[0]), ANSWER / (times[-1] - times[1])


async def measure(args: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        adapter = write_random_adapter(Path(folder) / "adapter.gguf", args.model, args.rank)
        with serving(args, "--lora", str(adapter), "--no-speculate") as server:
            rounds = [(await rates(server, 0), await rates(server, 1)) for _ in range(args.rounds)]
    for phase, name in enumerate(("prefill", "decode")):
        shares = [adapted[phase] / plain[phase] for plain, adapted in rounds]
        print(f"{name}: {summary([plain[phase] for plain, _ in rounds])} tokens/s, and {summary(shares)} of it adapted")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ours", type=Path, required=True)
    parser.add_argument("-m", "--model", required=True)
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=21)
    asyncio.run(measure(parser.parse_args()))


if __name__ == "__main__":
    main()
