"""Seeded tiny mixtures of experts, and a measure of agreement that a changed choice of experts does not upset."""

import json
import random
import string
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from saved_models import DELTA_NET, GEMMA4, GRANITE, GRANITE_HYBRID, LFM2, NEMOTRON, YARN, LogitsFile, save_model
from tiny_folder import write_files

ROUTED = {"intermediate_size": 96, "num_experts_per_tok": 3}
LOCAL = ROUTED | {"num_local_experts": 6}
QWEN = ROUTED | {"num_experts": 6, "moe_intermediate_size": 64}
SHARING = ROUTED | {"n_routed_experts": 16, "moe_intermediate_size": 32, "routed_scaling_factor": 2.5}
SHARING |= {"n_shared_experts": 1, "first_k_dense_replace": 0, "n_group": 1, "topk_group": 1}
GROUPED = {"n_group": 4, "topk_group": 2}
DENSE_FIRST = {"num_hidden_layers": 3, "first_k_dense_replace": 1}
LATENT = SHARING | {"num_key_value_heads": 4, "q_lora_rank": 96, "kv_lora_rank": 64}
LATENT |= {"qk_nope_head_dim": 32, "qk_rope_head_dim": 16, "v_head_dim": 48}
PUBLISHED_HEADS = {"kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
# Positions tie in an indexer far more often than experts do, so only a chunk's last tokens select here.
SPARSE = LATENT | DENSE_FIRST | {"index_topk": 90, "index_n_heads": 19, "index_head_dim": 32}
NEMOTRON_MOE = NEMOTRON | {"n_routed_experts": 8, "num_experts_per_tok": 3, "routed_scaling_factor": 2.5}
NEMOTRON_MOE |= {"moe_intermediate_size": 64, "moe_shared_expert_intermediate_size": 96}
GPT_OSS = LOCAL | {"model_type": "gpt_oss", "head_dim": 64, "num_hidden_layers": 3, "sliding_window": 20}


def yarn_with_mscale(mscale: float, **more: float) -> dict[str, Any]:
    return {"rope_parameters": YARN | {"mscale": mscale, "mscale_all_dim": mscale} | more}


EXPERT_MODELS: dict[str, dict[str, Any]] = {
    "mixtral": ROUTED | {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2},
    "qwen2_moe": QWEN | {"model_type": "qwen2_moe", "shared_expert_intermediate_size": 160},
    "qwen3_moe": QWEN | {"model_type": "qwen3_moe", "head_dim": 64, "norm_topk_prob": True},
    "granitemoe": LOCAL | GRANITE | {"model_type": "granitemoe"},
    "granitehybrid-moe": LOCAL | GRANITE_HYBRID | {"shared_intermediate_size": 160},
    "nemotron_h_moe": NEMOTRON_MOE | {"hybrid_override_pattern": "MEM*EME"},
    "nemotron_h_moe-latent": NEMOTRON_MOE | {"hybrid_override_pattern": "ME*E", "moe_latent_size": 64},
    "glm4_moe": SHARING | DENSE_FIRST | {"model_type": "glm4_moe", "head_dim": 64, "attention_bias": True},
    "glm4_moe-norms": SHARING
    | GROUPED
    | {"model_type": "glm4_moe", "head_dim": 64, "use_qk_norm": True, "norm_topk_prob": False, "n_shared_experts": 2},
    "minimax_m2": LOCAL | {"model_type": "minimax_m2", "head_dim": 64, "rotary_dim": 32},
    "gpt_oss": GPT_OSS | {"rope_parameters": {"rope_type": "default", "rope_theta": 10000.0}},
    "gpt_oss-yarn": GPT_OSS | {"rope_parameters": YARN | {"truncate": False}},
    "deepseek_v2-lite": LATENT
    | DENSE_FIRST
    | yarn_with_mscale(0.707)
    | {"model_type": "deepseek_v2", "q_lora_rank": None, "n_shared_experts": 2, "routed_scaling_factor": 1.0},
    "deepseek_v2": LATENT | GROUPED | {"model_type": "deepseek_v2", "topk_method": "group_limited_greedy"},
    "deepseek_v3": LATENT | GROUPED | DENSE_FIRST | yarn_with_mscale(1.0) | {"model_type": "deepseek_v3"},
    "deepseek_v32": SPARSE | GROUPED | yarn_with_mscale(1.0) | {"model_type": "deepseek_v32"},
    "glm_moe_dsa": SPARSE | {"model_type": "glm_moe_dsa", "indexer_types": ["full", "shared", "full"]},
    "deepseek_v4": {"model_type": "deepseek_v4", "num_hidden_layers": 4, "num_key_value_heads": 1, "head_dim": 64}
    | {"compress_ratios": [0, 4, 128, 4], "compress_rate_hca": 16, "sliding_window": 20, "qk_rope_head_dim": 16}
    | {"q_lora_rank": 64, "o_groups": 2, "o_lora_rank": 32, "index_topk": 21, "index_n_heads": 19, "index_head_dim": 32}
    | {"n_routed_experts": 6, "num_experts_per_tok": 2, "intermediate_size": 64, "num_hash_layers": 2}
    | {"rope_parameters": dict(YARN)},
    "kimi_k2": LATENT
    | PUBLISHED_HEADS
    | yarn_with_mscale(1.0, beta_fast=1.0, beta_slow=1.0)
    | {"model_type": "kimi_k2"},
    "qwen3_next": QWEN | DELTA_NET | {"model_type": "qwen3_next", "shared_expert_intermediate_size": 96},
    "qwen3_5_moe": QWEN | DELTA_NET | {"model_type": "qwen3_5_moe_text", "shared_expert_intermediate_size": 96},
    "lfm2_moe": QWEN | LFM2 | {"model_type": "lfm2_moe", "num_dense_layers": 1},
    "gemma4_moe": GEMMA4
    | {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 3, "moe_intermediate_size": 64}
    | {
        "hidden_size_per_layer_input": 0,
        "num_hidden_layers": 2,
        "layer_types": ["sliding_attention", "full_attention"],
    },
}


def change_config(folder: Path, **changes: Any) -> None:
    write_files(folder, {"config.json": json.loads((folder / "config.json").read_text()) | changes})


def save_expert_model(folder: Path, settings: dict[str, Any]) -> Any:
    """Kimi K2 is DeepSeek V3 under another name, which Transformers does not know."""
    if settings["model_type"] != "kimi_k2":
        return save_model(folder, settings)
    model = save_model(folder, settings | {"model_type": "deepseek_v3"})
    change_config(folder, model_type="kimi_k2")
    return model


def read_weights(folder: Path) -> dict[str, Any]:
    files = [safetensors.torch.load(path.read_bytes()) for path in folder.glob("*.safetensors")]
    return {name: weight for file in files for name, weight in file.items()}


def write_weights(folder: Path, weights: dict[str, Any]) -> None:
    """As one file, in place of the folder's shards."""
    copies = {name: weight.contiguous().clone() for name, weight in weights.items()}
    for old in folder.glob("*.safetensors*"):
        old.unlink()
    safetensors.torch.save_file(copies, folder / "model.safetensors")


def with_mxfp4_experts(weights: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """gpt-oss's weights with random MXFP4 experts: as they are published, and as floats."""
    coded, floats = dict(weights), dict(weights)
    torch.manual_seed(0)
    for key in [key for key in weights if key.endswith("_proj")]:
        experts, columns, rows = coded.pop(key).shape
        blocks = coded[f"{key}_blocks"] = torch.randint(0, 256, (experts, rows, columns // 32, 16), dtype=torch.uint8)
        scales = coded[f"{key}_scales"] = torch.randint(118, 124, blocks.shape[:-1], dtype=torch.uint8)
        floats[key] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    return coded, floats


def scoring_flags(folder: Path, context: int = 100, chunks: int = 10) -> list[Any]:
    """For either program's perplexity command, which then writes `folder / "logits"`."""
    (folder / "text").write_text("".join(random.Random(0).choices(string.printable[:95], k=context * (chunks + 1))))
    return [
        "-f",
        folder / "text",
        "-c",
        context,
        "--chunks",
        chunks,
        "-t",
        1,
        "--kl-divergence-base",
        folder / "logits",
    ]


def usual_difference(logits: LogitsFile, model: Any) -> float:
    """The largest difference of a log-probability in the three chunks that agree best.

    Where two experts all but tie, the rounding of the KV cache may pick the other one, and the rest of that chunk is
    off. That spoils about one chunk in ten, and other ones on another CPU. A fault spoils them all.
    """
    return float(np.sort(logits.largest_differences(model))[2])
