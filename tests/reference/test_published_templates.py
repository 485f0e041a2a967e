"""Every chat template in llama.cpp's source renders as it does in Jinja2, and fails where it fails there."""

import itertools

from sample_chats import CHATS, THINKING, jinja2_rendering, with_text_arguments
from served import Server

# The server fits messages to a template. These lines come first, and hand the template the unfitted ones.
UNFITTED = (
    "{% set messages = given.messages %}{% set tools = given.get('tools') %}"
    "{% set add_generation_prompt = given.add_generation_prompt %}\n"
)

SPEECH = "a speech model's, which calls functions that only llama.cpp defines"
# Jinja2 renders no chat with a tool's result from these, so neither do we.
NO_TOOL_RESULT = {
    "Zyphra-ZONOS3-Mini-tts": SPEECH,
    "hexgrad-Kokoro-82M-tts": SPEECH,
    "n4ze3m-tiny-voca-tts": SPEECH,
    "MiniMaxAI-MiniMax-Music3-tts": "it takes only a song's tags and lyrics",
    "google-translategemma-4b-it": "it takes only a text with its two languages",
    "google-gemma-2-2b-it": "it has no role for results",
    "llama-cpp-deepseek-r1": "it gives tojson a generator",
}
# They append to a list, which Transformers' sandbox forbids and Jinja2's ordinary one allows.
CHANGE_LISTS = {"Kimi-K2-Instruct", "Kimi-K2-Thinking"}

TO_TRANSLATE = {"type": "text", "source_lang_code": "de", "target_lang_code": "en", "text": "Größe"}
PLAIN_TOOL = {"name": "now", "description": "The time", "parameters": {"properties": {}, "required": []}}
# For the templates that refuse all the usual chats.
ODD_CHATS = {
    "translation": {"messages": [{"role": "user", "content": [TO_TRANSLATE]}]},
    "song": {"messages": [{"role": "user", "content": "[Tags]\npop\n[Lyrics]\nla la"}]},
    "functions as text": CHATS["result"] | {"functions": "[]", "datetime": "today"},
    "a tool with no objects": CHATS["result"] | {"tools": [{"type": "function", "function": PLAIN_TOOL}]},
}


def cases():
    # The server derives `thinking` and the efforts of gpt-oss, Kimi K3 and Muse, so Jinja2 is given them too.
    efforts = {"reasoning_effort": "low", "thinking_effort": "low", "reasoning_strength": "low"}
    for (name, chat), switch in itertools.product((CHATS | ODD_CHATS).items(), THINKING):
        derived = {"thinking": switch["enable_thinking"], **efforts} if switch else {}
        yield f"{name} {switch}", chat | switch | derived | {"add_generation_prompt": True}
    for name, chat in CHATS.items():
        yield f"{name}, no opening", chat | {"add_generation_prompt": False}
        as_text = {"messages": with_text_arguments(chat["messages"]), "add_generation_prompt": True}
        yield f"{name}, text arguments", chat | as_text


def our_rendering(server, variables):
    body = {"messages": [{"role": "user", "content": ""}], "chat_template_kwargs": variables | {"given": variables}}
    return server.http.post("/apply-template", json=body).json().get("prompt")


def their_rendering(path, variables):
    try:
        return jinja2_rendering(path.read_text(encoding="utf-8"), variables, path.stem in CHANGE_LISTS)
    except Exception:  # a template fails with any of Python's errors
        return None


def test_every_template_renders_as_in_jinja2(llama_cpp_source, tiny_model, tmp_path):
    paths = sorted((llama_cpp_source / "models" / "templates").glob("*.jinja"))
    with_result = set()
    for path in paths:
        (tmp_path / "template").write_text(UNFITTED + path.read_text(encoding="utf-8"), encoding="utf-8")
        with Server(tiny_model, "--chat-template-file", tmp_path / "template") as server:
            for name, variables in cases():
                expected = their_rendering(path, variables)
                assert our_rendering(server, variables) == expected, f"{path.stem}: {name}"
                if expected is not None and any(each["role"] == "tool" for each in variables["messages"]):
                    with_result.add(path.stem)
    assert {path.stem for path in paths} - with_result == set(NO_TOOL_RESULT)
