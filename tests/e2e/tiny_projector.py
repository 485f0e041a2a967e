"""A seeded tiny model that sees, with an idefics3 projector written by the gguf package, and pictures for it."""

import base64
import io
from pathlib import Path

import gguf
import numpy as np
from PIL import Image

from tiny_gguf import Sizes, vocabulary, write_model

IMAGE_CONTROLS = ["<image>", "<fake_token_around_image>", "<global-img>"]
TILE, PATCH, MERGE, WIDTH, FFN = 32, 8, 2, 64, 128
IMAGE_TOKENS = (TILE // PATCH // MERGE) ** 2 + 3  # a picture is one tile, and three control tokens frame it


def write_projector(path: Path, seed: int = 0) -> Path:
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_string("clip.projector_type", "idefics3")
    writer.add_bool("clip.has_vision_encoder", True)
    sizes = {"image_size": TILE, "preproc_image_size": TILE, "patch_size": PATCH, "projector.scale_factor": MERGE}
    sizes |= {"embedding_length": WIDTH, "feed_forward_length": FFN, "block_count": 1, "attention.head_count": 2}
    for key, size in sizes.items():
        writer.add_uint32(f"clip.vision.{key}", size)
    for key in ("mean", "std"):
        writer.add_array(f"clip.vision.image_{key}", [0.5] * 3)

    rng = np.random.default_rng(seed)
    shapes: dict[str, tuple[int, ...]] = {f"v.blk.0.attn_{name}": (WIDTH, WIDTH) for name in ("q", "k", "v", "out")}
    shapes |= {"v.blk.0.ffn_up": (FFN, WIDTH), "v.blk.0.ffn_down": (WIDTH, FFN)}
    shapes |= {"v.patch_embd": (WIDTH, 3, PATCH, PATCH), "v.position_embd": ((TILE // PATCH) ** 2, WIDTH)}
    shapes |= {"mm.model.fc": (Sizes().width, WIDTH * MERGE**2)}
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32))
    for name in ("v.blk.0.ln1", "v.blk.0.ln2", "v.post_ln"):
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
        writer.add_tensor(f"{name}.bias", np.zeros(WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_seeing_model(path: Path) -> Path:
    """A llama of 4096 positions. Its projector lies beside it, as mmproj-NAME."""
    sizes = Sizes(context=4096)
    tokens, types = vocabulary(sizes.vocabulary - len(IMAGE_CONTROLS))
    metadata = {
        "tokenizer.ggml.tokens": tokens + IMAGE_CONTROLS,
        "tokenizer.ggml.token_type": types + [int(gguf.TokenType.CONTROL)] * len(IMAGE_CONTROLS),
        "tokenizer.ggml.add_space_prefix": False,
    }
    write_projector(path.with_name(f"mmproj-{path.name}"))
    return write_model(path, sizes=sizes, metadata=metadata)


def picture(seed: int, kind: str = "PNG", size: tuple[int, int] = (40, 30)) -> bytes:
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)).save(file, kind)
    return file.getvalue()


def damaged_picture() -> bytes:
    """Its header is whole, so only decoding shows the damage."""
    return picture(0)[:1000]


def encoded(file: bytes) -> str:
    return base64.b64encode(file).decode()


def data_url(file: bytes) -> str:
    return f"data:image/png;base64,{encoded(file)}"


def image_part(file: bytes) -> dict[str, object]:
    return {"type": "image_url", "image_url": {"url": data_url(file)}}
