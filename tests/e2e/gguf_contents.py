"""What a GGUF file holds, according to the gguf package."""

from pathlib import Path

import gguf
import numpy as np


class Contents:
    def __init__(self, path: Path):
        reader = gguf.GGUFReader(path)
        fields = {key: field for key, field in reader.fields.items() if not key.startswith("GGUF.")}
        self.keys = {key: field.contents() for key, field in fields.items()}
        self.key_types = {key: field.types for key, field in fields.items()}
        self.tensors = {tensor.name: tensor for tensor in reader.tensors}
        self.types = {name: tensor.tensor_type.name for name, tensor in self.tensors.items()}

    def values(self, name: str) -> np.ndarray:
        tensor = self.tensors[name]
        if self.types[name] == "I32":
            return np.asarray(tensor.data)
        return np.asarray(gguf.dequantize(tensor.data, tensor.tensor_type))

    def stored(self) -> dict[str, tuple[str, list[int], bytes]]:
        return {name: (self.types[name], t.shape.tolist(), t.data.tobytes()) for name, t in self.tensors.items()}
