"""The whole C API, through ctypes."""

import json
import os
from collections.abc import Callable, Sequence
from ctypes import CDLL, CFUNCTYPE, c_char_p, c_int32, c_size_t, c_void_p, string_at
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("IX_BUILD", "build")
FAILED, DONE, RUNNING, CANCELLED = -1, 0, 1, 2
KINDS = ["text", "thinking", "call", "arguments", "progress"]
OnPart = CFUNCTYPE(None, c_void_p, c_int32, c_void_p, c_size_t)

ix = CDLL(str(BUILD / "sdk/lib/libinference-x.so"))
SIGNATURES: dict[str, list[Any]] = {
    "version": [c_char_p],
    "error": [c_char_p],
    "load": [c_void_p, c_char_p, c_char_p],
    "unload": [None, c_void_p],
    "context_size": [c_int32, c_void_p],
    "vocabulary_size": [c_int32, c_void_p],
    "embedding_size": [c_int32, c_void_p],
    "tokenize": [c_int32, c_void_p, c_char_p, c_size_t, c_int32, c_void_p, c_int32],
    "chat_start": [c_void_p, c_void_p, c_char_p],
    "chat_run": [c_int32, c_void_p, c_int32, OnPart, c_void_p],
    "chat_reply": [c_char_p, c_void_p],
    "chat_cancel": [None, c_void_p],
    "chat_free": [None, c_void_p],
    "embed": [c_int32, c_void_p, c_void_p, c_int32, c_void_p],
    "logits": [c_int32, c_void_p, c_void_p, c_int32, c_void_p],
}
for name, (result, *arguments) in SIGNATURES.items():
    function = getattr(ix, f"ix_{name}")
    function.restype, function.argtypes = result, arguments


def checked(result: Any) -> Any:
    if result in (None, FAILED):
        raise RuntimeError(ix.ix_error().decode())
    return result


class Chat:
    def __init__(self, handle: int) -> None:
        self.handle = handle
        self.parts: list[tuple[str, str]] = []

    def run(self, milliseconds: int = -1, after_part: Callable[[], object] = list) -> int:
        def take(_user: int, kind: int, text: int, size: int) -> None:
            self.parts.append((KINDS[kind], string_at(text, size).decode()))
            after_part()

        return int(checked(ix.ix_chat_run(self.handle, milliseconds, OnPart(take), None)))

    def joined(self, kind: str = "text") -> str:
        return "".join(text for own, text in self.parts if own == kind)

    def reply(self) -> Any:
        return json.loads(checked(ix.ix_chat_reply(self.handle)))

    def cancel(self) -> None:
        ix.ix_chat_cancel(self.handle)

    def __del__(self) -> None:
        ix.ix_chat_free(self.handle)


class Model:
    handle = None

    def __init__(self, path: Path, **options: object) -> None:
        self.handle = checked(ix.ix_load(bytes(path), json.dumps({"threads": 1} | options).encode()))

    def chat(self, text: str | None = None, **fields: object) -> Chat:
        body = {} if text is None else {"messages": [{"role": "user", "content": text}]}
        return Chat(checked(ix.ix_chat_start(self.handle, json.dumps(body | fields).encode())))

    def tokenize(self, text: str, special: bool = False) -> list[int]:
        given = (self.handle, text.encode(), len(text.encode()), special)
        tokens = np.zeros(checked(ix.ix_tokenize(*given, None, 0)), np.int32)
        checked(ix.ix_tokenize(*given, tokens.ctypes.data, len(tokens)))
        return list(map(int, tokens))

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        vectors = np.zeros((len(texts), ix.ix_embedding_size(self.handle)), np.float32)
        pointers = (c_char_p * len(texts))(*(text.encode() for text in texts))
        checked(ix.ix_embed(self.handle, pointers, len(texts), vectors.ctypes.data))
        return vectors

    def logits(self, tokens: Sequence[int]) -> np.ndarray:
        given, logits = np.array(tokens, np.int32), np.zeros(ix.ix_vocabulary_size(self.handle), np.float32)
        checked(ix.ix_logits(self.handle, given.ctypes.data, len(given), logits.ctypes.data))
        return logits

    def __del__(self) -> None:
        ix.ix_unload(self.handle)
