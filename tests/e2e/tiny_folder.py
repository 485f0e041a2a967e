"""Seeded tiny folders of safetensors, laid out as Transformers saves them, with no need for Torch."""

import json
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gguf.vocab import bytes_to_unicode

from tiny_gguf import CHATML

CONFIG: dict[str, Any] = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 272,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "rope_theta": 20000.0,
}
SPECIALS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]


def tokenizer_json() -> dict[str, Any]:
    """The 256 bytes, "hi" (256), the special tokens (257 to 259) and <think> (260)."""
    tokens = [*bytes_to_unicode().values(), "hi"]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    return {
        "added_tokens": [
            {"id": len(tokens) + n, "content": text, "special": text in SPECIALS, **flags}
            for n, text in enumerate([*SPECIALS, "<think>"])
        ],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {text: n for n, text in enumerate(tokens)}, "merges": [["h", "i"]]},
    }


def write_tokenizer(folder: Path) -> None:
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>", "chat_template": CHATML}
    write_files(folder, {"tokenizer.json": tokenizer_json(), "tokenizer_config.json": settings})


def write_files(folder: Path, files: Mapping[str, Any]) -> None:
    """Bytes are written as they are, None removes a file, and the rest becomes JSON."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).unlink(missing_ok=True)
        if content is not None:
            (folder / name).write_bytes(
                content if isinstance(content, bytes) else json.dumps(content, indent=2).encode()
            )


def seeded_weights(config: Mapping[str, Any] | None = None) -> dict[str, np.ndarray]:
    sizes = {**CONFIG, **(config or {})}
    width, ffn, vocabulary = sizes["hidden_size"], sizes["intermediate_size"], sizes["vocab_size"]
    keys = width // sizes["num_attention_heads"] * sizes["num_key_value_heads"]
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, width),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (ffn, width),
        "mlp.up_proj": (ffn, width),
        "mlp.down_proj": (width, ffn),
    }
    shapes = {f"model.layers.{n}.{name}": s for n in range(sizes["num_hidden_layers"]) for name, s in layer.items()}
    shapes |= {"model.embed_tokens": (vocabulary, width), "model.norm": (width,)}
    if not sizes.get("tie_word_embeddings"):
        shapes["lm_head"] = (vocabulary, width)
    rng = np.random.default_rng(0)
    return {f"{name}.weight": rng.standard_normal(shape, np.float32) / 8 for name, shape in shapes.items()}


def safetensors_bytes(weights: Mapping[str, np.ndarray]) -> bytes:
    header, offset = {}, 0
    for name, values in weights.items():
        dtype = f"{values.dtype.kind.upper()}{values.itemsize * 8}"
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [offset, offset + values.nbytes]}
        offset += values.nbytes
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + b"".join(values.tobytes() for values in weights.values())


def write_folder(
    path: Path,
    config: Mapping[str, Any] | None = None,
    weights: Mapping[str, np.ndarray] | None = None,
    files: Mapping[str, Any] | None = None,
    shards: int = 1,
) -> Path:
    """`config` adds to CONFIG. `files` goes to write_files last."""
    weights = weights or seeded_weights(config)
    contents: dict[str, Any] = {"config.json": {**CONFIG, **(config or {})}}
    names = [f"model-{n + 1:05}-of-{shards:05}.safetensors" for n in range(shards)]
    homes = {name: names[n % shards] if shards > 1 else "model.safetensors" for n, name in enumerate(weights)}
    for home in set(homes.values()):
        contents[home] = safetensors_bytes({name: weights[name] for name in weights if homes[name] == home})
    if shards > 1:
        contents["model.safetensors.index.json"] = {"metadata": {}, "weight_map": homes}
    write_tokenizer(path)
    write_files(path, {**contents, **(files or {})})
    return path
