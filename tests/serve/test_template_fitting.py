"""What a request says reaches the model in the form that the publisher's template takes."""

import contextlib
import functools
import json

import pytest

from real_templates import real_template
from scripted_model import cut, write_scripted_model
from served import Server

QUESTION = {"role": "user", "content": "Q"}
CALL = {"id": "a" * 9, "type": "function", "function": {"name": "f", "arguments": "{}"}}
RESULT = {"role": "tool", "tool_call_id": "a" * 9, "content": "R"}
QWEN, GEMMA, GPT_OSS = "trl/qwen3_8", "google-gemma-4-31B-it", "openai-gpt-oss-120b"
HERMES = "NousResearch-Hermes-3-Llama-3.1-8B-tool_use"
MINISTRAL = "mistralai-Ministral-3-14B-Reasoning-2512"


@pytest.fixture(scope="module")
def prompt(random_model, llama_cpp_source):
    """prompt(template, *messages, **fields). A template with a brace is its own text."""
    with contextlib.ExitStack() as servers:

        @functools.cache
        def server_for(name):
            is_given = "{" in name or name in ("gemma4", "gpt-oss")
            template = name if is_given else real_template(llama_cpp_source, name)
            return servers.enter_context(Server(random_model, "-c", 256, "--chat-template", template))

        def render(name, *messages, **fields):
            return server_for(name).post("/apply-template", messages=messages or [QUESTION], **fields)["prompt"]

        yield render


def tool(parameters):
    return [{"type": "function", "function": {"name": "f", "description": "F", "parameters": parameters}}]


# What the template is given for low, medium, high, xhigh and max, and how it shows that.
@pytest.mark.parametrize(
    ("name", "shown", "expected"),
    [
        (QWEN, "effort is set to {}.", "low - xhigh xhigh xhigh"),
        (GPT_OSS, "Reasoning: {}\n", "low medium high high high"),
        ("trl/glm5_3", "Effort: {}<", "Low High High Max Max"),  # it takes an unknown effort for max
        ("trl/mistral_medium_3_5", '"reasoning_effort": "{}"', "high high high high high"),
        ("muse-glimmer", "Reasoning strength: {}.", "low medium high xhigh xhigh"),
        ("Kimi-K3", "thinking_effort={}`", "low high high max max"),
        ("deepseek-ai-DeepSeek-V4", "Effort: {} maximum", "- - - Absolute Absolute"),
    ],
)
def test_an_effort_becomes_the_nearest_that_the_template_takes(prompt, name, shown, expected):
    for asked, told in zip(["low", "medium", "high", "xhigh", "max"], expected.split(), strict=True):
        text = prompt(name, reasoning_effort=asked, chat_template_kwargs={"enable_thinking": True})
        assert shown.split("{")[0] not in text if told == "-" else shown.format(told) in text, asked


def test_an_effort_that_is_on_no_scale_is_the_templates_to_refuse(llama_cpp_source, random_model):
    flags = ["--chat-template", real_template(llama_cpp_source, QWEN), "--chat-template-kwargs"]
    with Server(random_model, "-c", 256, *flags, '{"reasoning_effort": "high"}') as server:
        assert "set to xhigh" in server.post("/apply-template", messages=[QUESTION])["prompt"]
        odd = {"chat_template_kwargs": {"reasoning_effort": "heroic"}}
        assert "heroic" in server.post("/apply-template", 400, messages=[QUESTION], **odd)["error"]["message"]


def test_olmo_3_gets_tools_and_calls_in_its_own_form(prompt):
    calling = {"role": "assistant", "content": "", "tool_calls": [CALL]}
    shown = prompt("trl/olmo3_instruct", QUESTION, calling, RESULT, tools=tool({}))
    assert '<functions>[{"type": "function"' in shown
    assert "<function_calls>f()</function_calls><|im_end|>\n<|im_start|>environment\nR" in shown


def text(mark, **more):
    return {"type": "string", "description": mark, **more}


# Every word that starts with "zz", and every number that starts with 77, must be in the prompt.
SCHEMAS = {
    "reference": {
        "properties": {"zzhome": {"$ref": "#/$defs/Address", "description": "zzown"}},
        "$defs": {"Address": {"type": "object", "description": "zzwhere", "properties": {"zzcity": text("zza")}}},
    },
    "optional": {
        "properties": {"a": {"anyOf": [{"$ref": "#/definitions/Unit"}, {"type": "null"}], "default": "zzusual"}},
        "definitions": {"Unit": {"enum": ["zzc", "zzf"]}},
    },
    "recursive": {
        "properties": {"root": {"$ref": "#/$defs/Node"}},
        "$defs": {"Node": {"properties": {"zzname": text("zza"), "zzkids": {"items": {"$ref": "#/$defs/Node"}}}}},
    },
    "names": {
        "properties": {name: text(f"zz{name}") for name in "description type properties required nullable".split()}
    },
    "limits": {
        "properties": {
            "a": {"type": "integer", "minimum": 771, "enum": [772, 773], "default": 774},
            "b": text("zza", pattern="zzb", format="zzc", title="zzd", examples=["zze"]),
            "c": {"type": "array", "items": {"type": "string", "enum": ["zzf"], "description": "zzg"}, "maxItems": 775},
            "d": {"type": ["string", "null"], "enum": ["zzh"]},
            "e": {"type": "object", "additionalProperties": text("zzi")},
            "f": {"const": "zzj"},
            "g": {"type": "array", "prefixItems": [text("zzk")]},
        }
    },
    "nested": {
        "properties": {
            "a": {"type": "object", "properties": {"type": text("zza"), "b": {"type": "number", "maximum": 771}}},
            "b": {"type": "array", "items": {"type": "object", "properties": {"zz" + "b" * 50: text("zzc")}}},
            "c": {"oneOf": [text("zzd"), {"type": "object", "properties": {"zze": text("zzf")}}]},
            "d": {"allOf": [{"properties": {"zzg": text("zzh")}}, {"required": ["zzi"]}]},
        }
    },
    "root": {"description": "zza", "anyOf": [{"properties": {"zzb": text("zzc")}}, {"properties": {"zzd": {}}}]},
    "root reference": {"$ref": "#/$defs/A", "$defs": {"A": {"type": "object", "properties": {"zza": text("zzb")}}}},
}


@pytest.mark.parametrize("name", [GEMMA, "trl/gemma4_v10", "gemma4", GPT_OSS, "gpt-oss", "Qwen3-Coder", HERMES, QWEN])
def test_the_model_sees_all_of_a_schema(prompt, name):
    for title, schema in SCHEMAS.items():
        shown = prompt(name, tools=tool(schema))
        words = json.dumps(schema).translate(str.maketrans('"[]{},:', " " * 7)).split()
        assert [word for word in words if word.startswith(("zz", "77")) and word not in shown] == [], title
        # The template of Hermes fails on some of these, and they are then described as text.
        assert name == HERMES or "You can call these tools" not in shown, title


def test_a_schema_stays_in_the_templates_own_form_where_it_can(prompt):
    unit = {"anyOf": [{"$ref": "#/$defs/Unit"}, {"type": "null"}], "title": "Unit"}
    properties = {"unit": unit, "type": {"type": "integer", "description": "Kind.", "minimum": 1}}
    tools = tool({"properties": properties, "$defs": {"Unit": {"enum": ["c", "f"]}}, "additionalProperties": False})
    assert (
        "f{description:'F',parameters:{properties:{"
        "type:{description:'Kind. JSON Schema: {\"minimum\": 1}',type:'INTEGER'},"
        "unit:{enum:['c','f'],nullable:true,type:'STRING'}}"
    ) in prompt(GEMMA, tools=tools).replace('<|"|>', "'")
    assert 'unit?: "c" | "f",\n// Kind. JSON Schema: {"minimum": 1}\ntype?: number,' in prompt(GPT_OSS, tools=tools)
    assert json.dumps(properties) in prompt(QWEN, tools=tools)


def test_references_do_not_blow_a_schema_up(prompt):
    def pair(level):
        return {"properties": {side: {"$ref": f"#/$defs/{level + 1}"} for side in "abcd"}}

    schema = pair(0) | {"$defs": {str(level): pair(level) for level in range(1, 30)} | {"30": text("zzlast")}}
    shown = prompt(GEMMA, tools=tool(schema))
    assert "zzlast" in shown and len(shown) < 20 * len(json.dumps(schema))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("LFM2.5-8B-A1B", "assistant\n<think>Hmm.</think><|tool_call_start|>[f()]"),
        ("LFM2.5-Instruct", "assistant\n<think>Hmm.</think><|tool_call_start|>[f()]"),
        (MINISTRAL, "[/INST][THINK]Hmm.[/THINK][TOOL_CALLS]f[ARGS]{}"),
        ("trl/mistral_medium_3_5", "[/INST][THINK]Hmm.[/THINK][TOOL_CALLS]f[ARGS]{}"),
        (QWEN, "<think>\nHmm.\n</think>\n\n<tool_call>"),
    ],
)
def test_the_thinking_before_a_call_is_shown(prompt, name, expected):
    turn = {"role": "assistant", "content": None, "reasoning_content": "Hmm.", "tool_calls": [CALL]}
    assert expected in prompt(name, QUESTION, turn, RESULT, tools=tool({}))


def test_gemmas_turn_is_open_after_a_call_that_came_with_text(prompt):
    turn = [{"role": "assistant", "content": "Let me see.", "tool_calls": [CALL]}, RESULT]
    thinking = prompt("trl/gemma4_v10", QUESTION, *turn, tools=tool({}), chat_template_kwargs={"enable_thinking": True})
    assert thinking.endswith("Let me see.<turn|>\n<|turn>model\n<|channel>thought\n")
    first = prompt(GEMMA, QUESTION, *turn, tools=tool({}))
    assert first.endswith("Let me see.<turn|>\n<|turn>model\n")
    later = prompt(GEMMA, QUESTION, *turn, {"role": "assistant", "content": "A"}, QUESTION, tools=tool({}))
    assert later.startswith(first + "A<turn|>\n<|turn>user\n")


def test_a_failed_result_says_so(random_model):
    blocks = [{"type": "tool_use", "id": "1", "name": "f", "input": {}}]
    with Server(random_model, "-c", 256) as server:

        def count(content, **more):
            result = {"type": "tool_result", "tool_use_id": "1", "content": content, **more}
            messages = [QUESTION, {"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}]
            return server.post("/v1/messages/count_tokens", messages=messages)["input_tokens"]

        assert count("R", is_error=True) == count("[error] R") > count("R", is_error=False)


def test_an_earlier_answer_stays_in_the_final_channel(prompt, llama_cpp_source):
    # Unsloth's copy of the template has such a branch.
    last_branch = "{%- else %}\n            {#- CoT is dropped"
    branch = (
        '{%- elif "thinking" in message %}<|start|>assistant<|channel|>analysis<|message|>{{ message.content }}<|end|>'
    )
    template = real_template(llama_cpp_source, GPT_OSS)
    assert template.count(last_branch) == 1
    answer = {"role": "assistant", "content": "A", "reasoning_content": "Hmm."}
    shown = prompt(template.replace(last_branch, branch + last_branch), QUESTION, answer, QUESTION)
    assert "<|channel|>final<|message|>A<|end|>" in shown and "Hmm." not in shown


@pytest.mark.parametrize("name", [QWEN, GEMMA, GPT_OSS, MINISTRAL, "Kimi-K2-Instruct"])
def test_names_are_shown_once(prompt, name):
    names = {"system": "Rules", "user": "Ada", "assistant": "Bot"}
    messages = [{"role": role, "name": each, "content": "M"} for role, each in names.items()]
    shown = prompt(name, *messages, QUESTION | {"name": "Grace"}, QUESTION | {"name": "Edsger"})
    assert [shown.count(each) for each in [*names.values(), "Grace", "Edsger"]] == [1] * 5


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        (QWEN, "Q<|im_end|>\n<|im_start|>assistant\n<think>\nStep one:"),
        ("Qwen-Qwen3-0.6B", "Q<|im_end|>\n<|im_start|>assistant\n<think>\nStep one:"),
        (GEMMA, "<|turn>model\n<|channel>thought\nStep one:"),
        (GPT_OSS, "Q<|end|><|start|>assistant<|channel|>analysis<|message|>Step one:"),
    ],
)
def test_a_prompt_ends_within_thinking_that_was_begun(prompt, name, ending):
    for last in [{"content": "<think>\nStep one:"}, {"content": "", "reasoning_content": "Step one:"}]:
        assert prompt(name, QUESTION, {"role": "assistant", **last}).endswith(ending)


@pytest.fixture(scope="module")
def forgetful(llama_cpp_source, tmp_path_factory):
    call = "<tool_call>\n<function=f>\n<parameter=path>\na.txt\n<parameter=text>\napples\n</tool_call>"
    scripts = {"call": cut(f"Hmm.\n\n{call}"), "draft": cut(f"Hmm. {call}\n</think>\n\nNo.")}
    template = real_template(llama_cpp_source, "Qwen3.5-4B")
    with Server(
        write_scripted_model(tmp_path_factory.mktemp("m") / "m.gguf", scripts, template, "<think>\n")
    ) as server:
        yield server


def test_a_call_that_ends_unclosed_thinking_counts(forgetful):
    def ask(cue, **fields):
        reply = forgetful.chat(f"cue:{cue};", tools=tool({}), **fields)
        return reply["choices"][0]["message"], reply["usage"]["completion_tokens"]

    message, tokens = ask("call")
    assert message["reasoning_content"] == "Hmm."
    assert json.loads(message["tool_calls"][0]["function"]["arguments"]) == {"path": "a.txt", "text": "apples"}
    for message, _ in [ask("draft"), ask("call", max_tokens=tokens - 1)]:
        assert "tool_calls" not in message and "apples" in message["reasoning_content"]


def test_begun_thinking_goes_on_as_thinking(babbler):
    def ask(begun, **fields):
        messages = [QUESTION, {"role": "assistant", "content": begun}]
        reply = babbler.post("/v1/chat/completions", messages=messages, logit_bias=babbler.liking("a"), **fields)
        message = reply["choices"][0]["message"]
        return message.get("reasoning_content", ""), message["content"] or ""

    assert ask("<think>\nStep one:", max_tokens=3) == ("aaa", "")
    assert ask("<think>\nStep one:", thinking_budget_tokens=2, json_schema={"const": 7}) == ("aa", "7")
    assert ask("<think>\nDone.\n</think>\n\nSo", max_tokens=3) == ("", "aaa")
