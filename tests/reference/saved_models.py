"""Seeded tiny models and tokenizers, saved by Transformers, and the log-probabilities that it gives."""

import json
import math
import re
import struct
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from tiny_folder import write_tokenizer

SIZES = {
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "intermediate_size": 200,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 272,
    "max_position_embeddings": 512,
    "bos_token_id": 257,
    "eos_token_id": 259,
}
STRETCHED = {"rope_theta": 10000.0, "factor": 4.0, "original_max_position_embeddings": 128}
YARN = STRETCHED | {"rope_type": "yarn"}
GEMMA = {"head_dim": 64, "query_pre_attn_scalar": 64, "sliding_window": 50}
PHI = {"model_type": "phi3", "pad_token_id": None, "original_max_position_embeddings": 512}
LONG_ROPE = {"rope_type": "longrope", "rope_theta": 10000.0, "partial_rotary_factor": 0.75}
LONG_ROPE |= {"short_factor": np.linspace(1, 2, 12).tolist(), "long_factor": np.linspace(1, 30, 12).tolist()}
GEMMA4 = {
    "model_type": "gemma4_text",
    "num_hidden_layers": 5,
    "head_dim": 32,
    "global_head_dim": 64,
    "sliding_window": 50,
}
GEMMA4 |= {
    "layer_types": ["sliding_attention", "full_attention"] * 2 + ["full_attention"],
    "vocab_size_per_layer_input": 272,
}
DELTA_NET = {"num_hidden_layers": 3, "full_attention_interval": 2, "head_dim": 64, "linear_key_head_dim": 32}
DELTA_NET |= {"linear_value_head_dim": 32, "linear_num_key_heads": 2, "linear_num_value_heads": 6}
LFM2 = {"num_hidden_layers": 3, "layer_types": ["conv", "full_attention", "conv"]}
GRANITE = {"tie_word_embeddings": True, "logits_scaling": 1.5}
GRANITE |= {"embedding_multiplier": 6.0, "attention_multiplier": 0.125, "residual_multiplier": 0.6}
GRANITE_HYBRID = GRANITE | {"model_type": "granitemoehybrid", "num_hidden_layers": 3}
GRANITE_HYBRID |= {"layer_types": ["linear_attention", "full_attention", "linear_attention"]}
GRANITE_HYBRID |= {"position_embedding_type": "nope", "mamba_n_heads": 8, "mamba_d_state": 16, "mamba_chunk_size": 32}
NEMOTRON = {"model_type": "nemotron_h", "head_dim": 48, "mamba_num_heads": 8, "mamba_head_dim": 48, "n_groups": 4}
NEMOTRON |= {"ssm_state_size": 12, "chunk_size": 32}
MROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [4, 6, 6]}}
# Text models that Transformers has only inside a vision model: its type, and a small image encoder.
WRAPPERS: dict[str, tuple[str, dict[str, Any]]] = {
    "muse_glimmer_text": (
        "muse_glimmer",
        {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2},
    ),
    "qwen2_vl_text": ("qwen2_vl", {"depth": 1, "embed_dim": 32, "num_heads": 2, "hidden_size": 128}),
    "qwen2_5_vl_text": ("qwen2_5_vl", {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}),
}
MODELS: dict[str, dict[str, Any]] = {
    "llama": {"model_type": "llama", "head_dim": 64, "rope_theta": 50000.0},
    "llama-biases": {"model_type": "llama", "head_dim": 80, "attention_bias": True, "mlp_bias": True},
    "llama-linear": {
        "model_type": "llama",
        "num_key_value_heads": 4,
        "rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 10000.0},
    },
    "llama-llama3": {
        "model_type": "llama",
        "head_dim": 128,
        "tie_word_embeddings": True,
        "rope_parameters": STRETCHED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0},
    },
    "llama-yarn": {
        "model_type": "llama",
        "head_dim": 64,
        "rope_parameters": YARN | {"attention_factor": 0.8, "beta_fast": 8.0, "beta_slow": 2.0},
    },
    "mistral": {"model_type": "mistral", "head_dim": 128, "num_key_value_heads": 1, "sliding_window": 50},
    "qwen2": {"model_type": "qwen2", "hidden_size": 320, "tie_word_embeddings": True},
    "qwen2-yarn": {"model_type": "qwen2", "hidden_size": 256, "rope_parameters": YARN},
    "qwen3": {"model_type": "qwen3", "head_dim": 128, "tie_word_embeddings": True},
    "qwen3-yarn": {"model_type": "qwen3", "head_dim": 80, "num_attention_heads": 6, "rope_parameters": YARN},
    "ministral3": {
        "model_type": "ministral3",
        "head_dim": 64,
        "rope_parameters": YARN
        | {"original_max_position_embeddings": 64, "factor": 8.0, "mscale": 1.0, "mscale_all_dim": 1.0}
        | {"llama_4_scaling_beta": 0.1},
    },
    "granite": GRANITE | {"model_type": "granite"},
    "qwen2_vl": MROPE | {"model_type": "qwen2_vl_text"},
    "qwen2_5_vl": MROPE | {"model_type": "qwen2_5_vl_text"},
    "glm4": {"model_type": "glm4", "head_dim": 64, "pad_token_id": None},
    "olmo2": {"model_type": "olmo2", "rope_theta": 50000.0},
    "olmo3": {"model_type": "olmo3", "num_hidden_layers": 5, "sliding_window": 50}
    | {
        "rope_parameters": {
            "full_attention": dict(YARN),
            "sliding_attention": {"rope_type": "default", "rope_theta": 10000.0},
        }
    },
    "muse_glimmer": {"model_type": "muse_glimmer_text", "num_hidden_layers": 5, "head_dim": 64, "sliding_window": 50}
    | {"qk_scale_factor": 1.4, "output_multiplier": 0.8, "final_logit_softcapping": 4.0},
    "smollm3": {"model_type": "smollm3", "num_hidden_layers": 5, "pad_token_id": None},
    "phi3-window": PHI | {"sliding_window": 50, "num_key_value_heads": 4},
    "phi3-short": PHI | {"original_max_position_embeddings": 256, "rope_parameters": dict(LONG_ROPE)},
    "phi3-long": PHI | {"original_max_position_embeddings": 128, "rope_parameters": dict(LONG_ROPE)},
    "gemma2": GEMMA | {"model_type": "gemma2", "attn_logit_softcapping": 3.0, "final_logit_softcapping": 4.0},
    "gemma3": GEMMA
    | {"model_type": "gemma3_text", "num_hidden_layers": 7}
    | {
        "rope_parameters": {
            "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
            "sliding_attention": {"rope_type": "default", "rope_theta": 5000.0},
        }
    },
    "gemma4": GEMMA4
    | {
        "num_kv_shared_layers": 3,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 32,
        "final_logit_softcapping": 4.0,
    },
    "gemma4-large": GEMMA4
    | {"hidden_size_per_layer_input": 0, "attention_k_eq_v": True, "num_global_key_value_heads": 1},
    "gpt2": {"model_type": "gpt2", "n_inner": None},
    "qwen3_5": DELTA_NET | {"model_type": "qwen3_5_text"},
    "qwen3_5-small": DELTA_NET
    | {
        "model_type": "qwen3_5_text",
        "linear_num_value_heads": 2,
        "linear_value_head_dim": 40,
        "tie_word_embeddings": True,
    },
    "lfm2": LFM2 | {"model_type": "lfm2", "block_multiple_of": 32},
    "granitehybrid": GRANITE_HYBRID | {"num_local_experts": 0, "shared_intermediate_size": 200},
    "nemotron_h": NEMOTRON | {"hybrid_override_pattern": "M-MM*-M-"},
}


def save_model(folder: Path, settings: dict[str, Any], kind: Any = transformers.AutoModelForCausalLM) -> Any:
    settings = SIZES | settings
    if "n_inner" in settings:
        del settings["intermediate_size"], settings["num_key_value_heads"]
    config = transformers.AutoConfig.for_model(**settings)
    if config.model_type in WRAPPERS:
        whole, vision = WRAPPERS[config.model_type]
        config = transformers.AutoConfig.for_model(whole, text_config=config.to_dict(), vision_config=vision)
        kind = transformers.AutoModelForImageTextToText
    model = kind.from_config(config, attn_implementation="eager").eval()
    randomize(model, config.model_type)
    model.save_pretrained(folder, max_shard_size="1MB")
    write_tokenizer(folder)
    return model


def describe_layers_as_published(folder: Path) -> None:
    """A Mamba hybrid's config.json as Transformers 4 wrote it, which llama.cpp's converter needs."""
    config = json.loads((folder / "config.json").read_text()) | {"time_step_limit": [0.0, math.inf]}
    if config["model_type"] == "granitemoehybrid":
        config["layer_types"] = ["mamba" if "linear" in kind else "attention" for kind in config["layer_types"]]
    else:
        letters = {"linear_attention": "M", "full_attention": "*", "mlp": "-", "moe": "E"}
        pattern = "".join(letters[kind] for kind in config.pop("layers_block_type"))
        config |= {"hybrid_override_pattern": pattern, "num_hidden_layers": len(pattern)}
        if "E" not in pattern:
            config = {key: value for key, value in config.items() if not re.search("expert|moe", key)}
    (folder / "config.json").write_text(json.dumps(config))


def randomize(model: Any, model_type: str, seed: int = 0) -> None:
    """Transformers starts with small weights, unit norms and no biases, which would hide faults. These do not."""
    torch.manual_seed(seed)
    learned = ("correction_bias", "expert_bias", "layer_scalar", "tid2eid")
    adds_one = model_type.startswith(("gemma2", "gemma3", "qwen3_5", "qwen3_next", "muse"))  # to its norms' weights
    for name, weight in [
        *model.named_parameters(),
        *(each for each in model.named_buffers() if each[0].endswith(learned)),
    ]:
        if name.endswith("tid2eid"):
            weight.copy_(torch.rand(len(weight), model.config.n_routed_experts).topk(weight.shape[1]).indices)
            weight[::3, -1] = weight[::3, 0]  # as where a pruned model's table names one expert twice
        elif "gemma4" in model_type and "q_norm" in name:
            weight.data.uniform_(0.1, 0.3)  # its scores are not scaled
        elif re.search(r"norm(?!.*bias)|ln_.*weight|scalar$|scale$", name, re.IGNORECASE):
            is_plain = "linear_attn" in name or ("muse" in model_type and "layernorm" not in name)
            weight.data.uniform_(0.5, 1.5).sub_(1 if adds_one and not is_plain else 0)
        elif name.endswith("A_log"):
            weight.data.uniform_(-5, 0)  # from a long memory to a short one
        elif name.endswith("sinks"):
            weight.data.uniform_(2, 5)  # to weigh as much as many positions
        elif name.endswith(("correction_bias", "expert_bias")):
            weight.data.normal_(0, 0.1)  # a larger one would make the choice the same for every token
        elif model_type == "deepseek_v4" and re.search("shared_experts.(gate|up)", name):
            weight.data.normal_(0, 0.5)  # so that some values meet its limit of 10
        elif model_type == "deepseek_v4" and "shared_experts" in name:
            weight.data.normal_(0, 0.005)
        elif name.endswith("gate_up_proj_bias"):
            weight.data.normal_(0, 4)  # so that some values meet gpt-oss's limit of 7
        else:
            weight.data.normal_(0, 0.5 if name.endswith("bias") else weight.shape[-1] ** -0.5)


class LogitsFile:
    """llama-perplexity's: the chunks' tokens, and the log-probabilities of their scored positions."""

    def __init__(self, path: Path):
        data = path.read_bytes()
        magic, context, vocabulary, chunks = struct.unpack_from("<8s3i", data)
        assert magic == b"_logits_"
        self.tokens = np.frombuffer(data, "<i4", chunks * context, 20).reshape(chunks, context)
        self.scored = slice(context // 2, context - 1)
        record = np.dtype([("scale", "<f4"), ("least", "<f4"), ("codes", "<u2", vocabulary + vocabulary % 2)])
        records = np.frombuffer(data, record, offset=20 + self.tokens.nbytes).reshape(chunks, -1)
        codes = records["codes"][..., :vocabulary]
        self.log_probabilities = records["scale"][..., None] * codes + records["least"][..., None]

    def differences(self, model: Any) -> np.ndarray:
        """From a Transformers model's, wherever it is within the file's range: 16 below the likeliest token."""
        return np.asarray(self._masked_differences(model).compressed())

    def largest_differences(self, model: Any, over: int | tuple[int, ...] = (1, 2)) -> np.ndarray:
        """The largest of those in each chunk. The axes are the chunks, their positions, and the vocabulary."""
        return np.asarray(self._masked_differences(model).max(over))

    def _masked_differences(self, model: Any) -> Any:
        with torch.no_grad():
            expected = model(torch.tensor(self.tokens).long()).logits[:, self.scored].log_softmax(-1).numpy()
        out_of_range = expected <= expected.max(-1, keepdims=True) - 16
        return np.ma.masked_array(np.abs(self.log_probabilities - expected), out_of_range)
