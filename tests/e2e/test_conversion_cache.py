"""A cached conversion is made again when its source or the converter changes, and not otherwise."""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pytest

from gguf_contents import Contents
from hub_files import publish
from mock_hub import REPO, MockHub
from tiny_folder import seeded_weights, write_folder

# What each version of the converter writes for the folders below.
OUTPUTS = {2: "a028e4008b6ea4cf", 3: "9d1ea4fe3df25d59", 4: "a0ccce1d9f13ac3a"}


def test_the_converters_version_changes_with_its_output(run, tmp_path):
    rope = {"rope_scaling": {"rope_type": "linear", "factor": 4}}
    wide = {"model_type": "qwen2", "hidden_size": 256, "intermediate_size": 256, "tie_word_embeddings": True}
    pieces = ["a", "b", "ab", *(f"<0x{byte:02X}>" for byte in range(256))]
    vocabulary = {piece: n for n, piece in enumerate(pieces)}
    model = {"type": "BPE", "byte_fallback": True, "vocab": vocabulary, "merges": [["a", "b"]]}
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    tokenizer = {"model": model, "pre_tokenizer": metaspace}
    cases = [
        ("Q8_0", rope, {"generation_config.json": {"temperature": 0.5, "eos_token_id": [257, 259]}}),
        ("Q4_K_M", wide, {}),
        ("F16", {"model_type": "mistral"}, {"tokenizer.json": tokenizer, "tokenizer_config.json": None}),
    ]
    digest = hashlib.sha256()
    for file_type, config, files in cases:
        # NumPy does not promise that its random numbers stay the same.
        weights = {
            name: (np.arange(values.size) ** 2 % 251 / 256 - 0.5).astype(np.float32).reshape(values.shape)
            for name, values in seeded_weights(config).items()
        }
        folder = write_folder(tmp_path / file_type, config, weights, files)
        run("convert", folder, tmp_path / "out.gguf", "--type", file_type)
        digest.update((tmp_path / "out.gguf").read_bytes())
    version = Contents(tmp_path / "out.gguf").keys["inference_x.converter_version"]
    assert OUTPUTS.get(version) == digest.hexdigest()[:16], "raise kConverterVersion, and add its output to OUTPUTS"


def test_a_folder_is_converted_once_until_it_changes(run, tmp_path):
    folder, cache = write_folder(tmp_path / "model"), tmp_path / "cache"
    files = set(folder.iterdir())

    def cached_conversion():
        result = run("tokenize", "-m", folder, "-p", "hi<|im_end|>", "--ids", env={"XDG_CACHE_HOME": cache})
        assert json.loads(result.stdout) == [256, 259]
        (path,) = cache.rglob("*.gguf")
        return path, os.stat(path).st_ino

    first = cached_conversion()
    assert cached_conversion() == first
    assert Contents(first[0]).types["output.weight"] == "Q8_0"
    assert set(folder.iterdir()) == files
    (folder / "chat_template.jinja").write_text("new")
    assert Contents(cached_conversion()[0]).keys["tokenizer.chat_template"] == "new"


@pytest.fixture
def pull(run, tmp_path):
    hub = MockHub()
    publish(hub, write_folder(tmp_path / "source", shards=2))
    yield lambda *flags: Path(run("pull", REPO, *flags, env=hub.variables(tmp_path)).stdout.strip())
    hub.stop()


def as_version_1(path):
    return path.rename(path.with_name(path.name.rpartition("-")[0] + "-v1.gguf"))


@pytest.mark.parametrize("flags", [[], ["--offline"]])
def test_an_older_converters_file_is_replaced(pull, flags):
    current = pull()
    as_version_1(current)
    assert pull(*flags) == current
    assert list(current.parent.iterdir()) == [current]


def test_an_older_converters_file_serves_while_its_weights_cannot_be_had(pull, tmp_path):
    current = pull()
    older = as_version_1(current)
    for link in list((tmp_path / ".cache").rglob("*.safetensors")):
        link.resolve().unlink()
        link.unlink()
    assert pull("--offline") == older
    assert pull() == current
