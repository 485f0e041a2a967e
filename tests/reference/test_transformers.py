"""Models that we convert and run give the log-probabilities that Transformers gives."""

import json
import random
import string

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

from saved_models import MODELS, LogitsFile, describe_layers_as_published, save_model
from tiny_folder import write_tokenizer

CONTEXT = 200
TOLERANCE = 0.01  # of the largest difference. Keys and values are cached in F16.


@pytest.fixture
def score(run, tmp_path):
    def score_in_f32(folder, text=None, context=CONTEXT):
        if text is None:
            text = tmp_path / "text.txt"
            text.write_text("".join(random.Random(0).choices(string.printable[:95], k=3 * CONTEXT)))
        model, logits = tmp_path / "model.gguf", tmp_path / "logits"
        run("convert", folder, model, "--type", "F32")
        run("perplexity", "-m", model, "-f", text, "-c", context, "--chunks", 2, "--kl-divergence-base", logits)
        model.unlink()
        return LogitsFile(logits)

    return score_in_f32


@pytest.mark.parametrize("name", MODELS)
def test_tiny_model(score, tmp_path, name, record_property):
    model = save_model(tmp_path / name, MODELS[name])
    largest = score(tmp_path / name).differences(model).max()
    record_property("largest_difference", largest)
    assert largest < TOLERANCE


@pytest.mark.parametrize(
    ("name", "section", "key", "value"),
    [
        ("llama", "rope_parameters", "rope_theta", 45000),
        ("llama-linear", "rope_parameters", "factor", 3.9),
        ("llama-llama3", "rope_parameters", "high_freq_factor", 3),
        ("llama-yarn", "rope_parameters", "attention_factor", 0.85),
        ("llama-yarn", "rope_parameters", "beta_fast", 32),
        ("qwen2-yarn", "rope_parameters", "rope_type", "linear"),
        ("mistral", None, "sliding_window", 51),
        ("ministral3", "rope_parameters", "llama_4_scaling_beta", 0.05),
        ("phi3-long", None, "original_max_position_embeddings", 256),
        ("gemma2", None, "attn_logit_softcapping", 4),
        ("gemma2", None, "final_logit_softcapping", 5),
        ("gemma2", None, "query_pre_attn_scalar", 48),
        ("gemma3", None, "sliding_window", 51),
        ("gemma4", None, "sliding_window", 51),
        ("olmo3", None, "sliding_window", 51),
        ("muse_glimmer", "text_config", "sliding_window", 51),
        ("muse_glimmer", "text_config", "qk_scale_factor", 1.5),
        ("granitehybrid", None, "position_embedding_type", "rope"),
        ("gpt2", None, "layer_norm_epsilon", 0.01),
        ("qwen3_5", "rope_parameters", "partial_rotary_factor", 0.5),
    ],
)
def test_a_wrong_setting_would_show(score, tmp_path, name, section, key, value, record_property):
    model, path = save_model(tmp_path / name, MODELS[name]), tmp_path / name / "config.json"
    config = json.loads(path.read_text())
    config.get(section, config)[key] = value
    path.write_text(json.dumps(config))
    largest = score(tmp_path / name).differences(model).max()
    record_property("largest_difference", largest)
    assert largest > 3 * TOLERANCE


@pytest.mark.parametrize(
    ("name", "tensor"),
    [*(("qwen2", f"self_attn.{p}_proj.bias") for p in "qkv"), ("llama-biases", "mlp.gate_proj.bias")],
)
def test_a_missing_bias_would_show(score, tmp_path, name, tensor, record_property):
    model = save_model(tmp_path / name, MODELS[name])
    for path in (tmp_path / name).glob("*.safetensors"):
        weights = safetensors.numpy.load(path.read_bytes())
        weights.pop(f"model.layers.1.{tensor}", None)
        safetensors.numpy.save_file(weights, path)
    largest = score(tmp_path / name).differences(model).max()
    record_property("largest_difference", largest)
    assert largest > 3 * TOLERANCE


def test_gemma_3_as_its_first_files_describe_it(score, tmp_path):
    model, path = save_model(tmp_path / "old", MODELS["gemma3"]), tmp_path / "old" / "config.json"
    config = {
        key: value
        for key, value in json.loads(path.read_text()).items()
        if key not in ("rope_parameters", "layer_types")
    }
    config |= {
        "rope_scaling": {"rope_type": "linear", "factor": 8},
        "rope_local_base_freq": 5000,
        "sliding_window_pattern": 6,
    }
    path.write_text(json.dumps(config))
    assert score(tmp_path / "old").differences(model).max() < TOLERANCE


def test_qwen2_vl_as_it_is_published(score, tmp_path):
    model, path = save_model(tmp_path / "old", MODELS["qwen2_vl"]), tmp_path / "old" / "config.json"
    config = json.loads(path.read_text())
    config = config.pop("text_config") | config
    rope = config.pop("rope_parameters")
    config |= {"rope_theta": rope["rope_theta"], "rope_scaling": {"type": "mrope", "mrope_section": [4, 6, 6]}}
    path.write_text(json.dumps(config))
    assert score(tmp_path / "old").differences(model).max() < TOLERANCE


@pytest.mark.parametrize("name", ["granitehybrid", "nemotron_h"])
def test_mamba_hybrids_as_they_are_published(score, tmp_path, name):
    model = save_model(tmp_path / "old", MODELS[name])
    describe_layers_as_published(tmp_path / "old")
    assert score(tmp_path / "old").differences(model).max() < TOLERANCE


@pytest.mark.parametrize(
    ("name", "whole"), [("gemma3", "gemma3"), ("ministral3", "mistral3"), ("qwen3_5", "qwen3_5"), ("gemma4", "gemma4")]
)
def test_the_text_part_of_a_multimodal_model(score, tmp_path, name, whole):
    text = save_model(tmp_path / "text", MODELS[name] | {"tie_word_embeddings": True})
    vision = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision |= {
        "qwen3_5": {"depth": 1, "num_heads": 2},
        "gemma4": {"num_key_value_heads": 2, "position_embedding_size": 8},
    }.get(whole, {})
    config = transformers.AutoConfig.for_model(
        whole, text_config=text.config.to_dict(), vision_config=vision, tie_word_embeddings=True
    )
    model = transformers.AutoModelForImageTextToText.from_config(config)
    model.model.language_model.load_state_dict(text.model.state_dict())
    model.save_pretrained(tmp_path / "whole")
    write_tokenizer(tmp_path / "whole")
    assert score(tmp_path / "whole").differences(text).max() < TOLERANCE


def test_trained_gpt2_has_transformers_perplexity(run, hub_folder, shared_data, tmp_path, record_property):
    folder, text = hub_folder("openai-community/gpt2"), shared_data / "wikitext-2" / "wiki.test.raw"
    run("convert", folder, tmp_path / "model.gguf", "--type", "F16")
    report = run("perplexity", "-m", tmp_path / "model.gguf", "-f", text, "--chunks", 2).stdout
    tokens = torch.tensor(
        transformers.AutoTokenizer.from_pretrained(folder).encode(text.read_bytes()[:9000].decode())[:1024]
    ).view(2, 512)
    with torch.no_grad():
        logits = transformers.AutoModelForCausalLM.from_pretrained(folder)(tokens).logits[:, 256:-1]
    expected = torch.nn.functional.cross_entropy(logits.transpose(1, 2), tokens[:, 257:]).exp().item()
    found = float(report.partition("PPL = ")[2].split()[0])
    record_property("perplexities", (found, expected))
    assert found == pytest.approx(expected, rel=0.005)


def test_trained_model(score, starter_folder, shared_data, record_property):
    model = transformers.AutoModelForCausalLM.from_pretrained(starter_folder, dtype=torch.float32)
    differences = score(starter_folder, shared_data / "wikitext-2" / "wiki.test.raw", 256).differences(model)
    record_property("median_difference", np.median(differences))
    record_property("largest_difference", differences.max())
    assert np.median(differences) < 0.01
