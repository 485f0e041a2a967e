"""Files cross over: llama.cpp's converter writes what users bring, and llama.cpp runs what we write."""

import pytest

from expert_models import EXPERT_MODELS, save_expert_model, scoring_flags, usual_difference
from gguf_contents import Contents
from head_models import add_head
from saved_models import LONG_ROPE, MODELS, LogitsFile, describe_layers_as_published, save_model

DENSE = ["ministral3", "granite", "smollm3", "phi3-short", "phi3-long", "gemma2", "gemma3"]
DENSE += ["gemma4", "gpt2", "qwen3_5", "lfm2", "qwen2_vl", "glm4", "olmo3", "granitehybrid", "nemotron_h"]
# Their converter needs these settings where the publishers have them, and Transformers does not save them there.
AS_PUBLISHED = {name: {"scoring_func": "sigmoid"} for name in ("deepseek_v3", "deepseek_v32", "glm_moe_dsa", "kimi_k2")}
AS_PUBLISHED |= {
    name: {"partial_rotary_factor": 0.75, "rope_scaling": LONG_ROPE} for name in ("phi3-short", "phi3-long")
}
QWEN_HYBRIDS = ["qwen3_5", "qwen3_5-small", "qwen3_5_moe", "qwen3_next"]
AS_PUBLISHED |= {name: {"full_attention_interval": 2, "mtp_num_hidden_layers": 1} for name in QWEN_HYBRIDS}
# Transformers gives a dense Nemotron a default number of experts, by which their converter takes it for a mixture.
AS_PUBLISHED |= {"nemotron_h": {"num_experts_per_tok": ..., "n_routed_experts": ...}}
AS_PUBLISHED["nemotron_h"] |= {"hybrid_override_pattern": "M-MM*-M-"}
AS_PUBLISHED |= {"gpt2": {"n_ctx": 512}, "gemma4-large": {"num_global_key_value_heads": 1}}


@pytest.fixture
def check_their_conversion(run, their_converter, tmp_path):
    """check(name, *flags) compares the converted model with Transformers, and gives the names of its tensors."""

    def check(name, *flags):
        # Gemma 3's rows are cut to its tokens.
        settings = (MODELS | EXPERT_MODELS)[name] | {"vocab_size": 261, "vocab_size_per_layer_input": 261}
        folder = tmp_path / name
        model = save_expert_model(folder, settings)
        run("convert", folder, tmp_path / "ours.gguf")
        if name in QWEN_HYBRIDS:
            add_head(folder, model)
        if name.startswith(("granitehybrid", "nemotron")):
            describe_layers_as_published(folder)
        theirs = tmp_path / "theirs.gguf"
        their_converter(folder, theirs, ["--outtype", "f32", *flags], tmp_path / "ours.gguf", AS_PUBLISHED.get(name))
        run("perplexity", "-m", theirs, *scoring_flags(tmp_path, 200 if name in MODELS else 100))
        assert usual_difference(LogitsFile(tmp_path / "logits"), model) < 0.01
        return Contents(theirs).tensors

    return check


# Their converter leaves out the window of Mistral 7B v0.1, which is all that sets "mistral" apart from "llama".
# It takes DeepSeek V4 only as that is published: see test_deepseek_v4.py.
@pytest.mark.parametrize("name", [name for name in MODELS | EXPERT_MODELS if name not in ("mistral", "deepseek_v4")])
def test_their_conversion_gives_transformers_log_probabilities(check_their_conversion, name):
    check_their_conversion(name)


@pytest.mark.parametrize(
    ("name", "flag", "fused"),
    [
        ("llama-biases", "--fuse-qkv", "blk.0.attn_qkv.bias"),
        ("qwen2", "--fuse-qkv", "blk.0.attn_qkv.weight"),
        ("gemma4", "--fuse-qkv", "blk.0.attn_qkv.weight"),
        ("qwen3_5", "--fuse-qkv", "blk.1.attn_qkv.weight"),
        ("qwen3_5_moe", "--fuse-gate-up-exps", "blk.0.ffn_gate_up_exps.weight"),
    ],
)
def test_their_fused_tensors_give_them_too(check_their_conversion, name, flag, fused):
    assert fused in check_their_conversion(name, flag)


def test_their_qwen3_5_has_the_fused_tensors_and_the_prediction_block_of_the_published_files(check_their_conversion):
    published = {"blk.0.attn_qkv_gate.weight", "blk.0.ssm_beta_alpha.weight", "blk.3.nextn.eh_proj.weight"}
    assert published <= set(check_their_conversion("qwen3_5"))


@pytest.mark.parametrize("name", DENSE)
def test_llama_cpp_runs_our_conversion(run, llama_cpp, tmp_path, name):
    model = save_model(tmp_path / "model", MODELS[name])  # one that is named phi3 would need Phi-3's tokens
    run("convert", tmp_path / "model", tmp_path / "ours.gguf", "--type", "F32")
    flags = ["-b", 200, "-fa", "off", "--no-warmup", *scoring_flags(tmp_path, 200, 2)]
    llama_cpp("llama-perplexity", "-m", tmp_path / "ours.gguf", *flags)
    assert LogitsFile(tmp_path / "logits").differences(model).max() < 0.02


@pytest.mark.parametrize("name", ["phi3-long", "gemma3", "qwen3_5"])
def test_each_tensor_gets_llama_cpps_type(run, llama_cpp, tmp_path, name):
    save_model(tmp_path / name, MODELS[name] | {"hidden_size": 256, "num_attention_heads": 8, "intermediate_size": 256})
    for output, kind in [("f32.gguf", "F32"), ("ours.gguf", "Q4_K_M")]:
        run("convert", tmp_path / name, tmp_path / output, "--type", kind)
    llama_cpp("llama-quantize", tmp_path / "f32.gguf", tmp_path / "theirs.gguf", "Q4_K_M", 1)
    assert Contents(tmp_path / "ours.gguf").types == Contents(tmp_path / "theirs.gguf").types


@pytest.mark.parametrize(
    "flags", [["-ctk", "turbo4", "-ctv", "turbo4"], ["--sparsity", 0.1], ["--no-repack", "-ub", 7]]
)
@pytest.mark.parametrize("name", ["gemma2", "phi3-window", "gemma4", "qwen3_5", "muse_glimmer", "nemotron_h"])
def test_caps_branch_norms_and_fused_tensors_under_other_options(run, tmp_path, name, flags):
    save_model(tmp_path / name, MODELS[name] | {"intermediate_size": 256, "sliding_window": 300})
    run("convert", tmp_path / name, tmp_path / "model.gguf")
    common = ["perplexity", "-m", tmp_path / "model.gguf", *scoring_flags(tmp_path, 512, 1)]
    run(*common)
    report = run(*common, "--kl-divergence", *flags, env={"XDG_CACHE_HOME": tmp_path}).stdout
    assert float(report.partition("Mean KLD: ")[2].split()[0]) < 0.01
