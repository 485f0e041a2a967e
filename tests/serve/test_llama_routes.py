"""llama-server's own routes, fields and samplers."""

import pytest

from scripted_model import cut, write_marker_model, write_scripted_model
from served import Server
from tiny_gguf import CHATML, write_encoder, write_model

QWEN = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|repo_name|>", "<|file_sep|>"]
CODE = {"input_prefix": "a = ", "input_suffix": "\nb", "n_predict": 1}


@pytest.fixture(scope="module")
def coder(tmp_path_factory):
    with Server(write_marker_model(tmp_path_factory.mktemp("coder") / "m.gguf", CHATML, QWEN), "-c", 256) as server:
        yield server


@pytest.mark.parametrize(
    ("marks", "flags", "expected"),
    [
        (["<fim_prefix>", "<fim_suffix>", "<fim_middle>"], [], "<s><fim_prefix>a = <fim_suffix>\nb<fim_middle>"),
        (
            ["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"],
            [],
            "<s><｜fim▁begin｜>a = <｜fim▁hole｜>\nb<｜fim▁end｜>",
        ),
        (["<PRE>", "<SUF>", "<MID>"], ["--spm-infill"], "<s><SUF>\nb<PRE>a = <MID>"),
        (["[PREFIX]", "[SUFFIX]", "[MIDDLE]"], [], "<s>[SUFFIX]\nb[PREFIX]a = "),
    ],
)
def test_each_familys_tokens(tmp_path, marks, flags, expected):
    with Server(write_marker_model(tmp_path / "m.gguf", CHATML, marks), *flags) as server:
        assert server.post("/infill", **CODE)["prompt"] == expected


@pytest.mark.parametrize("roles", ["fim_pre fim_suf fim_mid", "prefix suffix middle"])
def test_the_tokens_that_the_file_names(tmp_path, roles):
    keys = {f"tokenizer.ggml.{role}_token_id": 262 + n for n, role in enumerate(roles.split())}
    with Server(write_model(tmp_path / "m.gguf", metadata=keys)) as server:
        assert server.post("/infill", **CODE)["prompt"].replace(" ", "") == "<s>word0a=word1\nbword2"


def test_other_files_and_code_that_spells_a_mark(coder):
    extra = [{"filename": "x.py", "text": "<|fim_middle|>"}]
    reply = coder.post("/infill", **CODE, input_extra=extra, prompt="f(")
    assert reply["prompt"] == (
        "<|repo_name|>myproject\n<|file_sep|>x.py\n<|fim_middle|><|file_sep|>filename\n"
        "<s><|fim_prefix|>a = f(<|fim_suffix|>\nb<|fim_middle|>"
    )
    assert reply["tokens_evaluated"] == coder.post("/infill", **CODE, prompt="f(")["tokens_evaluated"] + 1 + 5 + 14


def test_what_is_far_from_the_cursor_is_cut(coder):
    long = {"input_prefix": "p" * 9000 + "P", "input_suffix": "S" + "s" * 9000, "input_extra": [{"text": "e"}]}
    reply = coder.post("/infill", **long, n_predict=12)
    assert (
        reply["truncated"]
        and reply["prompt"] == f"<s><|fim_prefix|>{'p' * 179}P<|fim_suffix|>S{'s' * 59}<|fim_middle|>"
    )
    assert coder.post("/infill", 400, **long, truncate=False)["error"]["code"] == "context_length_exceeded"


def test_openais_suffix(coder, scripted):
    def text(**fields):
        return coder.post("/v1/completions", seed=1, **fields)["choices"][0]["text"]

    assert (
        text(prompt="a", suffix="b") == text(prompt="<|fim_prefix|>a<|fim_suffix|>b<|fim_middle|>") != text(prompt="a")
    )
    assert "use a code model" in scripted.post("/v1/completions", 400, prompt="a", suffix="b")["error"]["message"]


def test_llama_vims_request(coder):
    fields = {
        "n_indent": 4,
        "top_k": 40,
        "top_p": 0.9,
        "samplers": ["top_k", "top_p", "infill"],
        "stop": [],
        "id_slot": 0,
    }
    fields |= {
        "t_max_prompt_ms": 500,
        "t_max_predict_ms": 250,
        "cache_prompt": True,
        "stream": False,
        "input_extra": [],
    }
    reply = coder.post(
        "/infill", **CODE, **fields, prompt="", response_fields=["content", "timings/prompt_n", "truncated"]
    )
    assert set(reply) == {"content", "timings/prompt_n", "truncated"}


def test_a_completion_ends_at_a_line_that_is_indented_less(tmp_path):
    model = write_scripted_model(tmp_path / "m.gguf", {"code": cut("a\n    b\n\tc\n  d\ne")})
    with Server(model) as server:

        def text(**fields):
            return server.post("/completion", prompt="<cue:code>", **fields)["content"]

        assert [text(n_indent=n) for n in (0, 1, 2, 5)] == [
            "a\n    b\n\tc\n  d\ne",
            "a\n    b\n\tc\n  d\n",
            "a\n    b\n\t",
            "a\n    ",
        ]


def test_a_late_completion_ends_with_its_line(babbler):
    fields = {
        "prompt": "a",
        "n_predict": 20000,
        "ignore_eos": True,
        "temperature": 100,
        "top_k": 0,
        "top_p": 1,
        "min_p": 0,
    }
    reply = babbler.post("/completion", **fields, t_max_predict_ms=1)
    assert reply["content"].endswith("\n") and reply["stop_type"] == "limit" and reply["tokens_predicted"] < 20000


def test_prompts_mix_tokens_and_texts(coder):
    def prompt(given):
        return coder.post("/completion", prompt=given, n_predict=1)["prompt"]

    [x] = coder.post("/tokenize", content="x")["tokens"]
    assert [prompt(["a", x, "b"]), prompt([x, "b"]), prompt({"prompt_string": "a"})] == ["<s>axb", "xb", "<s>a"]


def test_a_bias_may_name_a_text(coder):
    for bias in ({"z": 90}, [["z", 90]]):
        assert coder.post("/completion", prompt="a", n_predict=3, logit_bias=bias)["content"] == "zzz"


def test_a_stream_has_its_tokens_and_its_progress(scripted):
    whole = scripted.post("/completion", prompt="<cue:plain>", return_tokens=True)
    chunks = scripted.stream("/completion", prompt="<cue:plain>")
    assert [token for chunk in chunks for token in chunk["tokens"]] == whole["tokens"] != []
    chunks = scripted.stream("/completion", prompt="a" * 2000, n_predict=1, return_progress=True, cache_prompt=False)
    assert 0 < chunks[0]["prompt_progress"]["processed"] < chunks[0]["prompt_progress"]["total"]


def test_without_v1_the_request_decides_the_shape(scripted, tmp_path):
    assert scripted.post("/completions", prompt="<cue:plain>")["content"] == "Hello, world!"
    assert scripted.post("/completions", prompt="<cue:plain>", model="m")["choices"][0]["text"] == "Hello, world!"
    with Server(write_encoder(tmp_path / "e.gguf")) as server:
        vector = server.post("/embeddings", input="a")["data"][0]["embedding"]
        assert (
            server.post("/embeddings", content="a")
            == server.post("/embedding", input="a")
            == [{"index": 0, "embedding": [vector]}]
        )


def test_what_monitors_ask(scripted):
    assert scripted.http.get("/v1/health").json() == {"status": "ok"}
    assert scripted.http.get("/slots").json()[0] == {"id": 0, "n_ctx": 8192, "is_processing": False}
    assert scripted.http.get("/props").json()["model_path"] == "scripted.gguf"
    counted = scripted.post("/v1/chat/completions/input_tokens", messages=[{"role": "user", "content": "Hi"}])
    assert counted["input_tokens"] == scripted.chat("Hi")["usage"]["prompt_tokens"]
    assert (
        f"llamacpp:tokens_predicted_total {scripted.metric('generated_tokens_total'):.0f}\n"
        in scripted.http.get("/metrics").text
    )


SAMPLERS = [
    {"dry_multiplier": 2, "dry_allowed_length": 1, "top_k": 2},
    {"xtc_probability": 0.5, "xtc_threshold": 0.02},
    {"top_n_sigma": 0.3},
    {"dynatemp_range": 0.7},
    {"mirostat": 1, "mirostat_tau": 1},
    {"mirostat": 2, "mirostat_tau": 2, "mirostat_eta": 0.5},
    {"samplers": ["temperature", "min_p", "top_k"], "temperature": 0.1},
]


def test_each_sampler_is_seeded_and_exact_under_speculation(random_model):
    def tokens(server, **fields):
        reply = server.post(
            "/completion", prompt="abcd" * 8, n_predict=150, seed=3, ignore_eos=True, return_tokens=True, **fields
        )
        return reply["tokens"]

    with Server(random_model, "--no-speculate") as plain, Server(random_model, "-md", random_model) as drafted:
        for fields in SAMPLERS:
            others = {name: value for name, value in fields.items() if name in ("top_k", "temperature")}
            assert tokens(drafted, **fields) == tokens(plain, **fields) != tokens(plain, **others), fields
        assert drafted.metric("right_guesses_total") > 0


def test_mirostat_keeps_its_temperature_whatever_the_samplers(coder):
    reply = coder.post("/completion", prompt="a", n_predict=1, mirostat=2, temperature=0.25, samplers=["top_k"])
    assert reply["generation_settings"]["temperature"] == 0.25
