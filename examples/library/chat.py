"""python3 chat.py MODEL.gguf, with libinference-x.so.0 on the library path."""

import json
import sys
from ctypes import CDLL, CFUNCTYPE, c_char_p, c_int32, c_size_t, c_void_p, string_at

IX_FAILED, IX_TEXT = -1, 0
OnPart = CFUNCTYPE(None, c_void_p, c_int32, c_void_p, c_size_t)

ix = CDLL("libinference-x.so.0")
ix.ix_error.restype = c_char_p
ix.ix_load.restype = ix.ix_chat_start.restype = c_void_p
ix.ix_chat_start.argtypes = [c_void_p, c_char_p]
ix.ix_chat_run.argtypes = [c_void_p, c_int32, OnPart, c_void_p]
ix.ix_chat_free.argtypes = ix.ix_unload.argtypes = [c_void_p]


def show(_user: int, kind: int, text: int, size: int) -> None:
    if kind == IX_TEXT:
        print(string_at(text, size).decode(), end="", flush=True)


request = {"messages": [{"role": "user", "content": "Say hello."}], "max_tokens": 100}
model = ix.ix_load(sys.argv[1].encode(), None)
chat = model and ix.ix_chat_start(model, json.dumps(request).encode())
if not chat or ix.ix_chat_run(chat, -1, OnPart(show), None) == IX_FAILED:
    sys.exit(f"error: {ix.ix_error().decode()}")
print()
ix.ix_chat_free(chat)
ix.ix_unload(model)
