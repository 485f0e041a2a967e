"""/v1/embeddings, through OpenAI's client."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest

from served import Server
from tiny_gguf import write_encoder

TEXTS = ["a cat", "", "x" * 599, "<|im_end|>", "a cat."]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("model") / "encoder.gguf")


@pytest.fixture(scope="module")
def both(scripted_model, encoder):
    with Server(scripted_model, "--embedding-model", encoder, "-ub", 64, "-t", 2) as server:
        yield server


def embed(server, texts, **fields):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)
    return np.array([row.embedding for row in client.embeddings.create(model="m", input=texts, **fields).data])


def test_the_reply_fits_the_schema_in_floats_and_in_base64(both, validate):
    reply = both.post("/v1/embeddings", input=TEXTS)
    validate(reply, "CreateEmbeddingResponse")
    assert reply["model"] == "encoder.gguf"
    assert reply["usage"]["prompt_tokens"] == sum(1 + len(text) for text in TEXTS)  # markup stays text
    vectors = np.array([row["embedding"] for row in reply["data"]])
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1)
    assert embed(both, TEXTS) == pytest.approx(vectors, abs=1e-8)


def test_a_vector_depends_on_neither_its_companions_nor_the_batch_size(both, encoder):
    with Server(encoder, "-ub", 2048) as alone:
        expected = np.concatenate([embed(alone, text) for text in TEXTS])
        assert "embedding model" in alone.chat("Hi", 400)["error"]["message"]
    assert len(np.unique(expected, axis=0)) == len(TEXTS)
    assert np.array_equal(embed(both, TEXTS * 100), np.tile(expected, (100, 1)))


def test_dimensions_cuts_and_normalizes(both):
    start = embed(both, "a cat")[0, :10]
    assert embed(both, "a cat", dimensions=10)[0] == pytest.approx(start / np.linalg.norm(start), abs=1e-6)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"input": [[15339, 1917]]}, "check_embedding_ctx_length=False"),
        ({"input": [15339, 1917]}, "check_embedding_ctx_length=False"),
        ({"input": ["a", "x" * 600]}, "601 tokens > 600 maximum"),
        ({"input": []}, "1 to 2048"),
        ({"input": ["a"] * 2049}, "1 to 2048"),
        ({}, "input is required"),
        ({"input": "a", "dimensions": 65}, "from 1 to 64"),
        ({"input": "a", "encoding_format": "hex"}, "float or base64"),
    ],
)
def test_a_mistake_is_a_400(both, body, words):
    assert words in both.post("/v1/embeddings", 400, **body)["error"]["message"]


def test_both_models_are_listed_and_answer_at_once(both):
    assert [model["id"] for model in both.http.get("/v1/models").json()["data"]] == ["scripted.gguf", "encoder.gguf"]
    with ThreadPoolExecutor(8) as pool:
        vectors = [pool.submit(embed, both, TEXTS) for _ in range(20)]
        answers = [pool.submit(both.chat, "plain") for _ in range(20)]
    assert all(np.array_equal(each.result(), vectors[0].result()) for each in vectors)
    assert {each.result()["choices"][0]["message"]["content"] for each in answers} == {"Hello, world!"}


@pytest.mark.parametrize("route", ["/v1/models", "/models"])
def test_each_model_is_described_by_its_name(both, route):
    for name in ["scripted.gguf", "encoder.gguf"]:
        assert both.http.get(f"{route}/{name}").json()["id"] == name


def test_a_decoder_embeds_only_with_a_pooling(run, random_model):
    assert (
        "no pooling"
        in run("--serve", "--port", 0, "-m", random_model, "--embedding-model", random_model, status=1).stderr
    )
    with (
        Server(random_model, "--pooling", "last", "-ub", 7) as small,
        Server(random_model, "--pooling", "last") as large,
    ):
        first, again = embed(small, TEXTS), embed(small, TEXTS)
        assert np.array_equal(first, again) and np.array_equal(first, embed(large, TEXTS))


@pytest.mark.parametrize("command", [["-p", "Hi"], ["bench"], ["perplexity", "-f", __file__]])
def test_an_encoder_writes_no_text(run, encoder, command):
    assert "writes no text" in run(*command, "-m", encoder, status=1).stderr


def test_the_name_of_another_model_gets_no_vector(scripted_model, encoder, tmp_path):
    folder = tmp_path / ".lmstudio" / "models" / "maker" / "repo"
    folder.mkdir(parents=True)
    for name in ("own.gguf", "other.gguf"):
        shutil.copy(encoder, folder / name)
    with Server(scripted_model, "--embedding-model", folder / "own.gguf", env={"HOME": str(tmp_path)}) as server:
        for name in ("own.gguf", "maker/repo/own.gguf", "text-embedding-3-small"):
            server.post("/v1/embeddings", input="a", model=name)
        for name in ("maker/repo/other.gguf", "scripted.gguf"):
            assert server.post("/v1/embeddings", 404, input="a", model=name)["error"]["code"] == "model_not_found"
