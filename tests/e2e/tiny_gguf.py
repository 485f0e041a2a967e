"""Seeded tiny models, written with the gguf package so that they owe nothing to our own writer."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np

CHATML = (
    "{% for message in messages %}{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
CONTROLS = ["<s>", "</s>", "<|im_start|>", "<|im_end|>"]
FIRST_BYTE_TOKEN = 1 + len(CONTROLS)


@dataclass(frozen=True)
class Sizes:
    layers: int = 2
    width: int = 64
    ffn: int = 128
    heads: int = 4
    kv_heads: int = 2
    head_width: int = 32
    vocabulary: int = 288
    context: int = 512
    experts: int = 0
    experts_used: int = 0


def vocabulary(size: int) -> tuple[list[str], list[int]]:
    """<unk>, the controls, the 256 bytes, the space, then filler that no text merges into: a byte is one token."""
    kind = gguf.TokenType
    tokens = [("<unk>", kind.UNKNOWN), *((text, kind.CONTROL) for text in CONTROLS)]
    tokens += [(f"<0x{byte:02X}>", kind.BYTE) for byte in range(256)] + [("▁", kind.NORMAL)]
    tokens += [(f"▁word{n}", kind.NORMAL) for n in range(size - len(tokens))]
    return [text for text, _ in tokens], [int(value) for _, value in tokens]


def default_metadata(architecture: str, sizes: Sizes) -> dict[str, Any]:
    tokens, token_types = vocabulary(sizes.vocabulary)
    own = {
        "block_count": sizes.layers,
        "context_length": sizes.context,
        "embedding_length": sizes.width,
        "feed_forward_length": sizes.ffn,
        "attention.head_count": sizes.heads,
        "attention.head_count_kv": sizes.kv_heads,
        "attention.key_length": sizes.head_width,
        "attention.value_length": sizes.head_width,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.dimension_count": sizes.head_width,
        "rope.freq_base": 10000.0,
    }
    if sizes.experts:
        own |= {"expert_count": sizes.experts, "expert_used_count": sizes.experts_used}
    return {f"{architecture}.{key}": value for key, value in own.items()} | {
        "general.name": "tiny",
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": token_types,
        "tokenizer.ggml.scores": [0.0] * len(tokens),
        "tokenizer.ggml.unknown_token_id": 0,
        "tokenizer.ggml.bos_token_id": tokens.index("<s>"),
        "tokenizer.ggml.eos_token_id": tokens.index("<|im_end|>"),
        "tokenizer.chat_template": CHATML,
    }


def tensor_shapes(architecture: str, sizes: Sizes, tied: bool) -> Iterator[tuple[str, tuple[int, ...]]]:
    yield "token_embd.weight", (sizes.vocabulary, sizes.width)
    queries, keys = sizes.heads * sizes.head_width, sizes.kv_heads * sizes.head_width
    layer: dict[str, tuple[int, ...]] = {
        "attn_norm.weight": (sizes.width,),
        "attn_q.weight": (queries, sizes.width),
        "attn_k.weight": (keys, sizes.width),
        "attn_v.weight": (keys, sizes.width),
        "attn_output.weight": (sizes.width, queries),
        "ffn_norm.weight": (sizes.width,),
        "ffn_gate.weight": (sizes.ffn, sizes.width),
        "ffn_up.weight": (sizes.ffn, sizes.width),
        "ffn_down.weight": (sizes.width, sizes.ffn),
    }
    if sizes.experts:
        for part in ("gate", "up", "down"):
            layer[f"ffn_{part}_exps.weight"] = (sizes.experts, *layer.pop(f"ffn_{part}.weight"))
        layer["ffn_gate_inp.weight"] = (sizes.experts, sizes.width)
    if architecture == "qwen2":
        layer |= {"attn_q.bias": (queries,), "attn_k.bias": (keys,), "attn_v.bias": (keys,)}
    if architecture == "qwen3":
        layer |= {"attn_q_norm.weight": (sizes.head_width,), "attn_k_norm.weight": (sizes.head_width,)}
    yield from ((f"blk.{n}.{name}", shape) for n in range(sizes.layers) for name, shape in layer.items())
    yield "output_norm.weight", (sizes.width,)
    if not tied:
        yield "output.weight", (sizes.vocabulary, sizes.width)


def write_hybrid(path: Path, metadata: Mapping[str, Any] | None = None, periods: int = 1) -> Path:
    """A gated delta net and then attention, so many times, as in Ollama's Qwen3.5. <think> and </think> are tokens."""
    sizes, rng = Sizes(layers=2 * periods, context=4096), np.random.default_rng(1)
    tokens, types = vocabulary(sizes.vocabulary - 2)
    own: dict[str, Any] = {
        "ssm.conv_kernel": 4,
        "ssm.state_size": 16,
        "ssm.group_count": 1,
        "ssm.time_step_rank": 2,
        "ssm.inner_size": 32,
    }
    own |= {
        "attention.head_count_kv": [0, 2] * periods,
        "full_attention_interval": 2,
        "rope.dimension_sections": [11, 11, 10],
    }
    keys = {f"qwen35.{key}": value for key, value in own.items()}
    keys |= {"tokenizer.ggml.tokens": [*tokens, "<think>", "</think>"], "tokenizer.ggml.token_type": [*types, 4, 4]}
    shapes = {"0.attn_qkv": (64, 64), "0.attn_gate": (32, 64), "0.ssm_beta": (2, 64), "0.ssm_alpha": (2, 64)}
    shapes |= {"0.ssm_conv1d": (64, 4), "0.ssm_out": (64, 32), "1.attn_q": (256, 64)}
    norms = {
        "0.ssm_norm": 16,
        "1.attn_q_norm": 32,
        "1.attn_k_norm": 32,
        "0.post_attention_norm": 64,
        "1.post_attention_norm": 64,
    }
    tensors: dict[str, np.ndarray | None] = {
        f"blk.{name}.weight": rng.normal(0, shape[1] ** -0.5, shape) for name, shape in shapes.items()
    }
    tensors |= {f"blk.{name}.weight": np.ones(size) for name, size in norms.items()}
    tensors |= {
        f"blk.{name}.weight": None for name in "0.attn_q 0.attn_k 0.attn_v 0.attn_output 0.ffn_norm 1.ffn_norm".split()
    }
    tensors |= {"blk.0.ssm_a": np.array([-0.001, -0.1]), "blk.0.ssm_dt": np.zeros(2)}
    tensors = {
        f"blk.{first + int(name[4])}{name[5:]}": values
        for first in range(0, sizes.layers, 2)
        for name, values in tensors.items()
    }
    tensors["mtp.norm.weight"] = np.ones(64)
    return write_model(path, "qwen35", sizes, metadata=keys | dict(metadata or {}), tensors=tensors)


def write_with_head(
    path: Path,
    trunk: bool = True,
    head: bool = True,
    damage: Mapping[str, None] | None = None,
    title: str = "tiny",
    **changes: int,
) -> Path:
    """A Qwen3.5 of six attention layers and an MTP head, or one of those parts. Each tensor's seed is its name."""
    sizes = Sizes(layers=7, **changes)
    shapes = {
        name.replace("ffn_norm", "post_attention_norm"): shape for name, shape in tensor_shapes("qwen3", sizes, True)
    }
    shapes |= {f"blk.{n}.attn_q.weight": (2 * sizes.heads * sizes.head_width, sizes.width) for n in range(7)}
    shapes |= {f"blk.6.nextn.{name}.weight": (sizes.width,) for name in ("enorm", "hnorm")}
    shapes |= {"blk.6.nextn.eh_proj.weight": (sizes.width, 2 * sizes.width)}
    tensors: dict[str, np.ndarray | None] = dict.fromkeys(dict(tensor_shapes("qwen35", sizes, False)))
    for name, shape in shapes.items():
        if not name.startswith("blk.") or (head if name.startswith("blk.6.") else trunk):
            tensors[name] = np.random.default_rng(list(name.encode())).normal(len(shape) == 1, 0.1, shape)
    keys = {"qwen35.full_attention_interval": 1, "qwen35.nextn_predict_layers": 1, "general.name": title}
    return write_model(path, "qwen35", sizes, metadata=keys, tensors=tensors | dict(damage or {}))


def write_encoder(path: Path) -> Path:
    """A BERT of 600 positions that pools by the mean. A byte is one token."""
    sizes, rng = Sizes(context=600, head_width=16, kv_heads=4), np.random.default_rng(1)
    tensors: dict[str, np.ndarray | None] = {
        "position_embd.weight": rng.normal(0, 0.1, (600, 64)),
        "output_norm.weight": None,
    }
    tensors |= {f"blk.{n}.{name}.weight": None for n in range(2) for name in ("attn_norm", "ffn_norm", "ffn_gate")}
    for norm in ["token_embd_norm", *(f"blk.{n}.{name}_output_norm" for n in range(2) for name in ("attn", "layer"))]:
        tensors |= {f"{norm}.weight": np.ones(64), f"{norm}.bias": np.zeros(64)}
    metadata = {"bert.pooling_type": 1, "tokenizer.chat_template": None, "tokenizer.ggml.add_space_prefix": False}
    return write_model(path, "bert", sizes, metadata=metadata, tensors=tensors, tied=True)


def write_fixed_model(path: Path) -> Path:
    """For samples of stored formats, which name their model: no random generator, whose numbers might change."""
    sizes = Sizes(layers=1, width=32, ffn=32, heads=1, kv_heads=1)
    tensors = {
        name: (np.arange(np.prod(shape)) ** 2 % 251 / 256 - 0.49).reshape(shape)
        for name, shape in tensor_shapes("llama", sizes, False)
    }
    return write_model(path, sizes=sizes, tensor_type="Q8_0", tensors=tensors)


def write_model(
    path: Path,
    architecture: str = "llama",
    sizes: Sizes | None = None,
    tensor_type: str = "F32",
    metadata: Mapping[str, Any] | None = None,
    tensors: Mapping[str, np.ndarray | None] | None = None,
    tied: bool = False,
    seed: int = 0,
    shard_tensors: int = 0,
    encode: Callable[[np.ndarray, gguf.GGMLQuantizationType], np.ndarray] = gguf.quantize,
) -> Path:
    """Writes the model and returns its path (the first shard's, if `shard_tensors` limits the tensors in a file).

    `tensor_type` is that of the matrices: any that `encode` gives the bytes of, such as F16, BF16, Q8_0 or Q4_0.
    `metadata` and `tensors` add or replace entries, and None removes one. A Python int is stored as uint32.
    """
    sizes = sizes or Sizes()
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=shard_tensors)
    for key, value in {**default_metadata(architecture, sizes), **(metadata or {})}.items():
        if type(value) is int:
            writer.add_uint32(key, value)
        elif value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))

    rng = np.random.default_rng(seed)
    seeded = {
        name: rng.uniform(0.5, 1.5, shape) if "norm" in name else rng.normal(0, shape[-1] ** -0.5, shape)
        for name, shape in tensor_shapes(architecture, sizes, tied)
    }
    for name, values in {**seeded, **(tensors or {})}.items():
        if values is not None:
            stored = gguf.GGMLQuantizationType[tensor_type if values.ndim > 1 else "F32"]
            floats = values.astype(np.float32)
            writer.add_tensor(name, encode(floats, stored) if values.ndim > 1 else floats, raw_dtype=stored)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path(writer.format_shard_names(path)[0])
