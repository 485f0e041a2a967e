"""One server for many models: how they are named, loaded and unloaded."""

import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from scripted_model import write_marker_model
from served import Server, events_of, own_home, wait_until
from tiny_folder import write_folder
from tiny_gguf import CHATML, Sizes, write_encoder, write_model

NAMES = ["a", "b", "c", "d"]
SIZES = Sizes(layers=2, width=512, ffn=2048, context=4096)  # 27 MB
ROOM_FOR_TWO = ["--ram", "110M"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("models")
    for seed, name in enumerate(NAMES):
        write_model(path / f"{name}.gguf", sizes=SIZES, seed=seed)
    return path


def text_of(server, model, prompt="Hi", **fields):
    return server.chat(prompt, model=model, **{"seed": 1, "max_tokens": 8, "ignore_eos": True} | fields)["choices"][0][
        "message"
    ]["content"]


def loaded(server):
    return sorted(model["name"] for model in server.http.get("/api/ps").json()["models"])


def endless(server, model):
    body = {"model": model, "prompt": "a", "ignore_eos": True, "stream": True}
    return server.http.stream("POST", "/completion", json=body)


def test_sixteen_clients_among_four_models_get_the_texts_of_each_alone(folder):
    alone = {}
    for name in NAMES:
        with Server(folder / f"{name}.gguf") as server:
            alone |= {(name, prompt): text_of(server, name, prompt) for prompt in "xyz"}
    assert len(set(alone.values())) > 2 * len(NAMES)

    def work(seed):
        for name, prompt in random.Random(seed).choices(list(alone), k=6):
            assert text_of(server, name, prompt) == alone[name, prompt]
            models = server.http.get("/api/ps").json()["models"]
            assert len(models) <= 2 and sum(model["size"] for model in models) <= 110 << 20

    with Server(None, "--models-dir", folder, *ROOM_FOR_TWO) as server, ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))
        assert len(loaded(server)) == 2
        assert server.metric("computed_tokens_total") >= 16 * 6 * 8  # those of unloaded models still count


def test_the_least_recently_used_goes_but_never_one_with_a_request(folder):
    with Server(None, "--models-dir", folder, *ROOM_FOR_TWO) as server:
        for name in "abac":
            text_of(server, name)
        assert loaded(server) == ["a", "c"]
        with endless(server, "a") as response:
            events = events_of(response)
            next(events)
            server.post("/models/unload", model="a")
            for name in "bcd":
                text_of(server, name)
            assert loaded(server) == ["a", "d"]
            assert "error" not in next(events)
        wait_until(lambda: loaded(server) == ["d"])


def test_a_request_waits_for_room(folder):
    with Server(None, "--models-dir", folder, "--models-max", 1) as server, ThreadPoolExecutor(1) as pool:
        with endless(server, "a") as response:
            events = events_of(response)
            next(events)
            waiting = pool.submit(text_of, server, "b")
            for _ in range(50):
                assert "error" not in next(events)
            assert not waiting.done()
        assert waiting.result() and loaded(server) == ["b"]


def test_a_model_that_cannot_run_costs_no_other_its_place(folder, tmp_path):
    (tmp_path / "broken.gguf").write_bytes((folder / "a.gguf").read_bytes()[:100_000])
    huge = write_model(tmp_path / "huge.gguf", sizes=Sizes(layers=4, width=512, ffn=2048))
    with Server(None, "-m", folder / "a.gguf", "-m", tmp_path / "broken.gguf", "-m", huge, "--ram", "40M") as server:
        text_of(server, "a")
        message = server.chat("Hi", 400, model="broken")["error"]["message"]
        assert "cut short" in message and str(tmp_path) not in message
        assert "raise --ram" in server.chat("Hi", 400, model="huge")["error"]["message"]
        assert loaded(server) == ["a.gguf"]


def test_a_folders_models_are_named_as_by_llama_server(tmp_path):
    write_model(tmp_path / "one-Q4_0.gguf")
    (tmp_path / "split").mkdir()
    write_model(tmp_path / "split" / "part.gguf", shard_tensors=8)
    (tmp_path / "split" / "mmproj-F16.gguf").write_bytes(b"GGUF")
    write_folder(tmp_path / "saved")
    with Server(None, "--models-dir", tmp_path, env=own_home(tmp_path / ".home")) as server:

        def statuses():
            return {model["id"]: model["status"]["value"] for model in server.http.get("/models").json()["data"]}

        assert statuses() == dict.fromkeys(["one-Q4_0", "split", "saved"], "unloaded")
        shown = server.post("/api/show", model="saved")
        assert shown["details"]["format"] == "safetensors" and shown["model_info"]["general.parameter_count"] > 1000
        assert not list((tmp_path / ".home").rglob("*.gguf"))  # looking converts nothing
        assert server.http.get("/props", params={"model": "saved", "autoload": False}).status_code == 400
        for name in ("split", "saved"):
            assert server.chat("Hi", model=name, max_tokens=1)["model"] == name
        assert statuses() == {"one-Q4_0": "unloaded", "split": "loaded", "saved": "loaded"}
        error = server.chat("Hi", 404, model="gpt-4")["error"]
        assert error["code"] == "model_not_found" and all(name in error["message"] for name in statuses())
        assert server.http.get("/props", params={"model": "one-Q4_0"}).json()["model_alias"] == "one-Q4_0"
        assert "started with" in server.post("/api/pull", 403, model="a", stream=False)["error"]


def test_models_come_and_change_while_it_runs(tmp_path):
    with Server(None, "--models-dir", tmp_path) as server:
        server.chat("Hi", 404, model="new")
        write_model(tmp_path / "new.gguf")
        first = text_of(server, "new")
        write_model(tmp_path / "next", seed=1).rename(tmp_path / "new.gguf")
        assert text_of(server, "new") != first
        assert loaded(server) == ["new"]


def test_a_request_without_a_name_gets_the_last_chat_model(folder, tmp_path):
    with Server(
        None, "-m", folder / "a.gguf", "-m", folder / "b.gguf", "-m", write_encoder(tmp_path / "e.gguf")
    ) as server:
        assert "a.gguf, b.gguf" in server.chat("Hi", 400)["error"]["message"]
        text_of(server, "b")
        server.post("/v1/embeddings", model="e", input="a")
        assert server.chat("Hi", max_tokens=1)["model"] == "b.gguf"
        server.post("/v1/embeddings", 400, input="a")


def test_a_model_that_was_to_stay_does_so_with_a_longer_context(tmp_path):
    write_model(tmp_path / "a.gguf", sizes=Sizes(context=2048))
    with Server(None, "--models-dir", tmp_path, env={"OLLAMA_CONTEXT_LENGTH": "256"}) as server:
        server.post("/api/generate", model="a", keep_alive=-1)
        server.post("/api/generate", model="a", options={"num_ctx": 1024})
        (model,) = server.http.get("/api/ps").json()["models"]
        assert model["context_length"] == 1024 and model["expires_at"] > "2100"
    with Server(None, "-m", tmp_path / "a.gguf", env={"OLLAMA_CONTEXT_LENGTH": "256"}) as server:
        assert server.http.get("/api/ps").json()["models"][0]["context_length"] == 256


def test_infill_without_a_name_gets_the_last_model_that_can(folder, tmp_path):
    coder = write_marker_model(tmp_path / "coder.gguf", CHATML, ["<PRE>", "<SUF>", "<MID>"])
    with Server(None, "-m", coder, "-m", folder / "a.gguf") as server:
        server.post("/models/load", model="coder")
        text_of(server, "a")
        assert server.post("/infill", input_prefix="a", input_suffix="b", n_predict=1)["model"] == "coder.gguf"


def test_without_autoload_only_what_is_asked_for_is_loaded(folder):
    with Server(None, "--models-dir", folder, "--no-models-autoload") as server:
        assert "/models/load" in server.chat("Hi", 400, model="a")["error"]["message"]
        assert server.post("/models/load", model="a") == {"success": True}
        assert text_of(server, "a")


def test_an_idle_model_is_unloaded(folder):
    with Server(None, "--models-dir", folder, env={"OLLAMA_KEEP_ALIVE": '"100ms"'}) as server:
        text_of(server, "a", keep_alive="1h")
        text_of(server, "b")
        wait_until(lambda: "b: unloaded\n" in server.log)
        assert loaded(server) == ["a"]


PRESETS = """version = 1
; Written by Notepad.
[*]
c = 1024
n-gpu-layers = 8
temp = 0.5

[a]
ctx-size = 2048  # wins over [*]
LLAMA_ARG_TOP_K = 7
samplers = top_k;temperature
jinja = true
no-mmap = true
top-p = 0.3
alias = first, best

[own]
model = {folder}/b.gguf
load-on-startup = true

[d]
system-prompt = "Be a pirate. #1"  ; quoted
"""


def test_presets(folder, tmp_path):
    (tmp_path / "presets.ini").write_text(PRESETS.format(folder=folder), encoding="utf-8-sig", newline="\r\n")
    with Server(None, "--models-dir", folder, "--models-preset", tmp_path / "presets.ini", "--temp", 0.25) as server:
        assert loaded(server) == ["own"]

        def settings(name):
            defaults = server.http.get("/props", params={"model": name}).json()["default_generation_settings"]
            return defaults["n_ctx"], *(defaults["params"][key] for key in ("temperature", "top_k", "top_p"))

        assert settings("a") == settings("best") == (2048, 0.25, 7, 1)
        assert settings("c") == settings("own") == (1024, 0.25, 40, 0.95)
        assert text_of(server, "own") == text_of(server, "b")
        asked = [{"role": "user", "content": "Hi"}]
        assert "system\nBe a pirate. #1<" in server.post("/apply-template", model="d", messages=asked)["prompt"]
        told = [{"role": "system", "content": "Be brief."}, *asked]
        assert "pirate" not in server.post("/apply-template", model="d", messages=told)["prompt"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[a]\ntmep = 1", r"in \[a] of .*tmep is no flag \(did you mean --temp"),
        ("[a]\ntemp = hot", r"in \[a] of .*--temp cannot be 'hot'"),
        ("[*]\napi-key = k", "for the whole server"),
        ("[a]\ncontrol-vector = x", "is not implemented"),
        ("[a]\nlora = absent", "there is no adapter absent"),
        ("[a]\nnum_ctx = 8", "did you mean --ctx-size"),
        ("temp = 1", "outside any section"),
        ("[a]\n\ntemp", "line 3 of"),
        ("[x]\nmodel = absent.gguf", "cannot open absent.gguf"),
    ],
)
def test_a_wrong_preset_stops_the_start(run, folder, tmp_path, text, words):
    (tmp_path / "p.ini").write_text(text)
    result = run("serve", "--port", 0, "--models-dir", folder, "--models-preset", tmp_path / "p.ini", status=None)
    assert result.returncode in (1, 2) and re.search(words, result.stderr)


def test_ps_and_stop(run, folder):
    with Server(None, "--models-dir", folder, "--api-key", "k") as server:
        server.http.headers["Authorization"] = "Bearer k"
        text_of(server, "a")
        env = {"OLLAMA_HOST": server.url, "LLAMA_API_KEY": "k", "http_proxy": "http://127.0.0.1:1"}
        assert re.fullmatch(r"NAME .*\na +0\.\d GB +4096 +in 5 minutes\n", run("ps", env=env).stdout)
        run("stop", "a", env=env)
        assert len(run("ps", env=env).stdout.splitlines()) == 1
        assert "needs its key" in run("ps", "--port", server.port, status=1).stderr
    with Server(folder / "a.gguf") as server:
        assert "keeps it loaded" in run("stop", "a", "--port", server.port, status=1).stderr
    assert "no server answers" in run("ps", env=env, status=1).stderr


@pytest.mark.parametrize(
    ("origin", "status"),
    [
        ("http://localhost:3000", 200),
        ("vscode-webview://abc", 200),
        ("chrome-extension://abc", 200),
        ("https://a.example.com", 200),
        ("https://a.example.com.org", 403),
        ("null", 403),
        ("http://localhost.example", 403),
    ],
)
def test_it_admits_the_origins_that_ollama_does(folder, origin, status):
    with Server(
        None, "--models-dir", folder, env={"OLLAMA_ORIGINS": "chrome-extension://*,https://*.example.com"}
    ) as server:
        assert server.http.get("/api/tags", headers={"Origin": origin}).status_code == status
