"""Ollama's API, through Ollama's own Python client, on two chat models and an embedder that it pulls."""

import json

import numpy as np
import ollama
import pytest

from mock_registry import MockRegistry
from scripted_model import write_marker_model
from served import Server, own_home, wait_until
from tiny_adapter import seeded_factors, write_adapter
from tiny_gguf import CHATML, FIRST_BYTE_TOKEN, Sizes, write_encoder, write_model

GREEDY = {"temperature": 0, "num_predict": 12}


def user(text):
    return [{"role": "user", "content": text}]


@pytest.fixture(scope="module")
def registry(scripted_model, tmp_path_factory):
    folder, mock = tmp_path_factory.mktemp("published"), MockRegistry()
    babbler = write_model(folder / "babbler.gguf", sizes=Sizes(context=1024))
    mock.publish("reciter:latest", {"model": scripted_model, "params": {"num_ctx": 4096}})
    mock.publish("babbler:1b", {"model": babbler, "system": "Be brief.", "params": {"stop": ["a", "b"], "top_k": 3}})
    mock.publish("embedder:latest", {"model": write_encoder(folder / "encoder.gguf")})
    mock.publish("ann/plain:latest", {"model": babbler})
    mock.publish(
        "tuned:latest", {"model": babbler, "adapter": write_adapter(folder / "a.gguf", seeded_factors(babbler, 1))}
    )
    marks = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
    mock.publish("coder:latest", {"model": write_marker_model(folder / "coder.gguf", CHATML, marks)})
    yield mock
    mock.stop()


@pytest.fixture(scope="module")
def server(registry, tmp_path_factory):
    with Server(None, env=own_home(tmp_path_factory.mktemp("home")) | registry.variables) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    client = ollama.Client(server.url, trust_env=False)
    for name in ("reciter", "babbler:1b", "embedder"):
        assert client.pull(name).status == "success"
    return client


def test_it_is_found_as_ollama_is(server):
    assert server.http.get("/").text == "Ollama is running"
    assert server.http.head("/").status_code == 200
    assert "<html" in server.http.get("/", headers={"Accept": "text/html"}).text
    assert server.http.get("/api/version").json()["version"] == "0.24.0"


def test_list_and_show(client, registry):
    models = {model.model: model for model in client.list().models}
    assert {"reciter:latest", "babbler:1b", "embedder:latest"} <= set(models)
    babbler = models["babbler:1b"]
    assert len(babbler.digest) == 64 and babbler.size > 100_000 and babbler.modified_at.year > 2020
    assert (babbler.details.format, babbler.details.family) == ("gguf", "llama")
    shown = client.show("babbler:1b")
    assert shown.capabilities == ["completion", "tools"]
    assert shown.modelinfo["llama.context_length"] == 1024
    assert [line.split() for line in shown.parameters.splitlines()] == [
        ["stop", '"a"'],
        ["stop", '"b"'],
        ["top_k", "3"],
    ]
    assert "thinking" in client.show("reciter").capabilities
    assert client.show("embedder").capabilities == ["embedding"]


def test_chat_whole_and_streamed(client):
    whole = client.chat("reciter", user("Hi"))
    assert (whole.model, whole.message.content, whole.done, whole.done_reason) == (
        "reciter",
        "Hello, world!",
        True,
        "stop",
    )
    assert whole.eval_count == 5 and whole.prompt_eval_count > 10
    assert whole.total_duration >= whole.load_duration + whole.eval_duration > 0
    chunks = list(client.chat("reciter", user("Hi"), stream=True))
    assert [chunk.message.content for chunk in chunks] == ["Hel", "lo, ", "wor", "ld", "!", ""]
    assert [chunk.done for chunk in chunks] == [False] * 5 + [True]


def test_a_stream_is_the_default(server, client):
    response = server.http.post("/api/chat", json={"model": "reciter", "messages": user("Hi")})
    assert response.headers["content-type"] == "application/x-ndjson"
    assert len([json.loads(line) for line in response.text.splitlines()]) == 6


def test_options(client):
    def text(**options):
        return client.chat("babbler:1b", user("Hi"), options={"num_predict": 20, "stop": []} | options).message.content

    assert text(seed=1) == text(seed=1, num_gpu=99, num_thread=3, tfs_z=0.5) != text(seed=2)
    assert client.chat("reciter", user("Hi"), options={"stop": ["wor"]}).message.content == "Hello, "
    cut = client.chat("reciter", user("Hi"), options={"num_predict": 2})
    assert (cut.message.content, cut.done_reason) == ("Hello, ", "length")
    assert client.chat("reciter", user("Hi"), options={"num_predict": -2}).done_reason == "stop"
    with pytest.raises(ollama.ResponseError, match="options.temprature is unknown; did you mean temperature"):
        text(temprature=0)


def test_thinking(client):
    message = client.chat("reciter", user("cue:think;"), think=True).message
    assert (message.thinking, message.content) == ("I could use <tool_call> or STOP.", "Four. STOP here")
    chunks = client.generate("reciter", "cue:think;", think=True, stream=True)
    assert "".join(chunk.thinking or "" for chunk in chunks) == message.thinking
    assert client.chat("reciter", user("cue:think;"), think=False).message.thinking is None
    with pytest.raises(ollama.ResponseError, match="does not support thinking"):
        client.chat("babbler:1b", user("Hi"), think=True)


def weather(city: str) -> str:
    """The weather in a city."""
    return f"Rain in {city}"


def test_tools(client):
    messages = user("cue:calls;")
    reply = client.chat("reciter", messages, tools=[weather]).message
    calls = [(call.function.name, call.function.arguments) for call in reply.tool_calls]
    assert calls == [("weather", {"city": "Oslo"}), ("weather", {"city": "Zürich"})]
    chunks = client.chat("reciter", messages, tools=[weather], stream=True)
    assert [call for chunk in chunks for call in chunk.message.tool_calls or []] == reply.tool_calls
    results = [{"role": "tool", "tool_name": name, "content": weather(**arguments)} for name, arguments in calls]
    second = client.chat("reciter", [*messages, reply, *results], tools=[weather])
    assert second.message.content == "Hello, world!"
    # Half a call must not be run.
    assert not client.chat("reciter", messages, tools=[weather], options={"num_predict": 20}).message.tool_calls


def test_format(client):
    schema = {"type": "object", "properties": {"n": {"enum": [7]}}, "required": ["n"], "additionalProperties": False}
    assert json.loads(client.chat("reciter", user("Hi"), format=schema).message.content) == {"n": 7}
    assert client.generate("reciter", "Hi", format="json", options={"num_predict": 3}).response.startswith("{")


def test_logprobs(client):
    reply = client.chat("reciter", user("Hi"), logprobs=True, top_logprobs=2)
    assert [(each.token, len(each.top_logprobs)) for each in reply.logprobs[:2]] == [("Hel", 2), ("lo, ", 2)]


def test_generate(client, server):
    options = GREEDY | {"stop": []}
    first = client.generate("babbler:1b", "Hi", options=options)
    assert first.response == client.chat("babbler:1b", user("Hi"), options=options).message.content

    def prompt_of(reply):
        return server.post("/detokenize", model="babbler:1b", tokens=reply.context[: reply.prompt_eval_count])[
            "content"
        ]

    assert "Be brief." in prompt_of(first)
    assert "Be brief." not in prompt_of(client.generate("babbler:1b", "Hi", system="Be long.", options=options))
    second = client.generate("babbler:1b", "More", context=first.context, options=options)
    assert second.context[: len(first.context)] == first.context and "More" in prompt_of(second)
    raw = client.generate("reciter", "<cue:plain>", raw=True)
    assert (raw.response, raw.context) == ("Hello, world!", None)


def test_a_long_chat_loses_its_oldest_turns_unless_told_not_to(client, server):
    messages = [*user("x" * 600), {"role": "assistant", "content": "y" * 600}, *user("Hi")]
    assert client.chat("babbler:1b", messages, options=GREEDY).prompt_eval_count < 100
    assert "too long" in server.post("/api/chat", 400, model="babbler:1b", messages=messages, truncate=False)["error"]


def test_num_ctx_lengthens_the_context(client):
    def context(**options):
        client.chat("reciter", user("Hi"), options=options)
        return next(model.context_length for model in client.ps().models if model.model == "reciter:latest")

    assert [context(), context(num_ctx=9000), context(num_ctx=2048), context(num_ctx=10**6)] == [
        4096,
        9000,
        9000,
        65536,
    ]


def test_suffix(client, server):
    client.pull("coder")
    assert "insert" in client.show("coder").capabilities
    reply = client.generate("coder", "def f(", suffix="\n    pass", options=GREEDY)
    prompt = "<|fim_prefix|>def f(<|fim_suffix|>\n    pass<|fim_middle|>"
    assert reply.response == client.generate("coder", prompt, raw=True, options=GREEDY).response


def test_embed(client, server):
    expected = [row["embedding"] for row in server.post("/v1/embeddings", model="embedder", input=["a", "bc"])["data"]]
    reply = client.embed("embedder", ["a", "bc"])
    assert reply.embeddings == expected and reply.prompt_eval_count >= 3
    raw = np.array(client.embeddings("embedder", "bc").embedding)
    assert np.linalg.norm(raw) > 2 and raw / np.linalg.norm(raw) == pytest.approx(expected[1], abs=1e-6)
    assert np.linalg.norm(client.embed("embedder", "a", dimensions=8).embeddings[0]) == pytest.approx(1)
    assert client.embed("embedder", "").embeddings == []


def test_embed_truncates_unless_told_not_to(client):
    cut = client.embed("embedder", "ab" * 5000)
    assert cut.prompt_eval_count == 600
    assert cut.embeddings == client.embed("embedder", "ab" * 400).embeddings
    with pytest.raises(ollama.ResponseError, match=r"That text is input\[1\]"):
        client.embed("embedder", ["a", "ab" * 400], truncate=False)


def test_loading_and_unloading(client):
    def loaded():
        return {model.model: model for model in client.ps().models}

    assert client.generate("babbler:1b", keep_alive=-1).done_reason == "load"
    assert loaded()["babbler:1b"].expires_at.year > 2100
    assert client.chat("babbler:1b", keep_alive=0).done_reason == "unload"
    assert "babbler:1b" not in loaded()
    client.chat("babbler:1b", user("Hi"), options=GREEDY, keep_alive="1s")
    wait_until(lambda: "babbler:1b" not in loaded())
    with pytest.raises(ollama.ResponseError, match="keep_alive must be"):
        client.chat("babbler:1b", user("Hi"), keep_alive="soon")


def test_an_adapter_layer_is_applied(client):
    def text(name):
        client.pull(name)
        return client.generate(name, "Hi", options=GREEDY).response

    assert text("tuned") != text("ann/plain")


def test_pull_and_delete(client):
    lines = list(client.pull("ann/plain", stream=True))
    assert (lines[0].status, lines[-1].status) == ("pulling manifest", "success")
    client.chat("ann/plain", user("Hi"), options=GREEDY)
    assert client.delete("ann/plain").status == "success"
    assert "ann/plain:latest" not in [model.model for model in [*client.list().models, *client.ps().models]]
    client.chat("babbler:1b", user("Hi"), options=GREEDY)  # it has the same weights


def test_errors(client):
    for call in (
        lambda: client.chat("recitre", user("Hi")),
        lambda: client.show("recitre"),
        lambda: client.delete("recitre"),
    ):
        with pytest.raises(ollama.ResponseError, match=r"did you mean reciter:latest.*babbler:1b") as error:
            call()
        assert error.value.status_code == 404
    with pytest.raises(ollama.ResponseError, match="has no model absent:latest"):
        list(client.pull("absent", stream=True))
    with pytest.raises(ollama.ResponseError, match="writes no text"):
        client.chat("embedder", user("Hi"))
    with pytest.raises(ollama.ResponseError, match="gives no embeddings"):
        client.embed("reciter", "Hi")
    with pytest.raises(ollama.ResponseError, match="only text"):
        client.chat("reciter", [{"role": "user", "content": "Hi", "images": [b"png"]}])


def test_a_request_chooses_no_path_and_no_host(client, server, registry, scripted_model):
    assert server.post("/api/chat", 404, model=str(scripted_model), messages=user("Hi"))
    asked = len(registry.api.requests)
    host = registry.api.url.removeprefix("http://")
    for name in (f"{host}/library/reciter", f"http://{host}/library/reciter", "../reciter", "reciter:../a", "a?b"):
        assert "is not a name" in server.post("/api/pull", 400, model=name, insecure=True, stream=False)["error"]
    assert len(registry.api.requests) == asked


@pytest.mark.parametrize(
    ("flags", "headers", "status"),
    [
        ([], {"X-Forwarded-For": "192.0.2.1"}, 403),
        (["--allowed-hosts", "proxy.example"], {}, 403),
        (["--host", "0.0.0.0"], {}, 403),
        (["--cors-origins", "*"], {"Origin": "https://site.example"}, 403),
        (["--host", "0.0.0.0", "--api-key", "k"], {}, 401),
        (["--host", "0.0.0.0", "--api-key", "k"], {"Authorization": "Bearer k"}, 200),
        ([], {"Origin": "app://obsidian.md"}, 200),
    ],
)
def test_pulling_and_deleting_need_a_key_off_loopback(registry, tmp_path, flags, headers, status):
    with Server(None, *flags, env=own_home(tmp_path) | registry.variables) as server:
        body = {"model": "embedder", "stream": False}
        assert server.http.post("/api/pull", json=body, headers=headers).status_code == status
        assert server.http.request("DELETE", "/api/delete", json=body, headers=headers).status_code == status


def test_a_server_of_one_model_speaks_it_too(scripted):
    client = ollama.Client(scripted.url, trust_env=False)
    assert client.chat("any", user("Hi")).message.content == "Hello, world!"
    assert (
        [model.model for model in client.list().models] == [model.model for model in client.ps().models] == ["reciter"]
    )
    with pytest.raises(ollama.ResponseError, match="only the models that it was started with"):
        client.delete("reciter")


def test_what_ollama_lets_pass(client, server):
    def prompt_length(messages, **fields):
        body = {"model": "babbler:1b", "stream": False, "options": {"num_predict": 1}}
        return server.post("/api/chat", messages=messages, **body, **fields)["prompt_eval_count"]

    told = [{"role": "system", "content": "Answer at length."}, *user("Hi")]
    assert prompt_length(told) == prompt_length(told, system="Answer at length.") != prompt_length(user("Hi"))
    assert prompt_length(told) == prompt_length([{"role": "User", "content": "Hi"}], system="Answer at length.")
    assert prompt_length(told, tools=[{"type": "", "function": {"name": "f"}}], tool_choice="auto") > prompt_length(
        told
    )
    assert len(client.embed("embedder", "a", dimensions=0).embeddings[0]) == 64
    assert server.post("/api/show", model="reciter", verbose=True)["model_info"]["tokenizer.ggml.tokens"]


def test_a_context_does_not_repeat_the_modelfiles_messages(client, registry, tmp_path):
    example = [{"role": "user", "content": "EXAMPLE"}, {"role": "assistant", "content": "Yes"}]
    registry.publish("taught:latest", {"model": write_model(tmp_path / "m.gguf"), "messages": example})
    client.pull("taught")
    context = client.generate("taught", "a", options=GREEDY).context
    context = client.generate("taught", "b", options=GREEDY, context=context).context
    assert context.count(FIRST_BYTE_TOKEN + ord("X")) == 1


def test_a_section_of_the_presets_stays_with_its_model(run, registry, tmp_path):
    registry.publish("babbler:2b", {"model": write_model(tmp_path / "m.gguf")})
    (tmp_path / "p.ini").write_text("[babbler]\ntop-k = 7\nalias = Chat")
    variables = own_home(tmp_path) | registry.variables
    run("pull", "babbler:1b", env=variables)
    with Server(None, "--models-preset", tmp_path / "p.ini", env=variables) as server:
        server.post("/api/pull", model="babbler:2b", stream=False)
        props = server.http.get("/props", params={"model": "chat:latest"}).json()
        assert props["default_generation_settings"]["params"]["top_k"] == 7
    refusal = run("serve", "--port", 0, "--models-preset", tmp_path / "p.ini", env=variables, status=2).stderr
    assert "p.ini, 'babbler' could be" in refusal
