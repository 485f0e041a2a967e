"""LongRoPE's factors go by the length of the sequence, as in Transformers, whatever the context and the cache."""

import random

import pytest
import torch

from saved_models import MODELS, save_model
from served import Server

ORIGINAL_CONTEXT = 128


@pytest.mark.parametrize("flags", [[], ["-c", 400]])
def test_an_answer_that_crosses_the_original_context(run, tmp_path, flags):
    model = save_model(tmp_path / "folder", MODELS["phi3-long"])
    run("convert", tmp_path / "folder", tmp_path / "model.gguf", "--type", "F32")
    prompt = random.Random(0).choices(range(32, 127), k=ORIGINAL_CONTEXT - 6)

    def check(server, tokens):
        reply = server.post("/completion", prompt=tokens, n_predict=12, n_probs=1, seed=1, ignore_eos=True)
        for score in reply["completion_probabilities"]:
            with torch.no_grad():
                expected = model(torch.tensor([tokens])).logits[0, -1].log_softmax(-1)[score["id"]]
            assert score["logprob"] == pytest.approx(expected.item(), abs=0.01), len(tokens)
            tokens = [*tokens, score["id"]]
        return tokens, reply["tokens_cached"]

    # A model is a draft that is always right, so its guesses would run past the boundary.
    with Server(tmp_path / "model.gguf", "-md", tmp_path / "model.gguf", *flags) as server:
        crossed, _ = check(server, prompt)
        assert check(server, crossed)[1] == len(crossed) - 1
        assert check(server, prompt[:100])[1] == 99
