"""Chat completions, completions and Responses, through OpenAI's own client and against its schema."""

import json
import math

import openai
import pydantic
import pytest

CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Zürich"]}}, "required": ["city"]}
WEATHER = {"name": "weather", "description": "Looks it up", "parameters": CITY}
TOOLS = [{"type": "function", "function": WEATHER}]
RESPONSE_TOOLS = [
    {"type": "function", **WEATHER},
    {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}},
    {"type": "namespace", "name": "files", "description": "", "tools": [{"type": "function", "name": "list"}]},
    {"type": "web_search"},
]


class Place(pydantic.BaseModel):
    floor: int = pydantic.Field(ge=0, le=9)


class Visit(pydantic.BaseModel):
    place: Place
    paid: bool | None


def ask(text):
    return {"model": "anything", "messages": [{"role": "user", "content": text}]}


def test_lists_the_model(gpt):
    assert [model.id for model in gpt.models.list()] == ["reciter"]
    assert gpt.models.retrieve("org/any").id == "reciter"


def test_chat_plain_and_streamed(gpt):
    reply = gpt.chat.completions.create(**ask("Hi"), n=2)
    assert [(c.index, c.message.content, c.finish_reason) for c in reply.choices] == [
        (i, "Hello, world!", "stop") for i in range(2)
    ]
    assert reply.usage.completion_tokens == 10
    chunks = list(gpt.chat.completions.create(**ask("Hi"), stream=True, stream_options={"include_usage": True}))
    assert [c.choices[0].delta.content for c in chunks[:-2]] == ["", "Hel", "lo, ", "wor", "ld", "!"]
    assert chunks[-2].choices[0].finish_reason == "stop"
    assert chunks[-1].choices == []
    assert chunks[-1].usage.prompt_tokens_details.cached_tokens == reply.usage.prompt_tokens - 1


@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens"])
def test_an_answer_that_is_cut_says_so(gpt, name):
    choice = gpt.chat.completions.create(**ask("Hi"), **{name: 2}).choices[0]
    assert (choice.message.content, choice.finish_reason) == ("Hello, ", "length")


def test_parallel_calls_plain_and_streamed(gpt):
    with gpt.chat.completions.stream(**ask("cue:calls;"), tools=TOOLS) as stream:
        deltas = [d for e in stream if e.type == "chunk" for d in e.chunk.choices[0].delta.tool_calls or []]
        streamed = stream.get_final_completion()
    assert [(d.index, d.function.name) for d in deltas if d.id] == [(0, "weather"), (1, "weather")]
    assert len(deltas) > 6
    for reply in [streamed, gpt.chat.completions.create(**ask("cue:calls;"), tools=TOOLS)]:
        message = reply.choices[0].message
        assert (message.content, reply.choices[0].finish_reason) == ("Checking.", "tool_calls")
        assert [json.loads(c.function.arguments) for c in message.tool_calls] == [{"city": "Oslo"}, {"city": "Zürich"}]
        assert len({c.id for c in message.tool_calls}) == 2


def test_tool_choice(gpt):
    def calls(text, tools=TOOLS, **fields):
        message = gpt.chat.completions.create(**ask(text), tools=tools, max_tokens=400, **fields).choices[0].message
        return [json.loads(call.function.arguments) for call in message.tool_calls or []]

    cities = [[{"city": "Oslo"}], [{"city": "Zürich"}]]
    assert calls("Hi") == []
    assert calls("cue:calls;", tool_choice="none") == []
    assert calls("cue:calls;", parallel_tool_calls=False) == cities[0]
    assert calls("Hi", tool_choice="required", parallel_tool_calls=False) in cities
    assert calls("Hi", tool_choice={"type": "function", "function": {"name": "weather"}}) in cities
    assert calls("cue:wrong;") == [{"town": 7}]
    assert calls("cue:wrong;", [{"type": "function", "function": WEATHER | {"strict": True}}]) in cities


def test_structured_output_through_the_clients_parsers(gpt):
    assert isinstance(gpt.chat.completions.parse(**ask("Hi"), response_format=Visit).choices[0].message.parsed, Visit)
    assert isinstance(gpt.responses.parse(model="m", input="Hi", text_format=Visit).output_parsed, Visit)


def test_errors_are_the_clients_own(gpt):
    with pytest.raises(openai.BadRequestError) as raised:
        gpt.chat.completions.create(**ask("x" * 9000), stream=True)
    assert raised.value.code == "context_length_exceeded"
    assert "tokens > 8192 maximum. This model's maximum context length is 8192 tokens." in raised.value.message
    assert "prompt is too long: 90" in raised.value.message
    with pytest.raises(openai.BadRequestError) as raised:
        gpt.chat.completions.create(**ask("Hi"), top_p=2)
    assert raised.value.param == "top_p"
    with pytest.raises(openai.BadRequestError, match="embedding model"):
        gpt.embeddings.create(model="m", input="Hi")
    with pytest.raises(openai.NotFoundError):
        gpt.files.list()


def test_completions_plain_streamed_and_batched(gpt):
    reply = gpt.completions.create(model="m", prompt=["<cue:plain>", "é<cue:plain>"], echo=True, stop=["!"], n=2)
    assert [c.text for c in reply.choices] == ["<cue:plain>Hello, world"] * 2 + ["é<cue:plain>Hello, world"] * 2
    chunks = list(gpt.completions.create(model="m", prompt="<cue:think>", stream=True))
    assert "".join(c.choices[0].text for c in chunks) == "<think>\nI could use <tool_call> or STOP.\n</think>"
    assert chunks[-1].choices[0].finish_reason == "length"


@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"])
def test_any_limit_replaces_the_default_of_completions(babbler, field):
    reply = babbler.post("/v1/completions", prompt="Hi", ignore_eos=True, **{field: 20})
    assert reply["usage"]["completion_tokens"] == 20


def test_scores_of_a_prompt_equal_those_of_its_generation(babbler):
    prompt = list(range(5, 205))
    made = babbler.post("/completion", prompt=prompt, n_predict=40, n_probs=3, ignore_eos=True, return_tokens=True)
    for max_tokens in (0, 1):
        body = {"prompt": [prompt + made["tokens"]], "echo": True, "logprobs": 3, "max_tokens": max_tokens}
        reply = babbler.post("/v1/completions", **body)
        scores = reply["choices"][0]["logprobs"]
        assert {len(values) for values in scores.values()} == {240 + max_tokens}
        assert scores["token_logprobs"][0] is None
        assert scores["token_logprobs"][200:240] == [entry["logprob"] for entry in made["completion_probabilities"]]
        best = [entry["top_logprobs"][0]["logprob"] for entry in made["completion_probabilities"]]
        assert [max(top.values()) for top in scores["top_logprobs"][200:240]] == best
        assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 0


def test_a_scorer_gets_its_last_entry_even_if_that_ends_the_text(scripted):
    reply = scripted.post("/v1/completions", prompt=[10, 11], echo=True, logprobs=1, max_tokens=1)
    assert reply["choices"][0]["logprobs"]["tokens"][2:] == ["<|im_end|>"]
    chunks = scripted.stream("/v1/completions", prompt="<cue:plain>", logprobs=0, stop="!?")
    assert [token for c in chunks for token in c["choices"][0]["logprobs"]["tokens"]][-2:] == ["!", "<|im_end|>"]


def test_logit_bias_penalties_and_chat_logprobs(babbler):
    letter = babbler.post("/tokenize", content="q")["tokens"][-1]
    reply = babbler.chat("Hi", logit_bias={letter: 100}, max_tokens=5, logprobs=True, top_logprobs=20)["choices"][0]
    assert reply["message"]["content"] == "qqqqq"
    for entry in reply["logprobs"]["content"]:
        assert (entry["token"], entry["bytes"]) == ("q", [113])
        assert 20 / 288 < sum(math.exp(top["logprob"]) for top in entry["top_logprobs"]) < 1
    penalized = babbler.chat("Hi", logit_bias={letter: 100}, max_tokens=5, frequency_penalty=60, temperature=0)
    assert penalized["choices"][0]["message"]["content"].count("q") == 2


def test_responses_plain_streamed_and_in_a_loop(gpt):
    assert gpt.responses.create(model="m", input="Hi", instructions="Be brief").output_text == "Hello, world!"
    history = [{"role": "user", "content": [{"type": "input_text", "text": "cue:calls;"}]}]
    with gpt.responses.stream(model="m", input=history, tools=RESPONSE_TOOLS) as stream:
        done = [event.item for event in stream if event.type == "response.output_item.done"]
        first = stream.get_final_response()
    assert [item.type for item in done] == ["message", "function_call", "function_call"]
    assert [item.arguments for item in first.output[1:]] == [item.arguments for item in done[1:]]
    history += [item.model_dump(exclude_none=True) for item in done]
    history += [{"type": "function_call_output", "call_id": item.call_id, "output": "Rain"} for item in done[1:]]
    second = gpt.responses.create(model="m", input=history, tools=RESPONSE_TOOLS)
    assert second.output_text == "Hello, world!"
    assert second.usage.input_tokens_details.cached_tokens == first.usage.input_tokens - 1  # all but the cue


def test_responses_custom_and_namespaced_tools(gpt):
    patch, listing = gpt.responses.create(model="m", input="cue:custom;", tools=RESPONSE_TOOLS).output
    assert (patch.type, patch.name, patch.input) == ("custom_tool_call", "patch", "*** a\n+b")
    assert (listing.type, listing.namespace, listing.name) == ("function_call", "files", "list")


def test_a_response_text_has_the_logprobs_of_its_own_tokens(gpt):
    asked = {"model": "m", "input": "cue:think;", "include": ["message.output_text.logprobs"]}
    text = gpt.responses.create(**asked).output[1].content[0]
    whole = "".join(entry.token for entry in text.logprobs)
    assert whole.endswith(text.text) and "could" not in whole
    deltas = [event for event in gpt.responses.create(**asked, stream=True) if event.type.endswith("output_text.delta")]
    assert "".join(entry.token for event in deltas for entry in event.logprobs) == whole


def test_responses_thinking_limits_and_overflow(gpt):
    reasoning, message = gpt.responses.create(model="m", input="cue:think;").output
    assert (reasoning.content[0].text, message.content[0].text) == (
        "I could use <tool_call> or STOP.",
        "Four. STOP here",
    )
    cut = gpt.responses.create(model="m", input="Hi", max_output_tokens=1)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    last = list(gpt.responses.create(model="m", input="x" * 9000, stream=True))[-1]
    assert (last.type, last.response.error.code) == ("response.failed", "context_length_exceeded")
    with pytest.raises(openai.BadRequestError, match="previous_response_id"):
        gpt.responses.create(model="m", input="Hi", previous_response_id="resp_1")


@pytest.mark.parametrize("cue", ["plain", "think", "calls", "custom", "bytes"])
@pytest.mark.parametrize("max_tokens", [30, 500])
def test_replies_and_events_fit_openais_schema(scripted, validate, cue, max_tokens):
    chat = ask(f"cue:{cue};") | {"tools": TOOLS, "max_tokens": max_tokens, "logprobs": True, "top_logprobs": 2}
    validate(scripted.post("/v1/chat/completions", **chat), "CreateChatCompletionResponse")
    for chunk in scripted.stream("/v1/chat/completions", **chat, stream_options={"include_usage": True}):
        validate(chunk, "CreateChatCompletionStreamResponse")
    validate(scripted.post("/v1/completions", prompt=f"<cue:{cue}>", logprobs=1), "CreateCompletionResponse")
    body = {"input": f"cue:{cue};", "tools": RESPONSE_TOOLS, "max_output_tokens": max_tokens, "top_logprobs": 1}
    validate(scripted.post("/v1/responses", **body), "Response")
    events = scripted.stream("/v1/responses", **body)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    for event in {event["type"]: event for event in events}.values():
        validate(event, "ResponseStreamEvent")


def test_models_and_errors_fit_openais_schema(scripted, validate):
    validate(scripted.http.get("/v1/models").json(), "ListModelsResponse")
    validate(scripted.chat("Hi", 400, n=0), "ErrorResponse")


@pytest.mark.parametrize("penalty", ["presence_penalty", "frequency_penalty"])
def test_openais_penalties_count_the_whole_answer_and_nothing_else(babbler, penalty):
    fields = {"logit_bias": babbler.liking("z", "q"), "temperature": 0, "max_tokens": 1, penalty: 80}
    assert babbler.post("/v1/completions", prompt="z", **fields)["choices"][0]["text"] == "z"
    assert babbler.post("/completion", prompt="z", **fields)["content"] == "q"
    fields |= {"max_tokens": 80, "ignore_eos": True, penalty: 1000}
    reply = babbler.chat("z", **fields)["choices"][0]["message"]["content"]
    assert (reply[0], reply.count("z")) == ("z", 1)


def test_truncation_drops_the_oldest_turns(gpt):
    def turn(text):
        return [{"role": "user", "content": text}, {"role": "assistant", "content": "Yes"}]

    kept = [*turn("b" * 3000), {"role": "user", "content": "Hi"}]
    request = {"model": "m", "instructions": "Be brief", "input": [*turn("a" * 6000), *kept]}
    with pytest.raises(openai.BadRequestError, match="prompt is too long"):
        gpt.responses.create(**request, truncation="disabled")
    length = gpt.responses.create(**request | {"input": kept}).usage.input_tokens
    reply = gpt.responses.create(**request, truncation="auto")
    assert (reply.output_text, reply.truncation) == ("Hello, world!", "auto")
    assert (reply.usage.input_tokens, reply.usage.input_tokens_details.cached_tokens) == (length, length - 1)
    with pytest.raises(openai.BadRequestError, match="prompt is too long"):
        gpt.responses.create(model="m", input="a" * 9000, truncation="auto")


def test_a_stop_strings_tokens_have_no_logprobs(gpt):
    chat = ask("Hi") | {"stop": "world", "logprobs": True}
    for replies in [[gpt.chat.completions.create(**chat)], gpt.chat.completions.create(**chat, stream=True)]:
        assert [entry.token for each in replies for entry in each.choices[0].logprobs.content] == ["Hel", "lo, "]
    raw = {"model": "m", "prompt": "<cue:plain>", "stop": "world", "logprobs": 0}
    for replies in [[gpt.completions.create(**raw)], gpt.completions.create(**raw, stream=True)]:
        assert [token for each in replies for token in each.choices[0].logprobs.tokens] == ["Hel", "lo, "]


def test_a_response_that_breaks_its_schema_fails(scripted, validate):
    schema = {"type": "array", "items": {"const": 1}, "minItems": 2, "maxItems": 2, "uniqueItems": True}
    body = {"input": "Hi", "text": {"format": {"type": "json_schema", "name": "pair", "schema": schema}}}
    last = scripted.stream("/v1/responses", **body)[-1]
    assert (last["type"], last["response"]["error"]["code"]) == ("response.failed", "server_error")
    validate(last, "ResponseFailedEvent")
