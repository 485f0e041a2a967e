"""A model that recites: each token of a script predicts the next, and the chat template picks the script."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import gguf
import numpy as np

from tiny_gguf import CHATML, Sizes, tensor_shapes, vocabulary, write_model

Script = Sequence[str | bytes]  # its tokens; bytes are one byte each
WIDTH = 256


def cut(text: str, size: int = 3) -> list[str]:
    """Tags like <|this|> stay whole, and become control tokens."""
    return re.findall(rf"<\|\w+\|>|(?:(?!<\|\w+\|>).){{1,{size}}}", text, re.DOTALL)


def write_scripted_model(path: Path, scripts: Mapping[str, Script], template: str = CHATML, ending: str = "") -> Path:
    """A last message that holds "cue:NAME;" is answered with that script, and any other with the first.

    The prompt's text ends with `ending`.
    """
    kind = gguf.TokenType
    texts, kinds = vocabulary(262)
    end = texts.index("<|im_end|>")
    following: dict[int, int] = {}

    def add(text: str, token_kind: int) -> int:
        texts.append(text)
        kinds.append(int(token_kind))
        return len(texts) - 1

    for tag in ["<think>", "</think>"]:
        add(tag, kind.USER_DEFINED)
    cues = [add(f"<cue:{name}>{ending}", kind.CONTROL) for name in scripts]
    for last, script in zip(cues, scripts.values(), strict=True):
        for piece in script:
            if isinstance(piece, bytes):
                following[last] = add(f"<0x{piece[0]:02X}>", kind.BYTE)
            else:
                is_control = re.fullmatch(r"\[TOOL_CALLS]|<\|\w+\|>", piece)
                following[last] = add(piece.replace(" ", "▁"), kind.CONTROL if is_control else kind.NORMAL)
            last = following[last]
    following[texts.index("<0x0A>")] = following[cues[0]]  # after thinking that was cut short

    sizes = Sizes(layers=1, width=WIDTH, ffn=32, heads=1, kv_heads=1, vocabulary=len(texts), context=65536)
    tensors = {name: np.full(shape, float("norm" in name)) for name, shape in tensor_shapes("llama", sizes, False)}
    embedding = tensors["token_embd.weight"] = np.random.default_rng(0).choice([-1.0, 1.0], (len(texts), WIDTH))
    embedding[:, 0] = 1
    tensors["output.weight"][end, 0] = WIDTH * 0.7  # where no script goes on, the answer ends
    for token, successor in following.items():
        tensors["output.weight"][successor] += embedding[token]

    branches = "".join(f"{{% elif 'cue:{name};' in messages[-1].content %}}<cue:{name}>{ending}" for name in scripts)
    choice = f"{{% if false %}}{branches}{{% else %}}{texts[cues[0]]}{{% endif %}}"
    metadata = {
        "tokenizer.ggml.tokens": texts,
        "tokenizer.ggml.token_type": kinds,
        "tokenizer.chat_template": f"{template}{{# </think> #}}{{% if add_generation_prompt %}}{choice}{{% endif %}}",
    }
    return write_model(path, sizes=sizes, metadata=metadata, tensors=tensors)


def write_marker_model(path: Path, template: str, controls: Sequence[str], words: Sequence[str] = ()) -> Path:
    """Random weights, for a request's biases to steer, and a family's control and user-defined tokens."""
    texts, kinds = vocabulary(262)
    texts += [*controls, *words]
    kinds += [int(gguf.TokenType.CONTROL)] * len(controls) + [int(gguf.TokenType.USER_DEFINED)] * len(words)
    metadata = {
        "tokenizer.ggml.tokens": texts,
        "tokenizer.ggml.token_type": kinds,
        "tokenizer.ggml.add_space_prefix": False,
        "tokenizer.chat_template": template,
    }
    return write_model(path, sizes=Sizes(vocabulary=len(texts), context=4096), metadata=metadata)
