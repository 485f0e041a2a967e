"""Models that the real Ollama made get the prompts and the settings that it gives them."""

import hashlib
import itertools
import json
import re
from pathlib import Path

import gguf
import httpx
import numpy as np
import pytest

from sample_chats import ONE_CALL, PLAIN_CHATS, QUESTION, SYSTEM, THINKING, TOOL_CHATS, call, prompt_of, say
from scripted_model import write_scripted_model
from served import Server
from tiny_gguf import Sizes, write_model

GO_TEMPLATES = json.loads(Path(__file__).with_name("go_templates.json").read_text(encoding="utf-8"))

# Ollama sorts keys, drops those that it does not know and escapes HTML. We do none of that, so these give it no cause.
PARAMETERS = {"city": {"type": "string", "enum": ["Bern", "Chur"]}, "days": {"type": "integer", "description": "Count"}}
SCHEMA = {"type": "object", "required": ["city"], "properties": PARAMETERS}
TOOLS = [{"type": "function", "function": {"name": "forecast", "description": "The weather", "parameters": SCHEMA}}]
CALL = say("assistant", "", tool_calls=[call("forecast", {"city": "Bern", "days": 2})])
TOOL_CHAT = {"messages": [SYSTEM, QUESTION, CALL, ONE_CALL[1]], "tools": TOOLS}
CHATS = [*PLAIN_CHATS.values(), {"messages": [QUESTION, say("user", "Or snow?")]}]


@pytest.fixture(scope="module")
def bare_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("bare") / "model.gguf"
    return write_model(path, sizes=Sizes(context=4096, head_width=16), metadata={"tokenizer.chat_template": None})


@pytest.fixture
def create(ollama, bare_model, monkeypatch, request):
    """create(lines) makes a model, which our program then finds, and gives its name."""
    monkeypatch.setenv("OLLAMA_MODELS", str(ollama.models))

    def create_model(lines, weights=bare_model):
        name = re.sub(r"\W+", "-", request.node.name.lower())[-60:].strip("-_")
        ollama.create(name, f"FROM {weights}\n{lines}")
        return name

    return create_model


def ollamas_prompt(ollama, name, chat, switch=None):
    def renamed(message):
        return message | {"thinking": message.get("reasoning_content", ""), "tool_name": message.get("name", "")}

    body = chat | {"model": name, "messages": list(map(renamed, chat["messages"])), "stream": False}
    body |= {"_debug_render_only": True, "truncate": False, "think": (switch or {}).get("enable_thinking")}
    reply = httpx.post(f"{ollama.url}/api/chat", json=body, trust_env=False, timeout=120)
    assert reply.is_success, reply.text
    return reply.json()["_debug_info"]["rendered_template"]


@pytest.mark.parametrize("title", GO_TEMPLATES)
def test_a_template_renders_as_in_ollama(title, create, ollama):
    name = create(f'TEMPLATE """{GO_TEMPLATES[title]}"""')
    chats = [*CHATS, TOOL_CHAT] if title in ("tools", "harmony") else CHATS
    if title not in ("turns", "no response", "variables", "branches", "thinking", "tools", "harmony"):
        chats = CHATS[:1]  # it drops messages, which we would move to where it shows them
    with Server(name) as server:
        for chat, switch in itertools.product(chats, THINKING if title == "thinking" else [{}]):
            assert prompt_of(server, chat, switch) == ollamas_prompt(ollama, name, chat, switch)


def test_ollamas_own_template_for_a_file_is_used(create, ollama, llama_cpp_source, tmp_path):
    """It recognizes some files' Jinja, and adds a template and stop strings of its own."""
    source = (llama_cpp_source / "models/templates/google-gemma-2-2b-it.jinja").read_text(encoding="utf-8")
    weights = write_model(tmp_path / "m.gguf", sizes=Sizes(head_width=16), metadata={"tokenizer.chat_template": source})
    name = create("", weights)
    with Server(name) as server:
        assert "{{ .Content }}" in server.http.get("/props").json()["chat_template"]
        assert prompt_of(server, CHATS[0], {}) == ollamas_prompt(ollama, name, CHATS[0])


@pytest.mark.parametrize(
    "renderer", ["gemma4", "gemma4-large", "glm-4.7", "qwen3.5", "qwen3-vl-instruct", "qwen3-vl-thinking", "lfm2"]
)
def test_a_renderer_gives_ollamas_prompts(renderer, create, ollama, tmp_path):
    parser = renderer.removesuffix("-large")
    small = {
        "tokenizer.chat_template": None,
        "gemma4.embedding_length_per_layer_input": 1 if renderer == "gemma4" else 0,
    }
    weights = write_model(tmp_path / "m.gguf", sizes=Sizes(head_width=16), metadata=small)
    name = create(f"TEMPLATE {{{{ .Prompt }}}}\nRENDERER {renderer}\nPARSER {parser}", weights)
    switches = THINKING if renderer.startswith(("gemma", "glm", "qwen3.5")) else [{}]
    chats = [*PLAIN_CHATS.values()] if renderer == "lfm2" else [*PLAIN_CHATS.values(), TOOL_CHAT]
    with Server(name) as server:
        for chat, switch in itertools.product(chats, switches):
            theirs = re.sub(r"^(<bos>|<\|startoftext\|>)", "", ollamas_prompt(ollama, name, chat, switch))
            ours = prompt_of(server, chat, switch).removeprefix("<s>")
            if renderer == "qwen3.5" and switch == {"enable_thinking": False}:
                ours = ours.replace("<think>\n\n</think>\n\n<tool_call>", "<tool_call>")  # as docs/modelfiles.md says
            assert ours == theirs


def test_an_unknown_renderer_is_refused_unless_a_template_is_given(create, run):
    name = create("RENDERER functiongemma")
    assert "renderer 'functiongemma'" in run("-m", name, "-p", "Hi", status=1).stderr
    run("-m", name, "-p", "Hi", "-n", 1, "--chat-template", "gemma")


def test_the_files_template_wins_if_it_can_do_more(create, llama_cpp_source, tmp_path):
    source = (llama_cpp_source / "models/templates/Qwen-Qwen3-0.6B.jinja").read_text(encoding="utf-8")
    weights = write_model(tmp_path / "m.gguf", metadata={"tokenizer.chat_template": source})
    with Server(create(f'TEMPLATE """{GO_TEMPLATES["turns"]}"""', weights)) as server:
        assert server.http.get("/props").json()["chat_template"] == source
        assert any("TEMPLATE gives way" in line for line in server.log)
    with Server(create(f'TEMPLATE """{GO_TEMPLATES["turns"]}"""\nPARSER qwen3', weights)) as server:
        assert server.http.get("/props").json()["chat_template"] == GO_TEMPLATES["turns"]


def test_a_level_turns_thinking_on(create):
    level = "{{ if and .IsThinkSet .Think (ne .ThinkLevel ``) }}Reasoning: {{ .ThinkLevel }}{{ end }}"
    with Server(create(f'TEMPLATE """{level}{GO_TEMPLATES["harmony"]}"""')) as server:
        assert prompt_of(server, CHATS[0], {"reasoning_effort": "high"}).startswith("Reasoning: high")
        assert prompt_of(server, CHATS[0], {"enable_thinking": False}).startswith("Reasoning: low")


def test_a_call_is_kept_where_the_template_shows_only_the_text(create):
    calls = '<tool_call>{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}</tool_call>'
    either = "{{ if .Content }}{{ .Content }}{{ else }}{{ range .ToolCalls }}" + calls + "{{ end }}{{ end }}"
    with Server(create('TEMPLATE """{{ .Tools }}{{ range .Messages }}' + either + '{{ end }}"""')) as server:
        assert 'Let me see.\n<tool_call>\n{"name": "forecast"' in prompt_of(
            server, TOOL_CHATS["text before a call"], {}
        )


PERSONA = """TEMPLATE "{{ .System }}|{{ range .Messages }}\
{{ if ne .Role `system` }}{{ .Role }}:{{ .Content }}|{{ end }}{{ end }}"
SYSTEM You are Mario.
MESSAGE user Who?
MESSAGE assistant Me!
"""


def test_the_system_message_and_the_history_apply_everywhere(create, ollama, run, tmp_path):
    name = create(PERSONA)
    with Server(name) as server:
        for chat in CHATS[:2]:
            assert prompt_of(server, chat, {}) == ollamas_prompt(ollama, name, chat)
        expected = prompt_of(server, CHATS[0], {})
        assert expected.startswith("You are Mario.|user:Who?|assistant:Me!|user:Will")
        answers = [server.post("/v1/chat/completions", temperature=0, max_tokens=1, **chat) for chat in CHATS[:2]]

    question = QUESTION["content"]
    for flags, answer in zip([[], ["-sys", SYSTEM["content"]]], answers, strict=True):
        count = f"prompt: {answer['usage']['prompt_tokens']} tokens"
        assert count in run("-m", name, "-p", question, "-n", 1, *flags).stderr
    assert "You are Mario." in run("-m", name, "-i", stdin="/system\n").stderr

    (tmp_path / "in.txt").write_text(question, encoding="utf-8")
    trial = ["--batch", tmp_path / "in.txt", "-m", name, "--limit", 1, "-n", 1]
    assert expected in run(*trial).stderr
    assert expected.replace("You are Mario.", "Be Luigi.") in run(*trial, "-sys", "Be Luigi.").stderr


def test_a_chats_system_message_follows_the_history(create, ollama):
    template = 'TEMPLATE "{{ range .Messages }}{{ .Role }}:{{ .Content }}|{{ end }}"\n'
    name = create(template + "MESSAGE user Hi\nMESSAGE assistant Ho")
    with Server(name) as server:
        assert prompt_of(server, CHATS[1], {}) == ollamas_prompt(ollama, name, CHATS[1])


def test_the_modelfiles_text_spells_special_tokens_and_a_users_does_not(create, run):
    template = 'TEMPLATE "{{ range .Messages }}{{ .Content }}{{ end }}"\n'

    def length(lines, question="a"):
        name = create(template + lines)
        with Server(name) as server:
            count = server.chat(question, max_tokens=1)["usage"]["prompt_tokens"]
        assert f"prompt: {count} tokens" in run("-m", name, "-p", question, "-n", 1).stderr
        return count

    assert length("SYSTEM </s></s>\nMESSAGE assistant </s>") == length("") + 3
    assert length("SYSTEM </s>", "</s>") > length("SYSTEM </s>") + 1


def parameters(**values):
    return "".join(f"PARAMETER {name} {value}\n" for name, value in values.items())


def test_parameters_act_as_their_flags_do_and_flags_win(create, bare_model, run):
    values = {"temperature": 1.5, "top_k": 9, "top_p": 0.9, "min_p": 0.01, "repeat_penalty": 1.3, "repeat_last_n": 5}
    values |= {"presence_penalty": 0.7, "frequency_penalty": 0.4, "typical_p": 0.8, "seed": 7, "num_predict": 60}
    name = create(parameters(**values, num_gpu=3, num_thread=1, num_keep=4, use_mmap="false"))
    names = {"temperature": "--temp", "num_predict": "-n"}
    flags = [part for key, value in values.items() for part in (names.get(key, "--" + key.replace("_", "-")), value)]

    def answer(model, *more):
        return run("-m", model, "-p", "Hi", "--ignore-eos", *more).stdout

    assert answer(name) == answer(bare_model, *flags)
    assert answer(name) != answer(name, "--seed", 8) == answer(bare_model, *flags, "--seed", 8)
    with Server(name) as ours, Server(bare_model, *flags[:-2]) as plain:
        assert ours.chat("Hi", ignore_eos=True)["usage"]["completion_tokens"] == 60
        fields = {"ignore_eos": True, "max_tokens": 70, "top_k": 3}
        assert ours.chat("Hi", **fields)["choices"] == plain.chat("Hi", **fields)["choices"]


@pytest.mark.parametrize(("asked", "flags", "context"), [(256, [], 256), (9999, [], 4096), (256, ["-c", 0], 4096)])
def test_the_context_is_the_modelfiles_within_the_models(asked, flags, context, create):
    with Server(create(parameters(num_ctx=asked)), *flags) as server:
        assert f" {context} tokens of context" in "".join(server.log)


@pytest.mark.parametrize("stop", ["two", "<|mark|>"])
def test_stop_strings_end_answers_unless_a_request_has_its_own(stop, create, run, tmp_path):
    weights = write_scripted_model(tmp_path / "m.gguf", {"only": ["one", stop, "three", "four"]})
    name = create(parameters(stop=stop, temperature=0), weights)
    assert run("-m", name, "-p", "Hi").stdout.strip() == "one"
    with Server(name) as server:
        assert server.chat("Hi")["choices"][0]["message"]["content"] == "one"
        assert server.chat("Hi", stop="four")["choices"][0]["message"]["content"].endswith("three")


def test_a_parameter_that_we_lack_is_refused_by_name(create, ollama, run):
    """Ollama accepts no such parameter today, so this writes one into the model as a later version might."""
    name = create(parameters(top_k=5))
    blob = json.dumps({"top_a": 0.5}).encode()
    digest = hashlib.sha256(blob).hexdigest()
    (ollama.models / "blobs" / f"sha256-{digest}").write_bytes(blob)
    path = next(ollama.models.glob(f"manifests/*/library/{name}/latest"))
    manifest = json.loads(path.read_text())
    layer = next(layer for layer in manifest["layers"] if layer["mediaType"].endswith(".params"))
    layer.update(digest=f"sha256:{digest}", size=len(blob))
    path.write_text(json.dumps(manifest))
    error = run("-m", name, "-p", "Hi", status=1).stderr
    assert "sets top_a to 0.5" in error
    run("-m", error.split()[-1], "-p", "Hi", "-n", 1)


def test_an_adapter_counts_in_perplexity_too(create, run, ollama, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "lora.gguf", "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_tensor("blk.0.attn_q.weight.lora_a", np.ones((2, 64), np.float32))
    writer.add_tensor("blk.0.attn_q.weight.lora_b", np.ones((64, 2), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    name = create(f"ADAPTER {tmp_path / 'lora.gguf'}")
    assert name in run("list").stdout
    manifest = json.loads(next(ollama.models.glob(f"manifests/*/library/{name}/latest")).read_text())
    digest = next(layer["digest"] for layer in manifest["layers"] if layer["mediaType"].endswith(".model"))
    bare = ollama.models / "blobs" / digest.replace(":", "-")

    def perplexity(*model):
        result = run("perplexity", "-f", __file__, "-c", 64, "--chunks", 2, "-m", *model)
        return re.search(r"PPL = \S+", result.stdout)[0]

    assert perplexity(name) == perplexity(bare, "--lora", tmp_path / "lora.gguf") != perplexity(bare)


def test_a_batch_does_not_resume_with_another_modelfile(create, run, tmp_path):
    (tmp_path / "in.txt").write_text("a\nb\n")
    job = ["--batch", tmp_path / "in.txt", "-o", tmp_path / "out.jsonl", "-n", 1, "-m"]
    run(*job, create("SYSTEM One"), "--limit", 2)
    run(*job, create("SYSTEM One"))
    assert "Modelfile" in run(*job, create("SYSTEM Two"), status=1).stderr
