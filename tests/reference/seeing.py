"""Chats with images, as Transformers and as we answer them."""

import json
import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

IMAGE_TOKEN = -2  # in our prompts


def user(*parts: str | Path) -> dict[str, Any]:
    content = [
        {"type": "text", "text": part} if isinstance(part, str) else {"type": "image", "path": str(part)}
        for part in parts
    ]
    return {"role": "user", "content": content}


@dataclass
class Answered:
    messages: list[dict[str, Any]]
    prompt: list[int]
    answer: list[int]
    log_probabilities: np.ndarray  # [token of the answer][vocabulary]


def their_answer(model: Any, processor: Any, messages: list[dict[str, Any]], tokens: int) -> Answered:
    """The greedy one. Only the last message has images."""
    images = [Image.open(part["path"]) for part in messages[-1]["content"] if "path" in part]
    text = processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    inputs = processor(text=[text], images=[images], add_special_tokens=False, return_tensors="pt")
    # Only with a static cache does Gemma 4 12B get its family's masks, which Google, vLLM and llama.cpp use.
    cache = {"cache_implementation": "static"} if model.config.model_type == "gemma4_unified" else {}
    with torch.no_grad():
        made = model.generate(
            **inputs, **cache, max_new_tokens=tokens, do_sample=False, output_logits=True, return_dict_in_generate=True
        )
    prompt = [IMAGE_TOKEN if token == model.config.image_token_id else token for token in inputs.input_ids[0].tolist()]
    answer = made.sequences[0, len(prompt) :].tolist()
    return Answered(messages, prompt, answer, torch.cat(made.logits).log_softmax(-1).numpy())


def our_log_probabilities(model: Path, theirs: Sequence[Answered], **options: Any) -> list[np.ndarray]:
    """Of the same answers. Our prompts must equal theirs."""
    chats = [{"messages": each.messages, "answer": each.answer} for each in theirs]
    command = [os.environ["IX_IMAGE_LOGITS"], str(model), json.dumps(options), json.dumps(chats)]
    result = subprocess.run(command, capture_output=True)
    assert (result.returncode, result.stderr) == (0, b""), result.stderr
    words, found = np.frombuffer(result.stdout, np.int32), []
    for each in theirs:
        prompt, logits, words = np.split(words[1:], [words[0], words[0] + each.log_probabilities.size])
        np.testing.assert_array_equal(prompt, each.prompt)
        found.append(torch.tensor(logits.view(np.float32).reshape(len(each.answer), -1)).log_softmax(-1).numpy())
    return found


def kl_divergences(expected: np.ndarray, found: np.ndarray) -> np.ndarray:
    return np.asarray((np.exp(expected) * (expected - found)).sum(-1))
