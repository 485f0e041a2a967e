"""Claude Code's and Codex's requests complete a tool round with the publishers' templates.

The bodies have every key that Claude Code 2.1.358 and Codex 0.106 sent to a local server, with words of our own.
"""

import json
from dataclasses import dataclass

import anthropic
import openai
import pytest

from real_templates import real_template
from scripted_model import cut, write_scripted_model
from served import Server

THOUGHT = "I should list them."
ARGUMENTS = {"command": "ls -a", "description": "List the files"}


@dataclass
class Family:
    template: str
    ending: str  # of a prompt
    call: str
    answer: str


GEMMA_CALL = '<|tool_call>call:Bash{command:<|"|>ls -a<|"|>,description:<|"|>List the files<|"|>}<tool_call|>'
FAMILIES = {
    "qwen3.8": Family(
        "trl/qwen3_8",
        "<think>\n",
        f"{THOUGHT}\n</think>\n\n<tool_call>\n<function=Bash>\n<parameter=command>\nls -a\n</parameter>\n"
        "<parameter=description>\nList the files\n</parameter>\n</function>\n</tool_call>",
        "Good.\n</think>\n\nAll done.",
    ),
    "gemma-4": Family(
        "google-gemma-4-31B-it", "", f"<|channel>thought\n{THOUGHT}\n<channel|>{GEMMA_CALL}", "All done."
    ),
    "gpt-oss": Family(
        "openai-gpt-oss-120b",
        "<|start|>assistant",
        f"<|channel|>analysis<|message|>{THOUGHT}<|end|><|start|>assistant<|channel|>commentary to=functions.Bash "
        f"<|constrain|>json<|message|>{json.dumps(ARGUMENTS)}<|call|>",
        "<|channel|>final<|message|>All done.<|return|>",
    ),
    "glm-4.7": Family(
        "GLM-4.7-Flash",
        "<think>",
        f"{THOUGHT}</think><tool_call>Bash<arg_key>command</arg_key><arg_value>ls -a</arg_value>"
        "<arg_key>description</arg_key><arg_value>List the files</arg_value></tool_call>",
        "Good.</think>All done.",
    ),
}

OPTION = {"type": "object", "properties": {"description": {"type": "string", "description": "#option"}}}
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "properties": {
        "command": {"description": "#command", "type": "string"},
        "description": {"description": "#description", "type": "string"},
        "timeout": {"type": "integer", "exclusiveMinimum": 0, "maximum": 9007199254740991},
        "options": {"type": "array", "items": OPTION | {"required": ["description"], "additionalProperties": False}},
    },
    "required": ["command"],
    "additionalProperties": False,
}
RESULT = "#result cue:done;"
SEEN = ["#rules", "#environment", "#question", "#tool", "#command", "#description", "#option", "9007199254740991"]


@pytest.fixture(scope="module", params=FAMILIES)
def server(request, llama_cpp_source, tmp_path_factory):
    family = FAMILIES[request.param]
    scripts = {"call": cut(family.call), "done": cut(family.answer)}
    template = real_template(llama_cpp_source, family.template)
    model = write_scripted_model(tmp_path_factory.mktemp("model") / "model.gguf", scripts, template, family.ending)
    with Server(model, "-c", 8192) as running:
        yield running


def expect_in_prompt(server, path, body, texts):
    """A text is in the prompt if the prompt grows with it."""

    def count(each):
        reply = server.post(path, **each)
        return reply.get("usage", reply)["input_tokens"]

    usual = count(body)
    assert [text for text in texts if count(json.loads(json.dumps(body).replace(text, text + "1"))) <= usual] == []


def test_claude_code(server):
    cached = {"cache_control": {"type": "ephemeral"}}
    body = {
        "model": "claude",
        "system": [
            {"type": "text", "text": "x-anthropic-billing-header: cc_version=2.1.358.0a7; cc_entrypoint=sdk-cli;"},
            {"type": "text", "text": "#rules", **cached},
        ],
        "messages": [
            {
                "role": "user",
                "content": [{"type": "text", "text": "<system-reminder>"}, {"type": "text", "text": "#question"}],
            },
            {"role": "system", "content": "#environment", "output_config": {"effort": "high"}},
        ],
        "tools": [
            {"name": "Bash", "description": "#tool", "input_schema": SCHEMA},
            {"name": "Later", "input_schema": {"type": "object", "properties": {}}, "defer_loading": True},
        ],
        "thinking": {"type": "adaptive", "display": "omitted"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "output_config": {"effort": "high"},
    }
    client = anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0)

    def ask():
        with client.beta.messages.stream(**body, metadata={"user_id": "{}"}, max_tokens=128000) as stream:
            return stream.get_final_message()

    reply = ask()
    thinking, call = reply.content
    assert (reply.stop_reason, call.name, call.input) == ("tool_use", "Bash", ARGUMENTS)
    blocks = [
        {"type": "thinking", "thinking": thinking.thinking, "signature": thinking.signature},
        {"type": "tool_use", "id": call.id, "name": call.name, "input": call.input},
    ]
    result = {"type": "tool_result", "tool_use_id": call.id, "content": RESULT, "is_error": True, **cached}
    body["messages"] += [{"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}]
    reply = ask()
    assert (reply.stop_reason, reply.content[-1].text) == ("end_turn", "All done.")
    expect_in_prompt(server, "/v1/messages/count_tokens", body, [*SEEN, "ls -a", "#result"])


def test_codex(server):
    def message(role, text):
        return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}

    body = {
        "model": "local",
        "instructions": "#rules",
        "input": [message("developer", "#permissions"), message("user", "#environment"), message("user", "#question")],
        "tools": [
            {"type": "function", "name": "Bash", "description": "#tool", "strict": False, "parameters": SCHEMA},
            {"type": "web_search", "external_web_access": False},
        ],
        "tool_choice": "auto",
        "parallel_tool_calls": False,
        "reasoning": {"effort": "high", "summary": "auto"},
    }
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)

    def ask():
        more = {"store": False, "include": ["reasoning.encrypted_content"], "prompt_cache_key": "1", "stream": True}
        events = list(client.responses.create(**body, **more))
        assert events[-1].type == "response.completed"
        return [event.item for event in events if event.type == "response.output_item.done"]

    thinking, call = ask()
    assert (call.name, json.loads(call.arguments)) == ("Bash", ARGUMENTS)
    body["input"] += [
        thinking.model_dump(exclude={"id", "status"}),
        {"type": "function_call", "name": call.name, "arguments": call.arguments, "call_id": call.call_id},
        {"type": "function_call_output", "call_id": call.call_id, "output": RESULT},
    ]
    assert ask()[-1].content[0].text == "All done."
    expect_in_prompt(server, "/v1/responses", body, [*SEEN, "#permissions", THOUGHT, "ls -a", "#result"])
