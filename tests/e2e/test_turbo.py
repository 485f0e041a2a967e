"""The turbo caches on keys that ruin plain TurboQuant."""

import json
import re

import numpy as np
import pytest

from gguf_contents import Contents
from tiny_gguf import Sizes, write_model

SIZES = Sizes(width=128, head_width=64, context=2048)
TURBO3 = ["-ctk", "turbo3", "-ctv", "turbo3"]


@pytest.fixture
def divergence(run, tmp_path):
    def measure(model, *flags):
        base = ["--kl-divergence-base", tmp_path / "logits"]
        run("perplexity", "-m", model, "-f", __file__, "-c", 1024, "--chunks", 2, *base)
        return float(
            re.search(r"Mean KLD: (\S+)", run("perplexity", "-m", model, *base, "--kl-divergence", *flags).stdout)[1]
        )

    return measure


def qwen(path, **changes):
    return write_model(path, "qwen2", SIZES, metadata={"qwen2.rope.freq_base": 1e6}, **changes)


def with_hard_keys(model, path):
    """Nearly the same function, with some key channels 30 times as large and a bias of 100 on the slowest ones."""
    scales, bias, tensors = np.ones(64), np.zeros(64), {}
    scales[[3, 35, 17, 49]] = 30  # in RoPE's pairs
    bias[[30, 31, 62, 63]] = 100
    plain = Contents(model)
    for layer in range(SIZES.layers):
        for kind, heads, factor, added in [
            ("k", SIZES.kv_heads, scales, bias),
            ("q", SIZES.heads, 1 / scales, 0 * bias),
        ]:
            name, by_row = f"blk.{layer}.attn_{kind}", np.tile(factor, heads)
            tensors[f"{name}.weight"] = plain.values(f"{name}.weight").reshape(len(by_row), -1) * by_row[:, None]
            tensors[f"{name}.bias"] = plain.values(f"{name}.bias").ravel() * by_row + np.tile(added, heads)
    return qwen(path, tensors=tensors)


def test_a_large_key_bias_and_outlier_channels_cost_nothing(divergence, tmp_path):
    plain = qwen(tmp_path / "plain.gguf")
    usual = divergence(plain, *TURBO3)
    assert divergence(plain, "-ctk", "q4_0", "-ctv", "q4_0") < usual / 2 < 0.025
    assert divergence(with_hard_keys(plain, tmp_path / "hard.gguf"), *TURBO3) < 1.5 * usual


def test_inspect_gives_the_true_size_and_the_layers_that_keep_more_bits(run, tmp_path):
    def plan(model, *flags):
        return json.loads(run("inspect", "-m", model, "--json", *flags).stdout)["plan"]

    plain = qwen(tmp_path / "plain.gguf")
    small = plan(plain, *TURBO3)
    assert plan(plain)["kv_bytes_per_token"] / small["kv_bytes_per_token"] > 4.6
    assert small["key_layers"] == small["value_layers"] == {"turbo3": [0, 1]}
    sharp = {"blk.1.attn_q.weight": 40 * Contents(plain).values("blk.1.attn_q.weight").reshape(256, -1)}
    mixed = plan(qwen(tmp_path / "sharp.gguf", tensors=sharp), *TURBO3)
    assert mixed["key_layers"] == {"turbo3": [0], "q8_0": [1]}
    assert mixed["kv_bytes_per_token"] > 1.3 * small["kv_bytes_per_token"]
