"""The real Ollama as the judge of our mock registry and of our API, and LangChain as a client of it."""

import json
import re
import subprocess

import cohere
import httpx
import huggingface_hub
import numpy as np
import pytest
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_ollama import ChatOllama, OllamaEmbeddings

from mock_registry import MockRegistry
from served import ROOT, Server, own_home
from tiny_gguf import Sizes, write_model

HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture
def registry(tiny_model):
    mock = MockRegistry()
    mock.publish(
        "tiny:latest",
        {"model": tiny_model, "params": {"temperature": 0, "num_predict": 8}, "template": "{{ .Prompt }}"},
    )
    yield mock
    mock.stop()


def test_ollama_pulls_the_same_files_from_the_mock(run, ollama, registry, tmp_path):
    name = f"{registry.api.url}/library/tiny"
    reply = httpx.post(
        f"{ollama.url}/api/pull", json={"model": name, "insecure": True, "stream": False}, trust_env=False, timeout=60
    )
    assert reply.json() == {"status": "success"}
    run("pull", "tiny", env=own_home(tmp_path) | registry.variables)
    ours = tmp_path / ".cache" / "inference-x" / "ollama-1"
    blobs = list(ours.glob("blobs/*"))
    assert len(blobs) == 4 and all(
        blob.read_bytes() == (ollama.models / "blobs" / blob.name).read_bytes() for blob in blobs
    )
    manifests = [next(store.glob("manifests/*/library/tiny/latest")).read_text() for store in (ours, ollama.models)]
    assert json.loads(manifests[0]) == json.loads(manifests[1])


def test_ollamas_own_command_line_works_with_us(ollama, registry, tmp_path):
    with Server(None, env=own_home(tmp_path) | registry.variables) as server:

        def command(*arguments):
            variables = {"HOME": str(tmp_path), "OLLAMA_HOST": server.url}
            result = subprocess.run(
                [ollama.program, *arguments], env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True
            )
            assert result.returncode == 0, result.stderr
            return result.stdout

        answer = command("run", "tiny", "Hi")  # which pulls it
        assert (
            answer.strip()
            == server.post("/api/generate", model="tiny", prompt="Hi", stream=False)["response"].strip()
            != ""
        )
        assert re.search(r"context length +512", command("show", "tiny"))
        assert "tiny:latest" in command("list") and "100% CPU" in command("ps")
        command("stop", "tiny")
        assert "tiny" not in command("ps")
        command("rm", "tiny")
        assert "tiny" not in command("list")


def shape_of(value):
    """Of a list of models, only the test's own counts: the store has other tests' too."""
    if isinstance(value, dict) and "models" in value:
        return {"models": [shape_of(each) for each in value["models"] if each["name"] == "same:latest"]}
    if isinstance(value, dict):
        return {key: shape_of(each) for key, each in value.items() if key not in ("model_info", "tensors")}
    return (
        [shape_of(each) for each in value[:1]]
        if isinstance(value, list)
        else type(value).__name__.replace("float", "int")
    )


def covers(ours, theirs):
    if isinstance(theirs, dict):
        return all(key in ours and covers(ours[key], each) for key, each in theirs.items())
    return all(map(covers, ours, theirs)) and len(ours) == len(theirs) if isinstance(theirs, list) else ours == theirs


def test_our_replies_have_all_the_fields_of_ollamas(ollama, tmp_path):
    model = write_model(tmp_path / "m.gguf", sizes=Sizes(context=2048))
    ollama.create("same", f"FROM {model}\nSYSTEM Be brief.\nPARAMETER num_predict 4")
    ollama.create("vectors", f"FROM {write_model(tmp_path / 'e.gguf', metadata={'llama.pooling_type': 1})}")
    requests = [
        ("/api/generate", {"model": "same"}),
        ("/api/chat", {"model": "same", "messages": HI, "stream": False, "logprobs": True, "top_logprobs": 1}),
        ("/api/generate", {"model": "same", "prompt": "Hi", "stream": False}),
        ("/api/show", {"model": "same"}),
        ("/api/ps", None),
        ("/api/tags", None),
        ("/api/version", None),
        ("/api/embed", {"model": "vectors", "input": "Hi"}),
        ("/api/embeddings", {"model": "vectors", "prompt": "Hi"}),
        ("/api/chat", {"model": "absent", "messages": HI}),
        ("/api/chat", {"model": "same", "keep_alive": 0}),
    ]
    with Server(None, env=own_home(tmp_path) | {"OLLAMA_MODELS": str(ollama.models)}) as server:
        for path, body in requests:
            ours, theirs = (
                httpx.request("POST" if body else "GET", url + path, json=body, trust_env=False, timeout=60)
                for url in (server.url, ollama.url)
            )
            assert ours.status_code == theirs.status_code, theirs.text
            assert covers(shape_of(ours.json()), shape_of(theirs.json())), (ours.text[:2000], theirs.text[:2000])


def test_an_index_that_ollama_made_stays_valid(ollama, convert, hub_folder, tmp_path):
    ollama.create("minilm", f"FROM {convert(hub_folder('sentence-transformers/all-MiniLM-L6-v2'))}")
    with Server(None, env=own_home(tmp_path) | {"OLLAMA_MODELS": str(ollama.models)}) as server:
        for path, field, key in [("/api/embed", "input", "embeddings"), ("/api/embeddings", "prompt", "embedding")]:
            body = {"model": "minilm", field: "A cat sat on the mat."}
            theirs = np.array(httpx.post(ollama.url + path, json=body, trust_env=False, timeout=60).json()[key])
            assert np.linalg.norm(server.post(path, **body)[key] - theirs) < 0.01 * np.linalg.norm(theirs)


def test_langchain_answers_a_question_over_the_manual(hub_folder, tmp_path):
    chat, embedder, reranker = (
        "HuggingFaceTB/SmolLM2-360M-Instruct",
        "sentence-transformers/all-MiniLM-L6-v2",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
    )
    for repo in (chat, embedder, reranker):
        hub_folder(repo)
    pages = [
        (ROOT / "docs" / f"{name}.md").read_text()
        for name in ("moving", "many-models", "embeddings", "adapters", "batch")
    ]
    paragraphs = [each for page in pages for each in page.split("\n\n") if len(each) > 60]
    question = "Which port does `inference-x serve` listen on by default?"
    variables = own_home(tmp_path) | {"HF_HUB_CACHE": huggingface_hub.constants.HF_HUB_CACHE}
    with Server(None, "-t", 2, env=variables) as server:
        address = {"base_url": server.url, "client_kwargs": {"trust_env": False}, "validate_model_on_init": True}
        store = InMemoryVectorStore.from_texts(paragraphs, OllamaEmbeddings(model=embedder, **address))
        found = [document.page_content for document in store.similarity_search(question, k=10)]
        ranker = cohere.ClientV2("none", base_url=server.url, httpx_client=httpx.Client(trust_env=False, timeout=120))
        best = ranker.rerank(model=reranker, query=question, documents=found, top_n=1, max_tokens_per_doc=400).results[
            0
        ]
        model = ChatOllama(model=chat, temperature=0, num_predict=60, **address)
        assert "11434" in model.invoke(f"{found[best.index]}\n\nAnswer from the text above: {question}").content
