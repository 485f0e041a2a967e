"""Which of a repository's files pull and -hf take."""

import json
import re

import pytest

from gguf_contents import Contents
from hub_files import DATA, titled
from mock_hub import REPO
from tiny_gguf import write_model

FILES = [
    *["mmproj-F16.gguf", "draft-Q4_K_M.gguf", "imatrix.gguf", "m-BF16.gguf", "model.f16.gguf", "m-Q4_K.gguf"],
    *["m-UD-Q4_K_M.gguf", "model-Q4_K_M.gguf", "m-Q4_0_4_4.gguf", "long_model_q4_0.gguf", "é #1/a+b%20-Q2_K.gguf"],
]


@pytest.mark.parametrize(
    ("quant", "name"),
    [
        ("", FILES[6]),
        (":F16", FILES[4]),
        (":bf16", FILES[3]),
        (":Q4_K", FILES[5]),
        (":Q4_0", FILES[9]),
        (":Q2_K", FILES[10]),
    ],
)
def test_quant_matches_a_whole_word(pull, mock, quant, name):
    mock.files = titled(FILES)
    assert Contents(pull(repo=REPO + quant)).keys["general.name"] == name


def test_a_file_by_name_and_absent_ones(pull, refusal, mock):
    mock.files = titled(FILES)
    assert pull("-hff", FILES[1]).name == FILES[1]
    assert "has no Q6_K file; with :QUANT or -hff, choose from m-BF16.gguf" in refusal(repo=REPO + ":Q6_K")
    assert "has no GGUF file named x.gguf" in refusal("-hff", "x.gguf")
    assert "answered 401 for acme/typo (Invalid username or password.); check the name" in refusal(repo="acme/typo")
    assert "answered 404 for acme/typo (Repository not found)" in refusal("-hft", "hf_mine", repo="acme/typo")
    mock.files, mock.commit = {"pytorch_model.bin": b""}, "b" * 40
    assert "neither a GGUF model nor model.safetensors" in refusal()


@pytest.mark.parametrize("repo", ["a/b/c", "../b", "a/..", "/b", "a/", "a/b?c", "https://127.0.0.1/a/b"])
def test_a_malformed_name_asks_nothing(refusal, mock, repo):
    assert "OWNER/NAME" in refusal(repo=repo, status=2)
    assert mock.hub.requests == []


def test_shards(run, refusal, mock, tmp_path):
    write_model(tmp_path / "m.gguf", shard_tensors=8)
    mock.files = {f"Q8_0/{path.name}": path.read_bytes() for path in tmp_path.glob("*.gguf")}
    result = run("tokenize", "-hf", REPO + ":q8_0", "-p", "<|im_end|>", "--ids", env=mock.variables(tmp_path))
    assert json.loads(result.stdout) == [1, 4]
    del mock.files["Q8_0/m-00002-of-00003.gguf"]
    assert "lacks the shard Q8_0/m-00002-of-00003.gguf" in refusal()


@pytest.mark.parametrize(
    "companion",
    [
        *(f"{kind}-m-Q8_0.gguf" for kind in ("mtp", "eagle3", "dflash", "dspark")),
        *["MTP/m-Q8_0.gguf", "Q8_0/mtp/m.gguf", "m-mtp-Q8_0.gguf", "MTP-m-Q4_K_M.gguf", "m-DFlash-Q8_0.gguf"],
    ],
)
def test_a_drafter_is_not_the_model(pull, refusal, mock, companion):
    mock.files = titled(["m-MXFP4.gguf", companion])
    assert pull().name == "m-MXFP4.gguf"
    assert refusal(repo=REPO + ":Q8_0").endswith("choose from m-MXFP4.gguf")
    assert pull("-hff", companion).read_bytes() == mock.files[companion]
    assert pull("--offline").name == "m-MXFP4.gguf"


@pytest.mark.parametrize(
    "names",
    [
        ["m-MTP-Q4_K_M.gguf", "m-Q8_0.gguf"],
        ["m-Q4_K_M-MTP.gguf", "mtp-m-Q4_K_M.gguf"],
        ["m-MTP/m-Q4_K_M.gguf", "MTP/m-Q4_K_M.gguf"],
        ["m-mtp-Q4_K_M.gguf", "m-mtp-Q8_0.gguf", "mmproj-F16.gguf"],
        ["m-DSpark-Q4_K_M.gguf", "dspark-m-Q4_K_M.gguf"],
    ],
)
def test_a_whole_model_may_be_named_after_its_drafter(pull, mock, names):
    mock.files = titled(names)
    assert Contents(pull()).keys["general.name"] == names[0]


def test_every_companion_of_llama_cpp_is_one_here(refusal, mock, llama_cpp_source):
    source = (llama_cpp_source / "common" / "download.cpp").read_text()
    keywords = re.findall(r'{ "\w+", +"([\w-]+)", +(?:true|false), +&common_download_opts', source)
    assert len(keywords) >= 5
    mock.files = {f"{keyword.rstrip('-')}-m-Q4_K_M.gguf": DATA for keyword in keywords}
    assert "neither a GGUF model nor model.safetensors" in refusal()
