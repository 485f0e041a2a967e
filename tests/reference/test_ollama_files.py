"""What Ollama's own converter makes of a model gives Transformers' log-probabilities."""

import json
import re

import pytest

from expert_models import (
    EXPERT_MODELS,
    change_config,
    read_weights,
    save_expert_model,
    scoring_flags,
    usual_difference,
    with_mxfp4_experts,
    write_weights,
)
from respelled import with_the_tokenizer_of
from saved_models import MODELS, LogitsFile, describe_layers_as_published

# With the changes that bring a model within what Ollama's converter can describe. Its Mixtral has up and down swapped,
# and runs nowhere.
CHANGES = {
    "llama": {},
    "llama-linear": {},
    "llama-llama3": {"head_dim": 32},
    "qwen2": {},
    "ministral3": {},
    "phi3-window": {},
    "phi3-long": {},
    "gemma2": {},
    "gemma3": {"max_position_embeddings": 131072},
    "gemma4": {},
    "gemma4-large": {},
    "gemma4_moe": {},
    "qwen3_5": {},
    "qwen3_5_moe": {},
    "qwen3_next": {},
    "olmo3": {},
    "nemotron_h_moe": {},
    "lfm2": {},
    "lfm2_moe": {},
    "gpt_oss-yarn": {},
    "deepseek_v3": {"n_group": 1, "topk_group": 1},
}

# Keys of the published config.json that Ollama reads, and Transformers does not write.
PUBLISHED_KEYS = {"gpt_oss-yarn": {"experts_per_token": 3}, "deepseek_v3": {"scoring_func": "sigmoid"}}


def put_rope_where_transformers_4_had_it(folder):
    rope = json.loads((folder / "config.json").read_text())["rope_parameters"]
    if "full_attention" in rope:
        change_config(folder, rope_local_base_freq=rope["sliding_attention"]["rope_theta"])
        rope = rope["full_attention"]
    change_config(folder, rope_theta=rope["rope_theta"])
    if rope["rope_type"] != "default":
        change_config(folder, rope_scaling=rope | {"type": rope["rope_type"]})
    if "partial_rotary_factor" in rope:
        change_config(folder, partial_rotary_factor=rope["partial_rotary_factor"])


def nest_as_in_a_model_that_reads_images(folder, settings):
    config = settings | json.loads((folder / "config.json").read_text())
    change_config(folder, text_config=config)
    change_config(folder, architectures=[config["architectures"][0].replace("CausalLM", "ConditionalGeneration")])
    weights = read_weights(folder)
    write_weights(folder, {re.sub(r"^model\.(?!language)", "model.language_model.", n): w for n, w in weights.items()})


@pytest.mark.parametrize("name", CHANGES)
def test_ollamas_conversion_gives_transformers_log_probabilities(run, ollama, tmp_path, name):
    folder = tmp_path / "model"
    settings = (MODELS | EXPERT_MODELS)[name] | CHANGES[name]
    model = save_expert_model(folder, settings)
    run("convert", folder, tmp_path / "ours.gguf")
    if name.startswith("nemotron"):
        describe_layers_as_published(folder)
    else:
        put_rope_where_transformers_4_had_it(folder)
    change_config(folder, **PUBLISHED_KEYS.get(name, {}))
    if name.startswith(("gemma4", "qwen3_5")):
        nest_as_in_a_model_that_reads_images(folder, settings)
    if name.startswith("gpt_oss"):  # Ollama takes its experts only as they are published
        coded, floats = with_mxfp4_experts(read_weights(folder))
        write_weights(folder, coded)
        model.load_state_dict(floats)
    converted = ollama.create("converted", f"FROM {folder}")
    if name.startswith(("gemma4", "gpt_oss")):
        converted = with_the_tokenizer_of(tmp_path / "ours.gguf", converted, tmp_path / "ollamas.gguf")
    run("perplexity", "-m", converted, *scoring_flags(tmp_path, 200 if name in MODELS else 100))
    assert usual_difference(LogitsFile(tmp_path / "logits"), model) < 0.02  # its weights are F16
