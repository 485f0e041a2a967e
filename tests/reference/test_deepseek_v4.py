"""DeepSeek V4 as it is published: under DeepSeek's own names, in FP8 and MXFP4, and with entries for 128 tokens."""

import json
import re

import numpy as np
import pytest
import torch
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from expert_models import EXPERT_MODELS, read_weights, scoring_flags, write_weights
from gguf_contents import Contents
from saved_models import LogitsFile, save_model
from tiny_folder import write_files

PUBLISHED = EXPERT_MODELS["deepseek_v4"] | {"compress_rate_hca": 128, "sliding_window": 128, "index_topk": 90}
PUBLISHED |= {"vocab_size": 261}
NAMES = {"^model.": "", "^embed_tokens": "embed", "hc_head.hc_": "hc_head_", r"attn\.norm": "attn.kv_norm"}
CONTEXT = 400


def published_name(name):
    for saved, published in NAMES.items():
        name = re.sub(saved, published, name)
    return name


def quantized(name, weight):
    """The tensors that DeepSeek stores for this one, and the floats that they stand for."""
    stem = name.removesuffix("weight")
    if ".experts." in name:
        codes = torch.randint(0, 256, (1, len(weight), weight.shape[1] // 32, 16), dtype=torch.uint8)
        exponents = torch.randint(120, 123, codes.shape[:-1], dtype=torch.uint8)
        stored = {name: codes[0].flatten(1).view(torch.int8), stem + "scale": exponents[0].view(torch.float8_e8m0fnu)}
        return stored, convert_moe_packed_tensors(codes, exponents, dtype=torch.float32)[0].T
    if re.search(r"attn\.w[qo]_[ab]", name):
        exponents = torch.randint(120, 124, [-(-size // 128) for size in weight.shape], dtype=torch.uint8)
        scales = torch.exp2(exponents - 127.0).repeat_interleave(128, 0).repeat_interleave(128, 1)
        scales = scales[: weight.shape[0], : weight.shape[1]]
        codes = (weight / scales).to(torch.float8_e4m3fn)
        return {name: codes, stem + "scale": exponents.view(torch.float8_e8m0fnu)}, codes.float() * scales
    return {name: weight}, weight


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """The folder, and Transformers' model of the same values."""
    folder = tmp_path_factory.mktemp("published")
    kind = type(save_model(folder, PUBLISHED))
    stored, floats = {}, {}
    for name, weight in read_weights(folder).items():
        tensors, floats[name] = quantized(published_name(name), weight)
        stored |= tensors
    write_weights(folder, floats)
    model = kind.from_pretrained(folder, attn_implementation="eager")
    write_weights(folder, stored)

    saved = json.loads((folder / "config.json").read_text())
    config = {key: value for key, value in saved.items() if not re.search("layer_types|_rates|rope_param|partial", key)}
    config |= {key: PUBLISHED[key] for key in ("compress_ratios", "num_hash_layers")}
    config["rope_scaling"] = {"type": "yarn", "factor": 4, "original_max_position_embeddings": 128}
    config["quantization_config"] = {"quant_method": "fp8", "scale_fmt": "ue8m0", "weight_block_size": [128, 128]}
    write_files(folder, {"config.json": config})
    return folder, model


@pytest.fixture
def difference(run, published, tmp_path):
    def measure(source):
        """The median over the positions, since ties of experts or entries spoil some."""
        run("convert", source, tmp_path / "floats.gguf", "--type", "F32")
        run("perplexity", "-m", tmp_path / "floats.gguf", *scoring_flags(tmp_path, CONTEXT, 3))
        by_position = LogitsFile(tmp_path / "logits").largest_differences(published[1], over=2)
        return np.median(by_position[:, -30:])  # only the last tokens have more entries than the top-k

    return measure


def test_our_conversion(published, difference):
    assert difference(published[0]) < 0.01


def test_their_conversion(run, their_converter, published, difference, tmp_path):
    folder, ours = published[0], tmp_path / "ours.gguf"
    run("convert", folder, ours)
    theirs = their_converter(folder, tmp_path / "theirs.gguf", vocabulary=ours)
    found, expected = Contents(ours), Contents(theirs)
    assert set(found.tensors) == set(expected.tensors)
    for name in [name for name in expected.tensors if "_exps" in name or "tid2eid" in name]:
        assert found.types[name] == expected.types[name]
        assert np.array_equal(found.tensors[name].data, expected.tensors[name].data)
    assert difference(theirs) < 0.1  # it turns FP8 into Q8_0
