"""Requests and replies take bounded memory, and a lack of it fails only the request at fault."""

import json
import re
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from served import Server, events_of, wait_until

MIB = 2**20


def process_bytes(server, name):
    return 1024 * int(re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])


def limit_data(server, spare):
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (process_bytes(server, "VmData") + spare,) * 2)


@pytest.fixture(scope="module")
def small(random_model):
    with Server(random_model, "--ram", "64M", "-c", 4096, "--timeout", 120) as server:
        yield server


def test_huge_chats_take_turns_and_are_refused_by_their_start(small):
    before = process_bytes(small, "VmRSS")
    with ThreadPoolExecutor(12) as pool:
        errors = list(pool.map(lambda text: small.chat(text * MIB, 400)["error"], ["word", "a b "] * 6))
    assert {error["code"] for error in errors} == {"context_length_exceeded"}
    estimates = [int(re.search(r"(\d+) tokens > 4096 maximum", error["message"])[1]) for error in errors]
    assert estimates == pytest.approx([4 * MIB] * 12, rel=0.05)
    assert process_bytes(small, "VmHWM") - before < 64 * MIB
    wait_until(lambda: small.metric("request_memory_bytes") == 0)


def test_a_huge_body_whose_prompt_fits_is_answered(small):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * MIB}}
    said = [("user", [image]), ("assistant", "I cannot see it."), ("user", "Never mind.")]
    small.post("/v1/chat/completions", messages=[{"role": r, "content": c} for r, c in said], max_tokens=1)


@pytest.mark.parametrize("text", ["é", "\U0001f600", '\\"\n'])
def test_a_huge_stream_of_responses_fails_as_codex_expects(small, text):
    events = small.stream("/v1/responses", input=text * 200_000)
    assert events[-1]["response"]["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": "a " * 4 * MIB}]}),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": ""}] * 100_000}),
        ("/tokenize", {"content": "a b " * 100_000, "with_pieces": True}),
        ("/tokenize", {"content": "a" * MIB}),
        ("/completion", {"prompt": "a", "n": 128, "n_probs": 20, "ignore_eos": True}),
    ],
    ids=["text", "messages", "pieces", "word", "scores"],
)
def test_what_would_outgrow_the_budget_is_refused(small, path, body):
    assert "raise the server's --ram" in small.post(path, 413, **body)["error"]["message"]
    small.chat("Hi", max_tokens=1)


def test_a_slow_upload_holds_up_no_small_request(small):
    with small.connect() as slow:
        slow.sendall(f"POST /completion HTTP/1.1\r\nHost: localhost\r\nContent-Length: {5 * MIB}\r\n\r\n{{".encode())
        wait_until(lambda: small.metric("request_memory_bytes") > 32 * MIB)
        small.chat("Hi", max_tokens=1)


def test_a_full_budget_ends_no_running_answer(small):
    endless = {"prompt": "a", "ignore_eos": True, "n_predict": 4000, "stream": True}
    head = "POST /completion HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n"
    with ExitStack() as stack:
        uploads = [stack.enter_context(small.connect()) for _ in range(90)]
        events = events_of(stack.enter_context(small.http.stream("POST", "/completion", json=endless)))
        for i, upload in enumerate(uploads):
            upload.sendall(head.format(100_000 if i < 66 else 6000).encode())
        assert list(events)[-1]["tokens_predicted"] == 4000


@pytest.mark.parametrize("spare", [40 * MIB, 100 * MIB])
def test_no_request_ends_a_server_under_a_data_limit(random_model, spare):
    words = " | ".join(f'"w{i}"' for i in range(10_000))
    requests = [
        ("/tokenize", {"content": "a b " * 450_000, "with_pieces": True}),
        ("/tokenize", {"content": "a" * 4 * MIB}),
        ("/detokenize", {"tokens": [280] * MIB}),
        ("/apply-template", {"messages": [{"role": "user", "content": "a"}] * 100_000}),
        ("/completion", {"prompt": "a", "n": 128, "n_probs": 20, "n_predict": 100, "ignore_eos": True}),
        ("/completion", {"prompt": "a", "grammar": f"root ::= ({words})+", "n": 8, "n_predict": 4}),
    ]
    with Server(random_model) as server:
        server.chat("Hi", max_tokens=1)
        limit_data(server, spare)
        statuses = [server.http.post(path, content=json.dumps(body)).status_code for path, body in requests]
        assert set(statuses) <= {200, 400, 413, 429, 503}
        assert statuses[0] == 413
        server.chat("Hi", max_tokens=1)


def test_what_a_failed_first_request_has_freed_serves_the_next(random_model):
    with Server(random_model) as server:
        limit_data(server, 100 * MIB)
        schema = {"enum": [f"word{i}" for i in range(200_000)]}
        assert server.http.post("/completion", json={"prompt": "a", "json_schema": schema}).status_code in {400, 503}
        server.chat("Hi", max_tokens=1)


def test_a_kv_cache_that_the_system_will_not_grow_fails_only_the_long_prompt(random_model):
    with Server(random_model) as server:
        server.chat("Hi", max_tokens=1)
        limit_data(server, 40 * MIB)
        prompts = [[5 + i] * 600 for i in range(64)]  # more than the first 16 MiB hold at once
        assert len(server.post("/v1/completions", prompt=prompts, max_tokens=1)["choices"]) == 64
        assert "out of memory" in server.post("/completion", 503, prompt=[5] * 40_000)["error"]["message"]
        server.chat("Hi", max_tokens=1)


def test_a_head_may_be_64_kib_however_it_is_divided(scripted_model):
    key = "k" * 9000
    with Server(scripted_model, "--api-key", key) as server:

        def status(**headers):
            return server.http.get("/v1/models", headers=headers).status_code

        assert status(Authorization=f"Bearer {key}", Cookie="c" * 50_000) == 200
        assert status(Authorization=f"Bearer {key}k") == 401
        assert status(Authorization=f"Bearer {key}", Cookie="c" * 60_000) == 400
