"""seeds.py FOLDER: writes a folder of first inputs for each fuzz target, and the model that some of them use."""

import base64
import hashlib
import io
import json
import re
import shutil
import struct
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from tiny_adapter import seeded_factors, write_adapter
from tiny_folder import CONFIG
from tiny_gguf import Sizes, vocabulary, write_encoder, write_fixed_model, write_hybrid, write_model, write_with_head
from tiny_projector import write_projector

TESTS = Path(__file__).resolve().parents[1]
SMALL = Sizes(layers=1, width=32, ffn=32, heads=1, kv_heads=1)
SCHEMA = {"type": "object", "properties": {"a": {"type": "integer", "minimum": 3}}, "required": ["a"]}
PYTHON = """<|tool_call_start|>[edit(tags=(-0x1F, {1.e3: {None}}, r'\\a' "\\x41"), path='''a''')]<|tool_call_end|>"""
HARMONY = "<|channel|>analysis<|message|>a<|end|><|start|>assistant to=functions.edit<|constrain|>json<|message|>{}"
# A trie of three units, whose one rule turns "a" into "bc".
CHARACTER_MAP = struct.pack("<4I", 12, (ord("a") ^ 1) << 10, 3 << 10 | 1 << 8 | ord("a"), 1 << 31) + b"bc\0"
WORKBOOK = (
    '<a><numFmts><numFmt numFmtId="164" formatCode="00.0"/></numFmts><cellXfs><xf numFmtId="164"/>'
    '<xf numFmtId="22"/></cellXfs></a>\0<si><r><t>a_x0041_</t></r></si>\0<a><row r="2"><c r="B2" t="s"><v>0</v></c>'
    '<c s="0"><v>1.5</v></c><c s="1"><v>45000.5</v></c><c><f>A1</f></c><c t="b"><v>1</v></c></row></a>'
)
PRESETS = "version = 1\r\n[*]\nc = 8 ; all\n[a]\nsamplers = top_k;temperature\n"


def literals(name: str) -> list[str]:
    """The strings of a file of unit tests."""
    found = re.findall(r'R"(\w*)\((.*?)\)\1"|"((?:[^"\\\n]|\\.){8,})"', (TESTS / name).read_text(), re.DOTALL)
    return [raw or plain.replace("\\n", "\n").replace('\\"', '"') for _, raw, plain in found]


def write_assistant(path: Path) -> Path:
    """With clusters, for the windowed model of tests/support/tiny_model.h."""
    sizes = Sizes(layers=1, width=8, ffn=8, heads=1, kv_heads=1, vocabulary=203)
    shapes = {"nextn.pre_projection": (8, 128), "nextn.post_projection": (64, 8), "masked_embd_centroids": (7, 8)}
    norms = {"attn_q_norm": 32, "post_attention_norm": 8, "post_ffw_norm": 8}
    tensors: dict[str, np.ndarray] = {f"{name}.weight": np.ones(shape) for name, shape in shapes.items()}
    tensors |= {f"blk.0.{name}.weight": np.ones(size) for name, size in norms.items()}
    tensors["masked_embd_ordering"] = np.arange(203)
    keys = {"gemma4-assistant.embedding_length_out": 64, "gemma4-assistant.centroid_top_k": 2}
    return write_model(path, "gemma4-assistant", sizes, metadata=keys, tensors=tensors, tied=True)


def models(path: Path) -> Iterator[bytes]:
    yield write_model(path, "qwen3", SMALL, "Q4_0", tied=True).read_bytes()
    yield write_model(path, "llama", Sizes(1, 32, 32, 1, 1, experts=2, experts_used=1), "Q4_0", tied=True).read_bytes()
    yield from (write(path).read_bytes() for write in (write_hybrid, write_encoder, write_assistant))
    yield write_with_head(path, width=8, ffn=8, heads=2, kv_heads=1, head_width=4).read_bytes()
    yield write_projector(path).read_bytes()


def vocabularies(path: Path) -> Iterator[bytes]:
    tokens = ["<unk>", "<s>", "</s>", "a", "b", "c", "ab", "abc", "▁", "▁a", "Ġ", "<0x0A>", "[UNK]", "[CLS]", "[SEP]"]
    own = {"tokens": tokens, "token_type": [2, 3, 3, *[1] * 8, 6, 3, 3, 3], "scores": [0.0] * 15, "eos_token_id": 2}
    for kind in ["llama", "gpt2", "bert", "gemma4", "t5"]:
        keys = own | {"model": kind, "merges": ["a b", "ab c"], "pre": "qwen2"}
        keys |= {"precompiled_charsmap": CHARACTER_MAP} if kind == "t5" else {}
        metadata = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
        added = {"ids": [1, 7], "texts": ["<s>", "abc"], "flags": [12, 19]}
        metadata |= {f"inference_x.tokenizer.added_tokens.{key}": value for key, value in added.items()}
        metadata |= {"tokenizer.ggml.normalizer.nfc": True, "tokenizer.ggml.metaspace.prepend_scheme": "never"}
        whole = write_model(path, sizes=SMALL, metadata=metadata).read_bytes()
        yield whole[:8] + bytes(8) + whole[16 : whole.index(b"token_embd")]  # with no tensors
    yield b"".join(base64.b64encode(text) + b" %d\n" % rank for rank, text in enumerate([b"a", b"b", b"ab"]))
    yield b"\n\x0a\n\x01a\x15\0\0\0\0\x18\x01\x12\x04\x18\x02\x20\x01\x1a\x02\x18\x01"


def folders() -> Iterator[str]:
    types = re.findall(r'model_type = "(\w+)"', (TESTS.parent / "runtime/convert/config/families.h").read_text())
    experts = {"num_local_experts": 4, "num_experts": 4, "n_routed_experts": 4, "num_experts_per_tok": 2}
    scaling = {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 128}
    pairs = {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]}
    pieces = {"vocab": {"a": 0, "##b": 1}, "max_input_chars_per_word": 9, "continuing_subword_prefix": "##"}
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}
    kinds = [
        {"model": pairs, "normalizer": {"type": "NFC"}, "pre_tokenizer": {"type": "ByteLevel", "use_regex": True}},
        {"model": pairs | {"byte_fallback": True}, "pre_tokenizer": {"type": "Sequence", "pretokenizers": [metaspace]}},
        {"model": pieces, "normalizer": {"type": "BertNormalizer"}},
        {
            "model": {"vocab": [["<unk>", 0], ["a", -1], ["▁b", -2]], "unk_id": 0},
            "normalizer": {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(CHARACTER_MAP).decode()},
            "pre_tokenizer": metaspace,
        },
    ]
    rest = {
        "added_tokens": [{"id": 3, "content": "<s>", "special": True, "normalized": True, "lstrip": True}],
        "post_processor": {"single": [{"SpecialToken": {"id": "<s>"}}]},
    }
    settings = {"eos_token": "<s>", "chat_template": [{"name": "default", "template": "a"}]}
    for number, name in enumerate(types):
        config = CONFIG | experts | {"model_type": name, "rope_scaling": scaling if number % 2 else None}
        tokenizer = rest | kinds[number % len(kinds)]
        yield "\n".join(json.dumps(file) for file in (config, tokenizer, settings))


def requests() -> Iterator[object]:
    function = {"name": "f", "parameters": SCHEMA, "strict": True}
    asked, call = {"role": "user", "content": [{"type": "text", "text": "Hi"}]}, {"name": "f", "arguments": "{}"}
    called = {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": call}]}
    messages = [asked, called, {"role": "tool", "tool_call_id": "1", "content": "2"}]
    yield {"messages": messages, "tools": [{"type": "function", "function": function}], "tool_choice": "required"}
    yield {"messages": [asked], "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}, "n": 2}
    yield {"prompt": [[5, 6], "a"], "logprobs": 2, "echo": True, "stop": ["a"], "logit_bias": {"5": 1}, "top_k": 3}
    items = [
        {"type": "function_call", "call_id": "1"} | call,
        {"type": "function_call_output", "call_id": "1", "output": "2"},
    ]
    yield {
        "input": items,
        "instructions": "a",
        "tools": [{"type": "function"} | function],
        "reasoning": {"effort": "low"},
    }
    used = {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}]}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "2"}]}
    yield {
        "messages": [asked, used, result],
        "system": "a",
        "max_tokens": 2,
        "tools": [{"name": "f", "input_schema": SCHEMA}],
    }
    samplers = {"dry_multiplier": 1, "dry_sequence_breakers": ["a"], "xtc_probability": 1, "top_n_sigma": 1}
    yield {"prompt": ["a", 5], "n_predict": 9, "n_indent": 1, "samplers": ["xtc", "dry"], "lora": []} | samplers
    yield {"messages": [asked], "format": SCHEMA, "think": False, "options": {"mirostat": 1, "num_predict": 3}}
    yield {"prompt": "a", "suffix": "b", "context": [], "options": {"dynatemp_range": 1, "stop": ["a"]}}
    yield {"input_prefix": "a", "input_suffix": "b", "input_extra": [{"filename": "c", "text": "d"}], "n_predict": 2}
    yield {"query": "a", "documents": ["b", {"text": "c"}], "top_n": 1, "max_tokens_per_doc": 2}
    yield {"input": ["a", "b"], "dimensions": 2, "truncate": True, "options": {"num_ctx": 2}}


def safetensors_of(shapes: dict[str, tuple[int, int]]) -> bytes:
    entries: dict[str, object] = {"__metadata__": {"a": "b"}}
    size = 0
    for name, (rows, columns) in shapes.items():
        entries[name] = {"dtype": "F16", "shape": [rows, columns], "data_offsets": [size, size + 2 * rows * columns]}
        size += 2 * rows * columns
    head = json.dumps(entries).encode()
    return struct.pack("<Q", len(head)) + head + bytes(size)


def adapters(folder: Path) -> Iterator[bytes]:
    """It also leaves one of the two models that they are read for."""
    write_hybrid(folder / "hybrid.gguf")
    factors = seeded_factors(write_model(folder / "model.gguf", sizes=SMALL), seed=0, rank=1, only="attn_q")
    yield write_adapter(folder / "adapter.gguf", factors).read_bytes()
    config = json.dumps({"peft_type": "LORA", "lora_alpha": 2, "use_rslora": False, "init_lora_weights": "eva"})
    for matrix in ("self_attn.k_proj", "linear_attn.in_proj_z", "linear_attn.out_proj"):
        name = f"base_model.model.model.layers.0.{matrix}"
        weights = safetensors_of({f"{name}.lora_A.weight": (1, 32), f"{name}.lora_B.weight": (32, 1)})
        yield from (f"{config}{blank}\n".encode() + weights for blank in ("", " "))


def stored(folder: Path) -> Iterator[bytes]:
    """It also leaves the genuine files that the target compares with."""
    page = b"Page" * 8
    yield (page + hashlib.sha256(b"page" + page).hexdigest().encode())
    write_fixed_model(folder / "signed.gguf")
    shutil.copy(TESTS / "e2e/signature_v1.sig", folder / "signature")
    shutil.copy(TESTS / "e2e/signature_v1.pub", folder / "signer.pub")
    yield from (path.read_bytes() for path in (folder / "signature", *sorted(TESTS.glob("e2e/saved_chat_v*.json"))))


def images() -> Iterator[bytes]:
    pixels = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 19, 4), dtype=np.uint8))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 7
    for kind, modes in {"JPEG": "L RGB CMYK", "PNG": "1 P LA RGB RGBA", "WEBP": "RGB RGBA"}.items():
        for mode in modes.split():
            image = pixels.convert(mode)
            for is_plain in (True, False):
                file = io.BytesIO()
                frames = [] if is_plain or kind == "JPEG" else [image.rotate(90)]
                options = {} if is_plain else {"progressive": True, "lossless": True, "exif": exif}
                image.save(file, kind, save_all=bool(frames), append_images=frames, **options)
                yield file.getvalue()
        yield b"data:image/png;base64," + base64.encodebytes(file.getvalue())
    yield b"[img-2] and [img], not [img-7]"


def write_served(path: Path) -> None:
    """It can also fill in the middle, and rerank."""
    more = ["<PRE>", "<SUF>", "<MID>", "yes", "no"]
    tokens, types = vocabulary(SMALL.vocabulary - len(more))
    keys = {"tokenizer.ggml.tokens": tokens + more, "tokenizer.ggml.token_type": types + [1] * len(more)}
    write_model(path, sizes=Sizes(1, 32, 32, 1, 1, context=2048), metadata=keys)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    layer = {"mediaType": "application/vnd.ollama.image.adapter", "digest": "sha256:" + "a" * 64, "size": 1}
    rows = ['a,b\r\n"x ""y""\n",2\n', "a\tb\n1\t2\n", '{"a": 1, "b": [2]}\n{"prompt": "x"}\n', "one\ntwo\n"]
    calls = literals("text/tool_call_parser_test.cpp") + literals("text/tool_call_repair_test.cpp")
    seeds: dict[str, Sequence[bytes | str]] = {
        "gguf": list(models(folder / "model.gguf")),
        "safetensors": [safetensors_of({"w": (2, 2)})],
        "tokenizer": list(vocabularies(folder / "model.gguf")),
        "folder": list(folders()),
        "batch": [bytes([kind + more]) + text.encode() for kind, text in enumerate(rows) for more in (0, 8)]
        + [b'\x18[{"a": "]", "b": [1]}, "c"]'],
        "workbook": [WORKBOOK],
        "markdown": ["# a\n\n**b** [c](d) `e` \\(f\\)\n|g|h|\n|-|:-:|\n|東|<br>|\n\n> 1. i\n>    - j\n\n```\n\tk\n```"],
        "sidecars": [
            *(path.read_bytes() for path in sorted(TESTS.glob("e2e/calibration_v*.gguf"))),
            (TESTS / "batch/progress_v1/out.csv.progress").read_bytes(),
            struct.pack("<ii1siif", 1, 1, b"w", 1, 1, 1),
            struct.pack("<ii1sii", 1, 1, b"w", 1, 0),
        ],
        "stored": list(stored(folder)),
        "go_template": list(json.loads((TESTS / "reference/go_templates.json").read_text()).values()),
        "jinja": [case[0] for case in json.loads((TESTS / "text/jinja_cases.json").read_text())["cases"]],
        "grammar": literals("text/grammar_test.cpp") + literals("text/json_schema_test.cpp"),
        "calls": [*calls, PYTHON, HARMONY],
        "requests": [json.dumps(body) for body in requests()],
        "presets": [PRESETS, "-1h2.5ms"],
        "names": [json.dumps({"layers": [layer], "config": layer}), "hf.co/Org/Model:Q4_0", "ollama.com/me/qwen3:4b"],
        "adapters": list(adapters(folder)),
        "images": list(images()),
        "wire": [b"\x01" + bytes(400), b"\x03" + struct.pack("<II", 0, 1) + bytes(400)],
    }
    write_served(folder / "model.gguf")
    for target, inputs in seeds.items():
        (folder / target / "corpus").mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(inputs):
            (folder / target / f"corpus/seed-{number}").write_bytes(seed.encode() if isinstance(seed, str) else seed)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
