"""Every weight format against the gguf package and llama.cpp."""

import re

import gguf
import numpy as np
import pytest

from gguf_contents import Contents
from tiny_gguf import Sizes, write_model

Type = gguf.GGMLQuantizationType
SIZES = Sizes(layers=2, width=256, ffn=512, heads=4, kv_heads=2, head_width=64)
BLOCK_FORMATS = (
    "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S IQ4_NL IQ4_XS "
    "TQ1_0 TQ2_0 MXFP4 NVFP4"
).split()


def random_blocks(rng, kind, shape):
    """Random bytes, of which the blocks with weights of about the usual size are kept."""
    values, size = gguf.GGML_QUANT_SIZES[kind]
    count, kept = shape[0] * shape[1] // values, np.empty((0, size), np.uint8)
    while len(kept) < 256:
        blocks = rng.integers(0, 256, (4096, size), np.uint8)
        if kind == Type.Q8_0:
            blocks[blocks == 0x80] = 0  # quantizers never write -128, and llama.cpp relies on that
        if kind == Type.NVFP4:
            blocks[:, :4] %= 24
        with np.errstate(all="ignore"):
            weights = one_bit_values(blocks) if kind == Type.Q1_0 else gguf.dequantize(blocks, kind)
            spread = np.sqrt(np.mean(weights.astype(np.float64) ** 2, axis=1) * shape[1])
            kept = np.concatenate([kept, blocks[(spread > 0.4) & (spread < 1.5)]])
    return kept[rng.integers(0, len(kept), count)].reshape(shape[0], -1)


def one_bit_values(blocks):
    """Only to size the weights: the gguf package cannot unpack Q1_0."""
    return blocks[:, :2].copy().view(np.float16)


def write_in_format(path, name, **changes):
    kind = Type[name]
    if gguf.GGML_QUANT_SIZES[kind][0] == 1:
        return write_model(path, sizes=SIZES, tensor_type=name)
    rng = np.random.default_rng(1)
    return write_model(
        path, sizes=SIZES, tensor_type=name, encode=lambda w, _: random_blocks(rng, kind, w.shape), **changes
    )


@pytest.fixture
def divergence(run, llama_cpp, tmp_path):
    def measure(model):
        base = ["--kl-divergence-base", tmp_path / "logits"]
        llama_cpp(
            "llama-perplexity", "-m", model, "-f", __file__, "-c", 128, "--chunks", 2, "-b", 128, "--no-warmup", *base
        )
        return float(re.search(r"Mean KLD: (\S+)", run("perplexity", "-m", model, *base, "--kl-divergence").stdout)[1])

    return measure


@pytest.mark.parametrize("name", ["F16", "BF16", *BLOCK_FORMATS])
def test_unpacks_as_the_gguf_package_does(run, tmp_path, name):
    """`convert` uses the reference dequantizers, which the unit tests hold the kernels to."""
    model = write_in_format(tmp_path / "model.gguf", name)
    run("convert", model, tmp_path / "f32.gguf", "--type", "F32")
    theirs, ours = Contents(model), Contents(tmp_path / "f32.gguf")
    for tensor in ["blk.0.attn_q.weight", "blk.1.ffn_down.weight"]:
        assert (theirs.types[tensor], ours.types[tensor]) == (name, "F32")
        assert np.array_equal(ours.values(tensor), theirs.values(tensor))


@pytest.mark.parametrize("name", ["F32", "F16", "BF16", "Q1_0", *BLOCK_FORMATS])
def test_kl_divergence_from_llama_cpp(divergence, tmp_path, name, record_property):
    found = divergence(write_in_format(tmp_path / "model.gguf", name))
    record_property("mean_kl_divergence", found)
    assert abs(found) < 0.002


def test_nvfp4_matrices_take_their_own_scales(divergence, tmp_path):
    names = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    scales = {f"blk.0.{name}.scale": np.array([0.5 + 0.2 * n]) for n, name in enumerate(names)}
    scales |= {"blk.0.attn_q.input_scale": np.array([9.0])}
    assert abs(divergence(write_in_format(tmp_path / "model.gguf", "NVFP4", tensors=scales))) < 0.002
