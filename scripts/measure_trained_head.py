"""Trains a tiny Qwen3.5 with its MTP head on a text, and compares the head's acceptance in Torch and in inference-x.

    PYTHONPATH=tests/reference:tests/e2e measure_trained_head.py --ours ./inference-x TEXT FOLDER

Each side continues the same held-out prompts greedily. A draft token is accepted if it is that side's next token,
given that the draft tokens before it were. A folder that holds a trained model is not trained again.
"""

import argparse
import asyncio
import json
import math
import subprocess
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from measure_server import Server, serving

from head_logits import mtp_logits, our_draft_logits, run_mtp
from head_models import save_mtp_model, write_head

WINDOW, BATCH, PROMPT, GENERATED, DEPTH = 64, 24, 32, 24, 3


def train(trunk: Any, head: Any, tokens: torch.Tensor, seconds: float) -> None:
    """The head learns two depths: from the trunk's hidden states, and from its own."""
    optimizer = torch.optim.AdamW([*trunk.parameters(), *head.parameters()], betas=(0.9, 0.95))
    start, steps = time.monotonic(), 0
    while (progress := (time.monotonic() - start) / seconds) < 1:
        optimizer.param_groups[0]["lr"] = 4e-3 * min(progress * 20 + 0.01, 0.5 + 0.5 * math.cos(math.pi * progress))
        ids = tokens[torch.randint(len(tokens) - WINDOW, (BATCH, 1)) + torch.arange(WINDOW)]
        hidden = trunk.model(ids, use_cache=False).last_hidden_state
        losses = []
        for depth in range(3):
            if depth > 0:
                hidden = run_mtp(trunk, head, ids[:, depth - 1 :], hidden[:, :-1])
            logits = trunk.lm_head(hidden[:, :-1]).flatten(0, 1)
            losses.append(torch.nn.functional.cross_entropy(logits, ids[:, depth + 1 :].flatten()))
        optimizer.zero_grad()
        torch.stack(losses).sum().backward()
        torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1)
        optimizer.step()
        steps += 1
    print(f"{steps} steps. Losses of the trunk and of two depths: {', '.join(f'{x.item():.2f}' for x in losses)}")


def hits(tokens: list[int], logits: np.ndarray) -> np.ndarray:
    """[position][depth], from the draft logits of all but the last token."""
    wanted = np.lib.stride_tricks.sliding_window_view(tokens[PROMPT + 1 :], DEPTH)
    return np.asarray(logits.argmax(-1) == wanted)


def report(name: str, all_hits: list[np.ndarray]) -> None:
    accepted = np.cumprod(np.concatenate(all_hits), axis=1)
    rates = accepted.sum(0) / [len(accepted), *accepted.sum(0)[:-1]]
    print(f"| {name} | {' | '.join(f'{rate:.1%}' for rate in rates)} | {len(accepted)} |", flush=True)


async def continue_greedily(server: Server, prompt: list[int]) -> dict[str, Any]:
    body = {"prompt": prompt, "n_predict": GENERATED, "temperature": 0, "return_tokens": True}
    reply: dict[str, Any] = json.loads(b"".join([line async for line in server.lines("/completion", body)]))
    return reply


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ours", type=Path, required=True)
    parser.add_argument("--draft-logits", type=Path, default=Path("build/draft_logits"))
    parser.add_argument("--minutes", type=float, default=4)
    parser.add_argument("text", type=Path)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()

    source, saved = args.folder / "source", args.folder / "trained.pt"
    trunk, head = save_mtp_model(
        source, "qwen3_5", num_hidden_layers=2, layer_types=["linear_attention", "full_attention"]
    )
    tokens = torch.tensor(transformers.AutoTokenizer.from_pretrained(source)(args.text.read_text()).input_ids)
    held_out = len(tokens) // 20
    if not saved.exists():
        train(trunk, head, tokens[held_out:], 60 * args.minutes)
        torch.save([trunk.state_dict(), head.state_dict()], saved)
    for module, weights in zip([trunk, head], torch.load(saved), strict=True):
        module.load_state_dict(weights)
    trunk.save_pretrained(source, max_shard_size="1MB")
    write_head(source, trunk, head)

    prompts = torch.stack([tokens[at : at + PROMPT] for at in range(0, held_out - PROMPT, held_out // 100)])
    print("| Head | First draft token | Second | Third | Positions |")
    texts = trunk.generate(prompts, max_new_tokens=GENERATED, do_sample=False).tolist()
    report("Torch, F32", [hits(text, mtp_logits(trunk, head, text[:-1], PROMPT, DEPTH)) for text in texts])
    for kind in ("F32", "Q8_0"):
        args.model = args.folder / f"{kind}.gguf"
        args.model.unlink(missing_ok=True)
        subprocess.run(
            [args.ours.resolve(), "convert", source, args.model, "--type", kind], check=True, capture_output=True
        )
        with serving(args) as server:
            replies = [asyncio.run(continue_greedily(server, prompt)) for prompt in prompts.tolist()]
        texts = [prompt + reply["tokens"] for prompt, reply in zip(prompts.tolist(), replies, strict=True)]
        logits = [our_draft_logits(args.draft_logits, args.model, args.model, t[:-1], PROMPT, DEPTH) for t in texts]
        report(f"inference-x, {kind}", list(map(hits, texts, logits)))


if __name__ == "__main__":
    main()
