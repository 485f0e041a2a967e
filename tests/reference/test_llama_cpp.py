"""The files that we write, against llama.cpp's programs."""

import re

import numpy as np
import pytest
import safetensors.torch

from gguf_contents import Contents
from tiny_gguf import Sizes, write_model


@pytest.fixture(scope="module")
def text(shared_data, tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "wiki.txt"
    path.write_text((shared_data / "wikitext-2" / "wiki.test.raw").read_text()[:10_000])
    return path


@pytest.mark.parametrize("file_type", ["Q8_0", "Q4_K_M"])
def test_kl_divergence_on_the_same_file(run, llama_cpp, starter_folder, text, tmp_path, file_type, record_property):
    """Nearly all of it is the rounding of activations, which weighs more in a context shorter than the usual 512."""
    model, base = tmp_path / "model.gguf", tmp_path / "logits"
    run("convert", starter_folder, model, "--type", file_type)
    llama_cpp("llama-perplexity", "-m", model, "-f", text, "-c", 512, "--chunks", 3, "--kl-divergence-base", base)
    report = run("perplexity", "-m", model, "--kl-divergence-base", base, "--kl-divergence").stdout
    divergence = float(re.search(r"Mean KLD: (\S+)", report)[1])
    record_property("mean_kl_divergence", divergence)
    assert abs(divergence) < 0.005


def test_a_file_split_by_llama_cpp_gives_the_same_output(run, llama_cpp, tiny_model, tmp_path):
    llama_cpp("llama-gguf-split", "--split", "--split-max-tensors", 8, tiny_model, tmp_path / "part")
    outputs = []
    for model in [tiny_model, tmp_path / "part-00002-of-00003.gguf"]:
        run("perplexity", "-m", model, "-f", __file__, "-c", 64, "--kl-divergence-base", tmp_path / "logits")
        outputs.append((tmp_path / "logits").read_bytes())
    assert outputs[0] == outputs[1]


@pytest.fixture
def quantize_both(run, llama_cpp, tmp_path):
    def quantize(source, file_type):
        llama_cpp("llama-quantize", source, tmp_path / "theirs.gguf", file_type)
        run("convert", source, tmp_path / "ours.gguf", "--type", file_type)
        return Contents(tmp_path / "ours.gguf"), Contents(tmp_path / "theirs.gguf")

    return quantize


@pytest.mark.parametrize("file_type", ["Q8_0", "Q4_0", "Q4_K_M", "Q6_K", "Q3_K_S"])
@pytest.mark.parametrize(
    ("sizes", "tied"),
    [(Sizes(layers=11, width=256, ffn=96), False), (Sizes(layers=80, width=256, ffn=32), True), (Sizes(), True)],
    ids=["untied", "80 layers", "narrow"],
)
def test_each_tensor_gets_llama_cpps_type(quantize_both, tmp_path, sizes, tied, file_type):
    ours, theirs = quantize_both(write_model(tmp_path / "f32.gguf", sizes=sizes, tied=tied), file_type)
    assert ours.types == theirs.types
    assert ours.keys["general.file_type"] == theirs.keys["general.file_type"]


def test_error_on_trained_weights_is_below_llama_cpps(quantize_both, starter_folder, tmp_path, record_property):
    """The trained values are poured into a shape that calls for every type."""
    trained = safetensors.torch.load_file(starter_folder / "model.safetensors").values()
    values = np.concatenate([weight.flatten()[: 1 << 13].float() for weight in trained if weight.ndim == 2])
    sizes = Sizes(layers=80, width=256, ffn=32)
    homes = {"blk.0.attn_q": 256, "blk.0.attn_v": 256, "blk.10.attn_v": 256, "blk.10.ffn_down": 32}
    tensors = {f"{name}.weight": values.reshape(-1, columns) for name, columns in homes.items()}
    source, seen = write_model(tmp_path / "f32.gguf", sizes=sizes, tensors=tensors), set()
    for file_type in ["Q4_0", "Q4_K_M", "Q3_K_S"]:
        files = quantize_both(source, file_type)
        for name in tensors:
            ours, theirs = (np.linalg.norm(f.values(name).ravel() - values) / np.linalg.norm(values) for f in files)
            record_property(files[0].types[name], f"{ours:.5f} against {theirs:.5f}")
            seen.add(files[0].types[name])
            assert ours < theirs
    assert seen == {"Q4_0", "Q5_0", "Q3_K", "Q4_K", "Q5_K", "Q6_K"}


@pytest.mark.parametrize("form", ["gguf", "dat"])
def test_an_importance_matrix_of_llama_cpps_helps_as_much(run, llama_cpp, tmp_path, form, record_property):
    """The norm gives the columns of attn_q very unequal inputs."""
    norm = np.random.default_rng(0).lognormal(0, 1, 256)
    source = write_model(tmp_path / "f32.gguf", sizes=Sizes(width=256), tensors={"blk.0.attn_norm.weight": norm})
    matrix, name = tmp_path / f"imatrix.{form}", "blk.0.attn_q.weight"
    llama_cpp("llama-imatrix", "-m", source, "-f", __file__, "-c", 256, "-t", 1, "-o", matrix, "--output-format", form)
    llama_cpp("llama-quantize", "--imatrix", matrix, source, tmp_path / "theirs.gguf", "Q3_K_S")
    run("convert", source, tmp_path / "ours.gguf", "--type", "Q3_K_S", "--imatrix", matrix)
    run("convert", source, tmp_path / "plain.gguf", "--type", "Q3_K_S")
    ours, theirs, plain = (
        np.linalg.norm((Contents(tmp_path / f"{file}.gguf").values(name) - Contents(source).values(name)) * norm)
        for file in ("ours", "theirs", "plain")
    )
    record_property("errors", f"{ours:.3f} against {theirs:.3f}, and {plain:.3f} without")
    assert ours < min(1.03 * theirs, 0.8 * plain)


def test_llama_cpp_runs_a_calibrated_copy_and_a_precision_map(run, llama_cpp, tmp_path):
    source = write_model(tmp_path / "q8.gguf", sizes=Sizes(width=256, ffn=256), tensor_type="Q8_0")
    copy, fractal, base = tmp_path / "copy.gguf", tmp_path / "fractal.gguf", tmp_path / "logits"
    run("calibrate", "-m", source, "--embed", "-o", copy, "-t", 1)
    run("convert", copy, fractal, "--type", "fractal:340K")
    assert {"Q2_K", "Q3_K"} <= set(Contents(fractal).types.values())
    for model in (copy, fractal):
        llama_cpp("llama-perplexity", "-m", model, "-f", __file__, "-c", 128, "-t", 1, "--kl-divergence-base", base)
        report = run("perplexity", "-m", model, "--kl-divergence-base", base, "--kl-divergence").stdout
        assert float(re.search(r"Mean KLD: (\S+)", report)[1]) < 0.001
