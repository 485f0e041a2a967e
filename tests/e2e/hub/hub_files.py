"""What the tests put on the mock hub."""

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from mock_hub import MockHub
from tiny_gguf import Sizes, write_model


def model_bytes(write: Callable[..., Path] = write_model, **options: Any) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        return write(Path(folder) / "model.gguf", **options).read_bytes()


def titled(names: Iterable[str]) -> dict[str, bytes]:
    """A model for each name, which it has as its general.name."""
    return {name: model_bytes(metadata={"general.name": name}) for name in names}


def projectors(*names: str, kind: str = "gemma3") -> dict[str, bytes]:
    """Their headers name an encoder, whose weights they lack."""
    return {
        name: model_bytes(architecture="clip", metadata={"general.name": name, "clip.projector_type": kind})
        for name in names
    }


def publish(mock: MockHub, folder: Path) -> None:
    mock.files = {path.name: path.read_bytes() for path in folder.iterdir()}


def ranges(mock: MockHub) -> list[str | None]:
    return [request.headers["Range"] for request in mock.downloads]


NAME = "tiny-Q4_K_M.gguf"
DATA = model_bytes(sizes=Sizes(ffn=1152))  # 2 MB
