"""The cache that pull and -hf share with huggingface_hub."""

import json
import os
import subprocess
import sys

import pytest

import mock_hub
from environment import with_linux_paths
from gguf_contents import Contents
from hub_files import DATA, NAME, model_bytes, publish, ranges
from hub_probe import can_reach
from mock_hub import REPO, blob_hash
from tiny_folder import write_folder


def test_cache_layout_and_a_second_pull(pull, mock, cache):
    path = pull()
    assert path == cache / "snapshots" / mock.commit / NAME
    assert os.readlink(path) == f"../../blobs/{blob_hash(NAME, DATA)}"
    assert path.read_bytes() == DATA
    assert (cache / "refs" / "main").read_text() == mock.commit
    assert len(list((cache / "blobs").iterdir())) == 1
    mock.hub.requests.clear()
    assert pull() == path
    assert [request.path for request in mock.hub.requests] == [f"/api/models/{REPO}/revision/main"]


@pytest.mark.parametrize(
    ("variables", "folder"),
    [
        ({"XDG_CACHE_HOME": "~/x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "~/h"}, "h/hub"),
        ({"HF_HOME": "~/h", "HUGGINGFACE_HUB_CACHE": "~/old"}, "old"),
        ({"HF_HOME": "~/h", "HUGGINGFACE_HUB_CACHE": "~/old", "HF_HUB_CACHE": "~/c"}, "c"),
        ({"HF_HOME": "$HOME/${PART}s/$NOT_SET/${PART", "PART": "model"}, "models/$NOT_SET/${PART/hub"),
    ],
)
def test_cache_variables(pull, tmp_path, variables, folder):
    assert pull(**variables).parents[3] == tmp_path / folder


def test_a_new_commit_fetches_only_what_changed(pull, mock, cache):
    mock.files["tiny-Q8_0.gguf"] = model_bytes(seed=1)
    first, _ = pull(), pull(repo=REPO + ":Q8_0")
    mock.files["tiny-Q8_0.gguf"], mock.commit = model_bytes(seed=2), "b" * 40
    assert pull(repo=REPO + ":Q8_0").read_bytes() == model_bytes(seed=2)
    assert (cache / "refs" / "main").read_text() == mock.commit
    assert pull("--offline", repo=REPO + ":Q4_K_M") == first
    assert pull() == cache / "snapshots" / mock.commit / NAME
    assert len(mock.downloads) == 3


def test_offline(pull, refusal, mock):
    assert "is not downloaded; fetch it with -hf" in refusal("--offline")
    path, asked = pull(), len(mock.hub.requests)
    assert pull("--offline") == pull(HF_HUB_OFFLINE="true") == pull(TRANSFORMERS_OFFLINE="1") == path
    assert "is not downloaded; fetch it with -hf" in refusal("--offline", repo=REPO + ":Q8_0")
    assert len(mock.hub.requests) == asked


@pytest.mark.parametrize(
    "answer",
    [
        lambda request: None,
        lambda request: request.rfile.read(),
        lambda request: request.reply(503),
        lambda request: request.reply(429, headers={"Retry-After": "300"}),
        lambda request: request.reply(200, b"<html>Log in to the Wi-Fi</html>"),
    ],
    ids=["hangs up", "is silent", "fails", "asks for a wait", "is a portal"],
)
def test_the_cache_stands_in_for_a_hub_that(attempt, mock, answer):
    path = attempt().stdout
    mock.hub.answer, mock.hub.requests = answer, []
    result = attempt()
    assert (result.stdout, len(mock.hub.requests)) == (path, 1)
    assert result.stderr.startswith("Using the cached copy")


@pytest.mark.parametrize(
    ("suffix", "left", "expected"),
    [
        (".incomplete", DATA, []),
        (".incomplete", b"wrong", ["bytes=5-", None]),
        (".incomplete", DATA + b"more", [None]),
        ("", DATA[:-1] + b"!", [None]),
    ],
    ids=["whole", "damaged", "too long", "a damaged blob"],
)
def test_what_an_earlier_run_left(pull, mock, cache, suffix, left, expected):
    (cache / "blobs").mkdir(parents=True)
    (cache / "blobs" / (blob_hash(NAME, DATA) + suffix)).write_bytes(left)
    assert pull().read_bytes() == DATA
    assert ranges(mock) == expected


def test_a_deleted_blob_is_fetched_again(pull):
    pull().resolve().unlink()
    assert pull().read_bytes() == DATA


def test_safetensors_are_converted_once_outside_the_hubs_cache(pull, mock, tmp_path, cache):
    publish(mock, write_folder(tmp_path / "source", shards=2, files={"consolidated.safetensors": b"unused"}))
    path = pull()
    assert path.is_relative_to(tmp_path / ".cache" / "inference-x")
    assert (Contents(path).keys["general.name"], Contents(path).types["output.weight"]) == ("tiny", "Q8_0")
    inode = path.stat().st_ino
    assert pull().stat().st_ino == pull("--offline").stat().st_ino == inode
    assert Contents(pull("--offline", repo=REPO + ":f16")).types["output.weight"] == "F16"
    for weights in cache.rglob("*.safetensors"):
        weights.resolve().unlink()
    assert pull() == pull("--offline") == path
    assert len(mock.downloads) == 2

    mock.files["chat_template.jinja"], mock.commit = b"new", "b" * 40
    assert Contents(pull()).keys["tokenizer.chat_template"] == "new"
    assert not path.exists()


def test_the_real_hub(run, real_hub, tmp_path):
    repo, variables = "HuggingFaceTB/SmolLM2-135M-Instruct", {"HF_HUB_CACHE": tmp_path, "XDG_CACHE_HOME": tmp_path}
    run("pull", repo, env=variables, timeout=900)
    result = run("tokenize", "-hf", repo, "--offline", "-p", "Hello world", "--ids", env=variables)
    assert json.loads(result.stdout) == [19556, 905]


def test_a_hub_that_answers_is_reachable_whatever_the_program_does(mock):
    mock.repo = "openai-community/gpt2"
    assert can_reach(mock.hub.url)
    mock.hub.answer = lambda request: None
    assert not can_reach(mock.hub.url)


def test_the_mock_relays_another_hub(binary, environment, mock, tmp_path):
    publish(mock, write_folder(tmp_path / "source"))
    command = [sys.executable, mock_hub.__file__, REPO, binary, "pull", REPO]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert Contents(with_linux_paths(result.stdout.strip())).keys["general.name"] == "tiny"
    assert "3 requests after a 307, and 3 after a 302" in result.stderr
