"""An answer that breaks its schema is an error wherever it goes, and one that is cut short says so."""

import json

import pytest

from scripted_model import cut, write_scripted_model
from served import Server

# No grammar keeps items unique, and this one has no other way to go on.
TWINS = {"type": "array", "items": {"const": 1}, "minItems": 2, "maxItems": 2, "uniqueItems": True}
PAIR = TWINS | {"uniqueItems": False}
HI = [{"role": "user", "content": "Hi"}]


def requests_with(schema, strict=False):
    described = {"name": "n", "schema": schema, "strict": strict}
    return {
        "/v1/chat/completions": {"messages": HI, "response_format": {"type": "json_schema", "json_schema": described}},
        "/v1/responses": {"input": HI, "text": {"format": {"type": "json_schema"} | described}},
        "/v1/messages": {"messages": HI, "output_config": {"format": {"type": "json_schema", "schema": schema}}},
        "/completion": {"prompt": "Hi", "json_schema": schema},
    }


@pytest.mark.parametrize("path", requests_with({}))
def test_in_each_api(babbler, path):
    babbler.post(path, **requests_with(PAIR)[path])
    for strict in (False, True):
        body = requests_with(TWINS, strict)[path]
        error = babbler.post(path, 422, **body)["error"]
        assert (error["code"], "uniqueItems" in error["message"]) == ("schema_violation", True)
    last = babbler.stream(path, **body)[-1]
    assert "uniqueItems" in last.get("response", last)["error"]["message"]


def test_an_answer_that_is_cut_short_or_stopped(babbler):
    assert babbler.chat("Hi", json_schema=TWINS, max_tokens=2)["choices"][0]["finish_reason"] == "length"
    babbler.chat("Hi", 422, json_schema=PAIR, stop=",")


def test_a_strict_tools_arguments(babbler):
    def call(schema, status):
        parameters = {"type": "object", "properties": {"a": schema}, "required": ["a"], "additionalProperties": False}
        tool = {"type": "function", "function": {"name": "f", "parameters": parameters, "strict": True}}
        return babbler.chat("Hi", status, tools=[tool], tool_choice={"function": {"name": "f"}})

    assert call(PAIR, 200)["choices"][0]["finish_reason"] == "tool_calls"
    assert "the call of f breaks its schema" in call(TWINS, 422)["error"]["message"]


def test_a_bad_call_never_closes_although_another_follows(tmp_path):
    calls = [f'<tool_call>\n{{"name": "f", "arguments": {{"a": [1, {last}]}}}}\n</tool_call>\n' for last in (1, 2)]
    model = write_scripted_model(tmp_path / "m.gguf", {"go": cut("".join(calls))})
    unique = {"type": "array", "items": {"type": "integer"}, "uniqueItems": True}
    parameters = {"type": "object", "properties": {"a": unique}, "required": ["a"], "additionalProperties": False}
    tools = [{"type": "function", "name": "f", "parameters": parameters, "strict": True}]
    with Server(model, "-c", 8192) as server:
        events = server.stream("/v1/responses", input="go", tools=tools, temperature=0)
    assert "uniqueItems" in events[-1]["response"]["error"]["message"]
    assert "response.output_item.done" not in [event["type"] for event in events]


def test_thinking_that_is_kept_in_the_text_is_no_part_of_the_json(scripted_model):
    with Server(scripted_model, "--reasoning-format", "none", "--reasoning", "on") as server:
        assert server.chat("think", json_schema=PAIR, temperature=0)["choices"][0]["finish_reason"] == "stop"


def test_on_the_command_line(run, random_model, tmp_path):
    def answer(schema, *flags, status):
        return run("-m", random_model, "-p", "Hi", "-j", json.dumps(schema), *flags, status=status)

    assert json.loads(answer(PAIR, status=0).stdout) == [1, 1]
    assert "uniqueItems" in answer(TWINS, status=1).stderr
    assert "give the schema itself" in answer({"name": "n", "strict": True, "schema": PAIR}, status=2).stderr
    run("-m", random_model, "-cnv", "-j", json.dumps(TWINS), stdin="Hi\n", status=1)
    assert "cut short" in answer(PAIR, "-n", 2, status=1).stderr
    with Server(random_model, "-j", json.dumps(TWINS)) as server:
        server.chat("Hi", 422)
        server.chat("Hi", grammar='root ::= "no JSON"')


@pytest.mark.parametrize(
    ("schema", "flags", "status"), [(PAIR, [], "ok"), (TWINS, [], "error"), (TWINS, ["-n", 2], "cut short")]
)
def test_in_a_batch_row(run, random_model, tmp_path, schema, flags, status):
    (tmp_path / "in.txt").write_text("Hi\n")
    out = tmp_path / "out.jsonl"
    run("-m", random_model, "--batch", tmp_path / "in.txt", "-o", out, "-j", json.dumps(schema), *flags, status=None)
    assert json.loads(out.read_text())["status"] == status


@pytest.mark.parametrize(
    ("field", "value"),
    [("response_format", {"type": "json_object"}), ("max_tokens", 2), ("typical_p", 0.5), ("seed", 3)],
)
def test_a_plain_row_with_a_field_of_a_request_is_not_answered_without_it(run, random_model, tmp_path, field, value):
    (tmp_path / "in.jsonl").write_text(json.dumps({"messages": [{"role": "user", "content": "Hi"}], field: value}))
    row = json.loads(run("-m", random_model, "--batch", tmp_path / "in.jsonl", "--limit", 1, status=None).stdout)
    assert (row["status"], row["error"]["message"].split()[0]) == ("error", field)
