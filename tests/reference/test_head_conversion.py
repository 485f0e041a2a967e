"""Draft heads that we convert, against llama.cpp's converter and programs."""

import shutil

import numpy as np
import pytest
import torch

from expert_models import change_config, read_weights, scoring_flags, usual_difference, write_weights
from gguf_contents import Contents
from head_models import CLUSTERS, MTP_MODELS, save_assistant, save_mtp_model
from respelled import Respelled
from saved_models import LogitsFile, save_model

# Their converter needs these settings where the publishers have them, and Transformers does not save them there.
AS_PUBLISHED = {name: {"full_attention_interval": 2} for name in MTP_MODELS if name.startswith("qwen")}
AS_PUBLISHED |= {name: {"scoring_func": "sigmoid"} for name in ("deepseek_v3", "glm4_moe_lite")}
# Their converter drops DeepSeek V3's head, but keeps that of GLM-4.7-Flash, which has the same architecture.
AS_PUBLISHED["deepseek_v3"] |= {"architectures": ["Glm4MoeLiteForCausalLM"]}


def model_keys(model):
    """A list with one value throughout means the same as that value."""
    keys = {key: value for key, value in model.keys.items() if not key.startswith(("general.", "tokenizer."))}
    return {key: value[0] if isinstance(value, list) and len(set(value)) == 1 else value for key, value in keys.items()}


def assert_same_model(ours, theirs):
    own_keys = model_keys(ours)
    assert ours.architecture == theirs.architecture
    assert {key: own_keys.get(key) for key in model_keys(theirs)} == model_keys(theirs)
    assert ours.tensors.keys() == theirs.tensors.keys()
    for name, values in theirs.tensors.items():
        if name.endswith("ssm_a"):  # an exponential, which Torch may round otherwise
            assert ours.tensors[name] == pytest.approx(values, 1e-6)
        else:
            assert np.array_equal(ours.tensors[name], values), name


@pytest.mark.parametrize("name", MTP_MODELS)
def test_a_prediction_head_equals_llama_cpps_conversion(run, convert, their_converter, tmp_path, name):
    folder = tmp_path / "model"
    trunk, _ = save_mtp_model(folder, name)
    ours = convert(folder)
    theirs = their_converter(folder, tmp_path / "theirs.gguf", vocabulary=ours, config=AS_PUBLISHED.get(name))
    model = Respelled(ours)
    assert "blk.3.nextn.eh_proj.weight" in model.tensors
    if name == "qwen3_5":
        model.fuse(["attn_qkv", "attn_gate"], "attn_qkv_gate").fuse(["ssm_beta", "ssm_alpha"], "ssm_beta_alpha")
    assert_same_model(model, Respelled(theirs))

    run("perplexity", "-m", ours, *scoring_flags(tmp_path))
    assert usual_difference(LogitsFile(tmp_path / "logits"), trunk) < 0.01


# Its packaged programs are older than its converter, and know no other family's head.
@pytest.mark.parametrize("name", ["qwen3_5", "qwen3_5_moe", "glm4_moe"])
def test_llama_cpp_runs_our_conversion_with_a_head(convert, llama_cpp, tmp_path, name):
    trunk, _ = save_mtp_model(tmp_path / "model", name)
    flags = ["-b", 100, "-fa", "off", "--no-warmup", *scoring_flags(tmp_path)]
    llama_cpp("llama-perplexity", "-m", convert(tmp_path / "model"), *flags)
    assert usual_difference(LogitsFile(tmp_path / "logits"), trunk) < 0.02


@pytest.mark.parametrize("name", ["qwen3_5", "glm4_moe"])
def test_each_tensor_of_a_head_gets_llama_cpps_type(convert, llama_cpp, tmp_path, name):
    folder = tmp_path / "model"
    save_mtp_model(folder, name, hidden_size=256, intermediate_size=256)
    source = convert(folder)
    llama_cpp("llama-quantize", source, tmp_path / "theirs.gguf", "Q4_K_M", 1)
    ours, requantized = Contents(convert(folder, "Q4_K_M")), Contents(convert(source, "Q4_K_M"))
    assert ours.types == Contents(tmp_path / "theirs.gguf").types
    assert (ours.keys, ours.stored()) == (requantized.keys, requantized.stored())


@pytest.mark.parametrize(("name", "block"), [("qwen3_5_moe", "mtp.layers.0."), ("glm4_moe", "model.layers.3.")])
def test_a_head_that_is_absent_or_does_not_fit_is_left_out(run, tmp_path, name, block):
    folder, output = tmp_path / "model", tmp_path / "out.gguf"
    save_model(folder, MTP_MODELS[name])
    change_config(folder, mtp_num_hidden_layers=1, num_nextn_predict_layers=1)
    assert "left out" not in run("convert", folder, output, "--type", "F32").stderr
    without_head = output.read_bytes()
    assert b"nextn" not in without_head

    shutil.rmtree(folder)
    save_mtp_model(folder, name)
    weights = read_weights(folder)
    faults = {"self_attn.o_proj.weight": None, "mlp.gate.weight": torch.ones(20, 128), "other.weight": torch.ones(1)}
    for key, weight in faults.items():
        write_weights(
            folder, {key: each for key, each in (weights | {block + key: weight}).items() if each is not None}
        )
        note = run("convert", folder, output, "--type", "F32").stderr
        assert "left out" in note
        assert block + key in note
        assert output.read_bytes() == without_head


def test_a_head_beside_a_multimodal_model(convert, tmp_path):
    folder = tmp_path / "model"
    trunk, _ = save_mtp_model(folder, "qwen3_5")
    expected = Contents(convert(folder)).stored()
    weights = {key.replace("model.", "model.language_model."): each for key, each in read_weights(folder).items()}
    write_weights(folder, weights)
    change_config(folder, model_type="qwen3_5", text_config=trunk.config.to_dict())
    assert Contents(convert(folder)).stored() == expected


@pytest.mark.parametrize("unified", [False, True])
@pytest.mark.parametrize("clusters", [False, True])
def test_an_assistant_equals_llama_cpps_conversion(convert, their_converter, tmp_path, clusters, unified):
    folder = tmp_path / "model"
    assistant = save_assistant(folder, 128, clusters, unified)
    path = convert(folder)
    ours, theirs = Respelled(path), Respelled(their_converter(folder, tmp_path / "theirs.gguf", vocabulary=path))
    assert ours.keys.get("centroid_top_k") == (CLUSTERS["centroid_intermediate_top_k"] if clusters else None)
    if clusters:  # which their converter drops
        assert Contents(path).types["masked_embd_ordering"] == "I32"
        head = assistant.masked_embedding
        assert np.array_equal(ours.tensors.pop("masked_embd_centroids.weight"), head.centroids.weight.data)
        assert np.array_equal(ours.tensors.pop("masked_embd_ordering"), head.token_ordering)
    assert np.array_equal(ours.tensors["token_embd.weight"], assistant.lm_head.weight.data)
    tokens = len(theirs.tensors["token_embd.weight"])  # it cuts off the rows that have no token
    ours.tensors["token_embd.weight"] = ours.tensors["token_embd.weight"][:tokens]
    assert_same_model(ours, theirs)


def test_clusters_that_the_config_turns_off_are_left_out(convert, tmp_path):
    save_assistant(tmp_path / "model", 128, clusters=True)
    change_config(tmp_path / "model", use_ordered_embeddings=False)
    result = Contents(convert(tmp_path / "model"))
    assert not [name for name in [*result.keys, *result.tensors] if "centroid" in name or "ordering" in name]


def test_a_quantized_assistant_keeps_its_ordering(convert, tmp_path):
    assistant = save_assistant(tmp_path / "model", 512, clusters=True, hidden_size=256)
    ours, requantized = (
        Contents(convert(each, "Q4_K_M")) for each in (tmp_path / "model", convert(tmp_path / "model"))
    )
    assert (ours.keys, ours.stored()) == (requantized.keys, requantized.stored())
    assert np.array_equal(ours.tensors["masked_embd_ordering"].data, assistant.masked_embedding.token_ordering)
    assert ours.types["token_embd.weight"] == "Q6_K"
    for name in ("nextn.pre_projection", "nextn.post_projection", "masked_embd_centroids"):
        assert ours.types[f"{name}.weight"] == "Q4_K"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_centroids": 15}, "a divisor of vocab_size"),
        ({"centroid_intermediate_top_k": 17}, "at most num_centroids"),
        ({"backbone_hidden_size": 64}, "tensor pre_projection.weight"),
    ],
)
def test_an_assistant_that_does_not_fit_its_config_is_refused(run, tmp_path, changes, message):
    save_assistant(tmp_path / "model", 128, clusters=True)
    change_config(tmp_path / "model", **changes)
    assert message in run("convert", tmp_path / "model", tmp_path / "out.gguf", status=1).stderr
