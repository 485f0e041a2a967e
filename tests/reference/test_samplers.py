"""On seeded logits, each sampler keeps the candidates that llama.cpp's keeps, with the same probabilities."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tiny_gguf import Sizes, vocabulary, write_model

WORDS = [*"abc", *map("".join, itertools.product("abc", repeat=2)), "abc", "a:", ":", "*", "b#", "#", "c#c"]
OPEN = {"top_k": 0, "top_p": 1, "min_p": 0}
DRY = OPEN | {"dry_multiplier": 0.8}
CASES = {
    "defaults": {},
    "dry": DRY,
    "dry, at length": DRY
    | {"dry_base": 1.1, "dry_allowed_length": 1, "dry_penalty_last_n": 200, "dry_sequence_breakers": []},
    "dry, with breakers of several tokens": DRY | {"dry_sequence_breakers": ["#a", "cab"], "dry_allowed_length": 1},
    "dry, after top-k": {"dry_multiplier": 3, "samplers": "kdmt"},
    "xtc": {"xtc_probability": 1},
    "xtc, with min_keep": {"xtc_probability": 1, "xtc_threshold": 0.03, "min_keep": 6, "typical_p": 0.8},
    "top-n-sigma": OPEN | {"top_n_sigma": 1.5},
    "top-n-sigma, after top-k": {"top_n_sigma": 2, "samplers": "tks"},
    "dynamic temperature": {"dynatemp_range": 0.5},
    "dynamic temperature, first": {"dynatemp_range": 1.2, "dynatemp_exponent": 0.5, "samplers": "tkpm"},
    "a stage twice": {"samplers": "tptp", "temperature": 1.4, "top_p": 0.9},
    "mirostat 1": {"mirostat": 1, "mirostat_tau": 3, "mirostat_eta": 0.3},
    "mirostat 2": {"mirostat": 2, "mirostat_tau": 3, "mirostat_eta": 0.3, "temperature": 1.2},
    "infill": {"samplers": "kpi", "top_p": 0.9},
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    texts, kinds = vocabulary(262)
    keys = {
        "tokens": texts + WORDS,
        "token_type": kinds + [1] * len(WORDS),
        "add_space_prefix": False,
        "eos_token_id": 2,
        "eot_token_id": 2,  # where `infill` gives up, llama.cpp ends the answer with EOT, and we with EOS
    }
    metadata = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    metadata["tokenizer.ggml.scores"] = [0.0] * 262 + [-float(n) for n in range(len(WORDS))]
    return write_model(
        tmp_path_factory.mktemp("model") / "m.gguf", sizes=Sizes(vocabulary=262 + len(WORDS)), metadata=metadata
    )


def seeded_case(options, seed):
    """The words are the likeliest tokens, and the history repeats a few runs of them."""
    rng = np.random.default_rng(seed)
    runs = [rng.integers(262, 262 + len(WORDS), rng.integers(1, 9)).tolist() for _ in range(4)]
    history = [token for n in rng.integers(0, 4, 40) for token in runs[n]]
    boost = np.r_[0, 0, 3 * (seed % 2), np.zeros(259), np.full(len(WORDS), 4)]
    steps = [
        {"logits": (rng.normal(0, rng.uniform(1, 3), len(boost)) + boost).astype(np.float32).tolist()} for _ in range(6)
    ]
    return {"options": options, "history": history, "steps": steps}


def lines_of(command, cases):
    result = subprocess.run(command, input="\n".join(map(json.dumps, cases)), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize("name", CASES)
def test_it_keeps_the_same_candidates(llama_cpp_command, model, name):
    folder = Path(llama_cpp_command("llama-bench")[0]).parents[1]
    cases = [seeded_case(CASES[name], seed) for seed in range(25)]
    theirs = lines_of([sys.executable, Path(__file__).with_name("their_samplers.py"), folder, model], cases)
    for step, their in zip((step for case in cases for step in case["steps"]), theirs, strict=True):
        step["sampled"] = their["sampled"]
    ours = lines_of([os.environ["IX_KEPT_CANDIDATES"], model], cases)
    assert len({frozenset(their["kept"].items()) for their in theirs}) > 5
    for weights, their in zip(ours, theirs, strict=True):
        assert set(weights) == set(their["kept"])
        assert {token: weight / sum(weights.values()) for token, weight in weights.items()} == pytest.approx(
            their["kept"], rel=1e-3, abs=1e-12
        )
