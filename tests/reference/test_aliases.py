"""Model types that share another's architecture, and the text models inside those that also see or hear."""

import pytest
import torch
import transformers

from expert_models import (
    LATENT,
    LOCAL,
    SHARING,
    change_config,
    read_weights,
    scoring_flags,
    usual_difference,
    write_weights,
)
from gguf_contents import Contents
from saved_models import DELTA_NET, GEMMA4, MODELS, SIZES, LogitsFile, save_model
from tiny_folder import write_files

GRANITE = {"embedding_multiplier": 6.0, "attention_multiplier": 0.125, "residual_multiplier": 0.6}
UNIFIED = GEMMA4 | {"model_type": "gemma4_unified_text", "attention_k_eq_v": True, "num_global_key_value_heads": 1}
ROUTED = {key: SHARING[key] for key in ("num_experts_per_tok", "n_routed_experts", "moe_intermediate_size")}
HEADS = {key: value for key, value in LATENT.items() if key not in SHARING}
ALIASES = {
    "internlm3": {"model_type": "internlm3"},
    "iquestcoder": {"model_type": "iquestcoder"},
    "gemma4_unified": UNIFIED | {"final_logit_softcapping": 4.0},
    "granitemoehybrid": GRANITE
    | {"model_type": "granitemoehybrid", "layer_types": ["attention"] * 2, "position_embedding_type": "rope"}
    | {"num_local_experts": 0, "num_experts_per_tok": 0, "shared_intermediate_size": 200},
    "granitemoeshared": GRANITE | LOCAL | {"model_type": "granitemoeshared", "shared_intermediate_size": 160},
    "solar_open": ROUTED | {"model_type": "solar_open"},
    "glm4_moe_lite": ROUTED | HEADS | {"model_type": "glm4_moe_lite", "num_hidden_layers": 3},
    "glm4_moe_lite-two-dense": ROUTED
    | HEADS
    | {"model_type": "glm4_moe_lite", "num_hidden_layers": 3, "mlp_layer_types": ["dense", "dense", "sparse"]},
    "youtu": HEADS | {"model_type": "youtu"},
}
# The published configs have these, and their converter needs them. It leaves GLM's sigmoid to be told by the real size.
AS_PUBLISHED = {
    "glm4_moe_lite": {"first_k_dense_replace": 1, "scoring_func": "sigmoid"},
    "glm4_moe_lite-two-dense": {"first_k_dense_replace": 2, "scoring_func": "sigmoid"},
    "solar_open": {"partial_rotary_factor": 1.0, "first_k_dense_replace": 0},
    "gemma4_unified": {"architectures": ["Gemma4UnifiedForConditionalGeneration"]},
}


@pytest.fixture
def difference(run, tmp_path):
    def measure(path, model):
        run("perplexity", "-m", path, *scoring_flags(tmp_path))
        return usual_difference(LogitsFile(tmp_path / "logits"), model)

    return measure


@pytest.mark.parametrize("name", ALIASES)
def test_both_conversions_give_transformers_logits(convert, their_converter, difference, tmp_path, name):
    model = save_model(tmp_path / name, ALIASES[name] | {"vocab_size": 261})
    ours = convert(tmp_path / name)
    assert difference(ours, model) < 0.01
    if name == "granitemoehybrid":  # as published; for this family the converter reads the file itself
        change_config(tmp_path / name, layer_types=["attention"] * 2)
    theirs = their_converter(tmp_path / name, tmp_path / "theirs.gguf", vocabulary=ours, config=AS_PUBLISHED.get(name))
    assert difference(theirs, model) < 0.01


@pytest.mark.parametrize("name", ALIASES)
def test_llama_cpp_runs_our_conversion(convert, llama_cpp, tmp_path, name):
    model = save_model(tmp_path / name, ALIASES[name])
    flags = ["-b", 100, "-fa", "off", "--no-warmup", *scoring_flags(tmp_path)]
    llama_cpp("llama-perplexity", "-m", convert(tmp_path / name), *flags)
    assert usual_difference(LogitsFile(tmp_path / "logits"), model) < 0.02


@pytest.mark.parametrize("name", ALIASES)
def test_a_silent_config_has_transformers_defaults(convert, tmp_path, name):
    folder = tmp_path / name
    save_model(folder, ALIASES[name] | {"pad_token_id": None})
    expected = Contents(convert(folder)).keys
    write_files(folder, {"config.json": SIZES | ALIASES[name]})
    assert Contents(convert(folder)).keys == expected


def test_gemma_4_unified_has_gemma_4s_tokenizer(convert, tmp_path):
    save_model(tmp_path / "model", UNIFIED)
    pieces = ["a", "b", "ab", *(f"<0x{byte:02X}>" for byte in range(256))]
    vocabulary = {piece: n for n, piece in enumerate(pieces)}
    model = {"type": "BPE", "byte_fallback": True, "vocab": vocabulary, "merges": [["a", "b"]]}
    write_files(tmp_path / "model", {"tokenizer.json": {"model": model}, "tokenizer_config.json": None})
    keys = Contents(convert(tmp_path / "model")).keys
    assert (keys["tokenizer.ggml.model"], keys["tokenizer.ggml.merges"]) == ("gemma4", ["a b"])


QWEN3_5 = DELTA_NET | {"model_type": "qwen3_5_text"}
GLM_ROPE = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.5, "mrope_section": [4, 6, 6]}
WRAPPED = {
    **dict.fromkeys(["glmasr", "idefics3", "janus", "llava", "llava_next", "smolvlm", "voxtral"], MODELS["llama"]),
    **dict.fromkeys(["audioflamingo3", "internvl", "llava_onevision", "qwen2_audio", "vibevoice_asr"], MODELS["qwen2"]),
    **dict.fromkeys(["minicpm_ocr", "minicpmv4_6", "minicpmv4_7"], QWEN3_5),
    "gemma4_unified": UNIFIED,
    "glm4v_moe": ROUTED | {"model_type": "glm4v_moe_text", "head_dim": 64, "rope_parameters": GLM_ROPE},
    "kimi_k25": LATENT | {"model_type": "deepseek_v3"},
    "lfm2_vl": MODELS["lfm2"],
    "lighton_ocr": MODELS["qwen3"],
}


class Whole:
    """Stands in for an Auto class in save_model, and wraps the text model that it is asked for."""

    def __init__(self, model_type):
        self.model_type = model_type

    def from_config(self, text, **options):
        settings = {"text_config": text.to_dict(), "tie_word_embeddings": getattr(text, "tie_word_embeddings", False)}
        if self.model_type == "kimi_k25":  # saving it regroups the heads of its vision tower, so their sizes must fit
            settings["vision_config"] = {"hidden_size": 64, "num_hidden_layers": 1}
        if self.model_type == "gemma4_unified":
            settings |= {"vision_config": {}, "audio_config": {}}
        config = transformers.AutoConfig.for_model(self.model_type, **settings)
        kind = getattr(transformers, type(config).__name__.replace("Config", "ForConditionalGeneration"))
        with torch.device("meta"):
            model = kind._from_config(config, **options)
        decoder = {id(module) for module in [*model.get_decoder().modules(), model.get_output_embeddings()]}
        # The other parts keep their tensors' names, but not their large sizes.
        for module in model.modules():
            for name, weight in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
                if id(module) not in decoder:
                    is_parameter = isinstance(weight, torch.nn.Parameter)
                    small = torch.zeros(weight.shape if weight.numel() < 20_000 else [6] * weight.ndim)
                    setattr(module, name, torch.nn.Parameter(small) if is_parameter else small)
        for part in (model.get_decoder(), model.get_output_embeddings()):
            part.to_empty(device="cpu")
        model.get_decoder().initialize_weights()
        model.tie_weights()
        return model


@pytest.mark.parametrize("model_type", WRAPPED)
def test_the_text_part_gives_the_whole_models_logits(convert, difference, tmp_path, model_type):
    model = save_model(tmp_path / model_type, WRAPPED[model_type], Whole(model_type))
    if model_type == "kimi_k25":  # Transformers saves the text layers under the name of the vision tower's
        weights = read_weights(tmp_path / model_type)
        renamed = {name.replace("model.blocks.", "model.layers."): weight for name, weight in weights.items()}
        write_weights(tmp_path / model_type, renamed)
    assert difference(convert(tmp_path / model_type), model) < 0.01
