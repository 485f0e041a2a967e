"""Copies of a GGUF file with other keys and tensor names, as another converter would have written it."""

import re
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from gguf_contents import Contents


class Respelled:
    """Keys are given without the architecture's prefix, unless they start with "tokenizer." or "general."."""

    def __init__(self, path: Path):
        contents = Contents(path)
        self.architecture: str = contents.keys.pop("general.architecture")
        self.keys = {key.removeprefix(self.architecture + "."): value for key, value in contents.keys.items()}
        self.tensors = {name: contents.values(name) for name in contents.tensors}

    def change(self, keys: dict[str, Any]) -> "Respelled":
        """None removes a key."""
        self.keys = {key: value for key, value in (self.keys | keys).items() if value is not None}
        return self

    def rename_keys(self, names: dict[str, str]) -> "Respelled":
        for old, new in names.items():
            self.keys[new] = self.keys.pop(old)
        return self

    def rename_tensors(self, pattern: str, replacement: str) -> "Respelled":
        assert any(re.search(pattern, name) for name in self.tensors)
        self.tensors = {re.sub(pattern, replacement, name): values for name, values in self.tensors.items()}
        return self

    def fuse(self, parts: list[str], fused: str) -> "Respelled":
        """Puts the rows of those matrices together, in each layer that has them."""
        blocks = [name.partition(parts[0])[0] for name in self.tensors if name.endswith(f".{parts[0]}.weight")]
        assert blocks
        for block in blocks:
            matrices = [self.tensors.pop(f"{block}{part}.weight") for part in parts]
            self.tensors[f"{block}{fused}.weight"] = np.concatenate(matrices, axis=-2)
        return self

    def write(self, path: Path) -> Path:
        writer = gguf.GGUFWriter(path, self.architecture)
        for key, value in self.keys.items():
            name = (
                key
                if key.startswith(("tokenizer.", "general.", "prism.", "inference_x."))
                else f"{self.architecture}.{key}"
            )
            if type(value) is int:
                writer.add_uint32(name, value)
            else:
                writer.add_key_value(name, value, gguf.GGUFValueType.get_type(value))
        for name, values in self.tensors.items():
            writer.add_tensor(name, values.astype(np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path


def with_the_tokenizer_of(ours: Path, converted: Path, output: Path) -> Path:
    """For Gemma 4 and gpt-oss Ollama writes constants of the published tokenizers, which a made-up one does not fit."""
    model = Respelled(converted)
    model.change({key: None for key in model.keys if key.startswith("tokenizer.")})
    model.change({key: None for key, value in model.keys.items() if value == []})  # gguf-py writes no empty array
    model.change({key: value for key, value in Respelled(ours).keys.items() if key.startswith("tokenizer.")})
    return model.write(output)
