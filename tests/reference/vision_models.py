"""Seeded tiny vision models of each kind, saved by Transformers with their processors."""

import copy
import json
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers

from expert_models import read_weights, write_weights
from saved_models import MODELS, SIZES, randomize
from tiny_folder import tokenizer_json, write_files

# Like SmolVLM's first one, it shows nothing of a content that is a string.
PARTS_ONLY = (
    "{% for message in messages %}{{ message.role + ':' }}{% for part in message.content %}"
    "{% if part.type == 'image' %}IMAGE{% elif part.type == 'text' %}{{ part.text | trim }}{% endif %}"
    "{% endfor %}<|im_end|>\n{% endfor %}assistant:"
)
TEXT = SIZES | {"max_position_embeddings": 4096, "eos_token_id": None, "pad_token_id": 0}
# No width is a multiple of 64, so every matrix is padded.
VIT = {"hidden_size": 72, "intermediate_size": 100, "num_hidden_layers": 3, "num_attention_heads": 3}
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


@dataclass
class VisionModel:
    config: dict[str, Any]
    tokens: dict[str, str]  # by the tokenizer's attribute
    processor: Callable[[Any], Any]  # from the tokenizer
    template: str  # its text, or a file of llama.cpp's
    more_tokens: list[str] = field(default_factory=list)


def grid_tokens(pattern: str) -> list[str]:
    return [pattern.format(row, column) for row in range(1, 5) for column in range(1, 5)]


def qwen(model_type: str, text: dict[str, Any], deepstack: list[int]) -> VisionModel:
    vision: dict[str, Any] = {
        "hidden_size": 72,
        "intermediate_size": 100,
        "depth": 3,
        "num_heads": 3,
        "out_hidden_size": 128,
    }
    vision |= {"num_position_embeddings": 100, "deepstack_visual_indexes": deepstack}
    size = {"shortest_edge": 256 * 256, "longest_edge": 4096 * 4096}
    return VisionModel(
        {"model_type": model_type, "text_config": TEXT | text, "vision_config": vision},
        {"image_token": "<|image_pad|>", "video_token": "<|video_pad|>"}
        | {"vision_start_token": "<|vision_start|>", "vision_end_token": "<|vision_end|>"},
        lambda tokenizer: transformers.Qwen3VLProcessor(
            transformers.Qwen2VLImageProcessor(patch_size=16, size=dict(size), **HALVES),
            tokenizer,
            transformers.Qwen3VLVideoProcessor(),
        ),
        "Qwen3.5-4B.jinja",
    )


def gemma4(family: str, config: dict[str, Any]) -> VisionModel:
    def part(name: str) -> Any:
        return getattr(transformers, family + name)

    return VisionModel(
        config,
        {"image_token": "<|image|>", "boi_token": "<|image>", "eoi_token": "<image|>", "video_token": "<|video|>"}
        | {"audio_token": "<|audio|>", "boa_token": "<|audio>", "eoa_token": "<audio|>"},
        lambda tokenizer: part("Processor")(
            part("AudioFeatureExtractor")(), part("ImageProcessor")(), tokenizer, part("VideoProcessor")()
        ),
        "google-gemma-4-31B-it.jinja",
    )


# llama.cpp's converter goes by these names, which the published configs have.
LLAMA = {"model_type": "llama", "architectures": ["VLlama3ForCausalLM"]}
LFM2 = MODELS["lfm2"] | {"architectures": ["Lfm2ForCausalLM"]}
GEMMA3 = copy.deepcopy(MODELS["gemma3"])
GEMMA3["rope_parameters"]["sliding_attention"]["rope_theta"] = 10000.0  # Ollama's files cannot state another
MROPE = {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [6, 5, 5]}
QWEN3_VL = {"num_hidden_layers": 3, "head_dim": 32, "rope_parameters": MROPE}
QWEN3_VL_MOE = QWEN3_VL | {"num_experts": 4, "num_experts_per_tok": 4, "moe_intermediate_size": 96}
PARTIAL_MROPE = MROPE | {"partial_rotary_factor": 0.25, "mrope_section": [3, 3, 2]}
GEMMA4_VIT = VIT | {"num_key_value_heads": 3, "head_dim": 24, "position_embedding_size": 128}
# A window that is longer than an image, as every real model's is, and shorter than the prompt.
GEMMA4_TEXT = TEXT | {"sliding_window": 300}
GEMMA4_LARGE = MODELS["gemma4-large"] | GEMMA4_TEXT | {"num_hidden_layers": 5, "use_bidirectional_attention": "vision"}

VISION_MODELS = {
    # As in the 2B SmolVLM, a tile is no whole number of patches.
    "idefics3": VisionModel(
        {"model_type": "idefics3", "scale_factor": 2, "text_config": TEXT | LLAMA}
        | {"vision_config": VIT | {"image_size": 84, "patch_size": 8}},
        {"image_token": "<image>"},
        lambda tokenizer: transformers.Idefics3Processor(
            transformers.Idefics3ImageProcessor(size={"longest_edge": 252}, max_image_size={"longest_edge": 84}),
            tokenizer,
            image_seq_len=25,
        ),
        PARTS_ONLY.replace("IMAGE", "<image>"),
        ["<fake_token_around_image>", "<end_of_utterance>", "<global-img>", *grid_tokens("<row_{}_col_{}>")],
    ),
    "gemma3": VisionModel(
        {"model_type": "gemma3", "mm_tokens_per_image": 25, "text_config": TEXT | GEMMA3}
        | {"vision_config": VIT | {"image_size": 280, "patch_size": 14, "vision_use_head": False}},
        {"image_token": "<image_soft_token>", "boi_token": "<start_of_image>", "eoi_token": "<end_of_image>"},
        lambda tokenizer: transformers.Gemma3Processor(
            transformers.Gemma3ImageProcessor(size={"height": 280, "width": 280}, image_seq_length=25),
            tokenizer,
            image_seq_length=25,
        ),
        PARTS_ONLY.replace("IMAGE", "<start_of_image>"),
    ),
    "lfm2": VisionModel(
        {"model_type": "lfm2_vl", "projector_hidden_size": 90, "text_config": TEXT | LFM2}
        | {"vision_config": VIT | {"num_patches": 400, "vision_use_head": False}},
        {"image_token": "<image>"},
        lambda tokenizer: transformers.Lfm2VlProcessor(transformers.Lfm2VlImageProcessor(tile_size=128), tokenizer),
        "LFM2.5-VL.jinja",
        ["<|image_start|>", "<|image_end|>", "<|img_thumbnail|>", *grid_tokens("<|img_row_{}_col_{}|>")],
    ),
    "qwen3_vl": qwen("qwen3_vl", QWEN3_VL, [0, 1]),
    "qwen3_vl_moe": qwen("qwen3_vl_moe", QWEN3_VL_MOE, [1]),
    "qwen3_5": qwen("qwen3_5", MODELS["qwen3_5"] | {"rope_parameters": PARTIAL_MROPE}, []),
    "gemma4-small": gemma4(
        "Gemma4",
        {"model_type": "gemma4", "text_config": MODELS["gemma4"] | GEMMA4_TEXT | {"num_hidden_layers": 5}}
        | {"vision_config": GEMMA4_VIT | {"use_clipped_linears": True}},
    ),
    "gemma4-large": gemma4(
        "Gemma4",
        {"model_type": "gemma4", "text_config": GEMMA4_LARGE, "vision_config": GEMMA4_VIT | {"standardize": True}},
    ),
    "gemma4_unified": gemma4(
        "Gemma4Unified",
        {"model_type": "gemma4_unified", "text_config": GEMMA4_LARGE | {"model_type": "gemma4_unified_text"}}
        | {"vision_config": {"mm_embed_dim": 72, "output_proj_dims": 72, "mm_posemb_size": 40}}
        | {"audio_config": {"audio_embed_dim": 32}},
    ),
    "pixtral": VisionModel(
        {"model_type": "mistral3", "text_config": TEXT | MODELS["ministral3"] | {"max_position_embeddings": 1024}}
        | {"vision_config": VIT | {"image_size": 420, "patch_size": 14, "head_dim": 24, "hidden_act": "silu"}},
        {"image_token": "[IMG]"},
        lambda tokenizer: transformers.PixtralProcessor(
            transformers.PixtralImageProcessor(size={"longest_edge": 420}, patch_size=14),
            tokenizer,
            patch_size=14,
            spatial_merge_size=2,
        ),
        "mistralai-Ministral-3-14B-Reasoning-2512.jinja",
        ["[IMG_BREAK]", "[IMG_END]"],
    ),
}


def make_tokenizer(folder: Path, kind: VisionModel) -> Any:
    write_files(folder, {"tokenizer.json": tokenizer_json()})
    tokenizer: Any = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"),
        bos_token="<|endoftext|>",
        pad_token="<|endoftext|>",
        eos_token="<|im_end|>",
        extra_special_tokens=kind.tokens,
    )
    tokenizer.add_tokens(kind.more_tokens, special_tokens=True)
    return tokenizer


def randomize_encoder(model: Any) -> None:
    """What `randomize` would leave out, or make too large or too small to show a fault."""
    for name, weight in [*model.named_parameters(), *model.named_buffers()]:
        if weight.dim() >= 4:
            weight.data.normal_(0, weight[0].numel() ** -0.5)
        elif "pos_emb" in name or "position_emb" in name or name.endswith("std_bias"):
            weight.data.normal_(0, 0.5)
        elif name.endswith(("std_scale", "ln1.weight", "ln2.weight")):
            weight.data.uniform_(0.5, 1.5)
        elif name.endswith(("_min", "_max")):
            weight.data.uniform_(1.5, 2.5).mul_(-1 if name.endswith("_min") else 1)


def as_published(folder: Path, copy_folder: Path) -> Path:
    """A copy with the names and the layouts that the publishers' files have, where Transformers now saves others."""
    shutil.copytree(folder, copy_folder)
    weights = {}
    for name, weight in read_weights(folder).items():
        is_siglip = re.match(r"(model\.)?vision_tower\.(embeddings|encoder\.layers|post_layernorm)", name)
        if is_siglip and "gemma4" not in folder.name:
            name = name.replace("vision_tower.", "vision_tower.vision_model.")
        weights[name] = weight.transpose(1, 2) if ".mlp.experts." in name else weight
    write_weights(copy_folder, weights)
    return copy_folder


def as_ollama_reads_it(folder: Path) -> None:
    """With the settings where Transformers 4 had them."""
    config = json.loads((folder / "config.json").read_text())
    text, rope = config["text_config"], config["text_config"]["rope_parameters"]
    if "full_attention" in rope:
        text["rope_local_base_freq"] = rope["sliding_attention"]["rope_theta"]
        rope = rope["full_attention"]
    text |= {"rope_theta": rope["rope_theta"], "rope_scaling": rope, "full_attention_interval": 2}
    text |= {"global_head_dim": 64, "num_global_key_value_heads": 1 if text.get("attention_k_eq_v") else None}
    if config["model_type"] == "gemma3":  # Ollama reads these here, for a model of no published size
        config = text | config
    processor = json.loads((folder / "processor_config.json").read_text())["image_processor"]
    write_files(folder, {"config.json": config, "preprocessor_config.json": processor})


def save_vision_model(folder: Path, kind: VisionModel, templates: Path) -> tuple[Any, Any]:
    """Gives the model and its processor."""
    tokenizer = make_tokenizer(folder, kind)
    processor = kind.processor(tokenizer)
    is_file = kind.template.endswith(".jinja")
    processor.chat_template = (templates / kind.template).read_text() if is_file else kind.template
    settings = copy.deepcopy(kind.config)
    settings |= {f"{name}_id": tokenizer.convert_tokens_to_ids(text) for name, text in kind.tokens.items()}
    settings["text_config"] |= {"vocab_size": len(tokenizer), "vocab_size_per_layer_input": len(tokenizer)}
    config = transformers.AutoConfig.for_model(**settings)
    model = transformers.AutoModelForImageTextToText.from_config(config, attn_implementation="eager").eval()
    randomize(model, config.model_type)
    with torch.no_grad():
        randomize_encoder(model)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor
