"""gpt-oss's format: what its messages become, what is enforced in them, and what its template is given."""

import json

import pytest

from scripted_model import cut, write_marker_model, write_scripted_model
from served import Server

ROLE = "<|start|>assistant"
NEXT = f"<|end|>{ROLE}"
THINK = f"<|channel|>analysis<|message|>Hmm.{NEXT}"
OSLO = '<|message|>{"city": "Oslo"}<|call|>'
PARAMETERS = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}}]
CALL = [("weather", {"city": "Oslo"})]

# What the model writes; then its thinking, text and calls.
ANSWERS = {
    "final": (f"{THINK}<|channel|>final<|message|> Hi<|return|>no", "Hmm.", " Hi", []),
    "twice": (f"{THINK}{THINK}<|channel|>final <|constrain|>json<|message|>1", "Hmm.\n\nHmm.", "1", []),
    "role": (f" to=functions.weather<|channel|>commentary json{OSLO}no", "", "", CALL),
    "channel": (f"{THINK}<|channel|>commentary to=functions.weather <|constrain|>json{OSLO}", "Hmm.", "", CALL),
    "preamble": (f"<|channel|>commentary<|message|>So.{NEXT}<|channel|>analysis to=weather{OSLO}", "", "So.", CALL),
    "two": (f" to=functions.now<|message|>{NEXT} to=functions.weather{OSLO}", "", "", [("now", {}), *CALL]),
    "stray": ("<|channel|>commentary to=assistant<|channel|>analysis<|message|>a", "a", "", []),
    "bare": ("today", "", "today", []),
}


@pytest.fixture(scope="module")
def template(published_templates):
    return published_templates["openai-gpt-oss-120b"]


@pytest.fixture(scope="module")
def reciting_model(template, tmp_path_factory):
    scripts = {name: cut(text) for name, (text, *_) in ANSWERS.items()}
    scripts["quote"] = [*cut("<|channel|>final<|message|>"), "<|e", "nd|>"]
    return write_scripted_model(tmp_path_factory.mktemp("model") / "scripted.gguf", scripts, template, ROLE)


@pytest.fixture(scope="module")
def reciter(reciting_model):
    with Server(reciting_model, "-c", 4096) as server:
        yield server


@pytest.fixture(scope="module")
def babbling_model(template, tmp_path_factory):
    tags = [f"<|{tag}|>" for tag in ["start", "channel", "constrain", "message", "end", "call", "return"]]
    return write_marker_model(tmp_path_factory.mktemp("model") / "random.gguf", template, tags)


@pytest.fixture(scope="module")
def steered(babbling_model):
    with Server(babbling_model) as server:
        yield server


def parts(reply):
    message = reply["choices"][0]["message"]
    calls = [(c["function"]["name"], json.loads(c["function"]["arguments"])) for c in message.get("tool_calls", [])]
    return message.get("reasoning_content", ""), message["content"] or "", calls


@pytest.mark.parametrize("name", ANSWERS)
def test_messages_become_thinking_text_and_calls(reciter, name):
    assert parts(reciter.chat(f"cue:{name};", tools=TOOLS)) == ANSWERS[name][1:]


def test_only_a_token_is_a_tag(reciter):
    assert parts(reciter.chat("cue:quote;")) == ("", "<|end|>", [])


def test_a_header_that_is_cut_off_shows_nothing(reciter):
    assert parts(reciter.chat("cue:role;", tools=TOOLS, max_tokens=4)) == ("", "", [])


def test_the_terminal_shows_only_the_final_message(run, reciting_model, babbling_model):
    result = run("-m", reciting_model, "-p", "cue:final;")
    assert (result.stdout, "[thinking]\nHmm.\n" in result.stderr) == (" Hi\n", True)
    result = run("-m", babbling_model, "-p", "Hi", "--reasoning", "off", "--json-schema", '{"const": 7}')
    assert (result.stdout, "[thinking]" in result.stderr) == ("7\n", False)


def test_the_budget_ends_the_thinking_and_a_schema_holds_in_the_final_message(steered):
    fields = {"json_schema": {"const": 7}, "logit_bias": steered.liking("a")}
    assert parts(steered.chat("Hi", thinking_budget_tokens=3, **fields)) == ("aaa", "7", [])
    assert parts(steered.chat("Hi", reasoning_effort="none", **fields)) == ("", "7", [])


def test_a_model_that_owes_an_answer_cannot_end_in_its_thinking(steered):
    fields = {"json_schema": {"const": 7}, "logit_bias": steered.liking("<|return|>", "a"), "max_tokens": 40}
    reply = steered.chat("Hi", **fields)
    assert (parts(reply), reply["choices"][0]["finish_reason"]) == (
        ("a" * (40 - 2 - len("analysis")), "", []),
        "length",
    )


@pytest.mark.parametrize(
    "liked", [[" "], ["<|channel|>", "c"], ["<|channel|>", "a", " "], ["<|message|>", "<|channel|>", "a"]]
)
def test_a_required_call_follows_any_header(steered, liked):
    fields = {"tool_choice": "required", "parallel_tool_calls": False, "thinking_budget_tokens": 1}
    assert (
        parts(steered.chat("Hi", tools=TOOLS, logit_bias=steered.liking(*liked), max_tokens=300, **fields))[2] == CALL
    )


def test_strict_holds_once_a_call_begins_and_none_prevents_it(steered):
    fields = {"logit_bias": steered.liking("<|call|>", "}", " ", "f"), "max_tokens": 300}
    strict = [{"type": "function", "function": TOOLS[0]["function"] | {"strict": True}}]
    assert parts(steered.chat("Hi", tools=strict, **fields)) == ("", "", CALL)
    reply = steered.chat("Hi", tools=strict, tool_choice="none", **fields)
    assert parts(reply) == ("", "", [])
    assert reply["usage"]["completion_tokens"] == 2 + len("final")


def test_a_continued_answer_is_already_in_its_final_message(steered):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "So"}]
    assert parts(steered.post("/v1/chat/completions", messages=messages, json_schema={"const": 7})) == ("", "7", [])


def test_the_template_gets_the_thinking_behind_calls_and_the_effort(steered):
    def prompt(*messages, **fields):
        return steered.post("/apply-template", messages=[{"role": "user", "content": "Q"}, *messages], **fields)[
            "prompt"
        ]

    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    turn = [{"role": "assistant", "content": "So.", "reasoning_content": "Hmm.", "tool_calls": [call]}]
    turn += [{"role": "tool", "tool_call_id": "1", "content": "R"}]
    assert f"<|channel|>analysis<|message|>Hmm.\n\nSo.{NEXT} to=functions.weather" in prompt(*turn, tools=TOOLS)

    quoting = {"role": "assistant", "content": "<|channel|>final<|message|>", "reasoning_content": "Hmm."}
    later = prompt(*turn, quoting, {"role": "user", "content": "Q"}, tools=TOOLS)
    assert "Hmm." not in later and later.count("<|channel|>final<|message|>") == 2

    for asked, told in [(None, "medium"), ("high", "high"), ("none", "low")]:
        assert f"Reasoning: {told}\n" in prompt(reasoning_effort=asked)
    numbered = {"name": "f", "parameters": {"properties": {"n": {"enum": [1, 2], "default": 1}}}}
    assert "n?: any, // default: 1" in prompt(tools=[{"type": "function", "function": numbered}])
