"""Draft heads give Transformers' logits. A wrong head changes no answer, so nothing else would show it."""

import os
import random
from pathlib import Path

import numpy as np
import pytest

from head_logits import assistant_logits, mtp_logits, our_draft_logits
from head_models import MTP_MODELS, save_gemma4_pair, save_mtp_model
from respelled import Respelled

# The prompt has two chunks and outgrows the sliding window, and the drafts cross the end of a page.
TOKENS, PROMPT, DEPTH = random.Random(0).choices(range(200), k=70), 60, 3
TOLERANCE = 0.02  # of the largest difference. Keys, values and hidden states are cached in F16.


def ours(model, head, tokens=TOKENS, prompt=PROMPT):
    program = Path(os.environ.get("IX_DRAFT_LOGITS", "build/draft_logits"))
    return our_draft_logits(program, model, head, tokens, prompt, DEPTH)


@pytest.mark.parametrize("name", MTP_MODELS)
def test_mtp_head(convert, tmp_path, name, record_property):
    trunk, head = save_mtp_model(tmp_path / name, name)
    model = convert(tmp_path / name)
    # After a prompt of one token, a stray entry for position 0 would get half of the attention.
    for tokens, prompt in [(TOKENS, PROMPT), (TOKENS[:6], 1)]:
        largest = np.abs(ours(model, model, tokens, prompt) - mtp_logits(trunk, head, tokens, prompt, DEPTH)).max()
        record_property("largest_difference", largest)
        assert largest < TOLERANCE


def test_a_hidden_state_from_before_the_norm_would_show(convert, tmp_path):
    trunk, head = save_mtp_model(tmp_path / "model", "qwen3_5")
    model = convert(tmp_path / "model")
    trunk.model.norm.forward = lambda hidden: hidden
    assert np.abs(ours(model, model) - mtp_logits(trunk, head, TOKENS, PROMPT, DEPTH)).max() > 10 * TOLERANCE


@pytest.mark.parametrize("name", ["qwen3_5", "glm4_moe"])
def test_an_mtp_head_in_a_file_of_its_own(convert, their_converter, tmp_path, name):
    trunk, head = save_mtp_model(tmp_path / name, name)
    vocabulary = convert(tmp_path / name)
    their_converter(tmp_path / name, tmp_path / "alone.gguf", ["--outtype", "f32", "--no-mtp"], vocabulary)
    their_converter(tmp_path / name, tmp_path / "head.gguf", ["--outtype", "f32", "--mtp"], vocabulary)
    found = ours(tmp_path / "alone.gguf", tmp_path / "head.gguf")
    assert np.abs(found - mtp_logits(trunk, head, TOKENS, PROMPT, DEPTH)).max() < TOLERANCE


def test_a_heads_own_lm_head_keeps_its_scale(convert, tmp_path):
    trunk, head = save_mtp_model(tmp_path / "model", "glm4_moe")
    file = Respelled(convert(tmp_path / "model"))
    name = f"blk.{trunk.config.num_hidden_layers}.nextn.shared_head_head"
    file.tensors |= {f"{name}.weight": 4 * file.tensors[f"{name}.weight"], f"{name}.scale": np.array([0.25])}
    model = file.write(tmp_path / "scaled.gguf")
    assert np.abs(ours(model, model) - mtp_logits(trunk, head, TOKENS, PROMPT, DEPTH)).max() < TOLERANCE


def test_gemma4_assistant(convert, tmp_path, record_property):
    target, assistant = save_gemma4_pair(tmp_path / "target", tmp_path / "assistant", clusters=False)
    found = ours(convert(tmp_path / "target"), convert(tmp_path / "assistant"))
    largest = np.abs(found - assistant_logits(target, assistant, TOKENS, PROMPT, DEPTH)).max()
    record_property("largest_difference", largest)
    assert largest < TOLERANCE


def test_an_assistant_scores_only_its_best_clusters(convert, tmp_path):
    target, assistant = save_gemma4_pair(tmp_path / "target", tmp_path / "assistant", clusters=True)
    scores = []
    assistant.masked_embedding.centroids.register_forward_hook(lambda _, __, output: scores.append(output.detach()))
    expected = assistant_logits(target, assistant, TOKENS, PROMPT, DEPTH)
    found = ours(convert(tmp_path / "target"), convert(tmp_path / "assistant"))

    # Where the last cluster that is kept ties with the next, rounding decides.
    kept = assistant.config.centroid_intermediate_top_k
    ranked = -np.sort(-np.stack(scores)).reshape(*found.shape[:2], -1)
    is_clear = ranked[..., kept - 1] - ranked[..., kept] > TOLERANCE
    assert is_clear.mean() > 0.75
    assert np.isinf(expected).mean() > 0.5
    np.testing.assert_allclose(found[is_clear], expected[is_clear], rtol=0, atol=TOLERANCE)
