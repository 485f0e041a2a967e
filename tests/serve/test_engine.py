"""Batching, the prefix cache, and clients that leave."""

import json
import random
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from environment import IS_UNDER_WINE
from served import BINARY, Server, events_of, wait_until
from tiny_gguf import Sizes, write_model


def tokens(count, seed):
    rng = random.Random(seed)
    return [rng.randrange(5, 261) for _ in range(count)]


def complete(server, prompt, max_tokens=40, **fields):
    """The text with its exact log-probabilities, and the cached tokens."""
    body = {"seed": 7, "temperature": 1.5, "ignore_eos": True, "logprobs": 0} | fields
    reply = server.post("/v1/completions", prompt=prompt, max_tokens=max_tokens, **body)
    return reply["choices"][0], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def with_disk(folder, size="100M"):
    return ["--disk-cache", size, "--disk-cache-dir", folder]


def ram_for(model, flags, kv_bytes):
    """The flag for a memory that has room for kv_bytes(plan)."""
    command = [BINARY, "inspect", "-m", model, "--json", "--ram", "1G", *map(str, flags)]
    plan = json.loads(subprocess.check_output(command))["plan"]
    return ["--ram", f"{(plan['weights_bytes'] + plan['workspace_bytes'] + kv_bytes(plan)) / 1024 + 1}K"]


def room_for(model, pages, *more):
    flags = ["-c", 64 * pages, *more]
    return [*flags, *ram_for(model, flags, lambda plan: plan["kv_bytes_at_full_context"])]


@pytest.mark.parametrize("temperature", [0, 1.5])
def test_the_same_text_alone_among_others_cached_preempted_and_restarted(random_model, tmp_path, temperature):
    prompt = tokens(1100, 0)

    def own(server):
        return complete(server, prompt, 500, temperature=temperature)

    def among_others(server):
        """Also the others' tokens, since any of the 32 may be the one that gives up its pages."""
        body = {"prompt": [tokens(30 + i, i) for i in range(31)], "n_predict": 500, "ignore_eos": True, "seed": 1}
        body |= {"stream": True, "return_tokens": True}
        with server.http.stream("POST", "/completion", json=body) as others, ThreadPoolExecutor() as pool:
            rest = pool.submit(lambda: {e["index"]: e["tokens"] for e in events_of(others) if e["stop"]})
            return own(server)[0], rest.result()

    with Server(random_model, *with_disk(tmp_path)) as server:
        alone, cached = own(server)
        assert cached == 0
        assert own(server) == (alone, 1099)
    with Server(random_model, "-t", 2, "-ub", 50) as server:
        together = among_others(server)
        assert (together[0], len(together[1])) == (alone, 31)
    with Server(random_model, *room_for(random_model, 200)) as server:
        assert among_others(server) == together
        assert server.metric("preemptions_total") > 0
        server.wait_until_idle()
    with Server(random_model, *with_disk(tmp_path)) as server:
        assert own(server) == (alone, 1088)
        server.wait_until_idle()
        assert server.metric("computed_tokens_total") == 1100 - 1088 + 499


def test_scored_prompts_survive_preemption(random_model):
    body = {"prompt": [tokens(200, i) for i in range(6)], "max_tokens": 900, "echo": True, "logprobs": 0}
    replies = []
    for flags in [[], room_for(random_model, 30, "-ub", 64)]:
        with Server(random_model, *flags) as server:
            replies.append(server.post("/v1/completions", **body, seed=1, ignore_eos=True)["choices"])
            assert (server.metric("preemptions_total") > 0) == bool(flags)
    assert replies[0] == replies[1]


def test_requests_that_arrive_together_read_their_prefix_once(random_model):
    with Server(random_model) as server:
        prompts = [tokens(3200, 1) + tokens(10, i) for i in range(8)]
        server.post("/v1/completions", prompt=prompts, max_tokens=1)
        server.wait_until_idle()
        assert server.metric("computed_tokens_total") == 3200 + 8 * 10
        assert server.metric("cached_tokens_total") == 7 * 3200


def test_side_requests_do_not_evict_a_chat(random_model):
    with Server(random_model, "-np", 1) as server:
        complete(server, tokens(2000, 1))
        for seed in range(2, 12):
            complete(server, tokens(500, seed))
        assert complete(server, tokens(2000, 1))[1] == 1999


def test_a_short_question_passes_a_long_prompt_and_leaving_stops_it(random_model):
    long = {"messages": [{"role": "user", "content": "x" * 100_000}], "stream": True, "return_progress": True}
    with Server(random_model) as server:
        with server.http.stream("POST", "/v1/chat/completions", json=long) as response:
            events = events_of(response)
            assert next(events)["choices"][0]["delta"]["role"] == "assistant"
            while next(events)["prompt_progress"]["processed"] < 2000:
                pass
            complete(server, tokens(200, 1))
            assert server.metric("answers_running") >= 1
        server.wait_until_idle()
        computed = server.metric("computed_tokens_total")
        assert computed < 50_000
        with server.http.stream("POST", "/v1/chat/completions", json=long) as response:
            retry = next(event["prompt_progress"] for event in events_of(response) if "prompt_progress" in event)
        assert retry["cache"] == computed - (200 + 39)


def test_a_client_that_waits_for_a_whole_reply_can_leave_too(random_model):
    with Server(random_model) as server:
        with server.connect() as client:
            body = json.dumps({"prompt": "x" * 100_000})
            client.sendall(
                f"POST /completion HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
            )
            wait_until(lambda: server.metric("computed_tokens_total") > 0)
        server.wait_until_idle()
        assert server.metric("computed_tokens_total") < 50_000
        wait_until(lambda: any('"/completion" 499' in line for line in server.log))


@pytest.mark.parametrize(
    ("path", "field", "sign"),
    [
        ("/v1/chat/completions", "messages", ": working"),
        ("/v1/messages", "messages", "event: ping"),
        ("/v1/responses", "input", '"sequence_number":2'),
    ],
)
def test_a_stream_shows_life_while_it_waits(random_model, path, field, sign):
    endless = {"prompt": "a", "ignore_eos": True, "stream": True}
    body = {field: [{"role": "user", "content": "Hi"}], "stream": True}
    with (
        Server(random_model, "-np", 1, "--heartbeat", 1) as server,
        server.http.stream("POST", "/completion", json=endless),
        server.http.stream("POST", path, json=body) as waiting,
    ):
        lines = waiting.iter_lines()  # kept, since dropping it closes the connection
        line = next(line for line in lines if sign in line)
        assert path != "/v1/responses" or "response.in_progress" in line
        assert server.metric("answers_waiting") == 1


def test_the_disk_cache_is_private_bounded_and_checked(random_model, tmp_path):
    def cached_after_restart(seed, *flags, model=random_model):
        with Server(model, *with_disk(tmp_path, "2M"), *flags) as server:
            return complete(server, tokens(1300, seed), 1)

    def files():
        return sorted((tmp_path / "prefixes-1").iterdir(), key=lambda path: path.stat().st_mtime_ns, reverse=True)

    text, _ = cached_after_restart(1)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in [files()[0].parent, *files()]]
    assert modes == ([0o770] * 21 if IS_UNDER_WINE else [0o700] + [0o600] * 20)  # Wine's idea of the user alone
    for page, damage in [
        (12, lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:]),
        (5, lambda data: data[:-1]),
    ]:
        files()[page].write_bytes(damage(files()[page].read_bytes()))
        assert cached_after_restart(1) == (text, 64 * page)
        assert cached_after_restart(1) == (text, 1280)

    other = write_model(tmp_path / "other.gguf", sizes=Sizes(context=1 << 17), seed=1)
    assert cached_after_restart(1, model=other)[1] == 0
    for flags in [["-ctv", "q8_0"], ["--rope-freq-base", 5000], ["--isa", "scalar"]]:
        cached_after_restart(1)
        assert cached_after_restart(1, *flags)[1] == 0
    for seed in range(2, 6):
        cached_after_restart(seed)
    assert 1.9 * 2**20 < sum(path.stat().st_size for path in files()) <= 2 * 2**20
    assert [cached_after_restart(seed)[1] for seed in (5, 4, 1)] == [1280, 1280, 0]


def test_the_disk_cache_takes_only_long_prompts(random_model, tmp_path):
    env = {"XDG_CACHE_HOME": str(tmp_path)}
    for size, length, pages in [("1G", 900, 0), ("1G", 1300, 20)]:
        with Server(random_model, "--disk-cache", size, env=env) as server:
            complete(server, tokens(length, 1), 1)
        assert len(list(tmp_path.glob("inference-x/prefixes-1/*"))) == pages


def test_a_turbo_cache_answers_the_same_shared_preempted_and_restarted(random_model, tmp_path):
    turbo = ["-ctk", "turbo3", "-ctv", "turbo3", "-c", 2304]
    prompts = [tokens(1100, 0) + tokens(40 * i, i) for i in range(6)]
    body = {"max_tokens": 980, "ignore_eos": True, "logprobs": 0, "seed": 1}

    def answers(server, batches):
        replies = [server.post("/v1/completions", prompt=batch, **body) for batch in batches]
        server.wait_until_idle()
        return [choice["logprobs"] for reply in replies for choice in reply["choices"]]

    alone = []
    for prompt in prompts:
        with Server(random_model, *turbo) as server:
            alone += answers(server, [[prompt]])
    tight = ram_for(
        random_model, turbo, lambda plan: 9 * plan["kv_open_bytes"]
    )  # 3 sequences, and 15 of their 16 blocks
    with Server(random_model, *turbo, *with_disk(tmp_path), *tight) as server:
        assert answers(server, [prompts]) == alone
        assert server.metric("preemptions_total") > 0
    with Server(random_model, *turbo, *with_disk(tmp_path)) as server:
        assert answers(server, [prompts[:1]]) == alone[:1]
        assert server.metric("cached_tokens_total") == 1024
