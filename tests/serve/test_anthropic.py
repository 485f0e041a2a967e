"""Messages, through Anthropic's own client."""

import anthropic
import pydantic
import pytest

CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Zürich"]}}, "required": ["city"]}
TOOLS = [{"name": "weather", "input_schema": CITY}, {"type": "web_search_20250305", "name": "web_search"}]
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


def ask(content, **fields):
    return {"model": "claude", "max_tokens": 500, "messages": [{"role": "user", "content": content}]} | fields


def both_ways(claude, request):
    with claude.messages.stream(**request) as stream:
        return [stream.get_final_message(), claude.messages.create(**request)]


def test_plain_streamed_and_counted(claude):
    count = claude.messages.count_tokens(model="claude", messages=ask("Hi there")["messages"]).input_tokens
    for message in both_ways(claude, ask("Hi there")):
        assert ([block.text for block in message.content], message.stop_reason) == (["Hello, world!"], "end_turn")
        assert message.usage.input_tokens + message.usage.cache_read_input_tokens == count
        assert message.usage.output_tokens == 5
    assert message.usage.input_tokens == 1
    assert [model.display_name for model in claude.models.list()] == ["reciter"]


def test_stop_reasons(claude):
    for message in both_ways(claude, ask("Hi", stop_sequences=[", w"])):
        assert (message.content[0].text, message.stop_reason, message.stop_sequence) == (
            "Hello",
            "stop_sequence",
            ", w",
        )
    for message in both_ways(claude, ask("Hi", max_tokens=1)):
        assert message.stop_reason == "max_tokens"


def test_tools_in_a_loop(claude):
    request = ask("cue:calls;", tools=TOOLS)
    for message in both_ways(claude, request):
        assert (message.content[0].text, message.stop_reason) == ("Checking.", "tool_use")
        assert [block.input for block in message.content[1:]] == [{"city": "Oslo"}, {"city": "Zürich"}]
    results = [{"type": "tool_result", "tool_use_id": block.id, "content": [IMAGE]} for block in message.content[1:]]
    request["messages"] += [{"role": "assistant", "content": message.content}, {"role": "user", "content": results}]
    assert claude.beta.messages.create(**request).content[0].text == "Hello, world!"
    (forced,) = claude.messages.create(
        **ask("Hi", tools=TOOLS, tool_choice={"type": "tool", "name": "weather"})
    ).content
    assert forced.input["city"] in ("Oslo", "Zürich")


def test_thinks_only_when_asked_and_within_the_budget(claude):
    for message in both_ways(claude, ask("cue:think;", thinking={"type": "enabled", "budget_tokens": 400})):
        assert message.content[0].thinking == "I could use <tool_call> or STOP."
        assert message.content[1].text == "Four. STOP here"
    short = claude.messages.create(**ask("cue:think;", thinking={"type": "enabled", "budget_tokens": 3}))
    assert (short.content[0].thinking, short.content[1].text) == ("I could", "Hello, world!")
    for fields in [{}, {"thinking": {"type": "disabled"}}]:
        assert [block.type for block in claude.messages.create(**ask("cue:think;", **fields)).content] == ["text"]


def test_structured_output(claude):
    class Verdict(pydantic.BaseModel):
        guilty: bool

    assert isinstance(claude.messages.parse(**ask("Hi"), output_format=Verdict).parsed_output, Verdict)


def test_the_billing_line_does_not_defeat_the_cache(claude):
    def system(number):
        texts = [f"x-anthropic-billing-header: cch={number};", "You are terse."]
        return [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}} for text in texts]

    first, second = (claude.messages.create(**ask("Hi", system=system(number))).usage for number in (1, 2))
    assert first.input_tokens > len("You are terse.")
    assert second.input_tokens == 1


def test_errors_are_the_clients_own(claude):
    with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long: \d+ tokens > 8192 maximum") as raised:
        claude.messages.create(**ask("x" * 9000))
    assert (raised.value.body["type"], raised.value.body["error"]["type"]) == ("error", "invalid_request_error")
    with pytest.raises(anthropic.BadRequestError, match="only text"):
        claude.messages.create(**ask([IMAGE]))
    image, more = ask([IMAGE])["messages"], ask([{"type": "text", "text": "What is it?"}])["messages"]
    with pytest.raises(anthropic.BadRequestError, match=r"messages\[0\].content\[0\] is not text"):
        claude.messages.create(**ask("") | {"messages": image + more})
    answered = [*image, {"role": "assistant", "content": "A cat."}, *more]
    assert claude.messages.create(**ask("") | {"messages": answered}).stop_reason == "end_turn"


def test_broken_arguments_are_no_empty_call(claude):
    message = claude.messages.create(**ask("cue:wrong;", tools=TOOLS, max_tokens=17))
    assert (message.stop_reason, list(message.content[0].input)) == ("max_tokens", ["INVALID_JSON"])
