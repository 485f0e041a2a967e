"""A model that cannot run is refused before its weights are fetched."""

import numpy as np
import pytest

from gguf_contents import Contents
from hub_files import DATA, NAME, model_bytes, publish
from mock_hub import REPO
from tiny_folder import CONFIG, seeded_weights, write_folder
from tiny_gguf import Sizes, write_model


@pytest.fixture
def early_refusal(refusal, run, mock, tmp_path):
    def refuse_early(*arguments, **options):
        message = refusal(*arguments, **options)
        assert mock.downloads == []
        assert run("list", env=mock.variables(tmp_path)).stdout.count(REPO) == 0
        return message

    return refuse_early


def with_type(data, tensor, type_id):
    """The type follows a matrix's name, its number of dimensions and its two sizes."""
    at = data.index(tensor.encode()) + len(tensor) + 4 + 16
    return data[:at] + type_id.to_bytes(4, "little") + data[at + 4 :]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (model_bytes(architecture="rwkv7"), "the architecture rwkv7 is not supported"),
        (with_type(DATA, "blk.1.ffn_up.weight", 99), f"of {NAME} of acme/tiny has the unknown type 99"),
        (model_bytes(metadata={"tokenizer.ggml.model": "rwkv"}), "rwkv"),
        (b"<html>" * 1000, "is not a GGUF file"),
        (DATA[:-1000], "is cut short"),
        (DATA[:100], "is cut short"),
    ],
    ids=["architecture", "type", "tokenizer", "format", "short weights", "short header"],
)
def test_gguf(early_refusal, mock, data, message):
    mock.files = {NAME: data}
    assert message in early_refusal()
    assert [request.headers["Range"] for request in mock.cdn.requests] == ["bytes=0-65535"]


@pytest.mark.parametrize("server", ["honours Range", "ignores Range", "breaks off"])
def test_a_long_header(early_refusal, pull, mock, server):
    def answer(request):
        if server == "ignores Range":
            return request.reply(200, mock.files[NAME])
        return mock.serve_file(request, 50_000 if len(mock.cdn.requests) == 1 else None)

    if server != "honours Range":
        mock.cdn.answer = answer
    metadata = {"general.description": "long " * 60_000}
    mock.files = {NAME: model_bytes(architecture="rwkv7", metadata=metadata, sizes=Sizes(ffn=1152))}
    assert "rwkv7 is not supported" in early_refusal()
    if server == "honours Range":
        asked = [request.headers["Range"] for request in mock.cdn.requests]
        assert asked == ["bytes=0-65535", "bytes=65536-262143", "bytes=262144-1048575"]
    mock.files = {NAME: model_bytes(metadata=metadata)}
    assert pull().read_bytes() == mock.files[NAME]


def test_every_shard_is_looked_at(early_refusal, mock, tmp_path):
    (tmp_path / "source").mkdir()
    write_model(tmp_path / "source" / "m.gguf", shard_tensors=8)
    publish(mock, tmp_path / "source")
    last = "m-00003-of-00003.gguf"
    mock.files[last] = with_type(mock.files[last], "blk.1.ffn_down.weight", 99)
    assert "unknown type 99" in early_refusal()


def test_a_companion_that_is_named_need_not_be_a_model(pull, mock):
    mock.files = {"mmproj-F16.gguf": model_bytes(architecture="clip")}
    assert pull("-hff", "mmproj-F16.gguf").read_bytes() == mock.files["mmproj-F16.gguf"]


def test_a_family_that_cannot_be_converted(early_refusal, mock, tmp_path):
    publish(mock, write_folder(tmp_path / "source", files={"config.json": CONFIG | {"model_type": "gemma"}}))
    assert "describes a gemma model" in early_refusal()
    assert "cannot convert to Q3_K" in early_refusal(repo=REPO + ":Q3_K", status=2)
    assert mock.cdn.requests == []


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        ("model.layers.0.self_attn.q_proj.lora_A.default.weight", "adapter that is not merged"),
        ("model.layers.0.gadget.weight", "holds tensor model.layers.0.gadget.weight"),
    ],
)
def test_tensors_that_cannot_be_converted(early_refusal, mock, tmp_path, shards, tensor, message):
    weights = seeded_weights() | {tensor: np.zeros((4, 64), np.float32)}
    publish(mock, write_folder(tmp_path / "source", weights=weights, shards=shards))
    assert message in early_refusal()


@pytest.mark.parametrize("data", [b"abc", b"<html>" * 1000])
def test_weights_that_are_no_safetensors(early_refusal, mock, tmp_path, data):
    publish(mock, write_folder(tmp_path / "source", files={"model.safetensors": data}))
    assert "model.safetensors of acme/tiny is not a safetensors file" in early_refusal()


def test_an_adapter_but_not_what_a_merge_left_of_one(early_refusal, pull, mock, tmp_path):
    publish(mock, write_folder(tmp_path / "source", files={"adapter_config.json": {"peft_type": "LORA"}}))
    merged = mock.files
    adapter = {"adapter_config.json": b"{}", "adapter_model.safetensors": b"unused"}
    for mock.files in (adapter, merged | adapter):
        assert "acme/tiny holds a LoRA or other adapter that is not merged" in early_refusal()
    mock.files = merged
    assert pull() == pull("--offline")


@pytest.mark.parametrize("shards", [1, 2])
def test_tied_weights_saved_only_as_lm_head_are_fetched(pull, mock, tmp_path, shards):
    weights = seeded_weights()
    del weights["model.embed_tokens.weight"]
    publish(mock, write_folder(tmp_path / "source", {"tie_word_embeddings": True}, weights, shards=shards))
    assert "token_embd.weight" in Contents(pull()).types
