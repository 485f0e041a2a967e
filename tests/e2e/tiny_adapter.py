"""Seeded LoRA adapters in llama.cpp's GGUF form, and the models that they make when merged by NumPy."""

from collections.abc import Mapping
from pathlib import Path

import gguf
import numpy as np

from tiny_gguf import write_model

ALPHA = 12.0
Factors = dict[str, tuple[np.ndarray, np.ndarray]]


def weights_of(model: Path) -> dict[str, np.ndarray]:
    return {tensor.name: np.array(tensor.data) for tensor in gguf.GGUFReader(model).tensors}


def seeded_factors(model: Path, seed: int, rank: int = 5, only: str = "") -> Factors:
    """A and B for each of an F32 model's matrices that has `only` in its name, but for the embedding."""
    rng = np.random.default_rng(seed)
    return {
        name: (rng.normal(0, 0.1, (rank, weight.shape[1])), rng.normal(0, 0.1, (weight.shape[0], rank)))
        for name, weight in weights_of(model).items()
        if weight.ndim == 2 and only in name and name != "token_embd.weight"
    }


def write_adapter(
    path: Path, factors: Factors, architecture: str = "llama", extra: Mapping[str, np.ndarray] | None = None
) -> Path:
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, ALPHA)
    for name, (a, b) in factors.items():
        writer.add_tensor(f"{name}.lora_a", a.astype(np.float16))
        writer.add_tensor(f"{name}.lora_b", b.astype(np.float16))
    for name, values in (extra or {}).items():
        writer.add_tensor(name, values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_merged(path: Path, model: Path, *scaled: tuple[Factors, float]) -> Path:
    """`model` has the default sizes."""
    weights = weights_of(model)
    for factors, scale in scaled:
        for name, (a, b) in factors.items():
            weights[name] = weights[name] + scale * ALPHA / len(a) * b @ a
    return write_model(path, tensors=weights)
