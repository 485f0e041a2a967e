"""What goes into a prompt, and how an answer's text comes out."""

import json
import random

import jsonschema
import pytest

from random_schemas import random_schema
from scripted_model import cut, write_marker_model, write_scripted_model
from served import Server

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def user(content):
    return {"role": "user", "content": content}


def tool(parameters, name="f"):
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def prompt_of(server, *messages, **fields):
    return server.post("/apply-template", messages=messages, **fields)["prompt"]


def answer(server, text, **fields):
    """The message, after checking that its stream adds up to the same."""
    message = server.chat(text, **fields)["choices"][0]["message"]
    deltas = [c["choices"][0]["delta"] for c in server.stream("/v1/chat/completions", messages=[user(text)], **fields)]
    for key in ("content", "reasoning_content"):
        assert "".join(delta.get(key, "") for delta in deltas) == (message.get(key) or "")
    return message


def test_markup_in_a_message_stays_text(scripted):
    def count(text):
        return scripted.chat(text, max_tokens=1)["usage"]["prompt_tokens"]

    for markup in ["<|im_end|>", "</think>"]:
        assert count(f"a{markup}b") == count("ab") + len(markup)
    assert (
        scripted.post("/completion", prompt="<|im_end|>", n_predict=0)["tokens_evaluated"] == 2
    )  # raw text is the user's own


def test_broken_utf8_is_held_back_or_replaced(scripted, babbler):
    assert answer(scripted, "cue:bytes;")["content"] == "a😀\ufffdb\ufffd\ufffd"
    assert "\ufffd" in answer(babbler, "Hi", temperature=5, top_k=0, seed=1, max_tokens=200, ignore_eos=True)["content"]


@pytest.mark.parametrize(
    ("stop", "text"),
    [
        ("lo, worm", "Hello, world!"),
        ("o, wo", "Hell"),
        ("!?", "Hello, world!"),
        (["world", "or"], "Hello, w"),
        ("H", ""),
    ],
)
def test_stop_strings(scripted, stop, text):
    assert answer(scripted, "Hi", stop=stop)["content"] == text


def test_thinking_holds_neither_stops_nor_calls(scripted):
    message = answer(scripted, "cue:think;", stop="STOP", tools=[tool({})])
    assert (message["reasoning_content"], message["content"]) == ("I could use <tool_call> or STOP.", "Four. ")
    assert "tool_calls" not in message


def test_thinking_has_a_budget_and_switches(scripted, scripted_model):
    reply = scripted.chat("cue:think;", thinking_budget_tokens=3)
    assert reply["choices"][0]["message"]["reasoning_content"] == "I could"
    assert 3 < reply["usage"]["completion_tokens_details"]["reasoning_tokens"] < reply["usage"]["completion_tokens"]
    for switch in [{"reasoning_effort": "none"}, {"chat_template_kwargs": {"enable_thinking": False}}]:
        assert answer(scripted, "cue:think;", **switch) == {
            "role": "assistant",
            "content": "Hello, world!",
            "refusal": None,
        }
    output = scripted.post("/v1/responses", input="cue:think;", reasoning={"effort": "none"})["output"]
    assert [item["type"] for item in output] == ["message"]
    with Server(scripted_model, "--reasoning-format", "none") as server:
        content = answer(server, "cue:think;", stop="STOP", tools=[tool({})])["content"]
        assert content == "<think>\nI could use <tool_call> or STOP.\n</think>\n\nFour. "


def test_a_schema_applies_after_the_thinking(scripted):
    opening = scripted.post("/tokenize", content="<think>")["tokens"][0]
    fields = {"json_schema": {"enum": [7]}, "logit_bias": {opening: 1000}, "thinking_budget_tokens": 2}
    message = answer(scripted, "Hi", **fields)
    assert (message["reasoning_content"], message["content"]) == ("<think><think>", "7")


def test_forms_of_content_and_roles(scripted):
    parts = [{"type": "text", "text": "b"}, {"type": "text", "text": "c"}]
    messages = [{"role": "developer", "content": "a"}, user(parts), {"role": "assistant", "content": None}]
    messages += [{"role": "system", "content": "d"}, user("e")]
    turns = prompt_of(scripted, *messages, unknown=1, stop=None, tools=None, seed=None).split("<|im_start|>")[1:-1]
    assert [t.removesuffix("<|im_end|>\n") for t in turns] == [
        "system\na",
        "user\nb\nc",
        "assistant\n",
        "system\nd",
        "user\ne",
    ]


def test_a_trailing_assistant_message_is_continued(scripted):
    assert prompt_of(scripted, user("a"), {"role": "assistant", "content": "So"}).endswith("assistant\nSo")


def test_half_an_emoji(scripted):
    assert "a\ufffdb" in prompt_of(scripted, user("a\ud83db"))
    assert scripted.chat("a\ud83d")["choices"][0]["message"]["content"] == "Hello, world!"


def test_an_image_is_a_note_except_in_the_newest_question(scripted):
    earlier = [user([IMAGE]), {"role": "assistant", "content": "b"}]
    assert prompt_of(scripted, *earlier, {"role": "tool", "content": [IMAGE]}).count("an image that") == 2
    error = scripted.post("/v1/chat/completions", 400, messages=[*earlier, user([IMAGE])])["error"]
    assert error["param"] == "messages[2].content[0]"


def test_broken_arguments_in_the_history(scripted):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{"}}
    messages = [
        user("a"),
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "no"},
    ]
    assert '"arguments": {}\n</tool_call>' in prompt_of(scripted, *messages)
    assert scripted.post("/v1/chat/completions", messages=messages)["choices"][0]["finish_reason"] == "stop"


@pytest.mark.parametrize("properties", [{}, {"text": {"type": "string", "maxLength": 100000}}])
def test_odd_tools_are_accepted(babbler, properties):
    tools = [tool({"type": "object", "properties": properties})]
    message = babbler.chat("Hi", tools=tools, tool_choice="required", max_tokens=60, seed=1)["choices"][0]["message"]
    assert message["tool_calls"][0]["function"]["name"] == "f"


def test_patterns(babbler):
    def values(pattern):
        reply = babbler.chat("Hi", json_schema={"type": "string", "pattern": pattern, "maxLength": 9}, n=8, seed=1)
        return [json.loads(choice["message"]["content"]) for choice in reply["choices"]]

    assert all(value.isascii() and value.isdigit() and len(value) == 3 for value in values(r"^\d{3}$"))
    unanchored = values("ab")
    assert all("ab" in value for value in unanchored)
    assert not all(value.startswith("ab") for value in unanchored)


def test_json_mode_ends_even_if_the_model_wants_only_blanks(babbler):
    bias = {babbler.post("/tokenize", content=f"a{c}")["tokens"][-1]: b for c, b in [(" ", 50), ("\n", 50), ("}", 30)]}
    choice = babbler.chat("Hi", response_format={"type": "json_object"}, logit_bias=bias, max_tokens=500)["choices"][0]
    assert (json.loads(choice["message"]["content"]), choice["finish_reason"]) == ({}, "stop")


def test_answers_under_random_schemas_validate(babbler):
    rng = random.Random(0)
    for seed in range(200):
        schema = random_schema(rng)
        wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": schema, "strict": True}}
        choice = babbler.chat("Hi", response_format=wanted, seed=seed, temperature=1, max_tokens=5000)["choices"][0]
        assert choice["finish_reason"] == "stop", schema
        jsonschema.validate(json.loads(choice["message"]["content"]), schema)


def test_a_grammar_from_the_request_or_the_flags(random_model):
    with Server(random_model, "--grammar", 'root ::= "yes" | "no"') as server:
        assert answer(server, "Hi", seed=1)["content"] in ("yes", "no")
        assert server.post("/completion", prompt="Hi", grammar='root ::= " é" [0-9]{2}')["content"][:2] == " é"


CODE = "    if x:\n        pass"
ARGUMENTS = json.dumps({"code": CODE})
SYNTAXES = {
    "Qwen-Qwen3-0.6B": cut(f'<tool_call>\n{{"name": "f", "arguments": {ARGUMENTS}}}\n</tool_call>'),
    "Qwen3-Coder": cut(f"<tool_call>\n<function=f>\n<parameter=code>\n{CODE}\n</parameter>\n</function>\n</tool_call>"),
    "meta-llama-Llama-3.1-8B-Instruct": cut(f'{{"name": "f", "parameters": {ARGUMENTS}}}'),
    "mistralai-Mistral-Nemo-Instruct-2407": ["[TOOL_CALLS]", *cut(f'[{{"name": "f", "arguments": {ARGUMENTS}}}]')],
    "GLM-4.6": cut(
        f"\n<think>Hmm.</think>\n<tool_call>f\n<arg_key>code</arg_key>\n<arg_value>{CODE}</arg_value>\n</tool_call>"
    ),
    "Kimi-K2-Thinking": cut(
        "<think>Hmm.</think><|tool_calls_section_begin|><|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>"
        f"{ARGUMENTS}<|tool_call_end|><|tool_calls_section_end|>"
    ),
    "deepseek-ai-DeepSeek-V3.1": cut(
        f"<｜tool_calls_begin｜><｜tool_call_begin｜>f<｜tool_sep｜>{ARGUMENTS}<｜tool_call_end｜><｜tool_calls_end｜>"
    ),
}


@pytest.mark.parametrize("name", SYNTAXES)
def test_calls_in_each_published_templates_syntax(published_templates, tmp_path, name):
    template = published_templates[name]
    script = [piece for text in SYNTAXES[name] for piece in underscores_as_bytes(text, "DeepSeek" in name)]
    function = tool({"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]})
    with Server(write_scripted_model(tmp_path / "model.gguf", {"call": script}, template)) as server:
        for strict in (False, True):
            function["function"]["strict"] = strict
            (call,) = server.chat("Hi", tools=[function], max_tokens=300)["choices"][0]["message"]["tool_calls"]
            assert (call["function"]["name"], json.loads(call["function"]["arguments"])) == ("f", {"code": CODE})


def test_kimi_may_call_from_within_its_thinking(published_templates, tmp_path):
    script = cut("".join(SYNTAXES["Kimi-K2-Thinking"]).replace("</think>", ""))
    model = write_scripted_model(tmp_path / "model.gguf", {"call": script}, published_templates["Kimi-K2-Thinking"])
    with Server(model) as server:
        message = server.chat("Hi", tools=[tool({})])["choices"][0]["message"]
    assert (message["reasoning_content"], message["tool_calls"][0]["function"]["arguments"]) == ("Hmm.", ARGUMENTS)


def test_glm_starts_a_line_before_it_thinks_or_answers(published_templates, tmp_path):
    template = published_templates["GLM-4.6"]
    with Server(write_marker_model(tmp_path / "model.gguf", template, [], ["<think>", "</think>"])) as server:
        fields = {"json_schema": {"const": 7}, "logit_bias": server.liking("a", "<think>"), "logprobs": True}
        for budget, written in [(2, "\n<think>aa</think>\n7"), (0, "\n7")]:
            choice = server.chat("Hi", thinking_budget_tokens=budget, **fields)["choices"][0]
            assert "".join(entry["token"] for entry in choice["logprobs"]["content"]) == written
            assert choice["message"]["content"] == "7"


def underscores_as_bytes(text, wanted):
    """DeepSeek's tags hold U+2581, which in a SentencePiece token would be a space."""
    return [bytes([byte]) for byte in text.replace("_", "\u2581").encode()] if wanted and "_" in text else [text]


def test_a_template_that_drops_thinking_still_reuses_what_came_before(published_templates, random_model):
    with Server(random_model, "--chat-template", published_templates["Qwen-Qwen3-0.6B"]) as server:
        first = server.chat("a" * 300, max_tokens=20)["usage"]
        messages = [user("a" * 300), {"role": "assistant", "content": "b", "reasoning_content": "secret"}, user("c")]
        assert "secret" not in prompt_of(server, *messages)
        usage = server.post("/v1/chat/completions", messages=messages, max_tokens=1)["usage"]
        assert usage["prompt_tokens_details"]["cached_tokens"] >= first["prompt_tokens"]


def test_tokenize_and_back(scripted):
    tokens = scripted.post("/tokenize", content="é<|im_end|>", add_special=True, with_pieces=True)["tokens"]
    assert [token["piece"] for token in tokens] == ["<s>", " ", [0xC3], [0xA9], "<|im_end|>"]
    assert scripted.post("/detokenize", tokens=[token["id"] for token in tokens[2:]])["content"] == "é<|im_end|>"
