"""Shards with the shape of Kimi K2 at Q4_K_M, whose weights are holes: 620 GB that take a few megabytes of disk."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from tiny_gguf import Sizes, default_metadata

LAYERS, WIDTH, HEADS, EXPERTS, EXPERT_WIDTH, VOCABULARY, SHARDS = 61, 7168, 64, 384, 2048, 163840, 13
KEYS = {
    "leading_dense_block_count": 1,
    "attention.q_lora_rank": 1536,
    "attention.kv_lora_rank": 512,
    "attention.value_length": 512,
    "attention.key_length_mla": 192,
    "attention.value_length_mla": 128,
    "rope.dimension_count": 64,
    "expert_feed_forward_length": EXPERT_WIDTH,
    "expert_shared_count": 1,
    "expert_gating_func": 2,
}


def tensors() -> Iterator[tuple[str, Type, tuple[int, ...]]]:
    yield "token_embd.weight", Type.Q4_K, (VOCABULARY, WIDTH)
    yield "output.weight", Type.Q6_K, (VOCABULARY, WIDTH)
    yield "output_norm.weight", Type.F32, (WIDTH,)
    for n in range(LAYERS):
        for name, size in {"attn": WIDTH, "ffn": WIDTH, "attn_q_a": 1536, "attn_kv_a": 512}.items():
            yield f"blk.{n}.{name}_norm.weight", Type.F32, (size,)
        for name, shape in {
            "q_a": (1536, WIDTH),
            "q_b": (HEADS * 192, 1536),
            "kv_a_mqa": (576, WIDTH),
            "v_b": (HEADS, 128, 512),
            "output": (WIDTH, HEADS * 128),
        }.items():
            yield f"blk.{n}.attn_{name}.weight", Type.Q4_K, shape
        yield f"blk.{n}.attn_k_b.weight", Type.Q5_0, (HEADS, 512, 128)
        ffns = [("_shexp", (), EXPERT_WIDTH), ("_exps", (EXPERTS,), EXPERT_WIDTH)] if n else [("", (), 18432)]
        for suffix, stack, width in ffns:
            yield f"blk.{n}.ffn_gate{suffix}.weight", Type.Q4_K, (*stack, width, WIDTH)
            yield f"blk.{n}.ffn_up{suffix}.weight", Type.Q4_K, (*stack, width, WIDTH)
            yield f"blk.{n}.ffn_down{suffix}.weight", Type.Q4_K if n % 2 else Type.Q6_K, (*stack, WIDTH, width)
        if n:
            yield f"blk.{n}.ffn_gate_inp.weight", Type.F32, (EXPERTS, WIDTH)
            yield f"blk.{n}.exp_probs_b.bias", Type.F32, (EXPERTS,)


def size_of(kind: Type, shape: tuple[int, ...]) -> int:
    values, size = gguf.GGML_QUANT_SIZES[kind]
    return int(math.prod(shape) // values * size)


def write_shards(folder: Path) -> list[Path]:
    sizes = Sizes(LAYERS, WIDTH, 18432, HEADS, 1, 576, VOCABULARY, 131072, EXPERTS, 8)
    metadata = default_metadata("deepseek2", sizes) | {f"deepseek2.{key}": value for key, value in KEYS.items()}
    every = list(tensors())
    paths = [folder / f"kimi-{shard + 1:05}-of-{SHARDS:05}.gguf" for shard in range(SHARDS)]
    for shard, path in enumerate(paths):
        writer = gguf.GGUFWriter(path, "deepseek2")
        writer.add_uint16("split.no", shard)
        writer.add_uint16("split.count", SHARDS)
        for key, value in metadata.items() if shard == 0 else ():
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
        own = every[len(every) * shard // SHARDS : len(every) * (shard + 1) // SHARDS]
        for name, kind, shape in own:
            writer.add_tensor_info(name, shape, np.dtype(np.float32), size_of(kind, shape), raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        writer.close()
        os.truncate(path, path.stat().st_size + 32 + sum(size_of(kind, shape) for _, kind, shape in own))
    return paths
