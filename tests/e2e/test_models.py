"""Loading models, and the commands that measure them."""

import json
import os
import re
import struct

import numpy as np
import pytest

from tiny_gguf import Sizes, tensor_shapes, write_model

TEXT = "The quick brown fox jumps over the lazy dog, twice. " * 6


@pytest.fixture
def logits(run, tmp_path):
    """The bytes of the logits file that a model gives for TEXT."""

    def compute(model, *options):
        base = ["--kl-divergence-base", tmp_path / "logits"]
        run("perplexity", "-m", model, "-f", "-", "-c", 128, *base, *options, stdin=TEXT)
        return (tmp_path / "logits").read_bytes()

    return compute


@pytest.fixture
def refusal(run):
    def message(model, *options):
        result = run("-m", model, "-p", "hello", "-n", 1, *options, status=1)
        assert result.stdout == ""
        assert re.fullmatch(r"error: [^\n]+; [^\n]+\n", result.stderr), "one line, with the cause and the cure"
        return result.stderr

    return message


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"architecture": "mamba"}, "architecture mamba is not supported"),
        ({"tensors": {"blk.1.ffn_up.weight": None}}, "no tensor blk.1.ffn_up.weight"),
        ({"tensors": {"blk.0.attn_k.weight": np.ones((32, 64))}}, "shape [64, 32] where the metadata implies [64, 64]"),
        ({"tensors": {"blk.0.attn_sinks.weight": np.ones(4)}}, "tensor blk.0.attn_sinks.weight"),
        ({"metadata": {"llama.attention.head_count": 0}}, "llama.attention.head_count is 0"),
        ({"metadata": {"llama.attention.head_count_kv": 3}}, "head_count_kv is 3"),
        ({"metadata": {"llama.rope.dimension_count": 64}}, "dimension_count is 64"),
        ({"metadata": {"llama.block_count": 4_000_000_000}}, "llama.block_count"),
        ({"metadata": {"llama.feed_forward_length": [128] * 2000}}, "feed_forward_length's length is 2000"),
        ({"metadata": {"llama.embedding_length": None}}, "no llama.embedding_length"),
        ({"metadata": {"llama.rope.freq_base": float("nan")}}, "freq_base is nan"),
        ({"metadata": {"llama.rope.scaling.type": "other"}}, "RoPE scaling other"),
        ({"tensors": {"token_embd.weight": np.ones((9, 64)), "output.weight": None}}, "288 tokens but 9 embeddings"),
        ({"tensors": {"output_norm.weight": np.full(64, np.nan)}}, "not a number"),
    ],
)
def test_a_faulty_model_is_refused(refusal, tmp_path, changes, expected):
    assert expected in refusal(write_model(tmp_path / "model.gguf", **changes))


def test_a_missing_cut_or_foreign_file_is_refused(refusal, tiny_model, tmp_path):
    assert "absent.gguf" in refusal(tmp_path / "absent.gguf")
    for content, expected in [(tiny_model.read_bytes()[:-100], "cut short"), (b"<!doctype html>", "not a GGUF file")]:
        (tmp_path / "model.gguf").write_bytes(content)
        assert expected in refusal(tmp_path / "model.gguf")


@pytest.mark.parametrize(
    ("number", "expected"), [(139, "IQ4_K, which only ik_llama.cpp"), (26, "I32"), (77, "type 77")]
)
def test_an_unsupported_tensor_type_is_named(refusal, tiny_model, tmp_path, number, expected):
    entry = b"blk.0.attn_q.weight" + struct.pack("<IQQ", 2, 64, 128)
    content = tiny_model.read_bytes().replace(entry + struct.pack("<I", 0), entry + struct.pack("<I", number))
    (tmp_path / "model.gguf").write_bytes(content)
    assert expected in refusal(tmp_path / "model.gguf")


def test_a_model_or_context_past_the_memory_is_refused(refusal, run, tiny_model):
    assert "the model needs" in refusal(tiny_model, "--ram", "100K")
    flags = ["--ram", "8M", "--rope-scale", 2000]
    fitting = re.search(r"use -c (\d+) or less", refusal(tiny_model, *flags, "-c", 1_000_000))[1]
    run("-m", tiny_model, "-p", "hello", "-n", 1, *flags, "-c", fitting)


def test_a_prompt_past_the_context_is_refused(refusal, tiny_model):
    assert "-c" in refusal(tiny_model, "-c", 8)


def test_a_trailing_prediction_block_is_ignored_with_or_without_its_tensors(logits, tmp_path):
    plain = logits(write_model(tmp_path / "plain.gguf", "qwen3"))
    metadata = {"qwen3.block_count": 3, "qwen3.nextn_predict_layers": 1}
    block = {name: np.ones(shape) for name, shape in tensor_shapes("qwen3", Sizes(layers=3), True) if "blk.2" in name}
    for tensors in [{}, block | {"blk.2.nextn.eh_proj.weight": np.ones((64, 128))}]:
        assert logits(write_model(tmp_path / "extra.gguf", "qwen3", metadata=metadata, tensors=tensors)) == plain


def test_rope_flags_equal_the_same_values_in_the_file(logits, tiny_model, tmp_path):
    keys = {"freq_base": 500.0, "scaling.type": "yarn", "scaling.factor": 4.0, "scaling.original_context_length": 64}
    model = write_model(tmp_path / "yarn.gguf", metadata={f"llama.rope.{key}": value for key, value in keys.items()})
    flags = ["--rope-freq-base", 500, "--rope-scaling", "yarn", "--rope-scale", 4, "--yarn-orig-ctx", 64]
    assert logits(tiny_model, *flags) == logits(model) != logits(tiny_model)


def test_flags_that_place_work_do_not_change_a_logit(logits, tmp_path):
    model = write_model(tmp_path / "model.gguf", tensor_type="Q4_0", tied=True)
    assert logits(model, "-t", 1) == logits(model, "-t", 5, "-ub", 7) == logits(model, "--no-repack", "-ub", 1)


def test_kl_divergence_grows_with_the_loss(run, logits, tiny_model, tmp_path):
    logits(tiny_model)

    def divergence(model, *options):
        base = ["--kl-divergence-base", tmp_path / "logits", "--kl-divergence"]
        return float(re.search(r"Mean KLD: (\S+)", run("perplexity", "-m", model, *base, *options).stdout)[1])

    assert abs(divergence(tiny_model)) < 1e-5
    coarse = divergence(write_model(tmp_path / "q4.gguf", tensor_type="Q4_0"))
    assert 0 < divergence(tiny_model, "-ctk", "q8_0", "-ctv", "q8_0") < 0.001 < coarse
    (tmp_path / "logits").write_bytes((tmp_path / "logits").read_bytes()[:-1])
    arguments = ["perplexity", "-m", tiny_model, "--kl-divergence-base", tmp_path / "logits", "--kl-divergence"]
    assert "cut short" in run(*arguments, status=1).stderr


def test_a_model_with_no_opinion_has_its_vocabulary_as_perplexity(run, tmp_path):
    model = write_model(tmp_path / "flat.gguf", tensors={"output.weight": np.zeros((288, 64))})
    report = run("perplexity", "-m", model, "-f", "-", "-c", 64, stdin=TEXT).stdout
    found = re.match(r"Final estimate: PPL = (\S+)", report)
    assert float(found[1]) == pytest.approx(288, rel=1e-5)


def test_bench_gives_a_row_for_each_case(run, tiny_model):
    rows = json.loads(run("bench", "-m", tiny_model, "-p", 8, "-n", 4, "-d", "0,70", "-np", 3, "-o", "json").stdout)
    cases = [(row["n_prompt"], row["n_gen"], row["n_depth"], row["n_parallel"]) for row in rows]
    assert cases == [(8, 0, 0, 3), (0, 4, 0, 3), (8, 0, 70, 3), (0, 4, 70, 3)]
    for row in rows:
        assert row["avg_ts"] == pytest.approx(np.mean(row["samples_ts"]))
        assert row["stddev_ts"] == pytest.approx(np.std(row["samples_ts"], ddof=1))
    table = run("bench", "-m", tiny_model, "-p", 0, "-n", 2, "--profile").stdout
    assert "tg2" in table and "gate+up" in table and "pp" not in table


def test_bench_shows_the_scaling_over_a_list_of_threads(run, tiny_model):
    flags = ["bench", "-m", tiny_model, "-p", 0, "-n", 4, "-t", "1,2"]
    one, two = json.loads(run(*flags, "-o", "json").stdout)
    assert (one["n_threads"], two["n_threads"]) == (1, 2) and "speedup" not in one
    assert two["speedup"] == pytest.approx(two["avg_ts"] / one["avg_ts"])
    assert two["parallel_efficiency"] == pytest.approx(two["speedup"] / 2)
    assert re.search(r"tg4 -t 2 .*\n.*against -t 1 ", run(*flags).stdout)


def test_bench_says_when_threads_share_cores(run, tiny_model):
    flags = ["bench", "-m", tiny_model, "-p", 0, "-n", 1, "-r", 1, "-t"]
    assert "share them" not in run(*flags, 1).stderr
    assert "share them" in run(*flags, os.cpu_count() + 1).stderr


def test_bench_computes_the_balance_of_more_threads_than_there_are(run, tmp_path):
    sizes = Sizes(width=1024, ffn=1024, heads=8, head_width=128, kv_heads=4, context=2048)
    flags = ["bench", "-m", write_model(tmp_path / "wide.gguf", sizes=sizes, tensor_type="Q8_0"), "--balance", "-t", 64]
    short, long = json.loads(run(*flags, "-d", "100,2047", "-o", "json").stdout)
    for row, attention_tasks in [(short, 8), (long, 32)]:
        balances = {phase["name"]: phase["balance"] for phase in row["phases"]}
        expected = dict.fromkeys(["qkv", "attn out", "gate+up", "down"], 1) | {"attend": attention_tasks / 64}
        assert {name: balances[name] for name in expected} == pytest.approx(expected)
        assert balances["sample"] is None
        assert row["barriers"] == 3 + 5 * sizes.layers
    assert "Computed for 64 threads" in run(*flags).stdout
    assert "leave out -p" in run(*flags, "-p", 8, status=2).stderr


def test_binding_threads_does_not_shrink_the_default_team(run, tiny_model):
    plans = [run("inspect", "-m", tiny_model, "--json", env=env).stdout for env in [{}, {"OMP_PROC_BIND": "true"}]]
    assert json.loads(plans[0])["plan"]["threads"] == json.loads(plans[1])["plan"]["threads"]


def test_inspect_shows_the_file_and_the_plan(run, tiny_model, tmp_path):
    report = json.loads(run("inspect", "-m", tiny_model, "--json").stdout)
    assert report["metadata"]["llama.block_count"] == 2
    assert report["metadata"]["tokenizer.ggml.tokens"]["length"] == 288
    assert {"name": "blk.1.ffn_down.weight", "type": "F32", "shape": [128, 64], "bytes": 32768} in report["tensors"]
    assert report["plan"]["kv_bytes_per_token"] == 2 * 2 * 2 * 32 * 2  # layers, K and V, heads, width, bytes
    foreign = write_model(tmp_path / "other.gguf", "mamba", metadata={"general.name": "\x1b[2Jname"})
    text = run("inspect", "-m", foreign).stdout
    assert "cannot run: the architecture mamba" in text and "blk.0.attn_q.weight" in text and "\x1b" not in text
