"""A file with no chat template gets its family's format, which is the publisher's."""

import itertools

import gguf
import pytest

from sample_chats import CHATS, ONE_CALL, PLAIN_CHATS, QUESTION, SYSTEM, THINKING, THOUGHT, jinja2_rendering, prompt_of
from served import Server
from tiny_gguf import Sizes, vocabulary, write_model

PUBLISHERS = {
    "deepseek-r1": "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B",
    "deepseek3.1": "deepseek-ai-DeepSeek-V3.1",
    "deepseek3.2": "deepseek-ai-DeepSeek-V3.2",
    "deepseek4": "deepseek-ai-DeepSeek-V4",
    "gemma": "google-gemma-2-2b-it",
    "gemma4": "google-gemma-4-31B-it",
    "glm-4.5": "GLM-4.6",
    "glm-4.7": "GLM-4.7-Flash",
    "gpt-oss": "openai-gpt-oss-120b",
    "granite": "ibm-granite-granite-3.3-2B-Instruct",
    "granite-4.0": "ibm-granite-granite-4.0",
    "kimi-k2": "Kimi-K2-Instruct",
    "kimi-k2-thinking": "Kimi-K2-Thinking",
    "lfm2": "LFM2-8B-A1B",
    "lfm2.5": "LFM2.5-Instruct",
    "llama3.1": "meta-llama-Llama-3.1-8B-Instruct",
    "minimax-m2": "MiniMax-M2",
    "mistral-v3-tekken": "mistralai-Mistral-Nemo-Instruct-2407",
    "mistral-v11": "Mistral-Small-3.2-24B-Instruct-2506",
    "mistral-v13": "mistralai-Ministral-3-14B-Reasoning-2512",
    "phi3": "microsoft-Phi-3.5-mini-instruct",
    "qwen2.5": "Qwen-Qwen2.5-7B-Instruct",
    "qwen3": "Qwen-Qwen3-0.6B",
    "qwen3-coder": "Qwen3-Coder",
    "qwen3.5": "Qwen3.5-4B",
    "smollm3": "HuggingFaceTB-SmolLM3-3B",
}

# Their default system message speaks of one model, and ours serve all that have the format.
OWN_SYSTEM = {"granite", "kimi-k2", "kimi-k2-thinking", "mistral-v11", "mistral-v13", "qwen2.5", "smollm3"}

# What llama.cpp changed in its copies, undone.
ORIGINALS = {
    "deepseek3.1": ("<think></think>", "</think>"),
    "deepseek3.2": ("thinking_start_token + thinking_end_token", "thinking_end_token"),
    "deepseek-r1": ("if not enable_thinking", "if enable_thinking is false"),
}

# What ours write instead, where the publisher's template shows text after the calls that it came before, drops the
# current turn's thinking, or keeps an earlier turn's, which the publisher's later templates drop.
DIFFERENCES = {
    ("gemma4", "text before a call"): "<|turn>model\nLet me see.<|tool_call>call:forecast{",
    ("lfm2", "thinking before a call"): f"<think>{THOUGHT}</think><|tool_call_start|>[forecast(",
    ("lfm2.5", "earlier thinking"): "assistant\nYes.",
}


def published(llama_cpp_source, name):
    source = (llama_cpp_source / "models" / "templates" / f"{PUBLISHERS[name]}.jinja").read_text(encoding="utf-8")
    return source.replace(*ORIGINALS[name]) if name in ORIGINALS else source


@pytest.mark.parametrize("name", PUBLISHERS)
def test_prompts_are_the_publishers(name, llama_cpp_source, tiny_model):
    chats = PLAIN_CHATS if name == "deepseek-r1" else CHATS
    with (
        Server(tiny_model, "--chat-template", name) as ours,
        Server(tiny_model, "--chat-template", published(llama_cpp_source, name)) as theirs,
    ):
        for (title, chat), switch in itertools.product(chats.items(), THINKING):
            if name in OWN_SYSTEM and chat["messages"][0] != SYSTEM:
                continue
            prompt = prompt_of(ours, chat, switch)
            if (name, title) in DIFFERENCES:
                assert DIFFERENCES[name, title] in prompt
            else:
                assert prompt == prompt_of(theirs, chat, switch), (title, switch)


@pytest.mark.parametrize("name", ["deepseek-r1", "deepseek3"])
def test_deepseeks_calls_are_the_publishers(name, llama_cpp_source, tiny_model):
    """Its template writes a call properly only if the message's text is null, which the server never passes."""
    messages = [SYSTEM, QUESTION, ONE_CALL[0] | {"content": None}, ONE_CALL[1]]
    expected = jinja2_rendering(published(llama_cpp_source, "deepseek-r1"), {"messages": messages})
    with Server(tiny_model, "--chat-template", name) as server:
        assert prompt_of(server, {"messages": messages}, {}) == expected


def test_gemma4_shows_parameters_that_are_named_like_keywords(tiny_model):
    schema = {"type": "object", "properties": {"type": {"type": "string"}, "description": {"type": ["string", "null"]}}}
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    with Server(tiny_model, "--chat-template", "gemma4") as server:
        prompt = prompt_of(server, {"messages": [QUESTION], "tools": tools}, {}).replace('<|"|>', "'")
    assert "properties:{description:{type:['STRING','NULL']},type:{type:'STRING'}}" in prompt


@pytest.mark.parametrize(
    ("vocabulary_name", "expected"),
    [("gemma-4", "gemma4"), ("llama-bpe", "llama3"), ("phi-3", "phi3"), ("qwen2", "chatml"), ("gpt-2", None)],
)
def test_a_real_vocabulary_tells_the_family(vocabulary_name, expected, llama_cpp_source, run, tmp_path):
    fields = gguf.GGUFReader(llama_cpp_source / "models" / f"ggml-vocab-{vocabulary_name}.gguf").fields
    texts, kinds = (fields[f"tokenizer.ggml.{key}"].contents() for key in ("tokens", "token_type"))
    tokens, types = vocabulary(Sizes().vocabulary)
    tokens = [f"<unused {n}>" if token.startswith("<|im_") else token for n, token in enumerate(tokens)]
    special = (gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED)
    markers = [text for text, kind in zip(texts, kinds, strict=True) if kind in special and text not in tokens]
    metadata = {
        "tokenizer.chat_template": None,
        "tokenizer.ggml.tokens": tokens + markers,
        "tokenizer.ggml.token_type": types + [int(gguf.TokenType.CONTROL)] * len(markers),
        "tokenizer.ggml.scores": None,
    }
    model = write_model(tmp_path / "model", sizes=Sizes(vocabulary=len(tokens + markers)), metadata=metadata)
    log = run("-m", model, "-p", "Hi", "-n", 1, "-v").stderr
    assert f"the built-in {expected or 'chatml'} template" in log
    assert ("ChatML is a guess" in log) == (expected is None)
