"""Embedding models that we convert and serve give the vectors that sentence-transformers gives."""

import json
import random
import string
import subprocess

import httpx
import numpy as np
import pytest
import sentence_transformers
import tokenizers
import torch
import transformers
from sentence_transformers.sentence_transformer.modules import Dense

from saved_models import MODELS as MODELS_OF_TEXT
from saved_models import save_model
from served import Server, wait_until
from test_tokenizers import TEXT
from tiny_folder import tokenizer_json, write_files

ENCODER = {
    "num_key_value_heads": 4,
    "max_position_embeddings": 700,
    "bos_token_id": None,
    "eos_token_id": None,
    "vocab_size": 77,
}
MODELS = {
    "bert-mean": (ENCODER | {"model_type": "bert"}, "mean_tokens"),
    "bert-cls": (ENCODER | {"model_type": "bert"}, "cls_token"),
    "nomic": (ENCODER | {"model_type": "nomic_bert"}, "mean_tokens"),
    "qwen3": ({"model_type": "qwen3", "head_dim": 64, "max_position_embeddings": 700}, "lasttoken"),
    "qwen3-mean": ({"model_type": "qwen3", "head_dim": 64, "max_position_embeddings": 700}, "mean_tokens"),
    "gemma": (
        MODELS_OF_TEXT["gemma3"]
        | {"use_bidirectional_attention": True, "max_position_embeddings": 700, "vocab_size": 261},
        "mean_tokens",
    ),
}
# Nomic's own names for its settings, which llama.cpp's converter needs.
NOMIC = {
    "n_positions": 2048,
    "activation_function": "swiglu",
    "causal": False,
    "prenorm": False,
    "rotary_emb_base": 1000,
}
NOMIC |= dict.fromkeys(["qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias", "rotary_emb_interleaved"], False)
NOMIC |= {"num_experts": 0, "rotary_emb_fraction": 1.0, "rotary_emb_scale_base": None}
# One of them is longer than a step and than a split of attention.
TEXTS = ["".join(random.Random(n).choices(string.ascii_letters + "    ", k=n)) for n in (1, 9, 70, 200, 690, 30)]


def write_wordpiece(folder):
    letters = string.ascii_lowercase + string.digits
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    write_files(folder, {"tokenizer.json": None, "tokenizer_config.json": None})
    transformers.BertTokenizer(vocab={piece: n for n, piece in enumerate(pieces)}).save_pretrained(folder)


def save_embedder(folder, name):
    settings, pooling = MODELS[name]
    save_model(folder, settings, transformers.AutoModel)
    if "bert" in settings["model_type"]:
        write_wordpiece(folder)
    else:  # as Qwen's, it ends a text with another token than its chats'
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(tokenizer_json()))
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            "$A <|endoftext|>", special_tokens=[("<|endoftext|>", 257)]
        )
        tokenizer.save(str(folder / "tokenizer.json"))
        write_files(
            folder,
            {
                "tokenizer_config.json": {
                    "tokenizer_class": "PreTrainedTokenizerFast",
                    "eos_token": "<|im_end|>",
                    "pad_token": "<|endoftext|>",
                }
            },
        )
    modules = [("", "Transformer"), ("1_Pooling", "Pooling")]
    if name == "gemma":
        for path, sizes in [("2_Dense", (128, 192)), ("3_Dense", (192, 128))]:
            (folder / path).mkdir()
            Dense(*sizes, bias=False, activation_function=torch.nn.Identity()).save(str(folder / path))
            modules.append((path, "Dense"))
    listed = [
        {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for n, (path, kind) in enumerate(modules)
    ]
    write_files(folder, {"modules.json": listed})
    modes = {"pooling_mode_mean_tokens": False, f"pooling_mode_{pooling}": True}
    write_files(folder / "1_Pooling", {"config.json": {"word_embedding_dimension": 128} | modes})
    return folder


def expected_vectors(folder, texts):
    return sentence_transformers.SentenceTransformer(str(folder), device="cpu").encode(texts, normalize_embeddings=True)


def served_vectors(model, texts):
    with Server(model) as server:
        return np.array([row["embedding"] for row in server.post("/v1/embeddings", input=texts)["data"]])


@pytest.mark.parametrize("name", MODELS)
def test_tiny_model(run, tmp_path, name):
    folder = save_embedder(tmp_path / name, name)
    run("convert", folder, tmp_path / "model.gguf", "--type", "F32")
    assert np.abs(served_vectors(tmp_path / "model.gguf", TEXTS) - expected_vectors(folder, TEXTS)).max() < 3e-4


@pytest.mark.parametrize("name", ["bert-cls", "nomic", "qwen3", "gemma"])
def test_their_conversion(run, their_converter, tmp_path, name):
    folder, texts = save_embedder(tmp_path / name, name), TEXTS[:4]
    expected = expected_vectors(folder, texts)
    run("convert", folder, tmp_path / "ours.gguf")
    config = NOMIC if name == "nomic" else {}
    flags = ["--outtype", "f32", "--sentence-transformers-dense-modules"]
    their_converter(folder, tmp_path / "theirs.gguf", flags, vocabulary=tmp_path / "ours.gguf", config=config)
    assert np.abs(served_vectors(tmp_path / "theirs.gguf", texts) - expected).max() < 3e-4


@pytest.mark.parametrize("name", ["bert-cls", "nomic", "gemma"])
def test_llama_cpp_runs_our_conversion(run, llama_cpp_command, tmp_path, name):
    folder = save_embedder(tmp_path / name, name)
    run("convert", folder, tmp_path / "ours.gguf", "--type", "F32")
    socket = tmp_path / "s.sock"
    flags = ["--embeddings", "--host", socket, "-fa", "off", "-t", 1]
    client = httpx.Client(
        base_url="http://localhost", timeout=60, transport=httpx.HTTPTransport(uds=str(socket), retries=8)
    )
    with client, subprocess.Popen(llama_cpp_command("llama-server", "-m", tmp_path / "ours.gguf", *flags)) as server:
        try:
            wait_until(lambda: client.get("/health").is_success)
            found = client.post("/v1/embeddings", json={"input": TEXTS[2]}).json()["data"][0]["embedding"]
        finally:
            server.kill()
    assert np.abs(found - expected_vectors(folder, TEXTS[2:3])).max() < 2e-3


def test_trained_minilm(run, hub_folder, shared_data, tmp_path, record_property):
    folder = hub_folder("sentence-transformers/all-MiniLM-L6-v2")
    texts = (shared_data / "wikitext-2" / "wiki.test.raw").read_text()[:30000].replace("\n", " ").split(" . ")
    run("convert", folder, tmp_path / "model.gguf")
    cosines = (served_vectors(tmp_path / "model.gguf", texts) * expected_vectors(folder, texts)).sum(1)
    record_property("least_cosine", cosines.min())
    assert cosines.min() > 0.999


@pytest.mark.parametrize("repo", ["sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-cased"])
def test_wordpiece_equals_the_tokenizers_package(run, hub_folder, tmp_path, repo):
    published = hub_folder(repo, weights=False)
    theirs = tokenizers.Tokenizer.from_file(str(published / "tokenizer.json"))
    theirs.no_padding(), theirs.no_truncation()
    sizes = {"vocab_size": theirs.get_vocab_size(), "hidden_size": 8, "num_hidden_layers": 1}
    save_model(tmp_path / "model", MODELS["bert-mean"][0] | sizes, transformers.AutoModel)
    write_files(
        tmp_path / "model",
        {name: (published / name).read_bytes() for name in ("tokenizer.json", "tokenizer_config.json")},
    )
    run("convert", tmp_path / "model", tmp_path / "model.gguf")
    text = f"{TEXT} {'a' * 100} {'a' * 101} [MASK]"
    (tmp_path / "text").write_text(text, newline="")
    found = json.loads(run("tokenize", "-m", tmp_path / "model.gguf", "-f", tmp_path / "text", "--ids").stdout)
    assert found == theirs.encode(text).ids
