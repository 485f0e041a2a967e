"""The convert command, and folders of safetensors given to -m."""

import base64
import re
import signal
import subprocess

import gguf
import numpy as np
import pytest

from gguf_contents import Contents
from tiny_folder import CONFIG, safetensors_bytes, seeded_weights, tokenizer_json, write_folder
from tiny_gguf import CHATML, Sizes, write_model

UP = "model.layers.1.mlp.up_proj.weight"
WIDE = {"hidden_size": 256, "intermediate_size": 288, "num_hidden_layers": 8}


@pytest.fixture
def convert(run, tmp_path):
    """convert(type, **arguments of write_folder) gives the contents of the result."""

    def convert_folder(file_type="F32", **folder):
        run("convert", write_folder(tmp_path / "model", **folder), tmp_path / "out.gguf", "--type", file_type)
        return Contents(tmp_path / "out.gguf")

    return convert_folder


def test_keys(convert):
    keys = convert().keys
    expected = {
        "general.architecture": "llama",
        "general.name": "model",
        "llama.block_count": 2,
        "llama.context_length": 512,
        "llama.attention.head_count_kv": 2,
        "llama.attention.key_length": 16,
        "llama.rope.freq_base": 20000,
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.merges": ["h i"],
        "tokenizer.ggml.eos_token_id": 259,
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": CHATML,
    }
    assert {key: keys[key] for key in expected} == expected
    assert keys["tokenizer.ggml.tokens"][259:262] == ["<|im_end|>", "<think>", "[PAD261]"]
    assert keys["tokenizer.ggml.token_type"][256:] == [1, 3, 3, 3, 4] + [5] * 11


@pytest.mark.parametrize("model_type", ["llama", "mistral", "qwen2"])
def test_only_llama_interleaves_queries_and_keys(convert, model_type):
    weights = seeded_weights() | {"model.layers.0.self_attn.k_proj.bias": np.arange(32, dtype=np.float16)}
    result = convert(config={"model_type": model_type}, weights=weights)
    for ours, theirs in [("q.weight", "q_proj.weight"), ("k.weight", "k_proj.weight"), ("k.bias", "k_proj.bias")]:
        source = weights[f"model.layers.0.self_attn.{theirs}"]
        interleaved = source.reshape(len(source) // 16, 2, 8, -1).swapaxes(1, 2).reshape(source.shape)
        assert np.array_equal(result.values(f"blk.0.attn_{ours}"), source if model_type == "qwen2" else interleaved)
    assert np.array_equal(result.values("blk.1.ffn_up.weight"), weights[UP])


@pytest.mark.parametrize("file_type", ["F16", "BF16", "Q8_0"])
def test_bytes_equal_the_gguf_packages(convert, file_type):
    expected = gguf.quantize(seeded_weights()[UP], gguf.GGMLQuantizationType[file_type])
    result = convert(file_type.lower())
    assert result.tensors["blk.1.ffn_up.weight"].data.tobytes() == expected.tobytes()
    assert result.keys["general.file_type"] == gguf.LlamaFileType[f"MOSTLY_{file_type}"]
    assert result.types["blk.1.ffn_norm.weight"] == "F32"


@pytest.mark.parametrize(("file_type", "tensor_type"), [("Q4_0", "Q4_0"), ("Q4_K_M", "Q5_0")])
def test_error_is_below_the_gguf_packages(convert, file_type, tensor_type):
    source, kind, result = seeded_weights()[UP], gguf.GGMLQuantizationType[tensor_type], convert(file_type)
    theirs = gguf.dequantize(gguf.quantize(source, kind), kind)
    assert result.types["blk.1.ffn_up.weight"] == tensor_type
    assert np.linalg.norm(result.values("blk.1.ffn_up.weight") - source) < np.linalg.norm(theirs - source)


def test_q4_k_m_mix(convert):
    types = convert("Q4_K_M", config=WIDE).types
    assert [n for n in range(8) if types[f"blk.{n}.attn_v.weight"] == "Q6_K"] == [0, 3, 6, 7]
    assert [types[f"blk.{n}.ffn_down.weight"] for n in (0, 1)] == ["Q8_0", "Q5_0"]
    assert [types[f"{name}.weight"] for name in ("token_embd", "output", "blk.0.attn_q")] == ["Q4_K", "Q6_K", "Q4_K"]
    types = convert("Q4_K_M", config=WIDE | {"tie_word_embeddings": True, "intermediate_size": 40}).types
    assert [types.get(f"{name}.weight") for name in ("token_embd", "output", "blk.0.ffn_down")] == ["Q6_K", None, "F16"]


def test_shards_threads_and_a_detour_through_gguf_change_nothing(run, tmp_path):
    whole, sharded = write_folder(tmp_path / "a" / "m", WIDE), write_folder(tmp_path / "b" / "m", WIDE, shards=3)
    run("convert", whole, tmp_path / "f32.gguf", "--type", "F32")
    outputs = set()
    for source in [whole, whole / "model.safetensors", sharded, tmp_path / "f32.gguf"]:
        threads = {"OMP_THREAD_LIMIT": 1 if source == sharded else None}
        run("convert", source, tmp_path / "out.gguf", "--type", "Q4_K_M", env=threads)
        outputs.add((tmp_path / "out.gguf").read_bytes())
    assert len(outputs) == 1


def test_a_split_gguf_becomes_one_file(run, tmp_path, tiny_model):
    run("convert", write_model(tmp_path / "split.gguf", shard_tensors=8), tmp_path / "out.gguf", "--type", "F32")
    result = Contents(tmp_path / "out.gguf")
    assert result.stored() == Contents(tiny_model).stored()
    assert "split.count" not in result.keys


def test_quantizing_twice_warns(run, tmp_path):
    source = write_model(tmp_path / "in.gguf", tensor_type="Q8_0")
    assert "quantized already" in run("convert", source, tmp_path / "out.gguf", "--type", "Q4_0").stderr
    assert run("convert", source, tmp_path / "out.gguf").stderr == ""
    assert Contents(tmp_path / "out.gguf").stored() == Contents(source).stored()


@pytest.mark.parametrize("kind", ["linear", "yarn", "llama3"])
def test_both_styles_of_rope_settings(convert, kind):
    scaling = {"factor": 4.0, "original_max_position_embeddings": 128}
    old = convert(config={"rope_scaling": scaling | {"type": kind}})
    new = convert(config={"rope_theta": None, "rope_parameters": scaling | {"rope_type": kind, "rope_theta": 20000}})
    assert (old.keys, old.stored()) == (new.keys, new.stored())
    if kind == "llama3":
        assert new.values("rope_freqs.weight").tolist() == pytest.approx([1, 1, 2.335, 4, 4, 4, 4, 4], abs=1e-3)
    else:
        assert (new.keys["llama.rope.scaling.type"], new.keys["llama.rope.scaling.factor"]) == (kind, 4)


@pytest.mark.parametrize(
    ("model_type", "window", "expected"), [("mistral", 32, 32), ("mistral", None, None), ("qwen2", 32, None)]
)
def test_sliding_window(convert, model_type, window, expected):
    keys = convert(config={"model_type": model_type, "sliding_window": window}).keys
    assert keys.get(keys["general.architecture"] + ".attention.sliding_window") == expected


def test_generation_config(convert):
    generation = {"eos_token_id": [257, 259, 5, 6], "temperature": 0.5, "top_k": 20, "repetition_penalty": 1.25}
    keys = convert(files={"generation_config.json": generation}).keys
    assert [keys[f"tokenizer.ggml.{role}_token_id"] for role in ("eos", "eot", "eom")] == [259, 257, 5]
    assert keys["tokenizer.ggml.eos_token_ids"] == [259, 257, 5, 6]
    assert [keys[f"general.sampling.{key}"] for key in ("temp", "top_k", "penalty_repeat")] == [0.5, 20, 1.25]


def test_named_templates_and_the_template_file(convert):
    named = {"chat_template": [{"name": "default", "template": "a"}, {"name": "tool_use", "template": "b"}]}
    keys = convert(files={"tokenizer_config.json": named}).keys
    assert (keys["tokenizer.chat_template"], keys["tokenizer.chat_template.tool_use"]) == ("a", "b")
    assert convert(files={"chat_template.jinja": b"c"}).keys["tokenizer.chat_template"] == "c"


def kimi_files(model, **settings):
    config = {"tokenizer_class": "TikTokenTokenizer"} | settings
    return {"tokenizer.json": None, "tiktoken.model": model, "tokenizer_config.json": config}


def test_kimis_tiktoken_file(convert):
    tokens = [bytes([byte]) for byte in range(256)] + [b"bc", b"ab", b"abc", b" abc", b"xyz"]
    model = b"".join(b"%s %d\r\n" % (base64.b64encode(token), rank) for rank, token in enumerate(tokens))
    added = {"261": {"content": "[BOS]", "special": True}, "263": {"content": "<think>", "special": False}}
    keys = convert(files=kimi_files(model, added_tokens_decoder=added, bos_token="[BOS]")).keys
    keys = {key.removeprefix("tokenizer.ggml."): value for key, value in keys.items()}
    assert keys["merges"] == ["b c", "a b", "a bc", "Ġ abc"]
    assert keys["tokens"][259:264] == ["Ġabc", "xyz", "[BOS]", "<|reserved_token_262|>", "<think>"]
    assert keys["token_type"][259:264] == [1, 1, 3, 3, 3]
    assert [keys[key] for key in ("model", "pre", "bos_token_id", "add_bos_token")] == ["gpt2", "kimi-k2", 261, False]


def test_files_saved_on_windows_read_like_clean_ones(run, tmp_path):
    folder = write_folder(tmp_path / "model", files={"chat_template.jinja": b"one\ntwo\n"}, shards=2)
    run("convert", folder, tmp_path / "clean.gguf")
    for path in [*folder.glob("*.json"), folder / "chat_template.jinja"]:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    run("convert", folder, tmp_path / "windows.gguf")
    assert (tmp_path / "windows.gguf").read_bytes() == (tmp_path / "clean.gguf").read_bytes()


def with_weight(value):
    weights = seeded_weights()
    weights[UP][50, 7] = value
    return {"weights": weights}


def with_config(**config):
    return {"files": {"config.json": CONFIG | config}}


def with_file(name, content, **folder):
    return {"files": {name: content}, **folder}


def with_experts(model_type, **config):
    return with_config(**{"model_type": model_type, "num_local_experts": 8, "num_experts_per_tok": 2} | config)


LATENT = {"kv_lora_rank": 32, "qk_nope_head_dim": 16, "qk_rope_head_dim": 8, "v_head_dim": 16}
YARN = {"rope_type": "yarn", "factor": 4}
ADAPTER = {"adapter_config.json": {"peft_type": "LORA"}, "adapter_model.safetensors": safetensors_bytes({})}
BAD_FOLDERS = {
    "has no config.json": with_file("config.json", None),
    "config.json is not valid JSON (parse error at line 2": with_file("config.json", b'{"a": 1,\n}'),
    "nested more than 64 deep": with_file("config.json", b'{"a":' + b"[" * 100_000),
    "describes a gemma model": with_config(model_type="gemma"),
    "hidden_size must be a whole number": with_config(hidden_size=-64),
    "vocab_size must be a whole number": with_config(vocab_size=2**32 + 272),
    "num_attention_heads must be a positive": with_config(num_attention_heads=0),
    "the activation gelu": with_config(hidden_act="gelu"),
    "quantized by an unnamed method": with_config(quantization_config={"bits": 4}),
    "quantized by awq": with_config(quantization_config={"quant_method": "awq", "bits": 4}),
    "quantized by MLX": with_config(quantization={"bits": 4, "group_size": 64}),
    "not merged (adapter_config.json)": {"files": ADAPTER | {"config.json": None, "model.safetensors": None}},
    "a LoRA or other adapter": {"files": ADAPTER},
    "not merged (tensor model.layers.1.mlp.up_proj.lora_A.default.weight)": {
        "weights": seeded_weights() | {UP.replace("weight", "lora_A.default.weight"): np.zeros((4, 64), np.float32)}
    },
    "rotated weights (hadamard_packing.json)": with_file("hadamard_packing.json", {"kind": "hadamard-weight-fold"}),
    "a classifier (LlamaForSequenceClassification)": with_config(architectures=["LlamaForSequenceClassification"]),
    "later tokens (LlamaBidirectionalModel)": with_config(architectures=["LlamaBidirectionalModel"]),
    "later tokens (is_causal)": with_config(is_causal=False),
    "a drafter for another model": with_config(architectures=["LlamaForCausalLMEagle3"]),
    "a clip_qkv other than null": with_config(model_type="iquestcoder", clip_qkv=8),
    'layers of the kind "conv"': with_config(model_type="granitemoehybrid", layer_types=["mamba", "conv"]),
    "a limit on Mamba's time step": with_config(
        model_type="granitemoehybrid", layer_types=["mamba", "attention"], time_step_limit=[0, 9]
    ),
    "the nearest type that can is olmo3": with_config(model_type="olmoe"),
    "a position_embedding_type other than": with_config(model_type="granitemoehybrid", num_local_experts=0),
    "dense layers after sparse ones": with_experts("glm4_moe_lite", **LATENT, mlp_layer_types=["sparse", "dense"]),
    "config.json makes it [32000, 4096]": with_config(model_type="llava", text_config={"model_type": "llama"}),
    "weights as pytorch_model.bin": {"files": {"model.safetensors": None, "pytorch_model.bin": b"PK"}},
    "the RoPE scaling longrope": with_config(rope_scaling={"rope_type": "longrope"}),
    "window on some layers": with_config(model_type="qwen2", use_sliding_window=True, sliding_window=8),
    "num_experts_per_tok must be at most": with_experts("mixtral", num_experts_per_tok=9),
    "lacks tensor model.layers.0.mlp.gate.weight, or one": with_experts("mixtral"),
    "cannot be run: the model's llama.expert_count is 2000": with_experts("mixtral", num_local_experts=2000),
    "a mlp_only_layers other than []": with_experts("qwen2_moe", mlp_only_layers=[0]),
    "n_group must be a divisor": with_experts("glm4_moe", n_group=3),
    "the scoring_func tanh": with_experts("minimax_m2", scoring_func="tanh"),
    "rotary dimensions must be even": with_experts("minimax_m2", rotary_dim=130),
    "layer_types that do not repeat": with_experts("gpt_oss", layer_types=["full_attention"] * 2),
    "YaRN with whole bounds": with_experts("gpt_oss", rope_scaling=YARN),
    "mscale_all_dim differ": with_experts("deepseek_v3", **LATENT, rope_scaling=YARN | {"mscale": 1}),
    "weight_block_size must be two positive": with_config(
        quantization_config={"quant_method": "fp8", "weight_block_size": [128, 0]}
    ),
    "is [272, 64], but config.json makes it [4000, 64]": with_config(vocab_size=4000),
    "vocab_size must be at most": with_config(vocab_size=4_000_000_000),
    "lacks tensor model.layers.2.": with_config(num_hidden_layers=3),
    "num_hidden_layers must be at most": with_config(num_hidden_layers=4_000_000_000),
    "holds tensor model.layers.1.": with_config(num_hidden_layers=1),
    "lacks tensor lm_head.weight": {"weights": seeded_weights({"tie_word_embeddings": True})},
    "has the type I8": {"weights": seeded_weights() | {UP: np.zeros((96, 64), np.int8)}},
    "has the type U8": {"weights": seeded_weights() | {UP: np.zeros((96, 64), np.uint8)}},
    "has no model.safetensors": with_file("model.safetensors", None),
    "has no model-00002-of-00002.safetensors": with_file("model-00002-of-00002.safetensors", None, shards=2),
    "in the same folder": with_file(
        "model.safetensors.index.json", {"weight_map": {"a": "../a.safetensors"}}, shards=2
    ),
    "is cut short": with_file("model.safetensors", safetensors_bytes(seeded_weights())[:-1]),
    "Git LFS pointer": with_file("model.safetensors", b"version https://git-lfs.github.com/spec/v1\n"),
    "has no tokenizer.model": with_file("tokenizer.json", None),
    "not a whole SentencePiece model": {"files": {"tokenizer.json": None, "tokenizer.model": b"\n\x7fabc"}},
    "does not give token 1 as Base64": {"files": kimi_files(b"IQ== 0\nI?== 1\n")},
    "does not give token 0 as Base64": {"files": kimi_files(b"IQ== 7\n")},
    "that is not Kimi's": {"files": kimi_files(b"IQ== 0\n", tokenizer_class="Other")},
    "unknown pre-tokenizer": with_file("tokenizer.json", tokenizer_json() | {"pre_tokenizer": {"type": "Whitespace"}}),
    "more than the model's 100 tokens": {"config": {"vocab_size": 100}},
    "blk.1.ffn_up.weight, a weight is nan": with_weight(np.nan),
    "the weight 70000 is too large for F16": with_weight(70000),
}


@pytest.mark.parametrize("message", BAD_FOLDERS)
def test_a_bad_folder_gets_one_line_and_leaves_no_file(run, tmp_path, message):
    folder = write_folder(tmp_path / "model", **BAD_FOLDERS[message])
    (line,) = run("convert", folder, tmp_path / "out.gguf", "--type", "F16", status=1).stderr.splitlines()
    assert message in line and "; " in line
    assert list(tmp_path.iterdir()) == [folder]
    is_damaged = any(sign in message for sign in ("not valid JSON", "cut short", "not a whole", "as Base64"))
    assert is_damaged or not re.search("download.* again", line)


@pytest.mark.parametrize("shards", [1, 2])
def test_tied_weights_may_be_saved_under_either_name(convert, shards):
    tied = {"tie_word_embeddings": True}
    weights = seeded_weights(tied)
    usual = convert(config=tied, weights=weights, shards=shards).stored()
    weights["lm_head.weight"] = weights.pop("model.embed_tokens.weight")
    assert convert(config=tied, weights=weights, shards=shards).stored() == usual


def test_the_settings_that_a_merged_adapter_left_behind_change_nothing(convert):
    usual = convert().stored()
    assert convert(files={"adapter_config.json": {"peft_type": "LORA"}}).stored() == usual


def test_a_foreign_gguf_is_refused(run, tmp_path):
    mixer = {"blk.0.ssm_x.weight": np.zeros((32, 64))}
    for model in [write_model(tmp_path / "a.gguf", "mamba"), write_model(tmp_path / "b.gguf", tensors=mixer)]:
        assert "cannot be converted" in run("convert", model, tmp_path / "out.gguf", status=1).stderr


def test_wrong_arguments_lose_nothing(run, tmp_path):
    folder, model = write_folder(tmp_path / "model"), write_model(tmp_path / "model.gguf")
    before = {path: path.read_bytes() for path in [model, *folder.iterdir()]}
    assert "is the input" in run("convert", model, model, status=2).stderr
    assert "not a GGUF file" in run("convert", model, folder, status=2).stderr
    assert "not a GGUF file" in run("convert", folder, folder / "model.safetensors", status=2).stderr
    assert "F32, F16, BF16, Q8_0, Q4_0, Q4_K_M" in run("convert", folder, model, "--type", "Q3", status=2).stderr
    assert "cannot write" in run("convert", folder, tmp_path / "absent" / "out.gguf", status=1).stderr
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_an_interrupted_conversion_leaves_the_old_file_and_no_other(binary, run, tiny_model, tmp_path, stop):
    source = write_model(tmp_path / "in.gguf", sizes=Sizes(layers=8, width=512, ffn=1024), tensor_type="F16")
    output = write_model(tmp_path / "out.gguf")
    old = output.read_bytes()
    command = [binary, "convert", source, output, "--type", "Q4_K_M"]
    under_no_nohup = lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=under_no_nohup) as process:
        assert process.stderr.readline().startswith(b"Converting to Q4_K_M:   0% of ")
        process.send_signal(stop)
        assert process.wait() == (130 if stop == signal.SIGINT else -stop)
    assert output.read_bytes() == old
    if stop != signal.SIGINT:  # where a draft needs a name, as on NFS, this is left until the next run
        (tmp_path / f".out.gguf.{process.pid}.partial").touch()
        run("convert", tiny_model, output)
    assert set(tmp_path.iterdir()) == {source, output}
