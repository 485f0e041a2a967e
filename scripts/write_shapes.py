"""Writes GGUF files with the sizes of small Qwen3.5 and Gemma models and random weights, for timing any engine.

write_shapes.py FOLDER
"""

import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

Tensors = dict[str, tuple[Type, tuple[int, ...]]]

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
        f"blk.{layer}.{name}" + ("" if name in ("ssm_a", "ssm_dt.bias") else ".weight"): both[name] for name in both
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


def qwen35() -> tuple[str, dict[str, Any], Tensors]:
    keys = {"block_count": 24, "embedding_length": 1024, "feed_forward_length": 3584, "attention.head_count": 8}
    keys |= {"attention.head_count_kv": 2, "attention.key_length": 256, "attention.value_length": 256}
    keys |= {"ssm.conv_kernel": 4, "ssm.state_size": 128, "ssm.group_count": 16, "ssm.time_step_rank": 16}
    keys |= {"ssm.inner_size": 2048, "full_attention_interval": 4, "rope.dimension_count": 64}
    tensors: Tensors = {"token_embd.weight": (Type.Q6_K, (248320, 1024))}
    for n in range(24):
        own = block(Type.Q4_K, finer(n, 24), 1024, 3584, (2048, 512) if n % 4 == 3 else None, gated=True)
        vectors = {"attn_q_norm": 256, "attn_k_norm": 256}
        if n % 4 != 3:
            own |= {"attn_qkv": (finer(n, 24), (6144, 1024)), "attn_gate": (Type.Q4_K, (2048, 1024))}
            own |= {"ssm_beta": (Type.Q4_K, (16, 1024)), "ssm_alpha": (Type.Q4_K, (16, 1024))}
            own |= {"ssm_conv1d": (Type.F32, (6144, 4)), "ssm_out": (Type.Q4_K, (1024, 2048))}
            vectors = {"ssm_a": 16, "ssm_dt.bias": 16, "ssm_norm": 128}
        tensors |= layer_of(n, own, vectors | {"attn_norm": 1024, "post_attention_norm": 1024})
    return "qwen35", {**keys, "rope.dimension_sections": [11, 11, 10, 0]}, tensors


def gemma_norms(width: int, head: int) -> dict[str, int]:
    whole = dict.fromkeys(["attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"], width)
    return whole | {"attn_q_norm": head, "attn_k_norm": head}


def gemma3() -> tuple[str, dict[str, Any], Tensors]:
    keys = {"block_count": 26, "embedding_length": 1152, "feed_forward_length": 6912, "attention.head_count": 4}
    keys |= {"attention.head_count_kv": 1, "attention.key_length": 256, "attention.value_length": 256}
    tensors: Tensors = {"token_embd.weight": (Type.Q8_0, (262144, 1152))}
    for n in range(26):
        tensors |= layer_of(n, block(Type.Q4_0, Type.Q4_0, 1152, 6912, (1024, 256)), gemma_norms(1152, 256))
    return "gemma3", keys | {"attention.sliding_window": 512}, tensors


def gemma4() -> tuple[str, dict[str, Any], Tensors]:
    windowed, ffns = [n % 5 != 4 for n in range(35)], [6144 if n < 15 else 12288 for n in range(35)]
    keys: dict[str, Any] = {"block_count": 35, "embedding_length": 1536, "feed_forward_length": ffns}
    keys |= {"attention.head_count": 8, "attention.head_count_kv": 1, "attention.shared_kv_layers": 20}
    keys |= {"attention.sliding_window": 512, "attention.sliding_window_pattern": windowed}
    keys |= {"embedding_length_per_layer_input": 256, "rope.freq_base_swa": 1e4, "final_logit_softcapping": 30.0}
    for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        keys |= {key: 512, f"{key}_swa": 256}
    tensors: Tensors = {"token_embd.weight": (Type.Q6_K, (262144, 1536)), "rope_freqs.weight": (Type.F32, (256,))}
    tensors |= {"per_layer_token_embd.weight": (Type.Q6_K, (262144, 8960))}
    tensors |= {
        "per_layer_model_proj.weight": (Type.F16, (8960, 1536)),
        "per_layer_proj_norm.weight": (Type.F32, (256,)),
    }
    for n in range(35):
        head = 256 if windowed[n] else 512
        own = block(Type.Q4_K, finer(n, 35), 1536, ffns[n], (8 * head, head))
        own |= {"inp_gate": (Type.Q4_K, (256, 1536)), "proj": (Type.Q4_K, (1536, 256))}
        tensors |= layer_of(n, own, gemma_norms(1536, head) | {"post_norm": 1536, "layer_output_scale": 1})
    return "gemma4", keys, tensors


def random_values(rng: np.random.Generator, name: str, kind: Type, shape: tuple[int, ...]) -> np.ndarray:
    if len(shape) == 1:
        return rng.uniform(0.8, 1.2, shape).astype(np.float32) * (-0.1 if name.endswith("ssm_a") else 1)
    if kind not in SCALES:
        return gguf.quantize(rng.normal(0, shape[1] ** -0.5, shape).astype(np.float32), kind)
    values, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (min(shape[0], 4096), shape[1] // values, size), np.uint8)
    blocks[blocks == 128] = 0  # no quantizer writes -128
    signs = rng.choice([-1, 1], (*blocks.shape[:2], 1)) if len(SCALES[kind]) == 1 else np.ones((*blocks.shape[:2], 1))
    for at, scale in SCALES[kind].items():
        blocks[..., at : at + 2] = (signs * scale / shape[1] ** 0.5).astype(np.float16).view(np.uint8)
    return np.resize(blocks, (shape[0], blocks[0].size))


def write(path: Path, architecture: str, keys: dict[str, Any], tensors: Tensors) -> None:
    out, rng = gguf.GGUFWriter(path, architecture), np.random.default_rng(0)
    common = {"context_length": 32768, "rope.freq_base": 1e6, "attention.layer_norm_rms_epsilon": 1e-6}
    for key, value in (keys | common).items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        out.add_key_value(f"{architecture}.{key}", value, kind)
    size, width = tensors["token_embd.weight"][1]
    first = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    out.add_tokenizer_model("llama")
    out.add_token_list([*first, *(f"▁{n}" for n in range(size - len(first)))])
    out.add_token_types([2, 3, 3] + [6] * 256 + [1] * (size - len(first)))
    for name, (stored, shape) in (tensors | {"output_norm.weight": (Type.F32, (width,))}).items():
        out.add_tensor(name, random_values(rng, name, stored, shape), raw_dtype=stored)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


if __name__ == "__main__":
    for model, describe in [("qwen3.5-0.8b-q4_k_m", qwen35), ("gemma3-1b-q4_0", gemma3), ("gemma4-e2b-q4_k_m", gemma4)]:
        write(Path(sys.argv[1]) / f"{model}.gguf", *describe())
