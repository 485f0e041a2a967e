"""A recurrent model reads no prompt twice."""

import pytest

from served import Server
from tiny_gguf import write_hybrid

SETTINGS = {"max_tokens": 150, "ignore_eos": True, "seed": 1}


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory, published_templates):
    """Qwen3.5's template opens the thinking, and drops it from earlier turns."""
    path = tmp_path_factory.mktemp("model") / "hybrid.gguf"
    return write_hybrid(path, {"tokenizer.chat_template": published_templates["Qwen3.5-4B"]})


def tokens_of(server, messages):
    prompt = server.post("/apply-template", messages=messages)["prompt"]
    return server.post("/tokenize", content=prompt, add_special=True)["tokens"]


def test_a_turn_computes_only_what_changed_though_the_thinking_is_dropped(hybrid):
    messages, before = [], []
    with Server(hybrid) as server, Server(hybrid) as cold:
        for turn in range(4):
            messages.append({"role": "user", "content": f"Question {turn}. " * 40})
            reply, now = server.post("/v1/chat/completions", messages=messages, **SETTINGS), tokens_of(server, messages)
            common = next((n for n, (a, b) in enumerate(zip(before, now, strict=False)) if a != b), 0)
            assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == common
            assert turn == 0 or len(before) - 5 < common < len(before)
            server.chat(f"A title for {turn}", max_tokens=3)
            thinking, before = reply["choices"][0]["message"]["reasoning_content"], now
            messages.append({"role": "assistant", "content": "Yes.", "reasoning_content": thinking})
        assert cold.post("/v1/chat/completions", messages=messages[:-1], **SETTINGS)["choices"] == reply["choices"]


def test_a_restart_goes_on_from_the_disk_and_a_damaged_checkpoint_is_not_used(hybrid, tmp_path):
    def ask():
        with Server(hybrid, "--disk-cache", "1G", "--disk-cache-dir", tmp_path) as server:
            reply = server.chat("0123456789" * 210, **SETTINGS)
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"], reply["choices"]

    cached, expected = ask()
    assert (cached, ask()) == (0, (2048, expected))
    for path in tmp_path.glob("*/*-state"):
        path.write_bytes(b"\1" + path.read_bytes()[1:-1])
    assert ask() == (0, expected)
