"""Mixtures of experts that we convert and run give the log-probabilities that Transformers gives."""

import re
import shutil

import gguf
import numpy as np
import pytest

from expert_models import (
    EXPERT_MODELS,
    change_config,
    read_weights,
    save_expert_model,
    scoring_flags,
    usual_difference,
    write_weights,
    yarn_with_mscale,
)
from gguf_contents import Contents
from saved_models import LogitsFile

TOLERANCE = 0.01  # keys and values are cached in F16


@pytest.fixture
def difference(run, tmp_path, record_property):
    def measure(path, model):
        run("perplexity", "-m", path, *scoring_flags(tmp_path))
        found = usual_difference(LogitsFile(tmp_path / "logits"), model)
        record_property("usual_difference", found)
        return found

    return measure


@pytest.mark.parametrize("name", EXPERT_MODELS)
def test_tiny_model(convert, difference, expert_model, name):
    folder, model = expert_model(name)
    assert difference(convert(folder), model) < TOLERANCE


@pytest.mark.parametrize(("name", "normalizes"), [("qwen2_moe", True), ("qwen3_moe", False)])
def test_a_qwen_that_weighs_its_experts_unlike_the_published_ones(convert, difference, tmp_path, name, normalizes):
    model = save_expert_model(tmp_path / name, EXPERT_MODELS[name] | {"norm_topk_prob": normalizes})
    assert difference(convert(tmp_path / name), model) < TOLERANCE


@pytest.mark.parametrize("name", ["deepseek_v32", "glm_moe_dsa"])
def test_sparse_attention_far_past_its_top_k(run, convert, tmp_path, name):
    """In one layer, a tie between positions spoils only its own token. The selection is longer than a split."""
    sizes = {"num_hidden_layers": 1, "indexer_types": ["full"], "max_position_embeddings": 2048, "index_topk": 530}
    model = save_expert_model(tmp_path / name, EXPERT_MODELS[name] | sizes)
    run("perplexity", "-m", convert(tmp_path / name), *scoring_flags(tmp_path, 1400, 1))
    assert np.quantile(LogitsFile(tmp_path / "logits").largest_differences(model, over=2), 0.6) < TOLERANCE


WRONG_SETTINGS = [
    ("mixtral", {"num_experts_per_tok": 3}),
    ("granitemoe", {"attention_multiplier": 32**-0.5}),
    ("granitemoe", {"residual_multiplier": 0.7}),
    ("glm4_moe", {"norm_topk_prob": False}),
    ("glm4_moe-norms", {"topk_group": 3}),
    ("minimax_m2", {"scoring_func": "softmax"}),
    ("gpt_oss", {"sliding_window": 21}),
    ("deepseek_v2", {"topk_method": "greedy"}),
    ("deepseek_v2-lite", yarn_with_mscale(0.8)),
    ("deepseek_v3", {"routed_scaling_factor": 2.4}),
    ("deepseek_v32", {"index_topk": 91}),
    ("glm_moe_dsa", {"index_topk": 1000}),
    ("deepseek_v4", {"index_topk": 22}),
    ("deepseek_v4", {"sliding_window": 21}),
    ("deepseek_v4", {"hc_sinkhorn_iters": 1}),
    ("nemotron_h_moe", {"routed_scaling_factor": 2.4}),
]


@pytest.mark.parametrize(("name", "changes"), WRONG_SETTINGS, ids=lambda value: "".join(value))
def test_a_wrong_setting_would_show(convert, difference, expert_model, tmp_path, name, changes):
    folder, model = expert_model(name)
    change_config(shutil.copytree(folder, tmp_path / name), **changes)
    assert difference(convert(tmp_path / name), model) > 3 * TOLERANCE


@pytest.mark.parametrize(
    ("name", "tensor"),
    [("gpt_oss", "sinks"), ("gpt_oss", "router.bias"), ("deepseek_v3", "e_score_correction_bias")],
)
def test_an_ignored_tensor_would_show(convert, difference, expert_model, tmp_path, name, tensor):
    folder, model = expert_model(name)
    weights = {key: 0 * weight if key.endswith(tensor) else weight for key, weight in read_weights(folder).items()}
    write_weights(shutil.copytree(folder, tmp_path / name), weights)
    assert difference(convert(tmp_path / name), model) > 3 * TOLERANCE


def write_older_layout(source, path):
    """As llama.cpp wrote DeepSeek before it cached the latent: one attn_kv_b, and the keys of ordinary heads."""
    contents, writer = Contents(source), gguf.GGUFWriter(path, "deepseek2")
    keys, prefix = dict(contents.keys), "deepseek2.attention."
    keys[prefix + "head_count_kv"] = keys[prefix + "head_count"]
    for key in ["key_length", "value_length"]:
        keys[prefix + key] = keys.pop(f"{prefix}{key}_mla")
    del keys["general.architecture"]
    for key, value in keys.items():
        writer.add_key_value(key, value, *contents.key_types[key])
    for name in contents.tensors:
        values = contents.values(name)
        if "attn_k_b" in name:
            heads = np.concatenate([values.swapaxes(1, 2), contents.values(name.replace("k_b", "v_b"))], axis=1)
            writer.add_tensor(name.replace("k_b", "kv_b"), heads.reshape(-1, heads.shape[-1]))
        elif "attn_v_b" not in name:
            writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("name", ["deepseek_v2-lite", "deepseek_v3"])
def test_the_older_layout_of_latent_attention(convert, difference, expert_model, tmp_path, name):
    folder, model = expert_model(name)
    assert difference(write_older_layout(convert(folder), tmp_path / "older.gguf"), model) < TOLERANCE


@pytest.mark.parametrize(("cache_type", "limit"), [("q8_0", 0.002), ("turbo3", 0.05)])
def test_a_quantized_latent_cache_stays_close(run, convert, tmp_path, cache_type, limit, record_property):
    """Every scored position is past a sealed block. The FFNs are dense: a random router turns any noise into a leap."""
    save_expert_model(tmp_path / "dense", EXPERT_MODELS["kimi_k2"] | {"first_k_dense_replace": 2})
    model, flags = convert(tmp_path / "dense"), scoring_flags(tmp_path, context=512, chunks=1)
    run("perplexity", "-m", model, *flags)
    report = run("perplexity", "-m", model, *flags, "--kl-divergence", "-ctk", cache_type, "-ctv", cache_type).stdout
    divergence = float(re.search(r"Mean KLD: (\S+)", report)[1])
    record_property("mean_kl_divergence", divergence)
    assert 0 < divergence < limit
