"""Keys, origins, limits, bad requests, the log and signals."""

import gzip
import json
import re
import signal
import subprocess
from contextlib import ExitStack

import openai
import pytest

from served import BINARY, Server, events_of, wait_until

HI = {"messages": [{"role": "user", "content": "Hi"}]}
ENDLESS = {"prompt": "a", "ignore_eos": True, "stream": True}


def exchange(server, data):
    """All that the server says until it closes the connection."""
    with server.connect() as client:
        client.sendall(data)
        return client.makefile("rb").read().decode()


def refusal(*flags, status):
    result = subprocess.run([BINARY, *map(str, flags)], capture_output=True, text=True, timeout=60, check=False)
    assert (result.returncode, result.stderr.count("\n")) == (status, 1), result.stderr
    return result.stderr


def test_keys(scripted_model, tmp_path):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbfthird\r\n# note\r\n\r\n")
    with Server(scripted_model, "--api-key", "first,second", "--api-key-file", tmp_path / "keys") as server:

        def status(path="/v1/models", **headers):
            return server.http.get(path, headers={k.replace("_", "-"): v for k, v in headers.items()}).status_code

        assert [
            status(Authorization="Bearer first"),
            status(Authorization="bearer second"),
            status(x_api_key="third"),
        ] == [200] * 3
        assert {status(x_api_key=key) for key in ["", "firs", "first1", "# note", "first,second"]} == {401}
        assert [status(path) for path in ["/health", "/", "/page/app.js", "/props", "/metrics"]] == [
            200,
            200,
            200,
            401,
            401,
        ]
        with pytest.raises(openai.AuthenticationError):
            openai.OpenAI(base_url=server.url, api_key="wrong").chat.completions.create(model="m", **HI)
    with Server(scripted_model, env={"LLAMA_API_KEY": "k"}) as server:
        server.chat("Hi", 401)


def test_no_key_is_never_what_a_key_flag_means(scripted_model, tmp_path):
    (tmp_path / "keys").write_text("\n")
    assert "no key" in refusal("-m", scripted_model, "--serve", "--api-key-file", tmp_path / "keys", status=1)
    assert "--api-key" in refusal("-m", scripted_model, "--serve", "--api-key", "", status=2)
    assert "needs --serve" in refusal("-m", scripted_model, "--port", 1, status=2)


def test_other_sites_and_names_are_refused_unless_allowed(scripted, scripted_model):
    def status(server, **headers):
        return server.http.post("/v1/chat/completions", json=HI, headers=headers).status_code

    assert {status(scripted, Host=host) for host in ["localhost:1", "[::1]:2", "LOCALHOST"]} == {200}
    assert {status(scripted, Host=host) for host in ["a.example", "127.0.0.1.example", "localhost.example"]} == {403}
    assert [status(scripted, Origin=o) for o in [scripted.url, "http://localhost:1", "null"]] == [200, 403, 403]
    with Server(scripted_model, "--cors-origins", "https://a.example", "--allowed-hosts", "b.example") as server:
        assert [status(server, Origin=f"https://{name}.example") for name in "ac"] == [200, 403]
        assert [status(server, Host=f"{name}.example") for name in "bc"] == [200, 403]
        asked = {"Origin": "https://a.example", "Access-Control-Request-Headers": "authorization"}
        headers = server.http.options("/v1/messages", headers=asked).headers
        assert [headers[f"access-control-allow-{name}"] for name in ("origin", "headers")] == list(asked.values())


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"[]",
        b'{"a":"\xff"}',
        b"[" * 100_000,
        b'{"a":1e999}',
        json.dumps(dict.fromkeys(range(5000))).encode(),
    ],
    ids=range(7),
)
def test_a_body_that_is_no_request(scripted, body):
    response = scripted.http.post("/v1/chat/completions", content=body)
    assert (response.status_code, response.json()["error"]["message"][:23]) == (400, "the body cannot be read")


@pytest.mark.parametrize(
    ("fields", "word"),
    [
        ({"messages": []}, "at least one"),
        ({"messages": [{"role": "wizard"}]}, "messages[0].role"),
        ({"temperature": "hot"}, "temperature"),
        ({"max_tokens": 1.5}, "max_tokens"),
        ({"n": 129}, "128"),
        ({"logit_bias": {"99999": 1}}, "logit_bias"),
        ({"stop": ["a"] * 65}, "stop"),
        ({"tool_choice": "required"}, "no tools"),
        ({"tool_choice": {"function": {"name": "g"}}, "tools": [{"function": {"name": "f"}}]}, "not among"),
        ({"grammar": "root ::= missing"}, "missing"),
        ({"tools": [{"function": {"name": "f" * 257}}]}, "256 bytes"),
        ({"logit_bias": [[1, 1]] * 9999}, "more entries"),
        ({"modalities": ["audio"]}, "not supported"),
        ({"top_a": 2}, "not supported"),
    ],
)
def test_a_mistake_is_named(scripted, fields, word):
    assert word in scripted.post("/v1/chat/completions", 400, **HI | fields)["error"]["message"]


def variations(value):
    """The value with one part of it, at any depth, replaced by something of another kind."""
    yield from [None, "", -1, 1e30, True, [], {}, [[]], {"type": 1}]
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []:
        for changed in variations(value[key]):
            copy = value.copy()
            copy[key] = changed
            yield copy


SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}
TEXT = [{"type": "text", "text": "a"}]
REQUESTS = {
    "/v1/chat/completions": {
        "messages": [
            {"role": "user", "content": TEXT},
            {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{}"}}]},
            {"role": "tool", "tool_call_id": "1", "content": "b"},
        ],
        "tools": [{"type": "function", "function": {"name": "f", "parameters": SCHEMA, "strict": True}}],
        "tool_choice": {"function": {"name": "f"}},
        "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
        "chat_template_kwargs": {"enable_thinking": True},
        "logit_bias": [[5, 1]],
        "seed": 1,
    },
    "/v1/completions": {"prompt": [[5], "a"], "echo": True, "logprobs": 1, "n": 2, "stop": ["a"]},
    "/v1/messages": {
        "system": TEXT,
        "messages": [
            {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": TEXT}]},
        ],
        "tools": [{"name": "f", "input_schema": SCHEMA}],
        "tool_choice": {"type": "any"},
        "thinking": {"type": "enabled", "budget_tokens": 1},
    },
    "/v1/responses": {
        "input": [{"type": "reasoning", "content": TEXT}, {"type": "custom_tool_call", "name": "f", "input": "a"}],
        "tools": [{"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "f"}]}],
        "text": {"format": {"type": "json_object"}},
        "include": ["a"],
    },
    "/tokenize": {"content": "a"},
    "/detokenize": {"tokens": [5]},
}


@pytest.mark.parametrize("path", REQUESTS)
def test_no_mistake_is_a_server_error(scripted, path):
    scripted.post(path, **REQUESTS[path], max_tokens=2)
    for body in variations(REQUESTS[path] | {"max_tokens": 2}):
        response = scripted.http.post(path, content=json.dumps(body))
        assert response.status_code in (200, 400), (body, response.text)


def test_bodies_as_programs_send_them(scripted):
    body = json.dumps(HI | {"padding": "x" * 20_000}).encode()
    for content, kind in [
        (body, "application/x-www-form-urlencoded"),
        (body, "multipart/form-data"),
        (iter([body]), "a/b"),
    ]:
        assert scripted.http.post("/chat/completions", content=content, headers={"Content-Type": kind}).is_success
    assert (
        scripted.http.post("/completion", content=gzip.compress(body), headers={"Content-Encoding": "gzip"}).status_code
        == 415
    )
    body = json.dumps(HI | {"stream": True})
    old = exchange(
        scripted, f"POST /v1/chat/completions HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    )
    assert old.endswith("}\n\ndata: [DONE]\n\n")


def test_limits_on_size(scripted):
    for content in [b" " * (32 * 2**20 + 1), iter([b" " * 2**20] * 33)]:
        assert scripted.http.post("/v1/chat/completions", content=content).status_code == 413
    assert scripted.http.post("/tokenize", content=b'{"content":""}'.ljust(32 * 2**20)).is_success
    assert exchange(scripted, b"GET /health HTTP/1.1\r\nHost: localhost\r\n" + b"A: b\r\n" * 20_000).startswith(
        "HTTP/1.1 400"
    )
    assert exchange(scripted, b"nonsense\r\n\r\n").startswith("HTTP/1.1 400")


@pytest.mark.parametrize("start", ["GET /health", "POST /missing", "nonsense"])
def test_a_body_that_is_not_read_ends_the_connection(scripted, start):
    body = "GET /props HTTP/1.1\r\nHost: localhost\r\n\r\n"
    request = f"{start} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    reply = exchange(scripted, request.encode())
    assert (reply.count("HTTP/1.1 "), reply.count("Connection: close"), reply.count("Keep-Alive")) == (1, 1, 0)


def test_replies_are_never_compressed_or_cut_to_ranges(scripted):
    plain = scripted.http.get("/").text
    response = scripted.http.get(
        "/", headers={"Accept-Encoding": "gzip, br", "Range": "bytes=" + "0-9," * 1900 + "0-9"}
    )
    assert (response.status_code, response.text, response.headers.get("content-encoding")) == (200, plain, None)
    assert scripted.http.get("/v1/chat/completions").headers["allow"] == "POST"


def test_slow_clients_are_dropped(scripted_model):
    with Server(scripted_model, "--timeout", 1) as server, server.connect() as idle:
        assert exchange(server, b"GET /health HTTP/1.1\r\nHost: loc").startswith("HTTP/1.1 408")
        assert exchange(
            server, b"POST /completion HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{"
        ).startswith("HTTP/1.1 408")
        assert idle.recv(1) == b""


def test_a_client_that_stops_reading_is_dropped(random_model):
    body = json.dumps(ENDLESS | {"n": 16, "n_probs": 20})
    with Server(random_model, "--timeout", 1) as server, server.connect() as client:
        client.sendall(
            f"POST /completion HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        wait_until(lambda: any('"/completion" 499' in line for line in server.log))
        server.wait_until_idle()


def test_a_full_queue_is_a_429(random_model):
    with Server(random_model, "-np", 1, "--queue", 1) as server:
        with (
            server.http.stream("POST", "/completion", json=ENDLESS),
            server.http.stream("POST", "/completion", json=ENDLESS),
        ):
            response = server.http.post("/completion", json=ENDLESS)
            assert (response.status_code, response.headers["retry-after"]) == (429, "1")
        server.wait_until_idle()
        server.chat("Hi", max_tokens=1)


def test_too_many_connections_are_a_429(scripted_model):
    with Server(scripted_model) as server:
        with ExitStack() as stack:
            for _ in range(512):
                stack.enter_context(server.connect())
            assert server.http.get("/health").status_code == 429
        wait_until(lambda: server.http.get("/health").is_success)


def test_a_port_in_use_is_refused(scripted, scripted_model):
    assert "already in use" in refusal("-m", scripted_model, "--serve", "--port", scripted.port, status=1)


def test_the_log_has_a_line_a_request_and_no_prompt(scripted_model):
    with Server(scripted_model) as server:
        server.chat("secret")
        server.chat("a", 400, tool_choice="secret")
        server.http.get("/a%0Ab%C2%9B%FF?key=secret")
        wait_until(lambda: len(server.log) == 5)
        assert (server.metric("requests_total"), server.metric("first_token_seconds_count")) == (3, 1)
    assert re.fullmatch(
        r'127.0.0.1 POST "/v1/chat/completions" 200, \S+ s, prompt \d+ tokens, 0 cached, answer 5\n', server.log[2]
    )
    assert r'GET "/a\nb\u009b\ufffd" 404' in server.log[4]
    assert "secret" not in "".join(server.log)


def test_sigterm_lets_answers_finish(random_model):
    """The endless answer keeps the other waiting until the signal has been seen."""
    with Server(random_model, "-np", 1, "--drain", 600) as server, ExitStack() as first:
        first.enter_context(server.http.stream("POST", "/completion", json=ENDLESS))
        with server.http.stream("POST", "/completion", json=ENDLESS | {"n_predict": 50}) as response:
            server.process.send_signal(signal.SIGTERM)
            wait_until(lambda: server.http.get("/health").status_code == 503)
            first.close()
            assert list(events_of(response))[-1]["tokens_predicted"] == 50
        assert server.process.wait(60) == 0


@pytest.mark.parametrize(("number", "flags", "status"), [(signal.SIGTERM, ["--drain", 0], 0), (signal.SIGINT, [], 130)])
def test_an_answer_that_cannot_finish_is_told(random_model, number, flags, status):
    with Server(random_model, *flags) as server:
        with server.http.stream("POST", "/completion", json=ENDLESS) as response:
            server.process.send_signal(number)
            assert "shutting down" in list(events_of(response))[-1]["error"]["message"]
        assert server.process.wait(60) == status
