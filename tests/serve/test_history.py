"""What a request's history and tools hold reaches the model, and calls come back as their tools' own items."""

import json

import openai
import pytest

from scripted_model import cut, write_scripted_model
from served import Server

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
PATCH = {"type": "update_file", "path": "a.txt", "diff": "@@\n-a\n+b"}
CALLS = {
    "shell": ("shell", {"commands": ["ls", "pwd"]}),
    "local": ("local_shell", {"command": ["ls"]}),
    "patch": ("apply_patch", PATCH),
    "search": ("tool_search", {"query": "a"}),
    "odd": ("shell", {"commands": ["rm a"], "cwd": "b"}),
    "custom": ("sql", {"input": 'select "a"'}),
}
TOOLS = [{"type": "shell"}, {"type": "local_shell"}, {"type": "apply_patch"}]
TOOLS += [{"type": "tool_search", "execution": "client"}]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    scripts = {"plain": ["Done."]}
    for cue, (name, arguments) in CALLS.items():
        scripts[cue] = cut(f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>", 8)
    with Server(write_scripted_model(tmp_path_factory.mktemp("model") / "model.gguf", scripts)) as running:
        yield running


@pytest.fixture(scope="module")
def inspector(scripted_model):
    """Its template shows reasoning, and adds text if the last message is in the first, which lists the tools."""
    template = "{% if messages[-1].content in messages[0].content %}{{ '!' * 100 }}{% endif %}"
    template += "{% for m in messages %}{{ m.role }}: ({{ m.reasoning_content }}) {{ m.content }}\n{% endfor %}"
    with Server(scripted_model, "--chat-template", template) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def user(content, **more):
    return {"role": "user", "content": content, **more}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def tool_round(name, arguments, result, **more):
    call = {"id": "1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [assistant("", tool_calls=[call]), {"role": "tool", "tool_call_id": "1", "content": result, **more}]


def prompt_of(server, *messages, **fields):
    return server.post("/apply-template", messages=messages, **fields)["prompt"]


def assert_prompt_is(server, path, body, messages, **fields):
    """These routes do not show their prompts, but only an equal one is as long as a chat's and cached by it."""
    length = server.post("/v1/chat/completions", messages=messages, **fields)["usage"]["prompt_tokens"]
    usage = server.post(path, **body)["usage"]
    if path == "/v1/messages":
        assert (usage["input_tokens"], usage["cache_read_input_tokens"]) == (1, length - 1)
    else:
        assert (usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]) == (length, length - 1)


@pytest.mark.parametrize(
    ("items", "messages"),
    [
        (
            [
                {
                    "type": "agent_message",
                    "author": "/root",
                    "recipient": "/root/a",
                    "content": [
                        {"type": "input_text", "text": "Task:"},
                        {"type": "encrypted_content", "encrypted_content": "Count."},
                    ],
                }
            ],
            [user("Message from the agent /root to /root/a:\nTask:\nCount.")],
        ),
        (
            [
                {"type": "shell_call", "call_id": "1", "action": {"commands": ["ls"], "timeout_ms": None}},
                {
                    "type": "shell_call_output",
                    "call_id": "1",
                    "output": [
                        {"stdout": "a", "stderr": "b", "outcome": {"type": "exit", "exit_code": 2}},
                        {"stdout": "", "stderr": "", "outcome": {"type": "timeout"}},
                    ],
                },
            ],
            tool_round("shell", {"commands": ["ls"]}, "a\nStandard error: b\nExit code: 2\nThe command timed out."),
        ),
        (
            [
                {"type": "local_shell_call", "call_id": "1", "action": {"type": "exec", "command": ["ls"], "env": {}}},
                {"type": "local_shell_call_output", "id": "1", "output": "a"},
            ],
            tool_round("local_shell", {"command": ["ls"]}, "a"),
        ),
        (
            [
                {"type": "apply_patch_call", "call_id": "1", "operation": PATCH},
                {"type": "apply_patch_call_output", "call_id": "1", "status": "failed", "output": "No such file"},
            ],
            tool_round("apply_patch", PATCH, "No such file", is_error=True),
        ),
        (
            [{"type": "file_search_call", "id": "1", "queries": ["a"], "results": [{"text": "b"}]}],
            tool_round("file_search", {"queries": ["a"]}, '[{"text":"b"}]'),
        ),
    ],
)
def test_responses_items_reach_the_model(server, items, messages):
    assert_prompt_is(server, "/v1/responses", {"input": [user("Go"), *items]}, [user("Go"), *messages])


def test_tools_that_a_history_adds_are_offered(server):
    old, new = ({"name": "f", "description": text} for text in ("Old", "New"))
    body = {
        "tools": [{"type": "function", **old}],
        "input": [{"type": "additional_tools", "tools": [{"type": "function", **new}]}, user("Go")],
    }
    assert_prompt_is(server, "/v1/responses", body, [user("Go")], tools=[{"function": new}])
    changes = [
        {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": new}},
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "g"}},
    ]
    body = {"tools": [old, {"name": "g"}], "messages": [user("Go"), {"role": "system", "content": changes}]}
    assert_prompt_is(server, "/v1/messages", body, [user("Go")], tools=[{"function": new}])


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize(
    ("given", "messages"),
    [
        (
            [user([{"type": "search_result", "title": "A", "source": "b.txt", "content": [text("C")]}])],
            [user("Title: A\nSource: b.txt\nC")],
        ),
        (
            [user([{"type": "document", "title": "A", "context": "B", "source": {"type": "text", "data": "C"}}])],
            [user("Title: A\nContext: B\nC")],
        ),
        ([user([{"type": "document", "source": {"type": "content", "content": [text("A")]}}])], [user("A")]),
        (
            [
                user("Go"),
                assistant([{"type": "tool_use", "id": "1", "name": "f", "input": {}}]),
                user([{"type": "tool_result", "tool_use_id": "1", "content": "No", "is_error": True}]),
            ],
            [user("Go"), *tool_round("f", {}, "No", is_error=True)],
        ),
        (
            [
                user("Go"),
                assistant(
                    [
                        {"type": "server_tool_use", "id": "1", "name": "web_search", "input": {"query": "a"}},
                        {
                            "type": "web_search_tool_result",
                            "tool_use_id": "1",
                            "content": [{"title": "B", "encrypted_content": "x"}],
                        },
                    ]
                ),
            ],
            [user("Go"), *tool_round("web_search", {"query": "a"}, '[{"title":"B"}]')],
        ),
        (
            [user("A"), {"role": "system", "content": "B", "clear_at": "next_user_message"}, assistant("C"), user("D")],
            [user("A"), assistant("C"), user("D")],
        ),
    ],
)
def test_anthropics_blocks_reach_the_model(server, given, messages):
    assert_prompt_is(server, "/v1/messages", {"messages": given}, messages)


def test_errors_and_names_are_shown(server):
    failed, passed = (prompt_of(server, user("Go"), *tool_round("f", {}, "No", is_error=it)) for it in (True, False))
    assert failed != passed
    assert "Ingrid" in prompt_of(server, user("Go", name="Ingrid"))


def test_other_forms_of_an_earlier_answer(server):
    def between(*messages):
        return prompt_of(server, user("A"), *messages, user("B"))

    assert between(assistant(None, refusal="No")) == between(assistant("No"))
    older = [assistant("", function_call={"name": "f", "arguments": "{}"})]
    assert between(*older, {"role": "function", "name": "f", "content": "C"}) == between(*tool_round("f", {}, "C"))


@pytest.mark.parametrize("thinking", ["Hm", [text("Hm")]])
def test_a_thinking_part_is_its_turns_reasoning(inspector, thinking):
    earlier = assistant([{"type": "thinking", "thinking": thinking}, text("B")])
    assert "assistant: (Hm) B\n" in prompt_of(inspector, user("A"), earlier, user("C"))


@pytest.mark.parametrize(
    ("messages", "param"),
    [
        ([user([IMAGE]), user("What is it?")], "messages[0].content[0]"),
        ([user([IMAGE]), {"role": "system", "content": "A"}, user("B")], "messages[0].content[0]"),
        ([user([IMAGE]), assistant("It is a")], "messages[0].content[0]"),
        ([{"role": "system", "content": [IMAGE]}, user("A"), assistant("B"), user("C")], "messages[0].content[0]"),
        ([user("A", images=["AAAA"])], "messages[0].images"),
        ([user([{"type": "encrypted_content", "encrypted_content": "gAAAAABo"}])], "messages[0].content[0]"),
    ],
)
def test_what_the_model_cannot_see_is_refused_until_it_has_had_an_answer(server, messages, param):
    assert server.post("/v1/chat/completions", 400, messages=messages)["error"]["param"] == param


@pytest.mark.parametrize(
    ("tool", "word"),
    [
        ({"type": "bash_20250124", "name": "bash"}, "restart"),
        ({"type": "text_editor_20250124", "name": "str_replace_editor"}, "undo_edit"),
        ({"type": "text_editor_20250728", "name": "str_replace_based_edit_tool"}, "insert_text"),
        ({"type": "memory_20250818", "name": "memory"}, "new_path"),
        ({"type": "computer_20250124", "name": "computer", "display_width_px": 640, "display_height_px": 480}, "640"),
        ({"name": "f", "input_examples": [{"city": "Oslo"}]}, "Oslo"),
    ],
)
def test_the_tools_that_anthropics_clients_run_reach_the_model(inspector, tool, word):
    def count(text):
        return inspector.post("/v1/messages/count_tokens", messages=[user(text)], tools=[tool])["input_tokens"]

    assert count(word) > count("absent") + 50


@pytest.mark.parametrize(
    ("cue", "wanted"),
    [
        (
            "shell",
            {
                "type": "shell_call",
                "action": {"commands": ["ls", "pwd"], "timeout_ms": None, "max_output_length": None},
            },
        ),
        (
            "local",
            {
                "type": "local_shell_call",
                "action": {"type": "exec", "command": ["ls"], "env": {}, "working_directory": None, "timeout_ms": None},
            },
        ),
        ("patch", {"type": "apply_patch_call", "operation": PATCH}),
        ("search", {"type": "tool_search_call", "execution": "client", "arguments": {"query": "a"}}),
        ("odd", {"type": "function_call", "name": "shell"}),
    ],
)
def test_calls_of_built_in_tools_come_back_as_their_own_items(server, client, validate, cue, wanted):
    request = {"model": "m", "input": f"cue:{cue};", "tools": TOOLS}
    with client.responses.stream(**request) as stream:
        streamed = stream.get_final_response()
    whole = server.post("/v1/responses", **request)
    for (item,) in [whole["output"], streamed.to_dict()["output"]]:
        assert {key: item[key] for key in wanted} == wanted
    validate(whole, "Response")
    for event in server.stream("/v1/responses", **request):
        if "item" in event:
            validate(
                event, "ResponseOutputItemDoneEvent" if "done" in event["type"] else "ResponseOutputItemAddedEvent"
            )
    result = {"type": "function_call_output", "call_id": whole["output"][0]["call_id"], "output": "A"}
    body = {"input": [user("Go"), *whole["output"], result]}
    assert_prompt_is(server, "/v1/responses", body, [user("Go"), *tool_round(*CALLS[cue], "A")])


def test_a_command_that_is_cut_short_is_not_one_to_run(server):
    (item,) = server.post("/v1/responses", input="cue:shell;", tools=TOOLS, max_output_tokens=8)["output"]
    assert (item["type"], item["status"]) == ("function_call", "incomplete")


def test_tool_choice_among_built_in_and_hosted_tools(server):
    def types(choice):
        reply = server.post("/v1/responses", input="cue:shell;", tools=[*TOOLS, hosted], tool_choice=choice)
        return [item["type"] for item in reply["output"]]

    hosted = {"type": "web_search"}
    assert types({"type": "shell"}) == ["shell_call"]
    assert "shell_call" not in types({"type": "allowed_tools", "mode": "auto", "tools": [hosted]})


def test_a_custom_tool_in_a_chat(server, client, validate):
    request = {
        "model": "m",
        "messages": [user("cue:custom;")],
        "tools": [{"type": "custom", "custom": {"name": "sql"}}],
    }
    validate(server.post("/v1/chat/completions", **request), "CreateChatCompletionResponse")
    with client.chat.completions.stream(**request) as stream:
        stream.until_done()
        streamed = stream.current_completion_snapshot
    forced = client.chat.completions.create(**request, tool_choice={"type": "custom", "custom": {"name": "sql"}})
    for reply in [streamed, forced]:
        (call,) = reply.choices[0].message.to_dict()["tool_calls"]
        assert (call["type"], call["custom"]) == ("custom", {"name": "sql", "input": 'select "a"'})
    history = [user("Go"), assistant("", tool_calls=[call | {"id": "1"}]), tool_round("sql", {}, "A")[1]]
    assert prompt_of(server, *history) == prompt_of(server, user("Go"), *tool_round(*CALLS["custom"], "A"))


def test_a_custom_tools_regular_expression_is_enforced(server):
    tool = {"type": "custom", "name": "sql", "format": {"type": "grammar", "syntax": "regex", "definition": "a|b"}}
    (item,) = server.post("/v1/responses", input="cue:custom;", tools=[tool], parallel_tool_calls=False)["output"]
    assert item["input"] in ("a", "b")


ASK = {"role": "user", "content": "Hi"}
CHAT_CALL = {"role": "assistant", "content": "a", "tool_calls": [{"id": "1", "function": {"name": "f"}}]}
OBJECT = {"type": "object", "properties": {"a": {}}}


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        ("/v1/chat/completions", {"messages": [{"role": "user", "contents": "Hi"}]}, "messages[0].contents"),
        ("/v1/chat/completions", {"messages": [ASK, {"role": "tool", "output": "a"}]}, "messages[1].output"),
        ("/v1/chat/completions", {"messages": [ASK], "format": "json"}, "format"),
        (
            "/v1/chat/completions",
            {"messages": [ASK], "tools": [{"function": {"name": "f", "inputSchema": OBJECT}}]},
            "tools[0].function.inputSchema",
        ),
        ("/v1/responses", {"input": [{"role": "user", "text": "Hi"}]}, "input[0].text"),
        ("/v1/responses", {"input": [ASK, CHAT_CALL]}, "input[1].tool_calls"),
        ("/v1/messages", {"messages": [{"role": "user", "parts": ["Hi"]}]}, "messages[0].parts"),
        ("/v1/messages", {"messages": [ASK, CHAT_CALL]}, "messages[1].tool_calls"),
        ("/v1/messages", {"messages": [ASK], "tools": [{"name": "f", "parameters": OBJECT}]}, "tools[0].parameters"),
    ],
)
def test_what_is_under_another_apis_key_is_refused(server, path, body, param):
    assert server.post(path, 400, **body)["error"]["param"] == param
