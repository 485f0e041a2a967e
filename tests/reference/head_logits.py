"""A draft head's logits, [position][depth][token], from us and from Transformers.

At each position after the prompt, the head drafts as if the tokens that follow there were its own.
"""

import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import torch


def our_draft_logits(program: Path, model: Path, head: Path, tokens: list[int], prompt: int, depth: int) -> np.ndarray:
    output = subprocess.run([program, model, head, *map(str, [prompt, depth, *tokens])], capture_output=True)
    if output.returncode != 0:
        raise RuntimeError(output.stderr.decode())
    return np.frombuffer(output.stdout, np.float32).reshape(len(tokens) - prompt - depth + 1, depth, -1)


def run_mtp(trunk: Any, head: Any, tokens: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
    """The head's hidden states for tokens 1 and later. `hidden` has the states of the tokens before those."""
    count = hidden.shape[1]
    positions = torch.arange(1, count + 1)[None]
    has_axes = trunk.config.model_type.startswith("qwen3_5")  # M-RoPE: text has the same position on each
    angles = trunk.model.rotary_emb(hidden, positions.expand(3, 1, count) if has_axes else positions)
    mask = torch.full((count, count), -torch.inf).triu(1)[None, None]
    result: torch.Tensor = head(trunk.get_input_embeddings()(tokens[:, 1:]), hidden, angles, mask, positions, None)
    return result


def mtp_logits(trunk: Any, head: Any, tokens: list[int], prompt: int, depth: int) -> np.ndarray:
    ids = torch.tensor([tokens])
    true_hidden = trunk.model(ids).last_hidden_state
    rows = []
    for position in range(prompt, len(tokens) - depth + 1):
        hidden = true_hidden[:, :position]
        for end in range(position + 1, position + depth + 1):
            hidden = torch.cat([hidden, run_mtp(trunk, head, ids[:, :end], hidden)[:, -1:]], dim=1)
        rows.append(trunk.lm_head(hidden[0, position:]))
    return np.asarray(torch.stack(rows).detach())


def assistant_logits(target: Any, assistant: Any, tokens: list[int], prompt: int, depth: int) -> np.ndarray:
    """The tokens outside the best clusters, which share the lowest logit there, get minus infinity."""
    ids = torch.tensor([tokens])
    output = target.model(ids, return_shared_kv_states=True, use_cache=False)
    rows = []
    for position in range(prompt, len(tokens) - depth + 1):
        # What the target's cache holds before it takes in the token at this position.
        first = {"full_attention": 0, "sliding_attention": max(0, position - target.config.sliding_window + 1)}
        cached = {
            kind: tuple(part[:, :, first[kind] : position] for part in pair)
            for kind, pair in output.shared_kv_states.items()
        }
        hidden = output.last_hidden_state[:, position - 1 : position]
        for at in range(position, position + depth):
            joined = torch.cat([target.get_input_embeddings()(ids[:, at : at + 1]), hidden], dim=-1)
            step = assistant(inputs_embeds=joined, position_ids=torch.tensor([[position]]), shared_kv_states=cached)
            hidden, logits = step.last_hidden_state, step.logits[0, 0]
            is_masked = (logits == logits.min()) & assistant.config.use_ordered_embeddings
            rows.append(logits.masked_fill(is_masked, -torch.inf))
    return np.asarray(torch.stack(rows).detach()).reshape(-1, depth, len(rows[0]))
