"""Every field and type that an API lists is honoured, harmless, or refused by name."""

import json
import re

import pytest

from api_lists import SchemaType, client_type, names_at, readme_options, words_at
from served import ROOT, Server
from tiny_gguf import Sizes, vocabulary, write_model

HI = [{"role": "user", "content": "Hi"}]
CHAT, COMPLETIONS, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"
MESSAGES, COUNT, EMBEDDINGS, LLAMA = "/v1/messages", "/v1/messages/count_tokens", "/v1/embeddings", "/completion"
BODIES = {
    CHAT: {"messages": HI},
    COMPLETIONS: {"prompt": "<cue:plain>"},
    RESPONSES: {"input": "Hi"},
    MESSAGES: {"messages": HI},
    COUNT: {"messages": HI},
    LLAMA: {"prompt": "<cue:plain>"},
    "/apply-template": {"messages": HI},
    "/tokenize": {"content": "Hi"},
    "/detokenize": {"tokens": [5]},
}
GENERATING = [CHAT, COMPLETIONS, RESPONSES, MESSAGES, LLAMA]
CLIENT_TYPES = [
    (CHAT, "openai.types.chat.completion_create_params.CompletionCreateParamsStreaming"),
    (COMPLETIONS, "openai.types.completion_create_params.CompletionCreateParamsStreaming"),
    (RESPONSES, "openai.types.responses.response_create_params.ResponseCreateParamsStreaming"),
    (RESPONSES, "openai.types.beta.response_create_params.ResponseCreateParamsStreaming"),
    (EMBEDDINGS, "openai.types.embedding_create_params.EmbeddingCreateParams"),
    (MESSAGES, "anthropic.types.message_create_params.MessageCreateParamsStreaming"),
    (MESSAGES, "anthropic.types.beta.message_create_params.MessageCreateParamsStreaming"),
    (COUNT, "anthropic.types.message_count_tokens_params.MessageCountTokensParams"),
    (COUNT, "anthropic.types.beta.message_count_tokens_params.MessageCountTokensParams"),
]
SCHEMAS = [
    (CHAT, "CreateChatCompletionRequest"),
    (COMPLETIONS, "CreateCompletionRequest"),
    (RESPONSES, "CreateResponse"),
    (RESPONSES, "BetaCreateResponse"),
    (EMBEDDINGS, "CreateEmbeddingRequest"),
]
JUNK = [[["junk"]]]  # fits no field


def user(content):
    return [{"role": "user", "content": content}]


# Where an API has a list of types, and a request that has an object there.
TYPE_PLACES = {
    CHAT: {
        "messages.content.type": lambda it: {"messages": user([it])},
        "messages.tool_calls.type": lambda it: {"messages": [{"role": "assistant", "tool_calls": [it]}]},
        "tools.type": lambda it: {"tools": [it]},
    },
    RESPONSES: {
        "input.type": lambda it: {"input": [it]},
        "input.content.type": lambda it: {"input": user([it])},
        "input.output.type": lambda it: {"input": [{"type": "function_call_output", "output": [it]}]},
        "tools.type": lambda it: {"tools": [it]},
    },
    MESSAGES: {
        "messages.content.type": lambda it: {"messages": user([it])},
        "tools.type": lambda it: {"tools": [it]},
    },
}


@pytest.fixture(scope="module")
def fates():
    """The fates that the two tables give each name."""
    source = (ROOT / "runtime/protocol/field_fates.h").read_text()
    options = (ROOT / "runtime/session/options/table.h").read_text()
    found = {name: {"Honoured"} for name in " ".join(re.findall(r'request_fields = "([^"]*)"', options)).split()}
    assert "temperature" in found
    for fate, strings in re.findall(r'FieldFate::(\w+),((?:\s*"[^"]*")+)', source):
        for name in strings.replace('"', "").split():
            found.setdefault(name, set()).add(fate)
    return found


def nested(name, value):
    for key in reversed(name.split(".")):
        value = {key: value}
    return value


def error_of(server, path, fields):
    return server.http.post(path, json=BODIES[path] | fields).json().get("error") or {"message": "", "param": None}


def check_names(server, fates, path, names):
    assert names
    assert not names - set(fates)
    for name in names if path in BODIES else []:
        assert "another route" not in error_of(server, path, nested(name, JUNK))["message"]


def check_request_type(server, fates, path, request):
    names = names_at(request)
    for parent in {name.partition(".")[0] for name in fates if "." in name}:
        names |= {f"{parent}.{name}" for name in names_at(request, parent)}
    check_names(server, fates, path, names)
    for place, request_with in TYPE_PLACES.get(path, {}).items():
        types = words_at(request, place)
        assert len(types) > 1
        unknown = {
            name
            for name in [*types, "novel"]
            if "unknown type" in error_of(server, path, request_with({"type": name}))["message"]
        }
        assert unknown == {"novel"}
    for role in words_at(request, "messages.role"):
        assert error_of(server, path, {"messages": [{"role": role, "content": "a"}, *HI]})["message"] == ""


@pytest.mark.parametrize(("path", "name"), CLIENT_TYPES)
def test_all_that_the_official_clients_send_has_a_fate(scripted, fates, path, name):
    check_request_type(scripted, fates, path, client_type(name))


@pytest.mark.parametrize(("path", "name"), SCHEMAS)
def test_all_in_openais_schema_has_a_fate(scripted, fates, shared_data, path, name):
    components = json.loads((shared_data / "openai" / "openapi.json").read_text())["components"]["schemas"]
    check_request_type(scripted, fates, path, SchemaType(components[name], components))


@pytest.mark.parametrize("path", [LLAMA, CHAT, RESPONSES, MESSAGES, "/tokenize", "/detokenize", "/apply-template"])
def test_all_in_llama_servers_readme_has_a_fate(scripted, fates, llama_cpp_source, path):
    readme = (llama_cpp_source / "tools/server/README.md").read_text()
    check_names(scripted, fates, path, readme_options(readme, path))


def test_all_that_llama_servers_parser_reads_has_a_fate(scripted, fates, llama_cpp_source):
    source = (llama_cpp_source / "tools/server/server-schema.cpp").read_text().split("make_tts_schema")[0]
    source = re.sub(r"#if 0.*?#endif|^\s*//[^\n]*", "", source, flags=re.DOTALL | re.MULTILINE)
    names = set(re.findall(r'(?:add\(\(new field_\w+|add_alias)\("(\w+)"', source))
    assert len(names) > 50
    check_names(scripted, fates, LLAMA, names - {"echo", "continue_final_message"})  # which only its chats use
    assert {"echo", "continue_final_message"} <= set(fates)


def test_a_field_that_is_not_harmless_is_read(fates, tmp_path):
    """Some route must notice that its value is junk."""
    tokens, types = vocabulary(Sizes().vocabulary - 5)
    keys = {"tokenizer.ggml.tokens": [*tokens, "<PRE>", "<SUF>", "<MID>", "yes", "no"]}
    keys |= {"tokenizer.ggml.token_type": [*types, *[1] * 5]}
    for name, pooling in [("chat", None), ("embed", 1), ("rank", 4)]:
        write_model(tmp_path / f"{name}.gguf", metadata=keys | {"llama.pooling_type": pooling})
    bodies = BODIES | {
        "/infill": {"input_prefix": "a", "input_suffix": "b"},
        "/api/generate": {"prompt": "a", "stream": False},
        "/api/chat": {"messages": HI, "stream": False},
        EMBEDDINGS: {"model": "embed", "input": "a"},
    }
    requests = [
        *bodies.items(),
        *(("/rerank", {"model": "rank", "query": "a", each: ["b"]}) for each in ("documents", "texts")),
    ]

    def notices(path, body, name):
        error = server.http.post(path, json={"model": "chat"} | body | nested(name, JUNK))
        if error.status_code != 400 or "another route" in error.text:
            return False
        error = error.json()["error"]
        return (error if isinstance(error, str) else error["param"] or "").startswith(name)

    with Server(None, "--models-dir", tmp_path, "-n", 1) as server:
        read = [name for name, its in fates.items() if its != {"Harmless"}]
        assert [name for name in read if not any(notices(path, body, name) for path, body in requests)] == []


def test_embeddings_refuse_what_they_cannot_do(tmp_path):
    with Server(write_model(tmp_path / "encoder.gguf", metadata={"llama.pooling_type": 1})) as server:
        server.post(EMBEDDINGS, input="a", embd_normalize=2, normalize=True, user="me", input_type="query")
        for name, value in [("embd_normalize", -1), ("normalize", False), ("dimension", 8)]:
            assert server.post(EMBEDDINGS, 400, input="a", **{name: value})["error"]["param"] == name


@pytest.mark.parametrize(
    ("name", "off", "on"),
    [
        ("tfs_z", [1, 1.0], 0.9),
        ("adaptive_target", [-0.01], 0),
        ("lora", [[], [{"id": 0, "scale": 0}]], [{"id": 0, "scale": 0.5}]),
        ("post_sampling_probs", [False], True),
        ("do_sample", [True], False),
        ("guided_json", [{}], {"type": "object"}),
        ("function_call", ["none", "auto"], {"name": "f"}),
        ("modalities", [["text"]], ["text", "audio"]),
        ("web_search_options", [None], {}),
        ("reasoning.mode", ["standard"], "pro"),
        ("mcp_servers", [[]], [{"type": "url"}]),
    ],
)
def test_a_missing_feature_is_accepted_while_it_is_off(scripted, name, off, on):
    for path in GENERATING:
        for value in off:
            scripted.post(path, **BODIES[path], **nested(name, value))
        assert scripted.post(path, 400, **BODIES[path], **nested(name, on))["error"]["param"] == name


def test_what_proxies_pass_on_from_another_api(scripted):
    scripted.post(RESPONSES, input="Hi", stream_options={"include_usage": True})
    scripted.chat("Hi", reasoningEffort="low", reasoning_effort="low", include=["reasoning.encrypted_content"])
    reply = scripted.chat("Hi", output_config={"format": {"type": "json_schema", "schema": {"const": 7}}})
    assert reply["choices"][0]["message"]["content"] == "7"


def test_whether_a_last_answer_is_continued(scripted):
    def prompt(**fields):
        return scripted.post("/apply-template", messages=[*HI, {"role": "assistant", "content": "So"}], **fields)[
            "prompt"
        ]

    assert prompt(add_generation_prompt=False) == prompt(continue_final_message="content") == prompt()
    assert prompt(add_generation_prompt=True) == prompt(continue_final_message=False) != prompt()


def test_sillytaverns_default_request(scripted):
    zeros = """frequency_penalty presence_penalty skew min_tokens smoothing_factor dry_multiplier dry_penalty_last_n
        max_tokens_second top_a mirostat_mode mirostat xtc_probability nsigma top_n_sigma min_keep min_p rep_pen_range
        repetition_penalty_range repeat_last_n dynatemp_range"""
    ones = "typical_p typical smoothing_curve tfs tfs_z guidance_scale rep_pen_slope n dynatemp_exponent"
    body = {
        **dict.fromkeys(zeros.split(), 0),
        **dict.fromkeys(ones.split(), 1),
        **dict.fromkeys(["max_new_tokens", "max_tokens", "n_predict", "num_predict"], 300),
        **dict.fromkeys(["repetition_penalty", "rep_pen", "repeat_penalty"], 1.2),
        **dict.fromkeys(["add_bos_token", "skip_special_tokens", "include_reasoning", "cache_prompt"], True),
        **dict.fromkeys(["ban_eos_token", "ignore_eos", "stream"], False),
        **dict.fromkeys(["custom_token_bans", "negative_prompt", "grammar_string", "grammar", "model"], ""),
        **dict.fromkeys(["stop", "stopping_strings"], ["\nUser:"]),
        **dict.fromkeys(["banned_strings", "logit_bias"], []),
        **dict.fromkeys(["truncation_length", "num_ctx"], 8192),
        **{"temperature": 0.7, "top_p": 0.5, "top_k": 40, "seed": -1, "json_schema": {}, "xtc_threshold": 0.1},
        **{"dry_allowed_length": 2, "dry_base": 1.75, "dry_sequence_breakers": ["\n", ":", '"', "*"]},
        **{"mirostat_tau": 5, "mirostat_eta": 0.1, "adaptive_target": -0.01, "adaptive_decay": 0.9},
        **{"api_type": "llamacpp", "api_server": scripted.url},
        "samplers": "penalties dry top_n_sigma top_k typ_p top_p min_p xtc temperature adaptive_p".split(),
    }
    assert scripted.post(LLAMA, prompt="<cue:plain>", **body)["content"] == "Hello, world!"


@pytest.mark.parametrize(
    ("path", "fields", "words"),
    [
        (CHAT, {"temprature": 0}, "did you mean temperature"),
        (CHAT, {"maxTokens": 1}, "did you mean max_tokens"),
        (CHAT, {"tool_chioce": "none"}, "did you mean tool_choice"),
        (RESPONSES, {"reasoning": {"efort": "low"}}, "did you mean reasoning.effort"),
        (CHAT, {"system": "Be brief"}, "another route"),
        (CHAT, {"image": "AAAA"}, "another route"),
        (LLAMA, {"tools": [{"function": {"name": "f"}}]}, "another route"),
        (RESPONSES, {"n": 2}, "n is not supported"),
        (MESSAGES, {"extra_params": {"top_a": 1}}, "extra_params.top_a"),
        (CHAT, {"grammar": 'root ::= "a"', "json_schema": {"const": 1}}, "give only one"),
        (RESPONSES, {"json_schema": {}, "text": {"format": {"type": "json_object"}}}, "give only one"),
        (LLAMA, {"samplers": ["temperature", "top_q"]}, "a list of some of"),
        (CHAT, {"suffix": "end"}, "suffix is not supported"),
        (RESPONSES, {"tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}}, "only OpenAI"),
        (CHAT, {f"extra{i}": 1 for i in range(300)}, "256 unknown fields"),
    ],
)
def test_what_would_be_lost_is_refused(scripted, path, fields, words):
    assert words in scripted.post(path, 400, **BODIES[path] | fields)["error"]["message"]


def test_a_clients_own_fields_are_accepted_and_named(scripted):
    fields = {"chat_id": 1, "a\r\nb": 1, "maxTokens": 9, "max_tokens": 9, "tools": [{"type": "web_search"}]}
    response = scripted.http.post(RESPONSES, json=BODIES[RESPONSES] | fields)
    assert (response.status_code, response.headers["x-ignored"]) == (200, "chat_id, a??b, maxTokens, tools.web_search")
    assert "x-ignored" not in scripted.http.post(CHAT, json=BODIES[CHAT] | {"user": "me", "system": ""}).headers


def test_a_sampler_that_is_left_out_is_off(babbler):
    def tokens(**fields):
        return babbler.post(LLAMA, prompt="a", n_predict=20, seed=1, ignore_eos=True, return_tokens=True, **fields)[
            "tokens"
        ]

    free = tokens(top_k=0, top_p=1, min_p=0, temperature=2)
    assert tokens(top_k=1, temperature=2) != free
    assert tokens(top_k=1, temperature=2, samplers=["dry", "temperature"]) == free
    assert tokens(top_k=1, temperature=2, samplers="t") == free
    assert tokens(top_k=0, temperature=2, samplers=["temperature", "top_k"]) == free


def test_typical_p(babbler):
    def tokens(**fields):
        fixed = {"n_predict": 20, "seed": 1, "ignore_eos": True, "return_tokens": True, "top_p": 1, "min_p": 0}
        return babbler.post(LLAMA, prompt="a", **fixed, **fields)["tokens"]

    free, typical = tokens(), tokens(typical_p=0.2)
    assert tokens(typical_p=1) == tokens(typical_p=2) == free != typical == tokens(typical=0.2)
    assert (
        tokens(typical_p=0.2, samplers="kyt") == tokens(typical_p=0.2, samplers=["top_k", "typ_p", "temp"]) == typical
    )
    assert tokens(typical_p=0.2, samplers="kt") == free
    assert tokens(typical_p=0.01, temperature=0) != tokens(temperature=0)  # as in llama.cpp, it may drop the likeliest
    assert tokens(typical_p=0.2, samplers="ykt") != typical
    assert babbler.post(LLAMA, 400, prompt="a", typical_p=-0.1)["error"]["param"] == "typical_p"
    assert babbler.http.get("/props").json()["default_generation_settings"]["params"]["typical_p"] == 1


def test_llama_servers_own_fields(scripted):
    assert scripted.post(RESPONSES, input="Hi", extra_params={"n_predict": 2})["usage"]["output_tokens"] == 2
    wanted = ["content", "timings/predicted_n", "nowhere"]
    reply = scripted.post(LLAMA, **BODIES[LLAMA], response_fields=wanted)
    assert reply == {"content": "Hello, world!", "timings/predicted_n": 5}
    assert len(scripted.post(LLAMA, **BODIES[LLAMA], logprobs=2)["completion_probabilities"][0]["top_logprobs"]) == 2
    assert scripted.post("/apply-template", messages=HI, add_generation_prompt=False)["prompt"].endswith("<|im_end|>\n")
    assert scripted.chat("cue:think;", reasoning_format="none")["choices"][0]["message"]["content"].startswith(
        "<think>"
    )


@pytest.mark.parametrize(
    "switch",
    [
        {"enable_thinking": False},
        {"think": False},
        {"thinking": {"type": "disabled"}},
        {"reasoning": {"enabled": False}},
    ],
)
def test_each_providers_switch_turns_thinking_off(scripted, switch):
    assert "reasoning_content" not in scripted.chat("cue:think;", **switch)["choices"][0]["message"]
