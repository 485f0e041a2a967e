"""Writes GGUF files with the sizes of small Qwen3.5 and Gemma models and their image encoders, for timing any engine.

The weights are random.

write_shapes.py FOLDER [NAME...]
"""

import math
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

Tensors = dict[str, tuple[Type, tuple[int, ...]]]
Shape = tuple[str, dict[str, Any], Tensors]  # the architecture, its keys and the tensors

# Where a block's 16-bit scales lie, and the values that give its weights a variance of about 1.
SCALES = {
    Type.Q4_0: {0: 1 / 4.6},
    Type.Q8_0: {0: 1 / 74},
    Type.Q4_K: {0: 1 / 260, 2: 7.5 / 260},
    Type.Q6_K: {208: 1 / 1370},
}


def finer(layer: int, layers: int) -> Type:
    """Of the values and of the FFN's last matrix, in Q4_K_M."""
    is_favoured = layer < layers // 8 or layer >= 7 * layers // 8 or (layer - layers // 8) % 3 == 2
    return Type.Q6_K if is_favoured else Type.Q4_K


def layer_of(layer: int, tensors: Tensors, vectors: dict[str, int]) -> Tensors:
    both = tensors | {name: (Type.F32, (size,)) for name, size in vectors.items()}
    return {
        f"blk.{layer}.{name}" + ("" if name in ("ssm_a", "ssm_d") or name.endswith(".bias") else ".weight"): both[name]
        for name in both
    }


def block(bulk: Type, fine: Type, width: int, ffn: int, heads: tuple[int, int] | None, gated: bool = False) -> Tensors:
    """`heads` is the widths of all queries and of all keys."""
    tensors: Tensors = {
        "ffn_gate": (bulk, (ffn, width)),
        "ffn_up": (bulk, (ffn, width)),
        "ffn_down": (fine, (width, ffn)),
    }
    if heads:
        queries, keys = heads
        tensors |= {"attn_q": (bulk, (queries * (2 if gated else 1), width)), "attn_output": (bulk, (width, queries))}
        tensors |= {"attn_k": (bulk, (keys, width)), "attn_v": (fine, (keys, width))}
    return tensors


def qwen35(layers: int, width: int, ffn: int, heads: int, value_heads: int, has_mtp: bool = False) -> Shape:
    keys: dict[str, Any] = {"block_count": layers + has_mtp, "embedding_length": width, "feed_forward_length": ffn}
    keys |= {"attention.head_count": heads, "attention.head_count_kv": heads // 4}
    keys |= {"attention.key_length": 256, "attention.value_length": 256, "full_attention_interval": 4}
    keys |= {"ssm.conv_kernel": 4, "ssm.state_size": 128, "ssm.group_count": 16, "ssm.time_step_rank": value_heads}
    keys |= {"ssm.inner_size": 128 * value_heads, "rope.dimension_count": 64}
    keys |= {"rope.dimension_sections": [11, 11, 10, 0]} | ({"nextn_predict_layers": 1} if has_mtp else {})
    values = 128 * value_heads
    channels = 2 * 16 * 128 + values
    tensors: Tensors = {"token_embd.weight": (Type.Q6_K, (248320, width))}
    for n in range(layers + has_mtp):
        attends, fine = n % 4 == 3 or n == layers, finer(n, layers)
        own = block(Type.Q4_K, fine, width, ffn, (256 * heads, 64 * heads) if attends else None, gated=True)
        vectors = {"attn_q_norm": 256, "attn_k_norm": 256}
        if not attends:
            own |= {"attn_qkv": (fine, (channels, width)), "attn_gate": (Type.Q4_K, (values, width))}
            own |= dict.fromkeys(["ssm_beta", "ssm_alpha"], (Type.Q4_K, (value_heads, width)))
            own |= {"ssm_conv1d": (Type.F32, (channels, 4)), "ssm_out": (Type.Q4_K, (width, values))}
            vectors = {"ssm_a": value_heads, "ssm_dt.bias": value_heads, "ssm_norm": 128}
        if n == layers:
            own |= {"nextn.eh_proj": (Type.Q8_0, (width, 2 * width))}
            vectors |= dict.fromkeys(["nextn.enorm", "nextn.hnorm", "nextn.shared_head_norm"], width)
        tensors |= layer_of(n, own, vectors | {"attn_norm": width, "post_attention_norm": width})
    return "qwen35", keys, tensors


def gemma_norms(width: int, head: int) -> dict[str, int]:
    whole = dict.fromkeys(["attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"], width)
    return whole | {"attn_q_norm": head, "attn_k_norm": head}


def gemma3(layers: int, width: int, ffn: int, kv_heads: int, heads: int, window: int, table: Type) -> Shape:
    keys = {"block_count": layers, "embedding_length": width, "feed_forward_length": ffn, "attention.head_count": heads}
    keys |= {"attention.head_count_kv": kv_heads, "attention.key_length": 256, "attention.value_length": 256}
    tensors: Tensors = {"token_embd.weight": (table, (262144, width))}
    for n in range(layers):
        own = block(Type.Q4_0, Type.Q4_0, width, ffn, (256 * heads, 256 * kv_heads))
        tensors |= layer_of(n, own, gemma_norms(width, 256))
    return "gemma3", keys | {"attention.sliding_window": window}, tensors


def with_bias(name: str, kind: Type, shape: tuple[int, ...]) -> Tensors:
    """Rows that are no whole blocks stay in F16, as in llama.cpp's converter."""
    fits = shape[-1] % gguf.GGML_QUANT_SIZES[kind][0] == 0
    return {f"{name}.weight": (kind if fits else Type.F16, shape), f"{name}.bias": (Type.F32, shape[:1])}


def vit(kind: Type, layers: int, width: int, ffn: int, patch: int, side: int, qkv: dict[str, int]) -> Shape:
    """`side` counts the patches of the table of positions."""
    keys: dict[str, Any] = {"block_count": layers, "embedding_length": width, "feed_forward_length": ffn}
    keys |= {"attention.head_count": 16, "attention.layer_norm_epsilon": 1e-6, "projection_dim": 2560}
    keys |= {"patch_size": patch, "image_size": patch * side, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    tensors = with_bias("v.patch_embd", Type.F32, (width, 3, patch, patch)) | with_bias("v.post_ln", Type.F32, (width,))
    tensors |= {"v.position_embd.weight": (Type.F32, (side * side, width))}
    matrices = {name: (rows, width) for name, rows in qkv.items()}
    matrices |= {"attn_out": (width, width), "ffn_up": (ffn, width), "ffn_down": (width, ffn)}
    for n in range(layers):
        for name, shape in matrices.items():
            tensors |= with_bias(f"v.blk.{n}.{name}", kind, shape)
        tensors |= with_bias(f"v.blk.{n}.ln1", Type.F32, (width,)) | with_bias(f"v.blk.{n}.ln2", Type.F32, (width,))
    whole = {f"vision.{key}": value for key, value in keys.items()} | {"has_vision_encoder": True, "use_gelu": True}
    return "clip", whole, tensors


def gemma3_encoder(kind: Type) -> Shape:
    name, keys, tensors = vit(kind, 27, 1152, 4304, 14, 64, dict.fromkeys(["attn_q", "attn_k", "attn_v"], 1152))
    tensors |= {"mm.input_projection.weight": (Type.F16, (1152, 2560)), "mm.soft_emb_norm.weight": (Type.F32, (1152,))}
    return name, keys | {"projector_type": "gemma3"}, tensors


def qwen35_encoder(kind: Type) -> Shape:
    name, keys, tensors = vit(kind, 24, 1024, 4096, 16, 48, {"attn_qkv": 3072})
    tensors |= {"v.patch_embd.weight.1": tensors["v.patch_embd.weight"]}
    tensors |= with_bias("mm.0", kind, (4096, 4096)) | with_bias("mm.2", kind, (2560, 4096))
    return name, keys | {"projector_type": "qwen3vl_merger", "vision.spatial_merge_size": 2}, tensors


def gemma4_keys(width: int, ffns: list[int], period: int, heads: int, kv_heads: int, shared: int) -> dict[str, Any]:
    keys: dict[str, Any] = {"block_count": len(ffns), "embedding_length": width, "feed_forward_length": ffns}
    keys |= {"attention.head_count": heads, "attention.head_count_kv": kv_heads, "attention.shared_kv_layers": shared}
    keys |= {"attention.sliding_window_pattern": [(n + 1) % period != 0 for n in range(len(ffns))]}
    keys |= {"attention.sliding_window": 512, "rope.freq_base_swa": 1e4}
    for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        keys |= {key: 512, f"{key}_swa": 256}
    return keys


def gemma4(width: int, ffns: list[int], period: int, kv_heads: int, shared: int) -> Shape:
    keys = gemma4_keys(width, ffns, period, 8, kv_heads, shared)
    keys |= {"embedding_length_per_layer_input": 256, "final_logit_softcapping": 30.0}
    tensors: Tensors = {"token_embd.weight": (Type.Q6_K, (262144, width)), "rope_freqs.weight": (Type.F32, (256,))}
    tensors |= {"per_layer_token_embd.weight": (Type.Q6_K, (262144, 256 * len(ffns)))}
    tensors |= {"per_layer_model_proj.weight": (Type.F16, (256 * len(ffns), width))}
    tensors |= {"per_layer_proj_norm.weight": (Type.F32, (256,))}
    for n, is_windowed in enumerate(keys["attention.sliding_window_pattern"]):
        head = 256 if is_windowed else 512
        own = block(Type.Q4_K, finer(n, len(ffns)), width, ffns[n], (8 * head, kv_heads * head))
        own |= {"inp_gate": (Type.Q4_K, (256, width)), "proj": (Type.Q4_K, (width, 256))}
        tensors |= layer_of(n, own, gemma_norms(width, head) | {"post_norm": width, "layer_output_scale": 1})
    return "gemma4", keys, tensors


def gemma4_e4b_assistant(has_clusters: bool) -> Shape:
    keys: dict[str, Any] = gemma4_keys(256, [2048] * 4, 4, 4, 2, 4) | {
        "embedding_length_out": 2560,
        "nextn_predict_layers": 4,
    }
    tensors: Tensors = {"token_embd.weight": (Type.Q8_0, (262144, 256)), "rope_freqs.weight": (Type.F32, (256,))}
    tensors |= {"nextn.pre_projection.weight": (Type.Q8_0, (256, 5120))}
    tensors |= {"nextn.post_projection.weight": (Type.Q8_0, (2560, 256))}
    if has_clusters:
        tensors |= {"masked_embd_centroids.weight": (Type.Q8_0, (2048, 256))}
        tensors |= {"masked_embd_ordering": (Type.I32, (262144,))}
    for n, is_windowed in enumerate(keys["attention.sliding_window_pattern"]):
        head = 256 if is_windowed else 512
        own = block(Type.Q8_0, Type.Q8_0, 256, 2048, None)
        own |= {"attn_q": (Type.Q8_0, (4 * head, 256)), "attn_output": (Type.Q8_0, (256, 4 * head))}
        vectors = {name: size for name, size in gemma_norms(256, head).items() if name != "attn_k_norm"}
        tensors |= layer_of(n, own, vectors | {"layer_output_scale": 1})
    return "gemma4-assistant", keys, tensors


def granite4_h_tiny() -> Shape:
    layers, width, inner, heads, state = 40, 1536, 3072, 48, 128
    kv_heads = [4 if n % 10 == 5 else 0 for n in range(layers)]
    keys: dict[str, Any] = {"block_count": layers, "embedding_length": width, "feed_forward_length": 512}
    keys |= {"attention.head_count": 12, "attention.head_count_kv": kv_heads, "rope.scaling.finetuned": False}
    keys |= {"expert_count": 64, "expert_used_count": 6, "expert_shared_feed_forward_length": 1024}
    keys |= {"ssm.conv_kernel": 4, "ssm.state_size": state, "ssm.group_count": 1, "ssm.time_step_rank": heads}
    keys |= {"ssm.inner_size": inner, "residual_scale": 0.22, "embedding_scale": 12.0, "logit_scale": 6.0}
    tensors: Tensors = {"token_embd.weight": (Type.Q6_K, (100352, width))}
    for n in range(layers):
        dense = block(Type.Q4_K, finer(n, layers), width, 1024, (width, 512) if kv_heads[n] else None)
        own = {name + "_shexp" * name.startswith("ffn"): tensor for name, tensor in dense.items()}
        experts = block(Type.Q4_K, finer(n, layers), width, 512, None)
        own |= {f"{name}_exps": (kind, (64, *shape)) for name, (kind, shape) in experts.items()}
        own |= {"ffn_gate_inp": (Type.F32, (64, width))}
        vectors = {"attn_norm": width, "ffn_norm": width}
        if not kv_heads[n]:
            channels = inner + 2 * state
            own |= {"ssm_in": (Type.Q4_K, (inner + channels + heads, width)), "ssm_out": (Type.Q4_K, (width, inner))}
            own |= {"ssm_conv1d": (Type.F32, (channels, 4))} | dict.fromkeys(["ssm_a", "ssm_d"], (Type.F32, (heads, 1)))
            vectors |= {"ssm_conv1d.bias": channels, "ssm_dt.bias": heads, "ssm_norm": inner}
        tensors |= layer_of(n, own, vectors)
    return "granitehybrid", keys, tensors


def deepseek32_layers(top_k: int | None) -> Shape:
    """Two of its dense layers. Without a top-k they are DeepSeek V3's, which only lack the indexer."""
    width, ffn, heads = 7168, 18432, 128
    keys: dict[str, Any] = {"block_count": 2, "embedding_length": width, "feed_forward_length": ffn}
    keys |= {"attention.head_count": heads, "attention.head_count_kv": 1, "rope.dimension_count": 64}
    keys |= {"attention.key_length": 576, "attention.value_length": 512, "attention.kv_lora_rank": 512}
    keys |= {"attention.key_length_mla": 192, "attention.value_length_mla": 128, "attention.q_lora_rank": 1536}
    own = block(Type.Q4_K, Type.Q4_K, width, ffn, None)
    own |= {"attn_q_a": (Type.Q4_K, (1536, width)), "attn_q_b": (Type.Q4_K, (heads * 192, 1536))}
    own |= {"attn_kv_a_mqa": (Type.Q4_K, (576, width)), "attn_output": (Type.Q4_K, (width, heads * 128))}
    own |= {"attn_k_b": (Type.Q8_0, (heads, 512, 128)), "attn_v_b": (Type.Q4_K, (heads, 128, 512))}
    vectors = {"attn_norm": width, "ffn_norm": width, "attn_q_a_norm": 1536, "attn_kv_a_norm": 512}
    if top_k:
        keys |= {"attention.indexer.head_count": 64, "attention.indexer.key_length": 128}
        keys |= {"attention.indexer.top_k": top_k}
        own |= {"indexer.attn_q_b": (Type.Q4_K, (64 * 128, 1536)), "indexer.attn_k": (Type.Q4_K, (128, width))}
        own |= {"indexer.proj": (Type.F32, (64, width))}
        vectors |= {"indexer.k_norm": 128, "indexer.k_norm.bias": 128}
    tensors: Tensors = {"token_embd.weight": (Type.Q6_K, (4096, width))}
    return "deepseek32" if top_k else "deepseek2", keys, tensors | layer_of(0, own, vectors) | layer_of(1, own, vectors)


SHAPES = {
    "granite4-h-tiny-q4_k_m": granite4_h_tiny(),
    "deepseek32-two-layers": deepseek32_layers(top_k=2048),
    "deepseek3-two-layers": deepseek32_layers(top_k=None),
    "qwen3.5-0.8b-q4_k_m": qwen35(24, 1024, 3584, heads=8, value_heads=16),
    "qwen3.5-4b-q4_k_m": qwen35(32, 2560, 9216, heads=16, value_heads=32, has_mtp=True),
    "gemma3-1b-q4_0": gemma3(26, 1152, 6912, kv_heads=1, heads=4, window=512, table=Type.Q8_0),
    "gemma3-4b-q4_0": gemma3(34, 2560, 10240, kv_heads=4, heads=8, window=1024, table=Type.Q6_K),
    "gemma4-e2b-q4_k_m": gemma4(1536, [6144] * 15 + [12288] * 20, period=5, kv_heads=1, shared=20),
    "gemma4-e4b-q4_k_m": gemma4(2560, [10240] * 42, period=6, kv_heads=2, shared=18),
    "mtp-gemma4-e4b-q8_0": gemma4_e4b_assistant(has_clusters=True),
    "unclustered-e4b-head-q8_0": gemma4_e4b_assistant(has_clusters=False),  # for the peers
    "mmproj-gemma3-4b-f16": gemma3_encoder(Type.F16),
    "mmproj-gemma3-4b-q8_0": gemma3_encoder(Type.Q8_0),
    "mmproj-qwen3.5-4b-f16": qwen35_encoder(Type.F16),
    "mmproj-qwen3.5-4b-q8_0": qwen35_encoder(Type.Q8_0),
}


def random_values(rng: np.random.Generator, name: str, kind: Type, shape: tuple[int, ...]) -> np.ndarray:
    if kind == Type.I32:
        return rng.permutation(shape[0]).astype(np.int32)
    if name.startswith(("v.", "mm.")) and name.endswith(".bias"):
        return rng.normal(0, 0.1, shape).astype(np.float32)
    if len(shape) == 1 or name.endswith("ssm_a"):
        return rng.uniform(0.8, 1.2, shape).astype(np.float32) * (-0.1 if name.endswith("ssm_a") else 1)
    if kind not in SCALES:
        return gguf.quantize(rng.standard_normal(shape, np.float32) * math.prod(shape[1:]) ** -0.5, kind)
    if len(shape) == 3:
        return random_values(rng, name, kind, (shape[0] * shape[1], shape[2])).reshape(*shape[:2], -1)
    values, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (min(shape[0], 4096), shape[1] // values, size), np.uint8)
    blocks[blocks == 128] = 0  # no quantizer writes -128
    signs = rng.choice([-1, 1], (*blocks.shape[:2], 1)) if len(SCALES[kind]) == 1 else np.ones((*blocks.shape[:2], 1))
    for at, scale in SCALES[kind].items():
        blocks[..., at : at + 2] = (signs * scale / shape[1] ** 0.5).astype(np.float16).view(np.uint8)
    return np.resize(blocks, (shape[0], blocks[0].size))


def add_vocabulary(out: gguf.GGUFWriter, size: int) -> None:
    controls = ["<start_of_image>", "<end_of_image>", "<|vision_start|>", "<|image_pad|>", "<|vision_end|>"]
    first = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *controls]
    out.add_tokenizer_model("llama")
    out.add_token_list([*first, *(f"▁{n}" for n in range(size - len(first)))])
    out.add_token_types([2, 3, 3] + [6] * 256 + [3] * len(controls) + [1] * (size - len(first)))


def write(path: Path, architecture: str, keys: dict[str, Any], tensors: Tensors) -> None:
    out, rng = gguf.GGUFWriter(path, architecture), np.random.default_rng(0)
    if architecture != "clip":
        size, width = tensors["token_embd.weight"][1]
        keys = keys | {"context_length": 32768, "rope.freq_base": 1e6, "attention.layer_norm_rms_epsilon": 1e-6}
        tensors = tensors | {"output_norm.weight": (Type.F32, (width,))}
        add_vocabulary(out, size)
    for key, value in keys.items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        out.add_key_value(f"{architecture}.{key}", value, kind)
    for name, (stored, shape) in tensors.items():
        out.add_tensor(name, random_values(rng, name, stored, shape), raw_dtype=stored)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


if __name__ == "__main__":
    for model in sys.argv[2:] or SHAPES:
        write(Path(sys.argv[1]) / f"{model}.gguf", *SHAPES[model])
