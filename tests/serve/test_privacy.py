"""What one client sends stays away from the disk and from other clients."""

import pytest

from served import Server

PROMPT = "x" * 1230


def cached(server, key="first", **fields):
    body = {"prompt": PROMPT, "max_tokens": 1} | fields
    reply = server.http.post("/v1/completions", json=body, headers={"x-api-key": key}).json()
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize(
    ("flags", "fields", "writes"),
    [([], {}, False), (["--disk-cache"], {"cache_prompt": False}, False), (["--disk-cache"], {}, True)],
)
def test_prompts_reach_the_disk_only_if_that_is_asked_for(random_model, tmp_path, flags, fields, writes):
    with Server(random_model, *flags, env={"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}) as server:
        cached(server, **fields)
    assert any(path.is_file() for path in tmp_path.rglob("*")) == writes


def test_keys_and_salts_share_no_prefix_in_memory_or_on_disk(random_model, tmp_path):
    flags = ["--api-key", "first,second", "--disk-cache-dir", tmp_path]
    clients = [("first", None), ("second", None), ("first", "a"), ("first", "b"), ("second", "a")]
    with Server(random_model, *flags) as server:
        assert [cached(server, key, cache_salt=salt) for key, salt in clients[:3]] == [0] * 3
        assert [cached(server, key, cache_salt=salt) for key, salt in clients[:3]] == [1231] * 3
        assert cached(server, cache_prompt=False) == 0
    with Server(random_model, *flags) as server:
        assert [cached(server, key, cache_salt=salt) for key, salt in clients] == [1216] * 3 + [0] * 2
