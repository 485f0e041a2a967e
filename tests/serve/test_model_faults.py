"""A model that is broken, changes or is asked for too much gives an error, never other text."""

import shutil

import numpy as np
import pytest

from served import Server
from tiny_gguf import Sizes, write_model

SIZES = Sizes(context=2048)


def complete(server, status=200, **fields):
    body = {"prompt": "x" * 1100, "max_tokens": 8, "temperature": 0, "logprobs": 0} | fields
    return server.post("/v1/completions", status, **body)


@pytest.mark.parametrize("flags", [[], ["--no-repack"]])
def test_a_model_that_is_written_over_gives_an_error_and_caches_nothing(tmp_path, flags):
    model, other = (write_model(tmp_path / f"{seed}.gguf", sizes=SIZES, seed=seed) for seed in (0, 1))
    if flags:  # as files from one archive, whose times `cp -p` keeps
        shutil.copystat(model, other)
    kept = shutil.copy2(model, tmp_path / "kept.gguf")
    flags = [*flags, "--disk-cache-dir", tmp_path / "cache"]
    with Server(kept) as server:
        expected = complete(server)["choices"]
    with Server(model, *flags) as server:
        complete(server, prompt="a")
        shutil.copy2(other, model)
        assert "changed while it was in use" in complete(server, 500)["error"]["message"]
        assert server.http.get("/health").status_code == 503
        model.write_bytes(b"")
        complete(server, 500)
    shutil.copy2(kept, model)
    with Server(model, *flags) as server:
        assert complete(server)["choices"] == expected
        model.chmod(0o600)
        other.replace(model)  # the safe way
        assert complete(server)["choices"] == expected


@pytest.mark.parametrize(("tensor", "shape"), [("output.weight", (288, 64)), ("blk.0.ffn_down.weight", (64, 128))])
def test_a_weight_that_is_no_number_is_the_models_fault(run, tmp_path, tensor, shape):
    values = np.full(shape, 0.01)
    values[7, 3] = np.nan
    model = write_model(tmp_path / "nan.gguf", tensors={tensor: values})
    with Server(model) as server:
        for fields in [{}, {"json_schema": {"type": "integer"}}, {"echo": True, "max_tokens": 0}]:
            assert "model's output" in complete(server, 500, prompt="abc", **fields)["error"]["message"]
    (tmp_path / "text").write_text("abc" * 20)
    result = run("perplexity", "-m", model, "-f", tmp_path / "text", "-c", 16, status=1)
    assert ("model's output" in result.stderr, result.stdout) == (True, "")


YARN = {"llama.rope.scaling.type": "yarn", "llama.rope.scaling.factor": 4.0}


@pytest.mark.parametrize(
    ("metadata", "flags", "context"),
    [
        ({}, [], 512),
        ({}, ["--rope-scaling", "none", "--rope-scale", 8], 512),
        ({}, ["--rope-scaling", "yarn", "--rope-freq-base", 10000], 512),
        ({}, ["--rope-scaling", "yarn", "--rope-scale", 8], 4096),
        (YARN, [], 2048),
        (YARN | {"llama.rope.scaling.original_context_length": 128}, [], 512),
    ],
)
def test_the_context_is_no_longer_than_the_model_is_made_for(tmp_path, metadata, flags, context):
    with Server(write_model(tmp_path / "a.gguf", metadata=metadata), "-c", 4096, *flags) as server:
        assert server.http.get("/props").json()["default_generation_settings"]["n_ctx"] == context
        assert (f"note: the context is {context} tokens" in "".join(server.log)) == (context < 4096)


def test_each_rope_setting_is_in_the_disk_caches_key(tmp_path):
    """With this key, the original context changes no angle, but it does scale the queries."""
    model = write_model(tmp_path / "a.gguf", sizes=SIZES, metadata={"llama.attention.temperature_scale": 0.1})
    counts = []
    for original in (256, 512, 256):
        with Server(model, "--disk-cache-dir", tmp_path, "--yarn-orig-ctx", original) as server:
            counts.append(complete(server)["usage"]["prompt_tokens_details"]["cached_tokens"])
    assert counts == [0, 0, 1088]
