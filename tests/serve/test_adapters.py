"""LoRA adapters: loaded, chosen by a request, mixed in one batch, and merged by `convert`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from served import Server
from tiny_adapter import seeded_factors, weights_of, write_adapter, write_merged
from tiny_gguf import Sizes, write_model

PROMPT = "The quick brown fox jumps over the lazy dog. " * 4  # more than two pages


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("adapters")


@pytest.fixture(scope="module")
def base(folder):
    return write_model(folder / "base.gguf")


@pytest.fixture(scope="module")
def factors(base):
    return [seeded_factors(base, 1), seeded_factors(base, 2, rank=16, only="attn_v")]


@pytest.fixture(scope="module")
def adapters(folder, factors):
    return [write_adapter(folder / f"adapter{n}.gguf", each) for n, each in enumerate(factors)]


@pytest.fixture(scope="module")
def server(base, adapters):
    with Server(base, "-t", 2, "--lora", adapters[0], "--lora-scaled", f"{adapters[1]}:0.5") as running:
        yield running


def scales(*values):
    return [{"id": n, "scale": value} for n, value in enumerate(values)]


def scores(server, **fields):
    reply = server.post("/v1/completions", prompt=PROMPT, echo=True, logprobs=0, max_tokens=0, **fields)
    return np.array(reply["choices"][0]["logprobs"]["token_logprobs"][1:])


def answer(server, **fields):
    reply = server.post("/completion", prompt=PROMPT, n_predict=40, n_probs=1, seed=1, ignore_eos=True, **fields)
    return reply["completion_probabilities"], reply["tokens_cached"]


@pytest.mark.parametrize(("given", "used"), [(None, (1, 0.5)), ((0, 2), (0, 2)), ((-0.5,), (-0.5, 0))])
def test_it_equals_the_merged_model(server, base, factors, tmp_path, given, used):
    with Server(write_merged(tmp_path / "merged.gguf", base, *zip(factors, used, strict=True))) as merged:
        expected = scores(merged)
    assert np.abs(scores(server, lora=given and scales(*given)) - expected).max() < 0.01
    assert np.abs(scores(server, lora=scales(0, 0)) - expected).max() > 0.3


def test_without_its_adapters_a_request_gets_the_base_model_to_the_bit(server, base, adapters):
    with Server(base) as plain, Server(base, "--lora", adapters[0], "--lora-init-without-apply") as waiting:
        assert answer(server, lora=scales(0, 0))[0] == answer(plain)[0] == answer(waiting)[0]
        assert answer(waiting, lora=scales(1))[0] == answer(server, lora=scales(1))[0]


def test_one_batch_mixes_adapters_and_they_share_no_prefix(server):
    choices = [scales(0, 0), scales(1, 0), scales(0, 1), scales(0.3, 0.3), None]
    alone = [answer(server, lora=each, cache_salt="a") for each in choices]
    assert [cached for _, cached in alone] == [0] * len(choices)
    assert len({str(tokens) for tokens, _ in alone}) == len(choices)
    with ThreadPoolExecutor(10) as pool:
        together = list(pool.map(lambda each: answer(server, lora=each, cache_salt="b")[0], choices * 2))
    assert together == [tokens for tokens, _ in alone] * 2
    assert answer(server, lora=scales(1, 0), cache_salt="a")[1] > 128
    assert answer(server, lora=scales(1, 0.5), cache_salt="a")[1] > 128  # those that they were loaded with


def test_the_disk_cache_keeps_adapters_apart(adapters, tmp_path):
    base = write_model(tmp_path / "long.gguf", sizes=Sizes(context=2048))

    def cached(adapter):
        with Server(base, "--lora", adapter, "--disk-cache-dir", tmp_path) as server:
            return server.post("/completion", prompt="abc" * 400, n_predict=1)["tokens_cached"]

    first, other, again = cached(adapters[0]), cached(adapters[1]), cached(adapters[0])
    assert (first, other) == (0, 0) and again > 0


def test_they_are_listed_and_a_wrong_one_is_refused(server):
    listed = server.http.get("/lora-adapters").json()
    assert listed == [{"id": 0, "path": "adapter0.gguf", "scale": 1}, {"id": 1, "path": "adapter1.gguf", "scale": 0.5}]
    assert server.post("/completion", 400, prompt="a", lora=scales(1, 1, 1))["error"]["param"] == "lora[2].id"


def test_convert_merges_them(run, base, factors, adapters, tmp_path):
    run("convert", base, tmp_path / "ours.gguf", "--type", "F32", "--lora", f"{adapters[0]},{adapters[1]}:2")
    expected = weights_of(write_merged(tmp_path / "numpy.gguf", base, (factors[0], 1), (factors[1], 2)))
    for name, values in weights_of(tmp_path / "ours.gguf").items():
        assert np.abs(values - expected[name]).max() < 1e-3, name


@pytest.mark.parametrize("command", ["run", "convert"])
def test_an_adapter_that_does_not_fit_is_refused(run, base, factors, tmp_path, command):
    pair = factors[1]["blk.0.attn_v.weight"]
    wider = write_model(tmp_path / "wider.gguf", sizes=Sizes(width=96))
    wrong = {
        "made for another model": write_adapter(tmp_path / "a.gguf", seeded_factors(wider, 1)),
        "for qwen2 models": write_adapter(tmp_path / "b.gguf", factors[0], "qwen2"),
        "changes blk.7.attn_v.weight": write_adapter(tmp_path / "c.gguf", {"blk.7.attn_v.weight": pair}),
        "changes token_embd.weight": write_adapter(tmp_path / "d.gguf", {"token_embd.weight": pair}),
        "changes output_norm.weight": write_adapter(
            tmp_path / "e.gguf", factors[1], extra={"output_norm.weight": np.ones(64)}
        ),
        "holds the value inf": write_adapter(tmp_path / "f.gguf", {"blk.0.attn_v.weight": (pair[0] + np.inf, pair[1])}),
        "not a LoRA adapter": base,
        "has no adapter_config.json": tmp_path,
    }
    for words, adapter in wrong.items():
        arguments = [base, "Hi"] if command == "run" else [base, tmp_path / "out.gguf"]
        assert words in run(command, *arguments, "--lora", adapter, status=1).stderr
    assert not (tmp_path / "out.gguf").exists()


def test_a_batch_run_does_not_resume_with_another_adapter(run, base, adapters, tmp_path):
    (tmp_path / "in.txt").write_text("a\nb\n")
    command = ["--batch", tmp_path / "in.txt", "-o", tmp_path / "out.jsonl", "-m", base, "-n", 2]
    run(*command, "--lora", adapters[0])
    assert "--lora" in run(*command, "--lora", adapters[1], status=1).stderr
    run(*command, "--lora", adapters[0])
