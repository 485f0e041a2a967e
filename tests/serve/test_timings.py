"""llama-server's `timings`, and its counts of draft tokens."""

import pytest

from served import Server

# Prompt lookup finds the repeated part, and is mostly wrong about the letter that follows it.
REPEATING = {"grammar": 'root ::= ("a b c d e f g " [a-z]){40}', "seed": 1}
MESSAGES = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 400}
BODIES = {
    "/v1/chat/completions": MESSAGES,
    "/v1/completions": {"prompt": "Hi", "max_tokens": 400},
    "/completion": {"prompt": "Hi", "n_predict": 400},
    "/v1/responses": {"input": "Hi", "max_output_tokens": 400},
}


def last_timings(server, path, streams):
    body = BODIES[path] | REPEATING
    if not streams:
        return server.post(path, **body)["timings"]
    return [event for event in server.stream(path, **body) if event != "[DONE]"][-1]["timings"]


@pytest.mark.parametrize(
    ("path", "streams"),
    [(path, streams) for path in BODIES for streams in (False, True) if streams or "resp" not in path],
)
def test_draft_tokens_are_counted_only_if_there_were_any(random_model, path, streams):
    with Server(random_model) as server:
        timings = last_timings(server, path, streams)
        server.wait_until_idle()
        assert 0 < timings["draft_n_accepted"] <= timings["draft_n"]
        assert timings["draft_n"] == server.metric("guesses_total")
        assert timings["draft_n_accepted"] == server.metric("right_guesses_total")
    with Server(random_model, "--no-speculate") as server:
        assert set(last_timings(server, path, streams)) == set(timings) - {"draft_n", "draft_n_accepted"}


def test_the_usage_chunk_has_them_too(babbler):
    events = babbler.stream("/v1/chat/completions", **MESSAGES, **REPEATING, stream_options={"include_usage": True})
    *_, finish, usage = (event for event in events if event != "[DONE]")
    assert usage["choices"] == [] and usage["timings"] == finish["timings"]


def test_a_request_can_limit_its_draft_tokens(babbler):
    def timings(limit):
        return babbler.post("/v1/chat/completions", **MESSAGES, **REPEATING, **{"speculative.n_max": limit})["timings"]

    assert "draft_n" not in timings(0)
    limited = timings(1)
    steps = limited["predicted_n"] - limited["draft_n_accepted"]
    assert 0 < limited["draft_n"] <= steps
