"""Seeded tiny models with draft heads, saved as they are published."""

import copy
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.modeling_layers import MtpLayer

from expert_models import EXPERT_MODELS, change_config, read_weights, write_weights
from saved_models import GEMMA4, MODELS, SIZES, randomize, save_model
from tiny_folder import write_tokenizer

MTP_MODELS: dict[str, dict[str, Any]] = {"qwen3_5": MODELS["qwen3_5"]}
MTP_MODELS |= {name: EXPERT_MODELS[name] for name in ("qwen3_5_moe", "qwen3_next", "glm4_moe", "deepseek_v3")}
MTP_MODELS["glm4_moe_lite"] = EXPERT_MODELS["deepseek_v3"] | {"model_type": "glm4_moe_lite"}
QWEN_NAMES = {"eh_proj": "fc", "enorm": "pre_fc_norm_embedding", "hnorm": "pre_fc_norm_hidden", "post_norm": "norm"}

CLUSTERED_VOCABULARY = {"vocab_size": 1024, "vocab_size_per_layer_input": 1024}
CLUSTERS = {"num_centroids": 16, "centroid_intermediate_top_k": 3}
GEMMA4_TARGET = MODELS["gemma4"] | CLUSTERED_VOCABULARY
GEMMA4_ASSISTANT: dict[str, Any] = {"hidden_size": 64, "intermediate_size": 96}
GEMMA4_ASSISTANT |= {"num_hidden_layers": 3, "num_kv_shared_layers": 3}
GEMMA4_ASSISTANT |= {"layer_types": ["sliding_attention", "sliding_attention", "full_attention"]}
GEMMA4_ASSISTANT |= {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0}


def save_mtp_model(folder: Path, name: str, **changes: Any) -> tuple[Any, Any]:
    """Gives the trunk and its head, whose layer_idx follows the trunk's last. `changes` are the config's."""
    trunk = save_model(folder, MTP_MODELS[name] | changes)
    return trunk, add_head(folder, trunk)


def add_head(folder: Path, trunk: Any) -> Any:
    head = _new_head(trunk)
    write_head(folder, trunk, head)
    return head


def write_head(folder: Path, trunk: Any, head: Any) -> None:
    """Adds the head to a folder that holds the trunk. Transformers does not save one."""
    is_qwen = trunk.config.model_type.startswith("qwen")
    block = "mtp.layers.0." if is_qwen else f"model.layers.{trunk.config.num_hidden_layers}."
    weights = read_weights(folder)
    weights |= {block + key: weight for key, weight in _unstack_experts(head.mtp_block.state_dict()).items()}
    if is_qwen:
        weights |= {f"mtp.{stored}.weight": getattr(head, own).weight.data for own, stored in QWEN_NAMES.items()}
    else:
        modules = {"eh_proj": head.eh_proj, "enorm": head.enorm, "hnorm": head.hnorm}
        modules |= {"shared_head.norm": head.post_norm, "shared_head.head": trunk.lm_head}
        modules |= {"embed_tokens": trunk.get_input_embeddings()}
        weights |= {f"{block}{stored}.weight": module.weight.data for stored, module in modules.items()}
    write_weights(folder, weights)
    if trunk.config.model_type != "qwen3_next":  # whose config does not mention its head
        change_config(folder, **{"mtp_num_hidden_layers" if is_qwen else "num_nextn_predict_layers": 1})


def _new_head(trunk: Any) -> Any:
    config = copy.deepcopy(trunk.config)
    index = config.num_hidden_layers
    config.num_hidden_layers += 1
    for key, kind in [("layer_types", "full_attention"), ("mlp_layer_types", "sparse")]:
        if getattr(config, key, None):
            setattr(config, key, [*getattr(config, key), kind])
    head = MtpLayer(config, type(trunk.model.layers[-1]), type(trunk.model.norm), index).eval()
    randomize(head, config.model_type, seed=1)
    return head


def _unstack_experts(weights: dict[str, Any]) -> dict[str, Any]:
    result = dict(weights)
    if "mlp.experts.down_proj" in result:
        gate, up = result.pop("mlp.experts.gate_up_proj").chunk(2, dim=1)
        for role, stack in {"gate": gate, "up": up, "down": result.pop("mlp.experts.down_proj")}.items():
            result |= {f"mlp.experts.{n}.{role}_proj.weight": matrix for n, matrix in enumerate(stack)}
    return result


def save_gemma4_pair(target_folder: Path, assistant_folder: Path, clusters: bool, **changes: Any) -> tuple[Any, Any]:
    """Gives the target and its assistant. `changes` are the target's config's."""
    target = save_model(target_folder, GEMMA4_TARGET | changes)
    return target, save_assistant(assistant_folder, target.config.hidden_size, clusters)


def save_assistant(folder: Path, target_hidden_size: int, clusters: bool, unified: bool = False, **changes: Any) -> Any:
    """`changes` are its text config's."""
    family = "gemma4_unified" if unified else "gemma4"
    text = SIZES | GEMMA4 | CLUSTERED_VOCABULARY | GEMMA4_ASSISTANT | {"model_type": f"{family}_text"} | changes
    config = transformers.AutoConfig.for_model(
        f"{family}_assistant",
        text_config=transformers.AutoConfig.for_model(**text),
        backbone_hidden_size=target_hidden_size,
        use_ordered_embeddings=clusters,
        **CLUSTERS,
    )
    assistant = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    randomize(assistant, config.model_type, seed=1)
    if clusters:
        assistant.masked_embedding.token_ordering.copy_(torch.randperm(text["vocab_size"]))
    assistant.save_pretrained(folder)
    write_tokenizer(folder)
    return assistant
